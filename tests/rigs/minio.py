"""A real MinIO server, started by testcontainers on the private Docker engine."""

import secrets
import socket

import httpx
import pytest

from tests.rigs import programs


class Minio:
    def __init__(self, engine):
        from testcontainers.core.config import testcontainers_config
        from testcontainers.core.container import DockerContainer

        testcontainers_config.ryuk_disabled = (
            True  # It would be pulled from a registry; the engine ends with us anyway.
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.endpoint = f"http://{self.address}"
        self.access_key, self.secret_key = secrets.token_hex(8), secrets.token_hex(16)
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._engine = engine
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DOCKER_HOST", engine.url)
            patch.setattr(testcontainers_config, "tc_properties", {})
            self.container = DockerContainer(
                minio_image(engine),
                command=f"server /data --quiet --address {self.address}",
                env={"MINIO_ROOT_USER": self.access_key, "MINIO_ROOT_PASSWORD": self.secret_key},
                network_mode="host",
            )

    def client(self):
        import minio

        return minio.Minio(self.address, access_key=self.access_key, secret_key=self.secret_key, secure=False)

    def bucket(self):
        """Makes an empty bucket, and returns its name."""
        name = f"test-{secrets.token_hex(6)}"
        self.client().make_bucket(name)
        return name

    def stop(self):
        """An outage: connections are refused until `start`. The data stays."""
        self.container.get_wrapped_container().stop(timeout=0)

    def start(self):
        self.container.get_wrapped_container().start()
        self._engine.namespaces.wait_for("MinIO", self._answers)

    def _answers(self):
        try:
            return httpx.get(f"{self.endpoint}/minio/health/cluster", trust_env=False).is_success
        except httpx.TransportError:
            return False


def minio_image(engine):
    program = programs.conda("minio", "minio-server")
    return engine.single("minio", program, "ENV MINIO_UPDATE=off MINIO_BROWSER=off HOME=/", 'ENTRYPOINT ["/minio"]')


@pytest.fixture(scope="session")
def minio(engine):
    server = Minio(engine)
    with server.container:
        server.start()
        yield server

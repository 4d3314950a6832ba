"""A real SeaweedFS server with its S3 gateway, on loopback."""

import json
import secrets
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest

from tests.rigs import programs
from tests.rigs.service import eventually

BUCKET = "skillyard"


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    """The AWS_* variables that reach it. It has the bucket `BUCKET`."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    weed, folder = programs.conda("weed", "seaweedfs"), tmp_path_factory.mktemp("seaweedfs")
    keys = {"accessKey": secrets.token_hex(8), "secretKey": secrets.token_hex(16)}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as held:
        ports = {
            f"{role}.port{kind}": held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for role in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
    options = ports | {
        "dir": ".",
        "ip": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 100,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    with (folder / "log").open("wb") as log:
        command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    client = boto3.client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{ports['s3.port']}",
        aws_access_key_id=keys["accessKey"],
        aws_secret_access_key=keys["secretKey"],
        region_name="us-east-1",
        config=Config(proxies={}, retries={"total_max_attempts": 1}),
    )

    def stores_bytes():
        """A server that has just started takes one write at once, and holds the next for over ten seconds."""
        assert server.poll() is None, (folder / "log").read_text()[-4000:]
        with suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            return [client.put_object(Bucket=BUCKET, Key=f"ready-{n}", Body=b"ready") for n in range(3)]

    try:
        eventually(stores_bytes, 120)
        yield {
            "AWS_ENDPOINT_URL": client.meta.endpoint_url,
            "AWS_ACCESS_KEY_ID": keys["accessKey"],
            "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
    finally:
        server.kill()
        server.wait()

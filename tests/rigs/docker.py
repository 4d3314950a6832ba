"""A private Docker engine, and images for it that are built here, since tests reach no registry."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.rigs import programs
from tests.rigs.namespaces import Namespaces

REPOSITORY = Path(__file__).parents[2]
# The second plugin would make a folder in /opt.
_CONTAINERD = 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]'


class Engine:
    def __init__(self, namespaces):
        import docker

        self.namespaces = namespaces
        self.url = f"unix://{namespaces.folder}/docker.sock"
        self.client = docker.DockerClient(self.url, version="1.41", timeout=600)

    def docker(self, *arguments, **options):
        """Runs the engine's own command line client, which leaves the user's configuration alone."""
        return self.namespaces.run("docker", *arguments, **options)

    def answers(self):
        with contextlib.suppress(OSError):
            return self.client.ping()
        return False

    def image(self, name, make, key):
        """The tag of an image that `make(tag)` creates in this engine once for each `key`."""
        tag = f"skillyard-tests/{name}:{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"

        def save(folder):
            programs.announce(f"building the image {tag}")
            make(tag)
            self.docker("save", "--output", folder / "image.tar", tag)

        archive = programs.cached("image", save, key=tag) / "image.tar"
        if not self.client.images.list(tag):
            self.docker("load", "--input", archive)
        return tag

    def build(self, tag, context, *flags):
        """Builds a Dockerfile on our base image. Only the engine's own cache of layers keeps the result."""
        self.docker("build", "--network=host", f"--build-arg=BASE={self.base()}", f"--tag={tag}", *flags, context)
        self.client.images.prune()
        return tag

    def send(self, tag, command, environment):
        """Pipes `docker save` into a command."""
        saving = self.namespaces.command("docker", "save", tag)
        with subprocess.Popen(saving, env=self.namespaces.environment, stdout=subprocess.PIPE) as archive:
            programs.run(*command, env=environment, stdin=archive.stdout)

    def single(self, name, program, *instructions):
        """An image that holds one static program, as /<name>."""

        def make(tag):
            with tempfile.TemporaryDirectory() as folder:
                shutil.copy(program, Path(folder, name))
                Path(folder, "Dockerfile").write_text("\n".join(["FROM scratch", f"COPY {name} /", *instructions]))
                self.docker("build", "--tag", tag, folder)

        return self.image(name, make, key=(program, instructions))

    def base(self):
        """Debian with Python 3, curl and sqlite3, using this machine's package sources and trusted roots."""

        def bootstrap(tag):
            sources = [Path("/etc/apt/sources.list"), *Path("/etc/apt/sources.list.d").glob("debian.sources")]
            roots = "/usr/local/share/ca-certificates"
            tar = self.namespaces.folder / "base.tar"
            self.namespaces.run(
                programs.debian("mmdebstrap"),
                "--variant=apt",
                "--include=python3,curl,sqlite3,ca-certificates,procps",
                "--dpkgopt=force-unsafe-io",
                "--dpkgopt=path-exclude=/usr/share/doc/*",
                "--dpkgopt=path-exclude=/usr/share/locale/*",
                '--aptopt=Acquire::Check-Valid-Until "false"',
                '--aptopt=Acquire::Retries "3"',
                f"--customize-hook=upload {ssl.get_default_verify_paths().cafile} {roots}/machine.crt",
                '--customize-hook=chroot "$1" update-ca-certificates',
                "bookworm",
                tar,
                *[path for path in sources if path.exists()],
            )
            self.docker("import", "--change=ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt", tar, tag)
            tar.unlink()

        return self.image("base", bootstrap, key=1)

    def standard(self):
        folder = REPOSITORY / "deploy/workspace"
        key = [self.base(), *(path.read_text() for path in sorted(folder.iterdir()))]
        return self.image("standard", lambda tag: self.build(tag, folder, "--target=standard"), key)


@contextlib.contextmanager
def private_engine(*, own_network=False):
    """On the machine's network the engine has no bridge and no firewall rules; on one of its own it has both."""
    folders = programs.unpacked("docker.io", "containerd", "runc", "iptables"), programs.unpacked("runsc")
    with tempfile.TemporaryDirectory(prefix="docker-") as temporary, _data_root() as data:
        folder = Path(temporary)
        # On recent kernels, Debian's gVisor takes every network namespace for the machine's own.
        gvisor = {"path": f"{folders[1]}/usr/bin/runsc", "runtimeArgs": ["--network=none"]}
        settings = {"deprecated-key-path": f"{folder}/key.json", "runtimes": {"runsc": gvisor}}
        (folder / "daemon.json").write_text(json.dumps(settings))
        (folder / "iptables").symlink_to(folders[0] / "usr/sbin/iptables-legacy")
        environment = programs.environment(*folders)
        environment |= {
            "PATH": f"{folder}:{environment['PATH']}",
            "XTABLES_LIBDIR": str(next(folders[0].glob("usr/lib/*/xtables"))),
            "DOCKER_HOST": f"unix://{folder}/docker.sock",
            "DOCKER_CONFIG": str(folder / "client"),
        }
        # An engine told to have no bridge deletes docker0, which would be the one of the machine's own engine.
        bridge = "docker0" if os.path.exists("/sys/class/net/docker0") else "none"
        hands_off = [f"--bridge={bridge}", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
        with contextlib.closing(Namespaces(folder, environment, own_network=own_network)) as namespaces:
            if own_network:
                namespaces.in_memory(data)
            (folder / "containerd.toml").write_text(_CONTAINERD)
            namespaces.start("containerd", f"--config={folder}/containerd.toml", f"--root={data}/containerd")
            namespaces.start(
                "dockerd",
                "--containerd=/run/containerd/containerd.sock",
                f"--config-file={folder}/daemon.json",
                f"--data-root={data}",
                f"--host={environment['DOCKER_HOST']}",
                f"--cgroup-parent=/{namespaces.cgroup}",
                *([] if own_network else hands_off),
            )
            engine = Engine(namespaces)
            with contextlib.closing(engine.client):
                namespaces.wait_for("the Docker engine", engine.answers)
                yield engine


@contextlib.contextmanager
def _data_root():
    """A data folder that no other engine is using. Images stay in it from run to run, and nothing else does."""
    for number in itertools.count():
        folder = programs.CACHE / f"engine-{number}"
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder.with_suffix(".lock"), "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            for leftovers in ("containerd", "containers", "network", "volumes"):
                shutil.rmtree(folder / leftovers, ignore_errors=True)
            yield folder
            return


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("services"):
            item.add_marker(pytest.mark.timeout(1200))  # On a new machine, the first to need an image builds it.


@pytest.fixture(scope="session")
def engine():
    with private_engine() as engine:
        yield engine


@pytest.fixture(scope="session")
def base_image(engine):
    return engine.base()


@pytest.fixture(scope="session")
def tools_image(engine):
    """The standard image of deploy/: Python with pip and requests, curl, git, Node, npm and more."""
    return engine.standard()


@pytest.fixture(scope="session")
def service_image(engine):
    dockerfile = REPOSITORY / "deploy/service/Dockerfile"
    key = engine.base(), dockerfile.read_text(), (REPOSITORY / "requirements/runtime.txt").read_text()
    where = REPOSITORY, f"--file={dockerfile}"
    dependencies = engine.image("dependencies", lambda tag: engine.build(tag, *where, "--target=dependencies"), key)
    return engine.build("skillyard-tests/service:current", *where, f"--cache-from={dependencies}")


@pytest.fixture(scope="session")
def tools_root(engine, tools_image):
    """The same, as a root folder."""

    def export(folder):
        container = engine.client.containers.create(tools_image, ["true"])
        engine.docker("export", "--output", folder / "root.tar", container.id)
        container.remove()
        (folder / "root").mkdir()
        programs.run("tar", "--extract", "--file", folder / "root.tar", "--directory", folder / "root")
        (folder / "root.tar").unlink()

    return programs.cached("tools-root", export, key=tools_image) / "root"

"""Podman's Docker-compatible socket, in namespaces of its own."""

import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.rigs import programs
from tests.rigs.namespaces import Namespaces

# crun refuses a machine that mixes both versions of cgroups.
_SETTINGS = """\
[containers]
seccomp_profile = "{podman}/usr/share/containers/seccomp.json"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
conmon_path = ["{podman}/usr/bin/conmon"]
events_logger = "file"
runtime = "runc"
[engine.runtimes]
runc = ["{runc}"]
[network]
network_config_dir = "{folder}/networks"
"""


@pytest.fixture(scope="session")
def podman(engine, base_image):
    """Its address. It has the base image."""
    unpacked = programs.unpacked("podman")
    runc = engine.namespaces.run("bash", "-c", "command -v runc").strip()
    with tempfile.TemporaryDirectory(prefix="podman-") as folder:
        settings = Path(folder, "containers.conf")
        settings.write_text(_SETTINGS.format(podman=unpacked, runc=runc, folder=folder))
        environment = programs.environment(unpacked) | {"CONTAINERS_CONF": str(settings), "HOME": folder}
        with contextlib.closing(Namespaces(Path(folder), environment, own_network=True)) as namespaces:
            namespaces.in_memory("/var/lib")
            namespaces.in_memory("/dev/shm")
            command = ["podman", "--storage-driver=overlay"]
            policy = f"--signature-policy={unpacked}/etc/containers/policy.json"
            engine.send(base_image, namespaces.command(*command, "load", policy), environment)
            namespaces.start(*command, "system", "service", "--time=0", f"unix://{folder}/podman.sock")
            namespaces.wait_for("Podman", Path(folder, "podman.sock").exists)
            yield f"unix://{folder}/podman.sock"
    for cgroup in ("libpod_parent/conmon", "libpod_parent"):
        for path in [*Path("/sys/fs/cgroup").glob(cgroup), *Path("/sys/fs/cgroup").glob(f"*/{cgroup}")]:
            with contextlib.suppress(OSError):  # It is not empty where the machine has a Podman of its own.
                path.rmdir()

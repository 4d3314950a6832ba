"""Isolation from a real server, as its users meet it."""

import psutil
import pytest

from tests.rigs.containers import Box
from tests.rigs.service import eventually


@pytest.mark.slow
def test_a_command_reaches_nothing_of_the_service_and_dies_with_it(start_server):
    server = start_server(env={"PLANTED": "swordfish"}, warm_containers=1)
    box = Box.create(server.api)
    look = f"ls {server.data_dir}; env; cat /proc/*/environ; : < /dev/tcp/127.0.0.1/{server.settings['port']}"
    (seen,) = server.api.post(f"/containers/{box.id}/exec", {"commands": [f"sleep 999 & {look}"]})["output"]
    assert "No such file" in seen["stderr"]
    assert "refused" in seen["stderr"]
    assert "HOME=" in seen["stdout"]
    assert "swordfish" not in seen["stdout"]
    assert server.settings["api_key"] not in seen["stdout"]

    processes = psutil.Process(server.process.pid).children(recursive=True)
    server.kill()
    remains = set((server.data_dir / "sandboxes").iterdir())
    assert remains
    assert all(map(ends, processes))
    server.restart()
    eventually(lambda: not any(folder.exists() for folder in remains if (folder / "log").exists()))


def ends(process):
    def ended():
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(ended)

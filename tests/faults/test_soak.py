import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from skillyard.server.memory import TRIM_SECONDS
from tests.rigs.service import eventually
from tests.rigs.workload import Client, obedient


def cgroups_of(process):
    found = set()
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            found.add(Path("/sys/fs/cgroup", controllers.removeprefix("name="), path.lstrip("/")))
    return {path for path in found if path.name.startswith("skillyard-")}


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_many_clients_meet_no_failure_and_leave_nothing_behind(start_server, model_server, pytestconfig):
    option, script = pytestconfig.getoption, obedient(model_server)
    server = start_server(**model_server.settings, gc_interval_seconds=5, warm_containers=0)
    process, cgroups = psutil.Process(server.process.pid), set()
    seeds = range(option("--workload-seed") * 1000, option("--workload-seed") * 1000 + option("--soak-clients"))
    clients = [Client(server.project(), script, seed) for seed in seeds]

    def work(client, deadline):
        for action in client.actions:
            action()
        steps = len(client.actions)
        while time.monotonic() < deadline:
            client.step()
            steps += 1
        client.verify()
        client.clear()
        return steps

    def round_of(seconds):
        """At its end the clients delete all that they made."""
        with ThreadPoolExecutor(len(clients)) as threads:
            working = [threads.submit(work, client, time.monotonic() + seconds) for client in clients]
            while wait(working, timeout=0.5).not_done:
                cgroups.update(*map(cgroups_of, process.children(recursive=True)))
                del script.requests[1:]
        return sum(each.result() for each in working)

    def soak(rounds):
        """What the server holds afterwards. Rounds are of one length, since its caches grow with what is stored."""
        steps = sum(round_of(option("--soak-seconds") / 4) for _ in range(rounds))
        eventually(lambda: not process.children(recursive=True), 60)
        eventually(lambda: not any(path.exists() for path in cgroups - cgroups_of(process)), 60)
        assert str(server.data_dir) not in Path(f"/proc/{process.pid}/mountinfo").read_text()
        assert not [path for path in server.data_dir.glob("scratch/*/*") if path.stat().st_size]
        time.sleep(TRIM_SECONDS * 1.2)
        print(f"{steps} steps: {process.memory_info().rss / 1e6:.1f} MB, {process.num_fds()} descriptors")
        return process.memory_info().rss, process.num_fds()

    warm_memory, warm_descriptors = soak(1)
    memory, descriptors = soak(4)

    # A warm-up of seconds leaves caches and pools still filling up to their bounds.
    warmed_up = option("--soak-seconds") >= 600
    assert memory < warm_memory * (1.03 if warmed_up else 1.1)
    assert descriptors <= warm_descriptors + (4 if warmed_up else 12)
    assert "Traceback" not in server.log
    assert "no damage" in server.admin("check").stdout

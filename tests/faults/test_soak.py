import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from skillyard.server.memory import TRIM_SECONDS
from tests.rigs.service import eventually
from tests.rigs.workload import Client, obedient

WARM = 2


def cgroups_of(process):
    found = set()
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            found.add(Path("/sys/fs/cgroup", controllers.removeprefix("name="), path.lstrip("/")))
    return {path for path in found if path.name.startswith("skillyard-")}


def mounted_sandboxes(server):
    """Those with a folder in the mount table of any process on the machine."""
    found, folder = set(), re.compile(rf"{re.escape(server.folder.name)}/data/sandboxes/(skillyard-\w+)")
    for table in Path("/proc").glob("[0-9]*/mountinfo"):
        with suppress(OSError):
            found.update(folder.findall(table.read_text()))
    return found


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_many_clients_meet_no_failure_and_leave_nothing_behind(start_server, model_server, pytestconfig):
    option, script = pytestconfig.getoption, obedient(model_server)
    server = start_server(**model_server.settings, gc_interval_seconds=5, warm_containers=WARM, forked=False)
    process, cgroups = psutil.Process(server.process.pid), set()
    probe = server.api.post("/containers", {"name": "probe"})
    has_cgroups = "cgroup" in probe["limits"]["enforced_by"].values()
    server.api.delete(f"/containers/{probe['id']}")
    seeds = range(option("--workload-seed") * 1000, option("--workload-seed") * 1000 + option("--soak-clients"))
    clients = [Client(server.project(), script, seed) for seed in seeds]

    def cgroups_seen():
        cgroups.update(*map(cgroups_of, process.children(recursive=True)))
        return cgroups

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
                cgroups_seen()
                del script.requests[1:]
        return sum(each.result() for each in working)

    def only_the_pool_is_left():
        pool = {path.name for path in server.data_dir.glob("sandboxes/*")}
        living = {path.name for path in cgroups_seen() - cgroups_of(process) if path.exists()}
        return (
            len(pool) == WARM
            and len(process.children(recursive=True)) == 2 * WARM  # bubblewrap and the guest
            and mounted_sandboxes(server) == pool
            and living == (pool if has_cgroups else set())
        )

    def soak(rounds):
        """What the server holds afterwards. Rounds are of one length, since its caches grow with what is stored."""
        steps = sum(round_of(option("--soak-seconds") / 4) for _ in range(rounds))
        eventually(only_the_pool_is_left, 60)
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

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.rigs.stores import holds
from tests.rigs.workload import StoringClient, obedient


@pytest.mark.slow
@pytest.mark.timeout(6 * 3600)
def test_nothing_acknowledged_is_lost_when_the_server_is_killed(start_server, model_server, pytestconfig):
    seed = pytestconfig.getoption("--workload-seed")
    chance, script = random.Random(seed), obedient(model_server)
    server = start_server(**model_server.settings, gc_interval_seconds=0.3, run_lease_seconds=2)
    # Two clients to a project, so that one's deletions and the other's uploads meet in the same blobs.
    projects = [server.project(), server.project()]
    clients = [StoringClient(projects[n % 2], script, seed * 100 + n) for n in range(4)]

    def work(client, steps):
        try:
            while True:
                client.step()
                steps.release()
        except httpx.TransportError:
            assert killed.is_set()
        finally:
            steps.release(1000)

    def check():
        assert "no damage" in server.admin("check").stdout
        erased = [text.encode() for client in clients for text in client.erased]
        for path in server.data_dir.glob("blobs/**/sha256/*/*"):
            with suppress(FileNotFoundError):  # The collector is running.
                assert not holds(path.read_bytes(), *erased), f"{path} holds what was erased"
        for client in clients:
            client.erased.clear()

    kills = pytestconfig.getoption("--kills")
    for kill in range(1, kills + 1):
        steps, killed = threading.Semaphore(0), threading.Event()
        with ThreadPoolExecutor(len(clients)) as threads:
            working = [threads.submit(work, client, steps) for client in clients]
            for _ in range(chance.randrange(5, 60)):  # Steps, not seconds: a slow machine gets as much to lose.
                steps.acquire()
            time.sleep(chance.uniform(0, 0.05))
            killed.set()
            server.kill()
            for each in working:
                each.result()
            server.start()
            list(threads.map(StoringClient.verify, clients))
        print(f"kill {kill}: nothing lost")
        for client in clients:
            del client.gone[:-20]
        if kill % 50 == 0 or kill == kills:
            check()

    assert all(client.kept or client.gone for client in clients)
    assert "Traceback" not in server.log

"""Two servers on one PostgreSQL database: either serves any container, and takes over when the other fails."""

import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from tests.rigs.containers import Box, made, processes_named, refusal, until
from tests.rigs.model_server import say, shell
from tests.rigs.packages import skill_zip
from tests.rigs.service import eventually

pytestmark = pytest.mark.services

LEASE_SECONDS = 5


@pytest.fixture(scope="module")
def pair(start_module_server, postgres, model_server):
    settings = {"database_url": postgres.database(), "secret_key": secrets.token_hex(32)}
    settings |= {"replica_lease_seconds": LEASE_SECONDS, "warm_containers": 0} | model_server.settings
    first = start_module_server(**settings)
    return first, start_module_server(**settings, data_dir=first.data_dir, api_key=first.settings["api_key"])


@pytest.fixture
def ends(pair):
    """One container, through the replica that holds it and through the other."""
    near = Box.create(pair[0].api)
    return near, near.through(pair[1].api)


def run_in(box, script):
    tool = {"type": "shell", "environment": {"type": "container_reference", "container_id": box.id}}
    return {"model": script.name, "input": "Go.", "tools": [tool]}


def test_every_operation_works_through_the_other_replica(ends):
    near, far = ends
    near.run("echo same sandbox > /tmp/proof")
    far.api.post("/skills", files={"files": ("s.zip", skill_zip("demo", {"fact": "skill\n"}))})

    far.api.post(f"{far.path}/skills", {"skills": [{"type": "skill_reference", "skill_id": "demo"}]})
    file = far.put("in.csv", b"a\n1\n")
    result = far.exec("cat /tmp/proof /skills/demo/fact in.csv | tee out.txt", "seq 99999")

    assert result["output"][0]["stdout"] == "same sandbox\nskill\na\n1\n"
    assert far.download(result["output"][1]["stdout_digest"]).endswith(b"\n99999\n")
    assert made(result) == ["out.txt"]
    assert far.snapshot() == near.snapshot()
    far.api.delete(f"{far.path}/files/{file['id']}")
    near.run("mkdir -p old/.git")
    assert far.api.http.delete(f"{far.path}/files", params={"path": "old"}).json()["id"] == "/mnt/data/old"
    assert list(far.files()) == list(near.files()) == ["out.txt"]
    assert refusal(far.api.http.post(f"{far.path}/files", files={"file": ("out.txt/a", b"")})) == (400, "path_in_use")


def test_a_run_and_its_tables_use_a_container_on_the_other_replica(ends, model_server):
    near, far = ends
    near.run("echo same sandbox > /tmp/proof")
    script = model_server.script(shell("cp /tmp/proof out.txt; cat out.txt"), say("Done."))

    far.api.post(f"{far.path}/tables", files={"file": ("t.csv", b"a,b\n1,x\n2,y\n")})
    response = far.api.post("/responses", run_in(far, script))

    assert "same sandbox" in script.requests[1].results[0]
    assert made(response) == ["out.txt"]
    assert far.api.post(f"{far.path}/query", {"sql": "select sum(a), max(b) from t"})["rows"] == [[3, "y"]]


def test_a_stream_and_its_cancellation_cross_replicas(ends):
    _, far = ends
    name = secrets.token_hex(8)

    with far.stream(f"echo early; exec -a {name} sleep 99") as events:
        assert next(events)["text"] == "early\n"
        eventually(lambda: processes_named(name))

    eventually(lambda: not processes_named(name))


def test_a_silent_command_outlasts_the_lease(ends):
    assert ends[1].run(f"sleep {LEASE_SECONDS + 1}; echo done") == "done\n"


def test_a_long_commit_does_not_cost_a_replica_its_lease(pair, ends):
    near, far = ends
    near.run("echo same sandbox > /tmp/proof")

    with psycopg.connect(pair[0].settings["database_url"]) as db:
        db.execute("select from containers where id = %s for update", [near.id])
        time.sleep(LEASE_SECONDS + 1)
        assert db.execute("select count(*) from replicas where expires_at > %s", [time.time()]).fetchone() == (2,)

    assert far.run("cat /tmp/proof") == "same sandbox\n"


def test_deleting_through_the_other_replica_ends_the_sandbox(ends):
    near, far = ends
    name = secrets.token_hex(8)
    near.run(f"(exec -a {name} sleep 99) &")
    eventually(lambda: processes_named(name))

    far.api.delete(far.path)

    assert processes_named(name) == []
    assert near.api.http.get(near.path).status_code == 404


def test_only_a_replica_may_hand_over_an_operation(pair):
    for token in ("", pair[0].settings["api_key"]):
        reply = httpx.post(f"{pair[0].url}/internal/operations", headers={"authorization": f"Bearer {token}".strip()})
        assert refusal(reply) == (401, "not_a_replica")


def test_after_a_drain_the_container_wakes_once_with_nothing_lost(pair, ends):
    near, far = ends
    near.run("echo kept > ~/a")

    pair[0].restart()

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda box: box.exec("echo >> /tmp/count; cat ~/a"), [near, far] * 3))
    assert [(result["output"][0]["stdout"], result["warnings"]) for result in results] == [("kept\n", [])] * 6
    assert far.run("wc -l < /tmp/count") == "6\n"


def test_a_dead_replicas_container_is_taken_over_and_no_command_runs_twice(pair, ends):
    near, far = ends
    near.run("echo saved > saved.txt")

    with ThreadPoolExecutor() as pool:
        cut = pool.submit(far.api.http.post, f"{far.path}/exec", json={"commands": [f"echo ran >> log; {until('go')}"]})
        eventually(lambda: near.has_content("log"))
        pair[0].kill()
    try:
        assert refusal(cut.result()) == (503, "container_interrupted")
        assert cut.result().headers["x-should-retry"] == "false"
        after = far.exec("cat saved.txt log")
    finally:
        pair[0].start()

    assert after["output"][0]["stdout"] == "saved\nran\n"
    assert [warning["code"] for warning in after["warnings"]] == ["container_restored"]


def test_a_run_goes_on_when_the_replica_that_holds_its_container_dies(pair, ends, model_server):
    near, far = ends
    script = model_server.script(shell(f"echo ran >> log; {until('go')}"), shell("cat log"), say("Done."))

    with ThreadPoolExecutor() as pool:
        running = pool.submit(far.api.post, "/responses", run_in(far, script))
        eventually(lambda: near.has_content("log"))
        pair[0].kill()
    pair[0].start()

    assert running.result()["status"] == "completed"
    first, second = [item["output"][0] for item in running.result()["output"] if item["type"] == "shell_call_output"]
    assert "Interrupted" in first["stderr"]
    assert second["stdout"] == "ran\n"


def test_a_stalled_replica_is_fenced_out(pair, ends):
    near, far = ends
    name, pause = secrets.token_hex(8), secrets.token_hex(8)
    near.run(f"(exec -a {name} sleep 99) &")

    with ThreadPoolExecutor() as pool:
        request = {"commands": [f"(exec -a {pause} sleep 99); echo stale > a.txt"]}
        stale = pool.submit(near.api.http.post, f"{near.path}/exec", json=request)
        (pausing,) = eventually(lambda: processes_named(pause))
        pair[0].process.send_signal(signal.SIGSTOP)
        try:
            pausing.kill()
            eventually(lambda: far.status == "sleeping", 60)
            far.run("echo fresh > a.txt")
        finally:
            pair[0].process.send_signal(signal.SIGCONT)

    assert refusal(stale.result()) == (503, "container_interrupted")
    assert near.run("cat a.txt") == "fresh\n"
    assert near.download(near.files()["a.txt"]["digest"]) == b"fresh\n"
    eventually(lambda: not processes_named(name))

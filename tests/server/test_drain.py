import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.rigs.containers import Box, refusal
from tests.rigs.model_server import shell
from tests.rigs.responses import frames
from tests.rigs.service import eventually

pytestmark = pytest.mark.slow


def test_runs_and_execs_that_outlast_the_drain_get_our_error_and_keep_their_work(start_server, model_server):
    server = start_server(**model_server.settings, drain_seconds=0)
    api, box = server.api, Box.create(server.api)
    tool = {"type": "shell", "environment": {"type": "container_reference", "container_id": box.id}}

    def hang(name):
        return f"echo so far; touch {name}; sleep 305"

    def run(name, **fields):
        body = {"model": model_server.script(shell(hang(name))).name, "input": "Go.", "tools": [tool], **fields}
        return api.http.post("/responses", json=body)

    def execute(name, **fields):
        return api.http.post(f"{box.path}/exec", json={"commands": [hang(name)], **fields})

    with ThreadPoolExecutor(4) as pool:
        plain = [pool.submit(run, "a", store=True), pool.submit(execute, "b")]
        streamed = [pool.submit(run, "c", stream=True), pool.submit(execute, "d", stream=True)]
        eventually(lambda: box.run("ls").split() == list("abcd"))
        assert server.stop() == 0

    for reply in (each.result() for each in plain):
        assert (*refusal(reply), reply.headers["x-should-retry"]) == (503, "server_stopped", "false")
    (*_, error, failed), (*_, exec_error) = (frames(each.result()) for each in streamed)
    assert (error["cause"], failed["type"]) == ("server_stopped", "response.failed")
    assert exec_error["error"]["code"] == "server_stopped"
    assert "Traceback" not in server.log and '"level": "error"' not in server.log.replace('":"', '": "')

    server.start()
    assert sorted(box.files()) == list("abcd")
    results = [event["body"]["result"] for event in box.events() if event["type"] == "exec.finished"]
    assert [result["output"][0]["stdout"] for result in results if result["status"] == "interrupted"] == [
        "so far\n"
    ] * 2


def test_a_stop_during_a_collection_is_clean(start_server):
    server = start_server(gc_interval_seconds=0.01)
    server.api.openai.files.create(file=("a", b"a"), purpose="user_data")
    with closing(sqlite3.connect(server.data_dir / "catalog.db", timeout=30, isolation_level=None)) as db:
        # The next pass takes the collection lease, and then waits for this one.
        take = "UPDATE leases SET expires_at = 1e12 WHERE name LIKE 'index:%' AND expires_at = 0"
        eventually(lambda: db.execute(take).rowcount)
        eventually(lambda: db.execute("SELECT 1 FROM leases WHERE name LIKE 'collect:%' AND expires_at > 0").fetchall())
    assert server.stop() == 0
    assert "Traceback" not in server.log

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest


def upload(api, key):
    files = {"file": ("a", b"x")}
    return api.http.post("/files", files=files, data={"purpose": "batch"}, headers={"idempotency-key": key})


@pytest.fixture
def container(api):
    return f"/containers/{api.post('/containers', {'name': 'retries'})['id']}"


def runs_so_far(api, container):
    return api.post(f"{container}/exec", {"commands": ["wc -l < runs"]})["output"][0]["stdout"].strip()


def test_concurrent_posts_with_one_key_are_carried_out_once(api):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: upload(api, "once"), range(4)))
    assert [reply.json() for reply in replies] == api.get("/files")["data"] * 4
    assert len({reply.headers["x-request-id"] for reply in replies}) == 4


def test_a_key_belongs_to_its_project(server):
    assert upload(server.project(), "shared").json()["id"] != upload(server.project(), "shared").json()["id"]


def test_a_key_cannot_be_used_for_another_request(api):
    headers = {"idempotency-key": "k"}
    api.post("/containers", {"name": "one"}, headers=headers)
    reply = api.http.post("/containers", json={"name": "two"}, headers=headers)
    assert (reply.status_code, reply.json()["error"]["code"]) == (409, "idempotency_key_reused")


def test_a_request_that_had_no_effect_frees_its_key(api):
    assert api.http.post("/files", json={}, headers={"idempotency-key": "k"}).status_code == 400
    assert upload(api, "k").status_code == 200


@pytest.mark.slow
def test_a_request_that_failed_unforeseen_is_not_carried_out_again(start_server):
    server = start_server()
    with closing(sqlite3.connect(server.data_dir / "catalog.db")) as catalog:
        catalog.execute("CREATE TRIGGER fault BEFORE INSERT ON files BEGIN SELECT RAISE(ABORT, 'fault'); END")
        assert upload(server.api, "k").status_code == 500
        catalog.execute("DROP TRIGGER fault")
    assert upload(server.api, "k").status_code == 500
    assert server.api.get("/files")["data"] == []
    assert upload(server.api, "another").status_code == 200


def test_a_reply_does_not_outlive_a_delete(api):
    api.delete(f"/files/{upload(api, 'k').json()['id']}")
    reply = upload(api, "k")
    assert (reply.status_code, reply.headers["x-should-retry"]) == (409, "false")


def test_the_sdks_own_retry_does_not_run_a_command_twice(api, container):
    impatient = api.openai.with_options(timeout=0.7, max_retries=8)
    body = {"commands": ["echo >> runs; sleep 1; echo done"]}
    assert impatient.post(f"{container}/exec", body=body, cast_to=object)["output"][0]["stdout"] == "done\n"
    assert runs_so_far(api, container) == "1"


def test_the_same_command_sent_again_on_purpose_runs_again(api, container):
    for _ in range(2):
        api.openai.post(f"{container}/exec", body={"commands": ["echo >> runs"]}, cast_to=object)
    assert runs_so_far(api, container) == "2"


def test_a_key_has_a_length_limit(api):
    with pytest.raises(openai.BadRequestError, match="255"):
        api.openai.containers.create(name="x", extra_headers={"idempotency-key": "k" * 256})

"""Where a session stands after a turn that did not complete."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillyard.cli.records import verified
from skillyard.journal.events import heads, seal
from skillyard.sessions.position import latest_event, latest_response
from tests.rigs.model_server import HOSTED_SHELL, Gate, fail, shell, stall
from tests.rigs.responses import run_in
from tests.rigs.service import eventually
from tests.rigs.story import acting, export, members, respond, tar_of

REWRITE = "echo v2 > report.txt; echo home > ~/note; echo more > appendix.txt"
DOCUMENTS = ("chat", "responses", "anthropic", "atif", "markdown")


def second_turn(api, model_server, *turns, **fields):
    first = respond(api, acting(model_server, shell("echo v1 > report.txt"), "Written."), "Write it.", **fields)
    body = {"model": model_server.script(*turns).name, "input": "Rewrite it.", "tools": [HOSTED_SHELL]}
    return first, api.post(
        "/responses", body | (fields or {"previous_response_id": first["id"]}) | {"background": True}
    )


def failed_turn(api, model_server, **fields):
    first, second = second_turn(api, model_server, shell(REWRITE), fail(401), **fields)
    eventually(lambda: api.get(f"/responses/{second['id']}")["status"] == "failed")
    return first, second


def container_of(response):
    return response["tools"][0]["environment"]["container_id"]


def assert_goes_on_from_the_rewrite(api, model_server, archive):
    imported = api.post("/sessions/import", content=archive)
    script = acting(model_server, shell("cat report.txt appendix.txt ~/note"), "Seen.")
    respond(api, script, "Look.", previous_response_id=imported["last_response_id"])
    assert "Rewrite it." in script.requests[0].text
    assert script.requests[1].results[-1].endswith("v2\nmore\nhome")


def assert_stands_at(api, response, status):
    session = api.get(f"/sessions/{response['session_id']}")
    assert (session["last_response_id"], session["status"]) == (response["id"], status)
    assert session["head"] == session["responses"][-1]["head"]
    for format in DOCUMENTS:
        document = export(api, session["id"], format=format)
        assert b"appendix.txt" in document and b"Another branch" not in document


def test_a_failed_turn_is_in_every_export_and_goes_on_elsewhere(server, api, model_server):
    _, second = failed_turn(api, model_server)
    assert_stands_at(api, second, "failed")
    assert_goes_on_from_the_rewrite(server.project(), model_server, export(api, second["session_id"]))


@pytest.mark.parametrize("waits_in", ["model", "command"])
def test_a_running_turn_is_exported_with_its_files_and_so_is_a_cancelled_one(server, api, model_server, waits_in):
    gate = Gate()
    turns = [shell(REWRITE), stall(gate)] if waits_in == "model" else [shell(f"{REWRITE}; sleep 300")]
    _, second = second_turn(api, model_server, *turns)
    eventually(
        lambda: gate.reached.is_set() or (len(turns) == 1 and run_in(api, container_of(second), "cat appendix.txt"))
    )
    during = export(api, second["session_id"])
    assert_stands_at(api, second, "in_progress")

    api.post(f"/responses/{second['id']}/cancel")
    assert_stands_at(api, second, "cancelled")
    for archive in (during, export(api, second["session_id"])):
        assert_goes_on_from_the_rewrite(server.project(), model_server, archive)


def test_a_conversation_stands_at_its_failed_turn_though_its_items_leave_it_out(api, model_server):
    conversation = api.post("/conversations", {})["id"]
    _, second = failed_turn(api, model_server, conversation=conversation)
    assert_stands_at(api, second, "failed")
    assert "Rewrite it." not in json.dumps(api.get(f"/conversations/{conversation}/items"))

    api.post(f"/conversations/{conversation}/items", {"items": [{"role": "user", "content": "Never mind."}]})
    chat = export(api, conversation, format="chat")
    assert b"Never mind." in chat and b"Rewrite it." not in chat


def test_an_archive_whose_head_is_before_its_failed_turn_goes_on_from_that_turn(api, model_server, tmp_path):
    """Release 0.1 wrote such archives."""
    _, second = failed_turn(api, model_server)
    session = api.get(f"/sessions/{second['session_id']}")
    files, before = members(export(api, session["id"])), session["responses"][0]["head"]
    files["manifest.json"] = json.dumps(json.loads(files["manifest.json"]) | {"head": before}).encode()
    (tmp_path / "old.tar").write_bytes(tar_of(files))

    with verified(tmp_path / "old.tar") as archive:
        assert (archive.head, archive.record.head) == (before, session["head"])
    assert_goes_on_from_the_rewrite(api, model_server, tar_of(files))


def test_an_export_of_an_earlier_point_has_the_files_of_that_point(api, model_server):
    _, second = failed_turn(api, model_server)
    head = api.get(f"/sessions/{second['session_id']}")["responses"][0]["head"]
    imported = api.post("/sessions/import", content=export(api, second["session_id"], head=head))
    assert run_in(api, imported["container_id"], "cat *") == "v1\n"


def test_the_files_of_a_deleted_last_turn_travel_as_they_stay(api, model_server):
    first, second = failed_turn(api, model_server)
    api.delete(f"/responses/{second['id']}")
    assert api.get(f"/sessions/{first['session_id']}")["last_response_id"] == first["id"]
    archive = export(api, first["session_id"])
    assert b"Rewrite it." not in archive and archive == export(api, first["session_id"])
    assert run_in(api, api.post("/sessions/import", content=archive)["container_id"], "cat report.txt") == "v2\n"


@given(st.data())
def test_a_session_stands_at_the_end_of_the_last_turn_that_began_and_was_not_deleted(data):
    """Turns branch from the end of any earlier one, and their events may interleave."""
    log, ends, began, running = [], [], [], []
    deleted = data.draw(st.sets(st.integers(1, 10)))
    for number in range(data.draw(st.integers(1, 30))):
        turn = data.draw(st.sampled_from([*running, len(ends)]))
        if turn == len(ends):
            parents = [end for at, end in enumerate(ends) if at not in running]
            event = seal(data.draw(st.sampled_from(parents)) if parents else None, "response.started", {"n": number})
            ends.append(event.id), began.append(event.id), running.append(turn)
        else:
            event = seal(ends[turn], data.draw(st.sampled_from(["output", "response.finished"])), {"n": number})
            ends[turn] = event.id
            running = [one for one in running if one != turn or event.type == "output"]
        log.append(event.tombstone() if turn in deleted else event)

    last, head = max(set(range(len(ends))) - deleted), latest_event(log)
    assert head in heads(log)
    assert latest_response(log, head).id == began[last]

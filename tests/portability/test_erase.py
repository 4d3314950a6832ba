import asyncio
import base64
import json
import secrets

import pytest

from skillyard.cli.records import from_disk
from skillyard.storage.digests import digest_of
from skillyard.storage.packs.format import cut
from skillyard.storage.packs.writer import ChunkWriter
from skillyard.storage.settings import StorageSettings
from skillyard.storage.storage import open_storage
from tests.rigs.model_server import HOSTED_SHELL, Gate, say, shell, stall
from tests.rigs.responses import files_holding
from tests.rigs.service import eventually
from tests.rigs.stores import flip_byte, place_of
from tests.rigs.story import acting, export, members, publish, respond, stamper


@pytest.fixture
def marker():
    return f"marker{secrets.token_hex(8)}"


def upload(api, content):
    return api.post("/files", data={"purpose": "user_data"}, files={"file": ("notes.csv", content.encode())})["id"]


def by_id(copies):
    return {copy["id"]: copy for copy in copies}


def container_of(response):
    return response["tools"][0]["environment"]["container_id"]


def test_an_unstored_run_leaves_no_prompt_on_the_server(server, api, model_server, marker):
    script = acting(model_server, say(f"On it, {marker}.") + shell(f"true {marker}"), f"Done, {marker}.")
    respond(api, script, f"Remember {marker}.", store=False, instructions=marker, include=["events"])
    assert files_holding(server, marker) == []


def test_after_an_erase_no_prompt_file_skill_or_output_is_anywhere(server, api, model_server, marker):
    source = {"type": "base64", "data": base64.b64encode(stamper("own", marker)).decode()}
    environment = {
        "file_ids": [upload(api, f"word\n{marker}\n")],
        "skills": [{"type": "inline", "name": "own", "description": marker, "source": source}],
    }
    script = acting(
        model_server, shell(f"echo {marker} | tee {marker}.txt ~/home", f"yes {marker} | head -9000"), marker
    )
    response = respond(api, script, f"Remember {marker}.", environment)
    api.post(f"/containers/{container_of(response)}/exec", {"commands": [f"echo {marker}"]})
    assert len(files_holding(server, marker)) > 4

    receipt = api.delete(f"/sessions/{response['session_id']}", files=True)
    assert files_holding(server, marker) == []
    assert receipt["kept"] == []
    assert {copy["kind"] for copy in receipt["erased"]} == {"log", "response", "container", "file", "blob"}
    for path in (f"/responses/{response['id']}", f"/containers/{container_of(response)}", f"/sessions/{receipt['id']}"):
        assert api.http.get(path).status_code == 404


def test_the_receipt_does_not_call_a_file_erased_while_a_dead_writer_keeps_its_chunks(server, api, model_server):
    write = shell("for name in met other; do head -c 2000000 /dev/urandom > $name; done")
    response = respond(api, acting(model_server, write, "Done."), "Go.")
    (met,) = (artifact["digest"] for artifact in response["artifacts"] if artifact["path"].endswith("met"))
    with open_storage(StorageSettings(data_dir=server.data_dir)) as storage:
        writer = ChunkWriter(storage.blobs.packs(api.project), 3600, mend=False, compress_bytes=0)
        asyncio.run(writer.add(cut(api.http.get(f"/artifacts/{met}").content)[:3]))

    receipt = api.delete(f"/sessions/{response['session_id']}")
    assert [(copy["id"], copy["reason"]) for copy in receipt["kept"]] == [(met, "being_written")]


def test_copies_foretell_the_receipt_which_says_what_stayed_and_why(api, model_server):
    skill, file_id = publish(api), upload(api, "a\n1\n")
    environment = {"file_ids": [file_id], "skills": [{"type": "skill_reference", "skill_id": skill["id"]}]}
    other = respond(api, acting(model_server, shell("echo both > a"), "Done."), "Go.")
    response = respond(api, acting(model_server, shell("echo both > a; echo mine > b"), "Done."), "Go.", environment)

    copies = api.get(f"/sessions/{response['session_id']}/copies")["data"]
    receipt = api.delete(f"/sessions/{response['session_id']}")
    assert by_id(copies) == by_id(receipt["erased"] + receipt["kept"])
    kept = by_id(receipt["kept"])
    assert digest_of(b"mine\n") in by_id(receipt["erased"])
    assert other["session_id"] in kept[digest_of(b"both\n")]["held_by"]
    assert (kept[skill["digest"]]["reason"], kept[file_id]["reason"]) == ("shared", "not_asked")
    assert api.http.get(f"/artifacts/{digest_of(b'both' + bytes([10]))}").content == b"both\n"


def test_a_container_and_a_file_that_others_use_stay(api, model_server):
    container, file_id = api.post("/containers", {"name": "ours"}), upload(api, "a\n1\n")
    attached = [{"role": "user", "content": [{"type": "input_file", "file_id": file_id}]}]
    environment = {"type": "container_reference", "container_id": container["id"]}
    first, second = (respond(api, acting(model_server, "Seen."), attached, environment) for _ in range(2))
    kept = by_id(api.delete(f"/sessions/{first['session_id']}", files=True)["kept"])
    assert (kept[container["id"]]["reason"], kept[file_id]["held_by"]) == ("not_owned", [second["session_id"]])
    assert api.get(f"/files/{file_id}")["id"] == file_id


def test_a_session_whose_snapshot_is_damaged_can_be_erased(server, api, model_server, marker):
    source = server.project()
    response = respond(source, acting(model_server, shell(f"echo {marker} > a; echo {marker} > ~/a"), "Done."), "Go.")
    archive = export(source, response["session_id"])
    source.delete(f"/sessions/{response['session_id']}")
    imported = api.post("/sessions/import", content=archive)
    # An earlier snapshot, which the server has had no reason to read and cache.
    earlier = json.loads(next(line for line in members(archive)["events.jsonl"].splitlines() if b'"shell.ran"' in line))
    flip_byte(*place_of(server.data_dir, api.project, earlier["body"]["snapshot"]))
    assert api.http.get(f"/sessions/{imported['id']}/export").json()["error"]["code"] == "blob_damaged"
    api.delete(f"/sessions/{imported['id']}")
    assert files_holding(server, marker) == []


def test_erasing_a_running_session_ends_the_run_and_leaves_nothing(server, api, model_server, marker):
    gate = Gate()
    script = acting(model_server, shell(f"echo {marker} > a"), shell(f"echo {marker} > b") + stall(gate), marker)
    body = {"model": script.name, "input": marker, "tools": [HOSTED_SHELL], "background": True}
    response = api.post("/responses", body)
    assert gate.reached.wait(60)
    api.delete(f"/sessions/{response['session_id']}")
    gate.open()
    respond(api, acting(model_server, shell("true"), "Done."), "Time for the other run to act.", store=False)
    assert files_holding(server, marker) == []
    assert len(script.requests) == 2


def test_deleting_a_response_is_as_thorough_and_the_chain_still_verifies(server, api, model_server, marker, tmp_path):
    script = acting(model_server, "First.", shell(f"echo {marker}"), marker)
    first = respond(api, script, "Keep this.")
    second = respond(api, script, marker, previous_response_id=first["id"])
    api.delete(f"/responses/{second['id']}")
    assert files_holding(server, marker) == []
    (tmp_path / "a.tar").write_bytes(export(api, first["session_id"]))
    assert any(event.erased for event in from_disk(tmp_path / "a.tar").events)
    assert api.post("/sessions/import", content=(tmp_path / "a.tar").read_bytes())["id"]


def test_deleting_a_conversation_item_is_as_thorough(server, api, marker):
    conversation = api.post("/conversations", {"items": [{"role": "user", "content": marker}]})["id"]
    (item,) = api.get(f"/conversations/{conversation}/items")["data"]
    assert files_holding(server, marker)
    api.delete(f"/conversations/{conversation}/items/{item['id']}")
    assert files_holding(server, marker) == []


def test_deleting_the_container_of_an_unstored_run_is_as_thorough(server, api, model_server, marker):
    response = respond(api, acting(model_server, shell(f"echo {marker} | tee a"), "Done."), "Go.", store=False)
    assert files_holding(server, marker)
    api.delete(f"/containers/{container_of(response)}")
    assert files_holding(server, marker) == []


@pytest.mark.slow
def test_a_session_is_erased_when_its_retention_time_is_over(server, api, model_server, marker):
    response = respond(api, acting(model_server, shell(f"echo {marker} > a"), "Done."), marker)
    assert api.post(f"/sessions/{response['session_id']}", {"retention_seconds": 1})["expires_at"]
    eventually(lambda: api.http.get(f"/sessions/{response['session_id']}").status_code == 404)
    eventually(lambda: not files_holding(server, marker))

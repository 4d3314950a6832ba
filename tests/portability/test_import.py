import json
import secrets
import shutil

import pytest

from skillyard.cli.records import verified
from skillyard.journal.events import seal
from skillyard.portability.archive.layout import documents
from skillyard.portability.record import Record
from skillyard.sessions.events import WorkspaceOpened
from tests.rigs.model_server import shell
from tests.rigs.responses import files_holding
from tests.rigs.story import (
    FACT,
    STAMP,
    TOTAL,
    acting,
    export,
    members,
    respond,
    tar_of,
    tell_story,
)

LOOK = shell("cat out/both.txt ~/note", TOTAL, f"{STAMP} again")
FOUND = ["42\nfrom outside\nat home\n", "42\n", "stamped again\n"]


def printed(response):
    (output,) = [item for item in response["output"] if item["type"] == "shell_call_output"]
    return [result["stdout"] for result in output["output"]]


@pytest.mark.slow
def test_a_session_outlives_its_server_and_its_provider(start_server, model_server):
    first = start_server(model_base_url=model_server.url, model_api="responses")
    archive = tell_story(first.api, model_server).archive
    first.stop()
    shutil.rmtree(first.data_dir)

    second = start_server(model_base_url=model_server.url, model_api="anthropic")
    imported = second.api.post("/sessions/import", content=archive)
    script = acting(model_server, LOOK, "Still here.")
    response = respond(second.api, script, "What do you have?", previous_response_id=imported["last_response_id"])

    assert script.requests[0].api == "anthropic"
    assert all(text in script.requests[0].text for text in (FACT, "Put them together.", "/skills/stamper"))
    assert printed(response) == FOUND
    assert [table["name"] for table in second.api.get(f"/containers/{imported['container_id']}/tables")["tables"]] == [
        "sales"
    ]
    assert second.admin("check").returncode == 0


def test_an_imported_session_goes_on_and_exports_again(story, api, model_server, tmp_path):
    imported = api.post("/sessions/import", content=story.archive)
    script = acting(model_server, LOOK, "Still here.")
    response = respond(api, script, "And?", previous_response_id=imported["last_response_id"])
    assert (printed(response), response["session_id"], imported["warnings"]) == (FOUND, imported["id"], [])

    (tmp_path / "again.tar").write_bytes(again := export(api, imported["id"]))
    with verified(tmp_path / "again.tar") as archive:
        assert archive.record.prompt_at(8).messages[-1].content[0].text == "And?"
    assert members(again)["events.jsonl"].startswith(members(story.archive)["events.jsonl"])
    assert members(story.archive)[f"containers/{story.container_id}.jsonl"] in members(again).values()


def test_one_archive_can_be_imported_twice_and_the_copies_are_apart(story, api):
    first, second = (api.post("/sessions/import", content=story.archive) for _ in range(2))
    api.delete(f"/sessions/{first['id']}")
    assert api.get(f"/responses/{second['last_response_id']}")["output"] == story.responses[-1]["output"]
    read = api.post(f"/containers/{second['container_id']}/exec", {"commands": ["cat total.txt"]})
    assert read["output"][0]["stdout"] == "42\n"


def test_an_unstored_import_restores_the_workspace_and_writes_no_prompt(server, api, model_server):
    marker, elsewhere = secrets.token_hex(8), server.project()
    said = respond(elsewhere, acting(model_server, shell("echo kept > a.txt"), "Noted."), f"Remember {marker}.")
    archive = export(elsewhere, said["session_id"])
    elsewhere.delete(f"/sessions/{said['session_id']}")

    imported = api.post("/sessions/import?store=false", content=archive)
    script = acting(model_server, shell("cat a.txt"), "Yes.")
    environment = {"type": "container_reference", "container_id": imported["container_id"]}
    response = respond(api, script, [*imported["input"], {"role": "user", "content": "And?"}], environment, store=False)
    assert (printed(response), imported["id"], api.get("/sessions")["data"]) == (["kept\n"], None, [])
    assert marker in script.requests[0].text
    assert files_holding(server, marker) == []


def test_a_faulty_archive_leaves_nothing_behind(server, story, api):
    files = members(story.archive)
    last = max(name for name in files if name.startswith("blobs/"))
    for archive in (tar_of(files | {last: b"altered"}), story.archive[: len(story.archive) // 2], b"{}"):
        reply = api.http.post("/sessions/import", content=archive)
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_archive")
    assert api.get("/sessions")["data"] == api.get("/containers")["data"] == []
    assert api.http.get(f"/artifacts/{story.responses[0]['artifacts'][0]['digest']}").status_code == 404
    assert list(server.data_dir.glob("scratch/*/*/blobs")) == []


def test_an_import_grants_no_network_and_names_what_the_original_had(api, model_server):
    value = secrets.token_hex(12)
    secret = {"domain": "api.example.test", "name": "TOKEN", "value": value}
    policy = {"type": "allowlist", "allowed_domains": ["api.example.test"], "domain_secrets": [secret]}
    said = respond(api, acting(model_server, shell("env"), "Done."), "Go.", {"network_policy": policy})
    archive = export(api, said["session_id"])
    assert value.encode() not in archive

    imported = api.post("/sessions/import", content=archive)
    assert imported["original_network"]["allowed_domains"] == ["api.example.test"]
    assert "TOKEN" in json.dumps(imported["original_network"]["secrets"])
    assert [warning["code"] for warning in imported["warnings"]] == ["network_not_restored"]
    assert api.get(f"/containers/{imported['container_id']}")["network_policy"] == {"type": "disabled"}


def test_an_image_that_this_server_lacks_gives_way_to_the_default_with_a_warning(api):
    opened = WorkspaceOpened(container_id="cntr_far", image="far-away", image_digest="sha256:" + "0" * 64)
    event = seal(None, opened.kind, opened)
    imported = api.post("/sessions/import", content=tar_of(documents(Record(head=event.id, events=[event]))))
    assert [(one["code"], "far-away" in one["message"]) for one in imported["warnings"]] == [("image_differs", True)]
    assert api.get(f"/containers/{imported['container_id']}")["status"] == "running"


def test_a_session_without_a_container_is_imported_too(api, model_server):
    script = model_server.script("Hello.", "Again.")
    said = api.post("/responses", {"model": script.name, "input": "Hi.", "store": True})
    imported = api.post("/sessions/import", content=export(api, said["session_id"]))
    api.post(
        "/responses", {"model": script.name, "input": "More.", "previous_response_id": imported["last_response_id"]}
    )
    assert (imported["container_id"], script.requests[1].said_by("user")) == (None, ["Hi.", "More."])


def test_a_conversation_with_an_uploaded_image_travels_whole(server, api, model_server):
    picture = b"\x89PNG\r\n\x1a\n" + secrets.token_bytes(30)
    file = api.post("/files", data={"purpose": "vision"}, files={"file": ("a.png", picture)})
    conversation = api.post("/conversations", {"items": [{"role": "user", "content": "Earlier."}]})["id"]
    script, shown = model_server.script("A picture.", "Again."), [{"type": "input_image", "file_id": file["id"]}]
    api.post(
        "/responses",
        {"model": script.name, "input": [{"role": "user", "content": shown}], "conversation": conversation},
    )

    elsewhere = server.project()
    imported = elsewhere.post("/sessions/import", content=export(api, conversation))
    elsewhere.post(
        "/responses", {"model": script.name, "input": "And?", "previous_response_id": imported["last_response_id"]}
    )
    assert script.requests[1].entries[:2] == script.requests[0].entries
    assert script.requests[1].entries[1].kind == "image"


@pytest.mark.services
def test_export_import_and_erase_work_on_postgresql(start_server, model_server, postgres):
    server = start_server(database_url=postgres.database(), secret_key="k" * 44, **model_server.settings)
    story = tell_story(server.api, model_server)
    assert server.api.delete(f"/sessions/{story.id}", files=True)["erased"]
    imported = server.api.post("/sessions/import", content=story.archive)
    script = acting(model_server, LOOK, "Still here.")
    assert printed(respond(server.api, script, "And?", previous_response_id=imported["last_response_id"])) == FOUND

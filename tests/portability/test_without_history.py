import json

import pytest

from tests.portability.test_import import FOUND, LOOK, printed
from tests.rigs.containers import refusal
from tests.rigs.model_server import shell
from tests.rigs.service import skillyard
from tests.rigs.story import acting, export, members, respond, tar_of

SIZE = 200_000


def manifest(archive):
    return json.loads(members(archive)["manifest.json"])


@pytest.fixture
def edited(api, model_server):
    """The responses of a session in which one file was rewritten five times."""
    edit = shell(f"head -c {SIZE} /dev/urandom > large")
    script = acting(model_server, edit, edit, "Edited.", edit, edit, edit, "Edited.")
    first = respond(api, script, "Edit it.")
    return first, respond(api, script, "Again.", previous_response_id=first["id"])


def test_an_archive_without_history_has_the_whole_log_and_one_version_of_each_file(server, api, edited):
    first, last = edited
    whole, lean = export(api, last["session_id"]), export(api, last["session_id"], history=False)
    assert len(whole) > 5 * SIZE and SIZE < len(lean) < 2 * SIZE
    assert members(lean)["events.jsonl"] == members(whole)["events.jsonl"]
    assert [manifest(archive)["format_version"] for archive in (whole, lean)] == [1, 2]

    other = server.project()
    imported = other.post("/sessions/import", content=lean)
    assert [warning["code"] for warning in imported["warnings"]] == ["history_omitted"]
    assert other.http.get(f"/artifacts/{last['artifacts'][-1]['digest']}").status_code == 200
    assert "left out" in other.http.get(f"/artifacts/{first['artifacts'][-1]['digest']}").json()["error"]["message"]
    assert b"without history" in export(other, imported["id"], format="markdown")
    assert manifest(export(other, imported["id"]))["omitted"] == manifest(lean)["omitted"]

    events = map(json.loads, members(lean)["events.jsonl"].splitlines())
    earlier = export(other, imported["id"], head=next(one["id"] for one in events if one["type"] == "shell.ran"))
    assert refusal(other.http.post("/sessions/import", content=earlier)) == (400, "history_omitted")

    # Erasing a response counts the session's refs again, which must not bring back refs to what was left out.
    other.delete(f"/responses/{imported['last_response_id']}")
    assert other.http.get(f"/sessions/{imported['id']}/export").status_code == 200
    assert other.delete(f"/sessions/{imported['id']}")["kept"] == []

    damaged = members(lean)
    del damaged[f"blobs/sha256/{last['artifacts'][-1]['digest'][7:]}"]
    assert refusal(other.http.post("/sessions/import", content=tar_of(damaged))) == (400, "invalid_archive")


def test_a_session_imported_without_history_goes_on_even_after_its_container_is_gone(story, api, model_server):
    imported = api.post("/sessions/import", content=export(story.api, story.id, history=False))
    api.delete(f"/containers/{imported['container_id']}")
    script = acting(model_server, LOOK, "Still here.")
    assert printed(respond(api, script, "And?", previous_response_id=imported["last_response_id"])) == FOUND
    assert api.post("/sessions/import", content=export(api, imported["id"]))["id"]


@pytest.mark.slow
def test_the_commands_say_that_history_is_left_out(story, api, box, tmp_path):
    served, local = tmp_path / "served.tar", tmp_path / "local.tar"
    story.api.cli("sessions", "export", story.id, "--no-history", "-o", served)
    skillyard("sessions", "export", story.path, "--no-history", "-o", local)
    assert manifest(local.read_bytes())["omitted"] == manifest(served.read_bytes())["omitted"]
    assert "without history" in skillyard("sessions", "verify", local).stdout
    assert "without its history" in api.cli("sessions", "replay", served, check=False).stderr

    box.run("echo 1 > a")
    box.run("echo 2 > a")
    assert "1 pruned, 1 kept" in api.cli("containers", "prune", box.id).stdout

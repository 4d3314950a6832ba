import base64
import secrets
from concurrent.futures import ThreadPoolExecutor

import msgspec
import openai
import pytest

from skillyard.journal.events import Event, first_fault
from skillyard.paging import Page
from tests.rigs.containers import Box, refusal, traces_of
from tests.rigs.packages import skill_zip
from tests.rigs.service import eventually


def test_the_sdk_creates_lists_and_deletes(api):
    sdk = api.openai
    file = sdk.files.create(file=("in.csv", b"a,b\n"), purpose="user_data")
    expiry = {"anchor": "last_active_at", "minutes": 20}
    first = sdk.containers.create(name="one", file_ids=[file.id], expires_after=expiry, memory_limit="4g")
    second = sdk.containers.create(name="two")

    assert (first.status, first.memory_limit, first.expires_after.minutes) == ("running", "4g", 20)
    assert first.limits["memory_bytes"] == 4 << 30
    assert (second.memory_limit, second.network_policy.type, second.expires_at) == ("1g", "disabled", None)
    assert Box(api, first.id).run("cat in.csv") == "a,b\n"
    assert sdk.containers.retrieve(first.id).name == "one"
    assert [each.id for each in sdk.containers.list(limit=1)] == [second.id, first.id]
    assert [each.id for each in sdk.containers.list(name="one")] == [first.id]

    for container in (first, second):
        sdk.containers.delete(container.id)
    with pytest.raises(openai.NotFoundError):
        sdk.containers.retrieve(first.id)
    assert list(sdk.containers.list()) == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"file_ids": ["file_missing"]}, (404, "file_not_found")),
        ({"skills": [{"type": "skill_reference", "skill_id": "missing"}]}, (404, "skill_not_found")),
        ({"image": "missing"}, (400, "image_not_found")),
        ({"snapshot": "sha256:" + "0" * 64}, (404, "snapshot_not_found")),
        ({"memory_limit": "2g"}, (400, "invalid_request")),
        ({"expires_after": {"anchor": "last_active_at", "minutes": 0}}, (400, "invalid_request")),
    ],
)
def test_a_refused_request_leaves_no_container(api, fields, expected):
    assert refusal(api.http.post("/containers", json={"name": "box", **fields})) == expected
    assert api.get("/containers")["data"] == []


def test_files_that_cannot_both_be_placed_leave_no_container(api):
    ids = [api.openai.files.create(file=(name, b"x"), purpose="user_data").id for name in ("a", "a/b")]

    assert refusal(api.http.post("/containers", json={"name": "box", "file_ids": ids})) == (400, "path_in_use")
    assert api.get("/containers")["data"] == []


def test_another_project_sees_neither_the_container_nor_its_digests(server, box):
    (artifact,) = box.exec("echo private > a.txt")["artifacts"]
    snapshot, other = box.snapshot(), server.project()

    for path in ("", "/files", f"/files/{artifact['file_id']}/content", "/events", "/archive", "/skills", "/snapshots"):
        assert refusal(other.http.get(box.path + path)) == (404, "container_not_found")
    assert other.http.post(f"{box.path}/exec", json={"commands": ["true"]}).status_code == 404
    assert other.http.delete(box.path).status_code == 404
    assert other.http.get(f"/artifacts/{artifact['digest']}").status_code == 404
    assert other.http.post("/containers", json={"name": "fork", "snapshot": snapshot}).status_code == 404
    assert box.status == "running"


def test_the_log_tells_what_was_done_and_its_chain_verifies(api, box):
    file = box.put("a.txt", b"a")
    box.exec("cat a.txt")
    box.snapshot()
    api.delete(f"{box.path}/files/{file['id']}")

    log = box.events()
    assert [event["type"] for event in log] == [
        "container.created",
        "file.added",
        "exec.started",
        "exec.finished",
        "snapshot.created",
        "file.deleted",
    ]
    assert log[2]["body"]["commands"] == ["cat a.txt"]
    assert log[3]["body"]["result"]["output"][0]["stdout"] == "a"
    assert api.get(f"{box.path}/events", type="file.added")["data"] == [log[1]]
    sent = msgspec.json.decode(api.http.get(f"{box.path}/events?order=asc").content, type=Page[Event])
    assert first_fault(sent.data) is None


def test_deleting_leaves_no_trace_in_the_data_folder(server, api):
    marker = secrets.token_hex(16)
    source = {"data": base64.b64encode(skill_zip("notes", {"a.txt": marker})).decode()}
    box = Box.create(api, marker, skills=[{"type": "inline", "name": "notes", "description": marker, "source": source}])
    box.put(f"{marker}.txt", marker.encode())
    result = box.exec(f"echo {marker} | tee a.txt ~/b.txt; seq 9999", f"echo {marker}2 > a.txt", max_output_length=99)
    box.snapshot()
    assert traces_of(marker, server)

    api.delete(box.path)

    assert traces_of(marker, server) == []
    assert api.http.get(f"/artifacts/{result['output'][0]['stdout_digest']}").status_code == 404


def test_deleting_ends_a_running_command(api, box):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(api.http.post, f"{box.path}/exec", json={"commands": ["touch begun; sleep 99"]})
        eventually(box.files)
        api.delete(box.path)

        assert refusal(running.result()) == (404, "container_not_found")

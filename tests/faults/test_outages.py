"""Each outage gives a clear error, loses nothing, and heals with no restart."""

import shutil
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from tests.rigs import programs
from tests.rigs.containers import Box, refusal
from tests.rigs.model_server import HOSTED_SHELL, Gate, drop, rate_limit, say, shell, stall
from tests.rigs.packages import skill_zip
from tests.rigs.responses import respond, results
from tests.rigs.service import eventually
from tests.rigs.workload import Client, Refused, obedient


def refusals(client):
    """Tries each kind of action once."""
    found = []
    for action in client.actions:
        try:
            action()
        except Refused as refused:
            found.append(refused)
    return found


def ride_out(server, model_server, outage, words):
    client = Client(server.api, obedient(model_server), 1)
    assert refusals(client) == []
    with outage:
        during = refusals(client)
        assert server.api.http.get(f"{server.url}/healthz").status_code == 200
    assert any(refused.status == 503 for refused in during)
    for refused in during:
        assert refused.status in (200, 413, 503), refused
        assert any(word in refused.message for word in words), refused
    eventually(lambda: refusals(client) == [], 90)
    assert server.api.http.get(f"{server.url}/readyz").status_code == 200
    client.verify()
    assert "no damage" in server.admin("check").stdout


@contextmanager
def stopped(service):
    service.stop()
    try:
        yield
    finally:
        service.start()


@contextmanager
def covered(folder, options):
    programs.run("mount", "-t", "tmpfs", "-o", options, "cover", folder)
    try:
        yield
    finally:
        programs.run("umount", "--lazy", folder)


@pytest.fixture
def small_disk(tmp_path):
    with covered(tmp_path, "size=64m,nr_inodes=2000"):
        yield tmp_path


@contextmanager
def full(disk, file_bytes):
    """Large files use up its blocks. Empty ones use up its inodes, and then not even a folder can be made."""
    (ballast := disk / "ballast").mkdir()
    with suppress(OSError):
        for name in count():
            (ballast / str(name)).write_bytes(bytes(file_bytes))
    yield
    shutil.rmtree(ballast)


@pytest.mark.services
@pytest.mark.parametrize("file_bytes", [1 << 20, 0], ids=["blocks", "inodes"])
def test_a_full_disk(small_disk, start_server, model_server, file_bytes):
    server = start_server(**model_server.settings, data_dir=small_disk / "data", run_lease_seconds=2)
    ride_out(server, model_server, full(small_disk, file_bytes), ["No space left", "disk is full"])


@pytest.mark.services
@pytest.mark.parametrize("cached", [True, False], ids=["at once", "in a new sandbox"])
def test_skills_that_a_full_disk_keeps_out_are_refused_and_the_loaded_ones_come_back(small_disk, start_server, cached):
    server = start_server(data_dir=small_disk / "data")
    api, (old, new) = server.api, ([{"type": "skill_reference", "skill_id": name}] for name in ("old", "new"))
    for name, files in (("old", 1), ("new", 20)):
        api.post("/skills", files={"files": ("s.zip", skill_zip(name, {f"{n}/fact": name for n in range(files)}))})
    box = Box.create(api, skills=new)
    (loaded,) = api.post(f"{box.path}/skills", {"skills": old})["skills"]
    if not cached:
        shutil.rmtree(server.data_dir / "cache/skills/default" / loaded["digest"].removeprefix("sha256:"))
    eventually(lambda: "skillyard_warm_sandboxes 2" in api.http.get(f"{server.url}/metrics").text)

    with full(small_disk, 0):
        for path in ("/containers", f"{box.path}/skills"):
            assert refusal(api.http.post(path, json={"name": "box", "skills": new})) == (503, "disk_unavailable")

    result = box.exec("ls /skills; cat /skills/old/0/fact")
    assert result["output"][0]["stdout"] == "old\nold"
    assert [warning["code"] for warning in result["warnings"]] == ([] if cached else ["container_restored"])


@pytest.mark.services
def test_output_that_the_disk_refuses_ends_its_command_and_is_named(start_server):
    server = start_server()
    box, (scratch,) = Box.create(server.api), server.data_dir.glob("scratch/*/")
    with covered(scratch, "size=1500k"):
        result = box.exec("yes")
    (output,) = result["output"]
    assert (result["status"], output["stdout"][:4], output.get("stdout_digest")) == ("interrupted", "y\ny\n", None)
    assert "the server's disk refused the output (No space left on device)" in output["stderr"]


@pytest.mark.services
def test_a_disk_that_has_turned_read_only_is_named(start_server):
    server = start_server()
    (scratch,) = server.data_dir.glob("scratch/*/")
    with covered(scratch, "ro"):
        reply = server.api.http.post("/files", files={"file": ("a", b"a")}, data={"purpose": "user_data"})
    assert refusal(reply) == (503, "disk_unavailable")
    assert "Read-only file system" in reply.text


@pytest.mark.services
def test_an_s3_outage(minio, start_server, model_server):
    bucket = f"s3://{minio.bucket()}/blobs"
    server = start_server(**model_server.settings, env=minio.environment, blob_url=bucket, run_lease_seconds=2)
    ride_out(server, model_server, stopped(minio), ["S3", "blob store", "object store"])


@pytest.mark.services
def test_a_postgresql_restart(postgres, start_server, model_server):
    catalog = {"database_url": postgres.database(), "secret_key": "k" * 32}
    server = start_server(**model_server.settings, **catalog, run_lease_seconds=2)
    ride_out(server, model_server, stopped(postgres), ["catalog database is unavailable"])


@pytest.mark.services
@pytest.mark.parametrize("what", ["catalog", "store"])
def test_a_background_run_waits_an_outage_out_and_runs_nothing_twice(request, what, start_server, model_server):
    if what == "catalog":
        service = request.getfixturevalue("postgres")
        settings = {"database_url": service.database(), "secret_key": "k" * 32}
    else:
        service = request.getfixturevalue("minio")
        settings = {"env": service.environment, "blob_url": f"s3://{service.bucket()}/blobs"}
    server = start_server(**model_server.settings, **settings, run_lease_seconds=2)
    gate = Gate()
    turns = [shell("echo one >> log"), shell("echo two >> log") + stall(gate), shell("cat log"), "Done."]
    script = model_server.script(lambda asked: turns[len(asked.results)])
    id = respond(server.api, script, background=True).id
    path = f"/responses/{id}"

    assert gate.reached.wait(60)
    with stopped(service):
        gate.open()
        eventually(lambda: "run suspended" in server.log, 90)

    eventually(lambda: server.api.http.get(path).json().get("status") not in (None, "in_progress"), 120)
    assert server.api.get(path)["status"] == "completed"
    assert results(server.api.openai.responses.retrieve(id))[2].stdout == "one\ntwo\n"
    assert "no damage" in server.admin("check").stdout


@pytest.fixture(scope="module")
def impatient(start_module_server, model_server):
    api = start_module_server(**model_server.settings, model_timeout_seconds=3, model_retries=1).api
    api.post("/responses", {"model": model_server.script(lambda _: "Hi.").name, "input": "The first call is slow."})
    return api


FAULTS = {
    "stalls": (say("Late.") + stall(), "did not answer in time"),
    "drops": (say("Cut off.") + drop(), "connection"),
    "limits": (rate_limit(), "limiting requests"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_an_upstream_that_misbehaves(impatient, model_server, fault):
    bad, words = FAULTS[fault]
    step = shell("echo step >> steps; wc -l < steps")
    # One fault is ridden out, and two in a row end the response. A stall has used its time up, and is not retried.
    turns = [step, bad] if fault == "stalls" else [bad, step, bad, bad]
    script = model_server.script(*turns, step, "Done.")
    request = {"model": script.name, "input": "Go.", "tools": [HOSTED_SHELL], "store": True, "stream": True}

    *_, last = impatient.openai.responses.create(**request)

    failed = last.response
    assert failed.status == "failed" and words in failed.error.message
    assert [artifact["path"] for artifact in failed.artifacts] == ["/mnt/data/steps"]
    *_, last = impatient.openai.responses.create(**request, previous_response_id=failed.id)
    assert last.response.output_text == "Done."
    assert [item.output[0].stdout for item in last.response.output if item.type == "shell_call_output"] == ["2\n"]

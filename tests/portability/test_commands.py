"""`skillyard sessions`."""

import json

import pytest

from tests.rigs.model_server import shell
from tests.rigs.responses import run_in
from tests.rigs.service import eventually, skillyard
from tests.rigs.story import FACT, STAMP, acting, members, respond, tar_of


def test_show_prints_an_archive_with_no_server(story):
    shown = skillyard("sessions", "show", story.path).stdout
    order = [
        "Add up the sales.",
        "The table first.",
        "$ seq 20000",
        "wrote /mnt/data/total.txt",
        "Compaction",
        "exit code 3",
    ]
    assert sorted(order, key=shown.index) == order


def test_show_step_prints_what_that_call_was_sent(story):
    shown, received = story.api.cli("sessions", "show", story.id, "--step", 7).stdout, story.script.requests[6]
    assert FACT in shown
    assert all(line in shown for line in received.text.splitlines())
    assert "All done." not in shown


def test_verify_exits_with_1_and_names_the_fault(story, tmp_path):
    files = members(story.archive)
    blob = max(name for name in files if name.startswith("blobs/"))
    (tmp_path / "bad.tar").write_bytes(tar_of(files | {blob: b"altered"}))
    done = skillyard("sessions", "verify", tmp_path / "bad.tar", "--json", check=False)
    assert done.returncode == 1
    assert blob.rpartition("/")[2] in json.loads(done.stdout)["fault"]


def test_verify_can_require_a_head(story):
    head = json.loads(members(story.archive)["manifest.json"])["head"]
    assert skillyard("sessions", "verify", story.path, "--head", head.removeprefix("sha256:")).returncode == 0
    done = skillyard("sessions", "verify", story.path, "--head", "0" * 64, check=False)
    assert (done.returncode, head in done.stderr) == (1, True)


def test_times_that_no_clock_shows_end_in_no_traceback(story):
    assert story.id in story.api.cli("sessions", "list", "--since", "0001-01-01", "--until", "9999-12-31").stdout
    assert story.api.cli("sessions", "retain", story.id, "--days", "nan", check=False).returncode == 2


def test_audit_finds_the_step_command_and_skills_behind_a_file(story, tmp_path):
    (tmp_path / "found.txt").write_text("stamped report\n")
    (origin,) = json.loads(story.api.cli("sessions", "audit", tmp_path / "found.txt", "--json").stdout)
    assert (origin["session_id"], origin["response_id"]) == (story.id, story.responses[1]["id"])
    assert (origin["commands"], origin["path"]) == ([f"{STAMP} report > stamp.txt"], "/mnt/data/stamp.txt")
    assert [(skill["version"], skill["digest"]) for skill in origin["skills"]] == [("1", story.skill["digest"])]
    asked = story.script.requests[origin["step"] - 1 : origin["step"] + 1]
    assert [any("stamp.txt" in text for text in [*request.results, str(request.calls)]) for request in asked] == [
        False,
        True,
    ]


def test_replay_reproduces_a_session_in_another_project_with_no_model(story, api):
    asked = len(story.script.requests)
    report = json.loads(api.cli("sessions", "replay", story.path, "--json").stdout)
    assert [one["verdict"] for one in report["commands"]] == ["same"] * 6
    assert {one["path"].rpartition("/")[2] for one in report["artifacts"]} == {"total.txt", "stamp.txt", "both.txt"}
    assert (report["same"], len(story.script.requests), api.get("/containers")["data"]) == (True, asked, [])


@pytest.mark.slow
def test_replay_reports_what_came_out_differently(api, model_server):
    script = acting(model_server, shell("echo fixed | tee a", "date +%N | tee b", "touch $RANDOM$RANDOM"), "Done.")
    done = api.cli("sessions", "replay", respond(api, script, "Go.")["session_id"], "--json", check=False)
    report = json.loads(done.stdout)
    assert (done.returncode, [one["differences"] for one in report["commands"]]) == (1, [[], ["stdout"], []])
    assert sorted(one["verdict"] for one in report["artifacts"]) == ["different", "missing", "new", "same"]


@pytest.mark.slow
def test_replay_reads_yield_ms_as_the_run_did(api, model_server):
    turns = shell("sleep 0.3; echo a", yield_ms=0), shell("sleep 600", yield_ms="100", timeout_ms=5000)
    script = acting(model_server, *turns, shell("job stop 1"), "Done.")
    done = api.cli("sessions", "replay", respond(api, script, "Go.")["session_id"], "--json", check=False)
    assert [one["verdict"] for one in json.loads(done.stdout)["commands"]] == ["same", "unfinished", "same"]


@pytest.mark.slow
def test_replay_does_not_miss_a_file_that_a_job_wrote_after_the_last_call(api, model_server):
    def answer_once_it_is_written(request):
        container = api.get("/containers")["data"][0]["id"]
        run_in(api, container, "touch ~/go")
        eventually(lambda: run_in(api, container, "cat late"))
        return "Done."

    job = shell("until [ -e ~/go ]; do sleep 0.05; done; echo x > late", yield_ms=100)
    session = respond(api, model_server.script(job, answer_once_it_is_written), "Go.")["session_id"]
    done = api.cli("sessions", "replay", session, "--json", check=False)
    assert (done.returncode, [one["verdict"] for one in json.loads(done.stdout)["artifacts"]]) == (0, ["unfinished"])


@pytest.mark.slow
def test_a_session_is_exported_imported_listed_retained_and_erased(story, api, tmp_path):
    story.api.cli("sessions", "export", story.id, cwd=tmp_path)
    archive = tmp_path / f"{story.id}.tar"
    assert archive.read_bytes() == story.archive
    assert skillyard("sessions", "verify", archive).stdout.startswith("Valid")
    offline = skillyard("sessions", "export", archive, "--format", "chat").stdout
    assert offline == story.api.cli("sessions", "export", story.id, "--format", "chat").stdout
    digest = story.responses[0]["artifacts"][0]["digest"]
    assert "step 1" in skillyard("sessions", "audit", digest, "--archive", archive).stdout

    session = json.loads(api.cli("sessions", "import", archive, "--json").stdout)["id"]
    assert session in api.cli("sessions", "list", "--skill", "stamper", "--since", "2020-01-01").stdout
    assert "kept until 20" in api.cli("sessions", "retain", session, "--days", 30).stdout
    assert digest in api.cli("sessions", "copies", session).stdout
    assert "1 log, 3 responses, 1 container" in api.cli("sessions", "delete", session).stdout
    assert api.cli("sessions", "show", session, check=False).returncode == 3

"""`skillyard run`, and the folder that `--session` keeps."""

import json
import secrets
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest

from skillyard.cli.records import verified
from skillyard.errors import Conflict, InvalidRequest
from skillyard.journal.events import seal
from skillyard.models.protocols import chat
from skillyard.models.protocols.wire import Target
from skillyard.portability.archive.folder import SessionFolder, session_folder
from skillyard.sessions.events import ModelCalled, Note
from skillyard.storage.digests import digest_of
from tests.rigs.model_server import fail, overflow, say, shell, think
from tests.rigs.responses import files_holding, run_in
from tests.rigs.service import clean_environment, eventually
from tests.rigs.story import FACT, SALES, STAMP, TOTAL, acting, publish


def test_a_run_shows_its_work_and_downloads_its_artifacts(api, model_server, tmp_path):
    publish(api)
    (tmp_path / "sales.csv").write_bytes(SALES)
    script = acting(model_server, shell(f"mkdir r; {STAMP} $({TOTAL}) | tee r/报告.txt", "seq 99"), "Done \x1b[2J.")
    options = ["--skill", "stamper", "--file", "sales.csv", "--out", "out", "--model", script.name]
    done = api.cli("run", "-", *options, cwd=tmp_path, input="Add up.")
    assert done.stdout == "Done \\x1b[2J.\n"
    assert all(text in done.stderr for text in ("$ seq 99\n", "stamped 42\n", "\n20\n[79 more lines]"))
    assert (tmp_path / "out/r/报告.txt").read_text() == "stamped 42\n"
    assert "Add up." in script.requests[0].text
    assert api.get("/files")["data"] == api.get("/sessions")["data"] == []


def test_deleting_a_stored_runs_container_says_that_the_session_keeps_its_files(api, model_server):
    script = model_server.script(shell("echo kept > a"), "Done.")
    response = json.loads(api.cli("run", "Go.", "--model", script.name, "--store", "--json").stdout)
    (container,) = api.get("/containers")["data"]
    deleted = api.cli("containers", "delete", container["id"])
    assert f"skillyard sessions delete {response['session_id']}" in deleted.stderr
    assert api.http.get(f"/artifacts/{response['artifacts'][0]['digest']}").text == "kept\n"


def test_a_failed_run_exits_with_1_and_says_why(api, model_server):
    done = api.cli("run", "Go.", "--model", model_server.script(fail(400, "No thanks.")).name, check=False)
    assert (done.returncode, "No thanks." in done.stderr, "Traceback" in done.stderr) == (1, True, False)


@pytest.mark.parametrize("option", ["--secret", "--skill"])
def test_an_empty_name_is_a_usage_error(api, option):
    done = api.cli("run", "Go.", option, "", check=False)
    assert (done.returncode, f"{option} needs a name" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_stored_run_is_continued_with_a_secret_that_is_no_argument(api, model_server):
    script, value = acting(model_server, "First.", shell("echo $TOKEN"), "Second."), secrets.token_hex(8)
    first = json.loads(api.cli("run", "One.", "--model", script.name, "--store", "--json").stdout)
    options = ["--previous", first["id"], "--secret", "TOKEN@api.example.test", "--allow-domain", "b.example.test"]
    second = json.loads(api.cli("run", "Two.", "--model", script.name, *options, "--json", env={"TOKEN": value}).stdout)
    policy = api.get(f"/containers/{second['tools'][0]['environment']['container_id']}")["network_policy"]
    assert (second["session_id"], sorted(policy["allowed_domains"])) == (
        first["session_id"],
        ["api.example.test", "b.example.test"],
    )
    assert "One." in script.requests[-1].text
    assert value not in script.requests[-1].text


@pytest.mark.slow
def test_a_session_folder_outlives_its_server_and_no_server_stores_a_prompt(start_server, model_server, tmp_path):
    marker, folder = secrets.token_hex(8), tmp_path / "session"
    (tmp_path / "sales.csv").write_bytes(SALES)
    first = start_server(model_base_url=model_server.url, model_api="responses")
    publish(first.api)
    script = acting(
        model_server,
        think("The table first.") + shell(f"{TOTAL} > total.txt; echo at home > ~/note"),
        say(f"{FACT} " + "And much more besides. " * 600),
        overflow(),
        shell(f"{STAMP} report > stamp.txt"),
        "Stamped.",
    )
    run = ["run", "--session", folder, "--skill", "stamper", "--model"]
    first.api.cli(
        *run, script.name, f"Add up, {marker}.", "--file", tmp_path / "sales.csv", "--instructions", "Be brief."
    )
    assert "compacted" in first.api.cli(*run, script.name, "Stamp it.").stderr
    assert len(first.api.get("/containers")["data"]) == 1
    assert files_holding(first, marker) == []
    first.stop()
    shutil.rmtree(first.data_dir)

    second = start_server(model_base_url=model_server.url, model_api="anthropic")
    later = acting(model_server, shell("cat total.txt stamp.txt ~/note", TOTAL, f"{STAMP} again"), "Still here.")
    second.api.cli(*run, later.name, "What do you have?")
    assert all(text in later.requests[0].text for text in (FACT, marker, "Be brief.", "/skills/stamper"))
    assert all(
        text in later.requests[1].results[-1] for text in ("42\nstamped report\nat home", "]\n42\n", "stamped again")
    )
    assert files_holding(second, marker) == []
    assert json.loads(second.api.cli("sessions", "replay", folder, "--json").stdout)["same"]


def test_a_folder_rebuilds_every_request_and_gains_skills_without_losing_its_own(server, api, model_server, tmp_path):
    own, elsewhere = publish(api), server.project()
    publish(elsewhere, "sealer", "sealed")
    script = acting(
        model_server, shell("echo a > a"), "One.", shell(f"{STAMP} $(cat a); /skills/sealer/stamp.sh b"), "Two."
    )
    api.cli("run", "First.", "--session", tmp_path, "--skill", "stamper", "--model", script.name)
    done = elsewhere.cli("run", "Second.", "--session", tmp_path, "--skill", "sealer", "--model", script.name, "--json")
    assert "stamped a\nsealed b" in script.requests[-1].results[-1]
    assert own["digest"] in [skill["digest"] for skill in json.loads(done.stdout)["skills"]]
    with verified(tmp_path) as archive:
        assert len(archive.record.containers) == 2
        calls = [fact.body for fact in archive.record.facts() if isinstance(fact.body, ModelCalled)]
        for step, (call, received) in enumerate(zip(calls, script.requests, strict=True), 1):
            assert chat.request(archive.record.prompt_at(step), Target(model=call.model, stream=True)) == received.body


@pytest.mark.slow
def test_an_unpacked_export_is_a_session_folder(story, api, model_server, tmp_path):
    subprocess.run(["tar", "-xf", story.path, "-C", tmp_path], check=True)
    script = acting(model_server, shell(f"{STAMP} $(cat total.txt)"), "Yes.")
    api.cli("run", "Still there?", "--session", tmp_path, "--model", script.name)
    assert (FACT in script.requests[0].text, "stamped 42" in script.requests[1].results[-1]) == (True, True)
    with verified(tmp_path) as archive:
        assert (
            chat.request(archive.record.prompt_at(9), Target(model=script.name, stream=True)) == script.requests[1].body
        )


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_a_folder_that_verifies_and_goes_on(api, model_server, tmp_path, how):
    cut_off = "echo home > ~/c; echo late > b; sleep 600"
    script = acting(model_server, shell("echo early > a"), shell(cut_off), shell("cat a b ~/c"), "Back.")
    arguments = ["run", "Go.", "--session", str(tmp_path), "--model", script.name]
    environment = clean_environment() | {"SKILLYARD_URL": api.url, "SKILLYARD_API_KEY": api.key}
    # A shell starts its background jobs with SIGINT ignored, and their children inherit that.
    hear_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, "-m", "skillyard", *arguments]
    with subprocess.Popen(command, env=environment, preexec_fn=hear_sigint) as process:
        try:
            eventually(lambda: any(b"sleep 600" in path.read_bytes() for path in tmp_path.glob("events.jsonl")), 60)
            eventually(lambda: "late" in run_in(api, api.get("/containers")["first_id"], "cat b"))
        finally:
            process.send_signal(how)
    assert api.cli("sessions", "verify", tmp_path).stdout.startswith("Valid")
    assert api.cli(*arguments).stdout == "Back.\n"
    assert "early\nlate\nhome" in script.requests[-1].results[-1]
    assert api.cli("sessions", "verify", tmp_path).stdout.startswith("Valid")


@pytest.mark.parametrize("writes", range(4))
def test_a_folder_verifies_whichever_write_its_writer_dies_before(tmp_path, monkeypatch, writes):
    def note(folder, text):
        body = Note(topic="t", text=text, blobs=[digest_of(text.encode())])
        folder.append([seal(folder.record.head, body.kind, body)], lambda digest: [text.encode()])

    write, left = SessionFolder._write, iter(range(writes))
    with session_folder(tmp_path) as folder, monkeypatch.context() as patch:
        note(folder, "kept")
        patch.setattr(
            SessionFolder, "_write", lambda *given: write(*given) if next(left, None) is not None else sys.exit()
        )
        with pytest.raises(SystemExit):
            note(folder, "lost")
    with verified(tmp_path) as archive:
        assert len(archive.record.events) == 1
    with session_folder(tmp_path) as folder:
        note(folder, "later")
    with verified(tmp_path) as archive:
        assert [fact.body.text for fact in archive.record.facts()] == ["kept", "later"]


def test_a_folder_has_one_writer_and_other_folders_are_left_alone(tmp_path):
    with session_folder(tmp_path / "s"), pytest.raises(Conflict), session_folder(tmp_path / "s"):
        pass
    with pytest.raises(InvalidRequest, match="not a session folder"), session_folder(tmp_path):
        pass

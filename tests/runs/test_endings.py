"""A command that did not exit is reported as what it was, although OpenAI's `outcome` can only say `timeout`."""

import pytest

from skillyard.sessions import events, items
from skillyard.sessions.events import ROOT
from skillyard.sessions.history import History
from tests.rigs.model_server import shell
from tests.rigs.responses import container_of, replayed, respond, results, run_in, user
from tests.rigs.service import eventually


def test_a_stopped_command_shows_its_output_so_far_everywhere_and_is_no_timeout(api, model_server):
    script = model_server.script(shell("echo so far | tee made; sleep 304", "echo never"), "Stored.", "Stateless.")
    running = respond(api, script, background=True)
    eventually(lambda: run_in(api, container_of(running), "cat made"))
    stopped = api.openai.responses.cancel(running.id)

    assert [(one.stdout, one.outcome.type) for one in results(stopped)] == [("so far\n", "timeout"), ("", "timeout")]
    assert [warning["code"] for warning in stopped.warnings] == ["command_stopped"]
    assert [artifact["path"] for artifact in stopped.artifacts] == ["/mnt/data/made"]

    respond(api, script, "Go on.", previous_response_id=stopped.id)
    without_status = [{name: value for name, value in item.items() if name != "status"} for item in replayed(stopped)]
    respond(api, script, [user("Go."), *without_status, user("Go on.")])
    (told,) = script.requests[1].results
    assert told.startswith("[command 1: stopped]\nso far\n") and "[command 2: not run]" in told
    assert script.requests[2].results == [told]

    for format in ("markdown", "chat", "responses", "anthropic", "atif"):
        exported = api.http.get(f"/sessions/{stopped.session_id}/export", params={"format": format}).text
        assert "command 1: stopped" in exported and "1: timeout" not in exported, format


def test_exec_does_not_take_a_commands_own_words_for_its_ending(box):
    result = box.exec("echo '[Not run: a joke]' >&2; sleep 99", "exit 3", timeout_ms=2000)
    assert [output["ending"] for output in result["output"]] == ["timed_out", "exited"]


def unfinished(stderr):
    result = items.CommandResult(stdout="", stderr=stderr, outcome=items.Timeout())
    return items.ShellOutput(id="sho_1", call_id="call_1", output=[result])


@pytest.mark.parametrize(
    ("stderr", "label"),
    [
        ("", "timeout"),
        ("[Interrupted: in a log that it printed]\nmore\n", "timeout"),
        ("[Interrupted: the container's sandbox was lost.]\n[network] a.test is not allowed\n", "interrupted"),
        ("The call was interrupted, and may have done part of its work. It was not run again.", "interrupted"),
        ("[Too many processes: the limit is 5.]\n[Still running as job 1.]\n", "still running"),
    ],
)
def test_a_replayed_result_is_labelled_by_its_last_note(stderr, label):
    history = History()
    history.add(ROOT, unfinished(stderr))
    assert history.continuation()[0].output.startswith(f"[{label}]")


@pytest.mark.parametrize("label", ["timeout", "still running"], ids=["by 0.1", "today"])
def test_a_clients_log_gives_what_the_model_saw_whichever_release_it_was_replayed_to(label):
    call = items.FunctionCall(call_id="call_1", name="shell", arguments="{}")
    output = unfinished("[Still running as job 1.]\n")
    seen = items.FunctionOutput(id="sho_1", call_id="call_1", output=f"[{label}]\n[stderr]\n[Still running as job 1.]")
    server, log = History(), History()
    for item in (call, seen):
        server.add(ROOT, item)

    log.apply(ROOT, events.Note(topic="changes", text="A note, which the client does not send back."))
    log.apply(ROOT, events.Input(item=call))
    log.apply(ROOT, events.ToolReturned(result=seen, index=1, item=output))
    log.apply(ROOT, events.Replayed(items=2, digest=server.agents[ROOT].digest()))
    assert log.exact and log.continuation() == [call, seen]

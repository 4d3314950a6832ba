import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.rigs.model_server import HOSTED_SHELL, Gate, say, shell, stall
from tests.rigs.responses import container_of, frames, kinds, refusal, respond, results, run_in
from tests.rigs.service import Api, eventually

pytestmark = pytest.mark.slow

HANGS = "echo two >> log; touch begun; sleep 303"


@pytest.fixture(scope="module")
def own(start_module_server, model_server):
    return start_module_server(
        **model_server.settings,
        max_steps=6,
        project_max_runs=2,
        store_default=True,
        drain_seconds=1,
        session_retention_seconds=3600,
    )


@pytest.fixture(scope="module")
def replicas(start_module_server, model_server, postgres):
    settings = {"database_url": postgres.database(), "api_key": "sk-shared", "secret_key": "k" * 43}
    settings |= {"run_lease_seconds": 3, "replica_lease_seconds": 5, **model_server.settings}
    first = start_module_server(**settings)
    return first, start_module_server(data_dir=first.data_dir, **settings)


def by_results(*turns):
    """Answers by how far the run has come, so that a request that is sent again gets the same turn."""
    return lambda request: turns[len(request.results)]


def ended(api, id):
    eventually(lambda: api.get(f"/responses/{id}")["status"] != "in_progress", 90)
    return api.openai.responses.retrieve(id)


def test_a_run_ends_at_the_step_limit_and_is_stored_by_default_if_so_set(own, model_server):
    script = model_server.script(lambda _: shell("true"))
    response = own.api.openai.responses.retrieve(respond(own.api, script).id)
    assert (response.status, response.warnings[0]["code"], len(script.requests)) == ("incomplete", "step_limit", 6)


def test_a_stored_response_says_when_its_retention_time_ends(own, model_server):
    response = respond(own.api, model_server.script("Done."), tools=[])
    for told in (response, own.api.openai.responses.retrieve(response.id)):
        assert [3600 <= kept["expires_at"] - response.created_at < 3900 for kept in told.retention] == [True, True]


def test_a_project_is_held_to_its_number_of_runs(own, model_server):
    api, gate = own.project(), Gate()
    script = model_server.script(lambda _: say("Done.") + stall(gate))
    running = [respond(api, script, tools=[], background=True) for _ in range(2)]

    assert refusal(api, status=429, model=script.name, input="Go.")["code"] == "too_many_runs"
    assert respond(own.project(), model_server.script("Fine."), tools=[]).status == "completed"
    gate.open()
    assert [ended(api, one.id).status for one in running] == ["completed"] * 2
    assert respond(api, script, tools=[]).status == "completed"


def test_after_kill_9_background_runs_go_on_and_nothing_runs_twice(own, model_server):
    api, gate, other = own.project(), Gate(), own.project()
    in_command = model_server.script(by_results(shell("echo one >> log"), shell(HANGS), shell("cat log"), "Done."))
    in_reply = model_server.script(say("Half of this is sent.") + stall(gate, after=3), "Whole.")
    waiting = model_server.script(by_results(shell("true"), stall(waits := Gate())))
    commanded = next(iter(respond(api, in_command, background=True, stream=True))).response
    heard = []
    for event in respond(api, in_reply, tools=[], background=True, stream=True):
        heard.append(event)
        if event.type == "response.output_text.delta":
            break
    with other.http.stream(
        "POST", "/responses", json={"model": waiting.name, "input": "Go.", "tools": [HOSTED_SHELL], "stream": True}
    ) as reply:
        events = frames(reply)
        foreground = next(events)["response"]["id"]
        assert waits.reached.wait(60)
        eventually(lambda: "begun" in run_in(api, container_of(commanded), "ls"))
        own.kill()
    own.restart()

    response = ended(api, commanded.id)
    assert (response.status, results(response)[2].stdout) == ("completed", "one\ntwo\n")
    assert "Interrupted" in in_command.requests[-1].results[1]
    for id in (commanded.id, heard[0].response.id):
        with api.openai.responses.stream(response_id=id) as stream:
            told = list(stream)
            final = stream.get_final_response()
        assert [event.sequence_number for event in told] == list(range(len(told)))
        for moment in ("added", "done"):
            assert [e.item.id for e in told if e.type == f"response.output_item.{moment}"] == [
                i.id for i in final.output
            ]
    assert [event.type for event in told[: len(heard)]] == [event.type for event in heard]
    assert final.output_text == "Whole." and not in_reply.requests[1].said_by("assistant")
    assert ended(other, foreground).error.message == "The server stopped while it was running this response."
    own.admin("check")


def test_a_command_that_outlasts_the_drain_is_reported_as_interrupted(own, model_server):
    api = own.project()
    script = model_server.script(by_results(shell(HANGS), shell("cat log"), "Done."))
    running = respond(api, script, background=True)
    eventually(lambda: "begun" in run_in(api, container_of(running), "ls"))
    own.restart()

    response = ended(api, running.id)
    assert (response.status, response.output[1].status) == ("completed", "incomplete")
    assert results(response)[1].stdout == "two\n" and "/mnt/data/log" in [one["path"] for one in response.artifacts]


def test_sigterm_lets_a_foreground_run_finish_and_hands_a_background_one_over(own, model_server):
    own.restart(drain_seconds=60)
    api, gate = own.project(), Gate()
    step = shell("touch begun; until [ -e go ]; do sleep 0.05; done; echo whole")
    script = model_server.script(by_results(step, "Done."))
    background = respond(api, script, background=True)
    eventually(lambda: run_in(api, container_of(background), "ls"))
    with ThreadPoolExecutor(1) as thread:
        foreground = thread.submit(respond, api, model_server.script(say("In time.") + stall(gate)), tools=[])
        assert gate.reached.wait(60)
        own.process.send_signal(signal.SIGTERM)
        eventually(lambda: httpx.get(f"{own.url}/readyz").status_code == 503)
        run_in(api, container_of(background), "touch go")
        gate.open()
        assert foreground.result().output_text == "In time."
    assert own.process.wait(60) == 0 and len(script.requests) == 1

    own.restart()
    response = ended(api, background.id)
    assert (response.status, results(response)[0].stdout) == ("completed", "whole\n")


@pytest.mark.services
def test_any_replica_follows_cancels_and_continues_a_run(replicas, model_server):
    first, second = (replica.api for replica in replicas)
    script = model_server.script(shell("echo begun; sleep 304"), shell("echo again"), "Done.")
    conversation = second.openai.conversations.create().id
    id = next(iter(respond(first, script, background=True, stream=True, conversation=conversation))).response.id
    events = iter(second.openai.responses.retrieve(id, stream=True))
    next(event for event in events if event.type == "response.shell_call_output_content.delta")

    assert second.openai.responses.cancel(id).status == list(events)[-1].response.status == "cancelled"
    assert results(respond(second, script, previous_response_id=id))[0].stdout == "again\n"
    second.openai.responses.delete(id)
    assert first.openai.conversations.delete(conversation).deleted


@pytest.mark.services
def test_a_stalled_replicas_run_is_taken_over_once_and_it_cannot_write_again(replicas, model_server):
    stalled, other = replicas
    api, gate = Api(other, stalled.api.key), Gate()
    script = model_server.script(
        shell("echo one >> log"), shell("echo stale >> log") + stall(gate), shell("cat log"), "Done."
    )
    running = respond(stalled.api, script, background=True)
    assert gate.reached.wait(60)
    stalled.process.send_signal(signal.SIGSTOP)
    try:
        response = ended(api, running.id)
        gate.open()
    finally:
        stalled.process.send_signal(signal.SIGCONT)

    eventually(lambda: "run_lost" in stalled.log)
    assert kinds(response) == ["shell_call", "shell_call_output"] * 2 + ["message"]
    assert api.get(f"/responses/{running.id}")["output"] == stalled.api.get(f"/responses/{running.id}")["output"]
    assert api.openai.responses.retrieve(running.id).status == "completed"
    assert results(response)[1].stdout == run_in(api, container_of(response), "cat log") == "one\n"
    api.close()

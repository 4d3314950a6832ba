"""Usage is compared with the responses' own figures, and with what the model server counted."""

import json
import time
from datetime import UTC, date, datetime, timedelta

import openai
import pytest

from skillyard import Client
from skillyard.client.errors import RateLimited
from skillyard.sizes import format_size
from tests.rigs.containers import Box
from tests.rigs.evaluations import SUM, agent, evaluate, judge, publish_adder
from tests.rigs.model_server import Gate, call, fail, say, shell, stall
from tests.rigs.responses import container_of, respond, run_in, user
from tests.rigs.service import Api, eventually

BUDGET = 20_000


def total(api, **query):
    return next(iter(api.get("/usage", **query)["data"]), None)


def sum_of(*responses, commands):
    return {
        "responses": len(responses),
        "input_tokens": sum(response.usage.input_tokens for response in responses),
        "output_tokens": sum(response.usage.output_tokens for response in responses),
        "commands": commands,
    }


def sent_to(*scripts):
    return sum(request.tokens for script in scripts for request in script.requests)


def ended(api, id):
    eventually(lambda: api.get(f"/responses/{id}")["status"] != "in_progress", 90)
    return api.openai.responses.retrieve(id)


def held_after_a_command(model_server, gate):
    """Runs a command, waits in its second step until the gate opens, and runs another."""

    def turn(request):
        if len(request.results) == 1 and not gate.opened.is_set():
            return stall(gate) + shell("true")
        return "Done." if len(request.results) == 2 else shell("true")

    return model_server.script(turn)


def test_usage_is_the_sum_of_the_responses_however_they_end_and_outlasts_an_erase(api, model_server):
    assert api.get("/usage") == {"object": "list", "data": [], "budget": None, "storage": {"used": 0, "limit": None}}
    key = api.post("/keys", {"name": "App", "scopes": ["run"]})
    app, gate = Api(api.server, key["secret"]), Gate()
    unstored = respond(app, model_server.script(shell("true", "false"), "Done."))
    stored = respond(api, model_server.script("Kept."), tools=[], store=True)
    failed = ended(api, respond(api, model_server.script(shell("true"), fail(400)), background=True).id)
    cancelled = respond(api, held_after_a_command(model_server, gate), background=True)
    assert gate.reached.wait(60)
    cancelled = api.openai.responses.cancel(cancelled.id)
    gate.open()
    assert (failed.status, cancelled.status) == ("failed", "cancelled")
    for _ in range(2):
        box = f"/containers/{container_of(unstored)}"
        app.post(f"{box}/exec", {"commands": ["true"] * 3}, headers={"idempotency-key": "once"})

    everything = sum_of(unstored, stored, failed, cancelled, commands=7)
    assert total(api) == everything
    today = datetime.fromtimestamp(unstored.created_at, UTC).date()
    mine = {"day": str(today), "key": key["id"], "key_name": "App"}
    assert [row for row in api.get("/usage", group_by="model,key,day")["data"] if row["key"] == key["id"]] == [
        mine | {"model": None} | sum_of(commands=3),
        mine | {"model": unstored.model} | sum_of(unstored, commands=2),
    ]
    assert total(api, since=today, until=today) == everything
    assert total(api, until=today - timedelta(days=1)) is total(api, since=today + timedelta(days=1)) is None

    api.delete(f"/sessions/{failed.session_id}")
    api.delete(box)
    api.delete(f"/keys/{key['id']}")
    assert total(api) == everything
    app.close()


def test_subagents_and_compactions_are_counted(api, model_server):
    def turn(request):
        if "[From agent /root]" in request.text or len(request.results) == 2:
            return "Done."
        return call("wait_agent", {}) if request.results else call("spawn_agent", {"task_name": "a", "message": "Go."})

    team, summarizer = model_server.script(turn), model_server.script(lambda _: "A summary.")
    response = api.post("/responses", {"model": team.name, "input": "Go.", "multi_agent": {"enabled": True}})
    history = [user("Hello. " * 200), {"role": "assistant", "content": "Hi. " * 200}, user("More.")]
    compacted = api.post("/responses/compact", {"model": summarizer.name, "input": history})

    assert summarizer.requests and any("[From agent /root]" in request.text for request in team.requests)
    assert total(api) == {
        "responses": 2,
        "input_tokens": sent_to(team, summarizer),
        "output_tokens": response["usage"]["output_tokens"] + compacted["usage"]["output_tokens"],
        "commands": 0,
    }


@pytest.mark.slow
def test_an_evaluations_trials_checks_and_judge_are_counted_for_its_key(api, model_server):
    publish_adder(api, cases=[SUM | {"assertions": ["The total is right."]}])
    worker, grader = model_server.script(agent), model_server.script(judge)
    evaluate(api, model=worker.name, judge_model=grader.name, trials=1)

    rows = {row["model"]: row for row in api.get("/usage", group_by=["key", "model"])["data"]}
    assert {row["key"] for row in rows.values()} == {api.get("/keys")["first_id"]}
    assert [rows[script.name]["input_tokens"] for script in (worker, grader)] == [sent_to(worker), sent_to(grader)]
    assert rows[None]["commands"] == 2


@pytest.mark.parametrize(
    ("query", "param"),
    [("group_by=week", "group_by"), ("since=yesterday", "since"), ("since=2026-02-02&until=2026-02-01", "since")],
)
def test_a_bad_query_is_refused_by_name(api, query, param):
    reply = api.http.get(f"/usage?{query}")
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


@pytest.mark.slow
def test_the_client_and_the_command_give_the_same_figures(api, model_server):
    response = respond(api, model_server.script("Done."), tools=[])
    api.post("/files", files={"file": ("a.txt", b"stored")}, data={"purpose": "user_data"})
    report = api.get("/usage", group_by="model")
    with Client(api.url, api.key) as client:
        record = client.usage.get(group_by=["model"], since=date(2020, 1, 1))
    assert record.to_dict() == report and record.storage.used == report["storage"]["used"] > 0
    printed = api.cli("usage", "--by", "model")
    assert printed.stdout.splitlines()[1].split()[:2] == [response.model, "1"]
    assert f"stores {format_size(record.storage.used)}, and has no limit" in printed.stderr
    everyone = json.loads(api.server.admin("usage", "--all-projects", "--by", "model", "--json").stdout)
    assert {"project": api.project} | report["data"][0] in everyone["data"]
    assert everyone["storage_by_project"][api.project] == report["storage"]


@pytest.fixture(scope="module")
def own(start_module_server, model_server):
    return start_module_server(**model_server.settings, project_max_tokens_per_day=BUDGET)


@pytest.mark.slow
def test_a_killed_run_is_counted_once_and_an_unstored_one_up_to_its_last_step(own, model_server):
    api, other, gates = own.project(), own.project(), (Gate(), Gate())
    running = respond(api, held_after_a_command(model_server, gates[0]), background=True)
    lost = model_server.script(shell("true"), shell("true"), stall(gates[1]))
    with respond(other, lost, stream=True):
        assert all(gate.reached.wait(60) for gate in gates)
        answered = sum(request.tokens for request in lost.requests[:2])
        eventually(lambda: total(other)["input_tokens"] == answered)
        own.kill()
    for gate in gates:
        gate.open()
    own.restart()

    response = ended(api, running.id)
    mine = {"key": api.get("/keys")["first_id"], "key_name": None}
    assert api.get("/usage", group_by="key")["data"] == [mine | sum_of(response, commands=2)]
    assert (total(other)["responses"], total(other)["input_tokens"]) == (1, answered)


@pytest.mark.slow
def test_a_spent_budget_ends_a_long_run_and_refuses_the_next_until_midnight(own, model_server):
    api, endless = own.project(), model_server.script(lambda _: shell("true"))
    first = {"tools": [], "store": True, "extra_headers": {"idempotency-key": "first"}}
    earlier = respond(api, short := model_server.script(say("Done.")), **first)
    response = respond(api, endless, "Go on. " * 2000)
    assert (response.status, response.warnings[0]["code"]) == ("incomplete", "token_budget_exceeded")
    budget = api.get("/usage")["budget"]
    assert budget["used"] == earlier.usage.total_tokens + response.usage.total_tokens
    assert sent_to(short, endless) - endless.requests[-1].tokens < budget["limit"] == BUDGET <= budget["used"]

    with pytest.raises(openai.RateLimitError, match=r"renews at \S+ 00:00 UTC") as refused:
        api.openai.with_options(max_retries=3).responses.create(model=endless.name, input="Go.")
    assert refused.value.response.request.headers["x-stainless-retry-count"] == "0"
    assert int(refused.value.response.headers["retry-after"]) == pytest.approx(
        budget["renews_at"] - time.time(), abs=60
    )
    with Client(api.url, api.key) as client, pytest.raises(RateLimited) as refused:
        client.run("Go.", model=endless.name)
    assert (refused.value.code, refused.value.retry) == ("token_budget_exceeded", False)

    assert respond(api, short, **first).id == earlier.id
    assert run_in(api, container_of(response), "echo free") == "free\n"
    assert total(api)["responses"] == 2
    assert respond(own.project(), model_server.script("Fine."), tools=[]).status == "completed"


@pytest.mark.slow
def test_a_trial_that_the_budget_cuts_short_fails_the_evaluation_and_is_not_graded(own, model_server):
    api = own.project()
    publish_adder(api, cases=[SUM | {"prompt": "Add up. " * 2000}])
    evaluation = evaluate(api, model=model_server.script(lambda _: shell("true")).name, trials=1)
    assert (evaluation["status"], evaluation["error"]["code"]) == ("failed", "token_budget_exceeded")


@pytest.mark.slow
def test_a_budget_that_the_judge_spends_fails_the_evaluation_and_refuses_the_next(own, model_server):
    api = own.project()
    publish_adder(api, cases=[{"prompt": "Hi.", "expected_output": "A greeting. " * 500, "assertions": ["Polite."]}])
    worker, grader = model_server.script(lambda _: "Hello."), model_server.script(lambda _: shell("true"))
    evaluation = evaluate(api, model=worker.name, judge_model=grader.name, trials=1)
    assert (evaluation["status"], evaluation["error"]["code"]) == ("failed", "token_budget_exceeded")
    refused = api.http.post("/skills/adder/versions/1/evals", json={"model": worker.name})
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "token_budget_exceeded")


@pytest.mark.services
def test_replicas_share_the_counts_and_the_budget_and_a_take_over_adds_nothing(start_server, model_server, postgres):
    settings = {"database_url": postgres.database(), "api_key": "sk-shared", "secret_key": "k" * 43}
    settings |= {"run_lease_seconds": 3, "replica_lease_seconds": 5, "project_max_tokens_per_day": BUDGET}
    first = start_server(**settings, **model_server.settings)
    second = start_server(data_dir=first.data_dir, **settings, **model_server.settings)
    second.api.post(f"{Box.create(first.api).path}/exec", {"commands": ["true"]})
    plain = [respond(replica.api, model_server.script("Done."), tools=[]) for replica in (first, second)]
    running = respond(first.api, held_after_a_command(model_server, gate := Gate()), background=True)
    assert gate.reached.wait(60)
    first.kill()
    gate.open()

    expected = sum_of(*plain, ended(second.api, running.id), commands=3)
    report = second.api.get("/usage", group_by="key")
    assert report["data"] == [{"key": "key_operator", "key_name": None} | expected]
    assert report["budget"]["used"] == expected["input_tokens"] + expected["output_tokens"]
    assert len(second.api.get("/usage", group_by="day,key,model")["data"]) == 4

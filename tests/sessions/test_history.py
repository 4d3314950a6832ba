import json

import msgspec

from skillyard.journal.events import Event, first_fault
from skillyard.sessions.events import Fact
from skillyard.sessions.history import History, prompts
from tests.rigs.model_server import HOSTED_SHELL, call, say, shell
from tests.rigs.responses import container_of, frames, hosted, replayed, respond, user


def log_of(events):
    return msgspec.json.decode(json.dumps(events, ensure_ascii=False, separators=(",", ":")), type=list[Event])


def facts_of(events):
    return [Fact.of(event) for event in log_of(events)]


def words(prompt):
    """All that a model can read in a prompt, less the white space that a protocol adds."""
    parts = [
        inner for message in prompt.messages for part in message.content for inner in getattr(part, "content", [part])
    ]
    return " ".join(
        [prompt.instructions or "", *(getattr(part, "text", None) or part.arguments for part in parts)]
    ).split()


def assert_rebuilds(events, script):
    assert first_fault(log_of(events)) is None
    assert [words(prompt) for _, prompt in prompts(facts_of(events))] == [one.text.split() for one in script.requests]
    assert History(facts_of(events)).exact


def test_every_upstream_request_is_rebuilt_from_a_stored_log(api, model_server):
    steps = [
        shell("seq 700", yield_ms=60_000) + shell("touch a"),
        call("nothing", {}),
        shell("seq 700"),
        "One.",
        "Two.",
    ]
    script = model_server.script(lambda request: steps.pop(0) if request.tools else "The summary.", window=2000)
    first = respond(api, script, store=True, instructions="Be brief.", include=["events"])
    second = respond(api, script, "More.", previous_response_id=first.id)
    later = api.get(f"/responses/{second.id}", **{"include[]": "events"})["events"]

    assert first.compactions
    assert_rebuilds(first.events + later, script)


def test_a_client_keeps_the_log_by_sending_its_continuation(api, model_server):
    script = model_server.script(say("Looking.") + shell("touch a", yield_ms=60_000), "One.", "Two.", "Three.")
    first = respond(api, script, include=["events"])
    events, tools = first.events, [hosted(container_id=container_of(first))]
    for question in ("Second.", "Third."):
        known = msgspec.to_builtins(History(facts_of(events)).continuation())
        parent = {"parent_event": {"hash": events[-1]["id"], "items": len(known)}}
        events += respond(
            api, script, [*known, user(question)], tools=tools, include=["events"], extra_body=parent
        ).events

    assert_rebuilds(events, script)
    assert json.dumps(events).count("Second.") == 1
    assert script.requests[3].entries[: len(script.requests[2].entries)] == script.requests[2].entries


def test_a_client_keeps_the_log_by_replaying_output_items(api, model_server):
    script = model_server.script(shell("touch a", yield_ms=60_000), "One.", "Two.")
    first = respond(api, script, include=["events"])
    known = [user("Go."), *replayed(first)]
    parent = {"parent_event": {"hash": first.events[-1]["id"], "items": len(known)}}
    second = respond(api, script, [*known, user("More.")], include=["events"], extra_body=parent)
    assert_rebuilds(first.events + second.events, script)

    altered = respond(
        api,
        model_server.script("Two."),
        [user("No."), *known[1:], user("More.")],
        include=["events"],
        extra_body=parent,
    )
    assert not History(facts_of(first.events + altered.events)).exact


def test_events_are_streamed_as_they_happen(api, model_server):
    script = model_server.script(shell("true"), "Done.")
    body = {"model": script.name, "input": "Go.", "tools": [HOSTED_SHELL], "stream": True, "include": ["events"]}
    with api.http.stream("POST", "/responses", json=body) as reply:
        sent = list(frames(reply))

    assert sent[0]["type"] == "response.created"
    assert [frame["event"] for frame in sent if frame["type"] == "skillyard:event"] == sent[-1]["response"]["events"]


def test_a_log_grows_with_the_session_and_not_with_its_square(api, model_server):
    script = model_server.script(lambda _: "Noted.")
    sizes, previous = [], {}
    for _ in range(8):
        response = respond(api, script, "x" * 2000, tools=[], store=True, include=["events"], **previous)
        sizes.append(len(json.dumps(response.events)))
        previous = {"previous_response_id": response.id}
    assert max(sizes) < min(sizes) * 1.1

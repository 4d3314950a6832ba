"""The official SDK manages endpoints and verifies what they are sent."""

import json
import threading
import time

import openai
import pytest

from tests.rigs.evaluations import evaluate, publish_adder
from tests.rigs.model_server import Gate, cut_off, fail, say, stall
from tests.rigs.responses import files_holding, refusal, respond
from tests.rigs.service import eventually

pytestmark = pytest.mark.slow

TYPES = ["response.completed", "response.failed", "response.cancelled", "response.incomplete"]
QUICK = {"webhook_retry_seconds": 0.4, "webhook_timeout_seconds": 3}


@pytest.fixture(scope="module")
def own(start_module_server, model_server, all_sites):
    return start_module_server(**model_server.settings, **all_sites.settings, **QUICK, log_level="debug")


@pytest.fixture
def api(own, sites):
    return own.project()


def subscribe(api, url="https://api.test/hook", types=TYPES):
    return api.openai.webhooks.create(name="Our app", url=url, event_types=types)


def start(api, model_server, turn="Done.", **fields):
    return respond(api, model_server.script(turn), tools=[], background=True, **fields).id


def unwrap(api, seen, secret):
    return api.openai.webhooks.unwrap(seen.body, dict(seen.headers), secret=secret)


def arrivals(sites, count):
    eventually(lambda: len(sites.seen) >= count)
    return list(sites.seen)


def state(api, endpoint):
    return api.get(f"/webhook_endpoints/{endpoint.id}")


def test_each_ending_of_a_background_response_is_told_by_id_to_those_who_asked(api, model_server, sites):
    endpoint, gate = subscribe(api, "https://api.test/hook?from=yard"), Gate()
    subscribe(api, "http://other.test/failures", ["response.failed"])
    subscribe(api.server.project(), "https://other.test/another-project")
    respond(api, model_server.script("In the foreground."), tools=[], store=True)
    publish_adder(api, cases=[{"query": "Hello.", "should_trigger": False}])
    assert evaluate(api, model=model_server.script("A trial.").name, trials=1)["status"] == "completed"
    ids = [
        start(api, model_server, metadata={"evaluation": "the application's own"}),
        start(api, model_server, fail(400)),
        start(api, model_server, say("Wait") + stall(gate)),
        start(api, model_server, say("Half") + cut_off(), max_output_tokens=50),
    ]
    assert gate.reached.wait(60)
    api.openai.responses.cancel(ids[2])

    seen = arrivals(sites, 5)
    assert sorted(one.target for one in seen) == ["/failures", *["/hook?from=yard"] * 4]
    ours = [one for one in seen if one.secure]
    events = [unwrap(api, one, endpoint.signing_secret) for one in ours]
    assert {event.data.id: event.type for event in events} == dict(zip(ids, TYPES, strict=True))
    assert json.loads(ours[0].body) == {
        "id": ours[0].headers["webhook-id"],
        "object": "event",
        "created_at": events[0].created_at,
        "type": events[0].type,
        "data": {"id": events[0].data.id},
    }
    assert not files_holding(api.server, endpoint.signing_secret[6:]) and "from=yard" not in api.server.log


def test_the_sdk_lists_changes_tests_rotates_and_deletes_an_endpoint(api, sites):
    webhooks, first, second = api.openai.webhooks, subscribe(api), subscribe(api)
    assert webhooks.event_types.list().data == TYPES
    assert [one.id for one in webhooks.list(limit=1)] == [second.id, first.id]
    assert "signing_secret" not in state(api, first) and first.signing_secret_hint[-4:] == first.signing_secret[-4:]
    changed = webhooks.update(first.id, url="https://other.test/new", event_types=TYPES[:1])
    assert webhooks.retrieve(first.id) == changed == webhooks.update(first.id)
    assert (changed.name, changed.url, changed.event_types) == ("Our app", "https://other.test/new", TYPES[:1])

    sites.serve("/new", "", 307, Location="https://api.test/elsewhere")
    rotated = webhooks.rotate_secret(first.id, keep_old_secret_active_for_24_hours=True)
    assert webhooks.test(first.id, event_type="response.failed").status_code == 307
    (sample,) = sites.seen
    assert unwrap(api, sample, first.signing_secret) == unwrap(api, sample, rotated.signing_secret)

    last = webhooks.rotate_secret(first.id)
    webhooks.test(first.id, event_type="response.failed")
    assert unwrap(api, sites.seen[1], last.signing_secret).type == "response.failed"
    for old in (first, rotated):
        with pytest.raises(openai.InvalidWebhookSignatureError):
            unwrap(api, sites.seen[1], old.signing_secret)
    assert webhooks.delete(first.id).deleted and [one.id for one in webhooks.list()] == [second.id]


def test_an_endpoint_is_held_to_the_egress_rules_and_the_limits(api, sites):
    causes = {
        "https://unlisted.test/": "not among the allowed domains",
        "https://api.test:8443/": "on port 443",
        f"https://127.0.0.1:{sites.https_port}/": "only domain names",
        "http://unmapped.files.test/": "Use https://",
        "api.test/hook": "starts with http",
    }
    for url, cause in causes.items():
        error = refusal(api, "/webhook_endpoints", name="App", url=url, event_types=TYPES)
        assert error["code"] == "invalid_webhook_url" and cause in error["message"], url
        assert "SKILLYARD_EGRESS_HOSTS" in error["message"]
    valid = {"name": "App", "url": "https://api.test/hook", "event_types": TYPES}
    assert (
        "batch.completed"
        in refusal(api, "/webhook_endpoints", **valid | {"event_types": ["batch.completed"]})["message"]
    )

    for _ in range(20):
        path = f"/webhook_endpoints/{subscribe(api).id}"
    assert refusal(api, "/webhook_endpoints", 429, **valid)["code"] == "too_many_webhook_endpoints"
    assert refusal(api, path, url="https://unlisted.test/")["code"] == "invalid_webhook_url"
    sites.pages["/hook"] = lambda visit: setattr(visit, "close_connection", True)
    assert refusal(api, f"{path}/test", event_type=TYPES[0])["code"] == "webhook_unreachable"


def test_a_refused_event_is_sent_again_after_growing_waits(api, model_server, sites):
    endpoint, times, errors = subscribe(api), [], []

    def accept_the_fourth(visit):
        times.append(time.monotonic())
        errors.append(state(api, endpoint)["last_error"])
        visit.reply(status=204 if len(times) == 4 else 503)

    sites.pages["/hook"] = accept_the_fourth
    start(api, model_server)
    eventually(lambda: len(times) == 4 and state(api, endpoint)["last_error"] is None)
    assert errors == [None, *["The endpoint answered with status 503."] * 3]
    assert all(times[n + 1] - times[n] >= 0.4 * 2**n for n in range(3))
    assert len({one.body for one in sites.seen}) == 1


def test_a_webhook_arrives_although_the_server_was_killed_before_it_was_delivered(api, model_server, sites):
    endpoint, killed = subscribe(api), threading.Event()
    sites.pages["/hook"] = lambda visit: visit.reply() if killed.is_set() else killed.wait(60)
    id = start(api, model_server)
    eventually(lambda: api.get(f"/responses/{id}")["status"] == "completed")
    api.server.kill()
    killed.set()
    sites.reset()

    api.server.restart()
    event = unwrap(api, arrivals(sites, 1)[0], endpoint.signing_secret)
    assert (event.type, event.data.id) == ("response.completed", id)


@pytest.mark.services
def test_replicas_send_each_event_once_and_accept_each_others_links_and_feeds(
    start_server, model_server, sites, postgres
):
    settings = {"database_url": postgres.database(), "api_key": "sk-shared", "secret_key": "k" * 43}
    settings |= model_server.settings | sites.settings
    first = start_server(**settings)
    second = start_server(data_dir=first.data_dir, **settings)
    endpoint = subscribe(first.api)
    # Slow enough that both replicas look at the queue while a delivery is under way.
    sites.pages["/hook"] = lambda visit: time.sleep(0.7) or visit.reply()
    ids = [start(replica.api, model_server) for replica in (first, second) * 2]

    eventually(lambda: (first.log + second.log).count('"delivered"') == 4)
    assert sorted(unwrap(first.api, one, endpoint.signing_secret).data.id for one in sites.seen) == sorted(ids)

    file = first.api.openai.files.create(file=("a.txt", b"Shared."), purpose="user_data")
    link, feed = first.api.post(f"/artifacts/{file.digest}/links", {}), first.api.post("/feeds", {})
    for url in (link["url"], feed["url"] + "/.well-known/agent-skills/index.json"):
        assert second.api.http.get(url.replace(first.url, second.url), headers={"authorization": ""}).status_code == 200

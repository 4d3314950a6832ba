import asyncio
import contextlib
import json
import re
import sqlite3
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import httpx
import msgspec
import openai
import pytest

from skillyard.journal.events import Event
from skillyard.runs.tools.mcp.endpoint import Endpoint
from skillyard.runs.tools.mcp.results import ServerFailed
from skillyard.runs.tools.mcp.settings import McpSettings
from skillyard.runs.wire.mcp_options import McpTool
from skillyard.sessions.events import Fact
from skillyard.sessions.history import History
from skillyard_workers.egress.dialer import Dialer
from tests.rigs.mcp_server import HOST, ODD_NAME, TOKEN, Shop, shop_tool
from tests.rigs.model_server import APIS, HOSTED_SHELL, call, say, shell
from tests.rigs.responses import files_holding, kinds, refusal, replayed, respond, user
from tests.rigs.service import eventually

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[4] / "docs/mcp-tools.md"
FREE = shop_tool(require_approval="never")
READS_ARE_FREE = shop_tool(require_approval={"never": {"read_only": True}})
PRICE, ORDER = call("shop__price", {"item": "tea"}), call("shop__order", {"item": "tea"})


@pytest.fixture(scope="module")
def running_shop():
    with contextlib.closing(Shop()) as shop:
        yield shop


@pytest.fixture
def shop(running_shop):
    running_shop.calls.clear()
    running_shop.requests.clear()
    running_shop.release.clear()
    yield running_shop
    running_shop.release.set()


@pytest.fixture(scope="module")
def own(start_module_server, model_server, running_shop, all_sites):
    egress = all_sites.settings | {"egress_allow": [HOST, *all_sites.names]}
    egress["egress_hosts"] |= running_shop.hosts
    return start_module_server(**model_server.settings, **egress, mcp_max_reply_bytes=1 << 20, warm_containers=0)


@pytest.fixture
def api(own):
    return own.project()


def decide(response, approve=True, **fields):
    asked = [item for item in response.output if item.type == "mcp_approval_request"]
    return [
        {"type": "mcp_approval_response", "approval_request_id": item.id, "approve": approve, **fields}
        for item in asked
    ]


def export(api, response, format="archive"):
    return api.http.get(f"/sessions/{response.session_id}/export", params={"format": format}).raise_for_status()


def bodies(response, kind):
    return [event["body"] for event in response.events if event["type"] == kind]


def test_a_run_waits_for_an_approval_and_goes_on_after_export_and_import(own, api, shop, model_server):
    tools = [READS_ARE_FREE | {"server_url": f"http://{HOST}/mcp?key=in-the-url", "headers": {"X-Till": "till-0042"}}]
    script = model_server.script(PRICE + call("shop__whoami", {}) + shell("echo hi"), ORDER)
    first = respond(api, script, tools=[*tools, HOSTED_SHELL], store=True, parallel_tool_calls=False)
    assert (first.status, kinds(first)[0], kinds(first)[-1]) == ("completed", "mcp_list_tools", "mcp_approval_request")
    assert script.requests[1].results[:2] == ["Tea costs 4 €.", f"You sent Bearer {'*' * len(TOKEN)}."]
    assert shop.calls == [("price", "tea")] and shop.requests[-1][1]["x-till"] == "till-0042"
    assert (first.tools[0].server_url, first.tools[0].authorization) == (f"http://{HOST}", None)

    other, archive = own.project(), export(api, first).content
    imported = other.post("/sessions/import", content=archive)["last_response_id"]
    later = model_server.script("It is on its way.", api="anthropic")
    second = respond(other, later, decide(first), tools=tools, previous_response_id=imported)
    assert kinds(second) == ["mcp_call", "message"] and shop.calls[1:] == [("order", "tea")]
    assert (second.output[0].approval_request_id, second.output[0].output) == (first.output[-1].id, "Ordered tea.")
    assert later.requests[0].results == [*script.requests[1].results, "Ordered tea."]
    assert [item.type for item in other.openai.responses.input_items.list(second.id)] == ["mcp_approval_response"]

    again = {"model": later.name, "input": decide(first), "tools": tools, "previous_response_id": second.id}
    assert refusal(other, **again)["code"] == "unknown_approval_request"
    for format in ("responses", "chat", "anthropic", "atif", "markdown"):
        assert "Ordered tea." in export(other, second, format).text, format
    assert re.search("Tools of the MCP.*needs approval.*Approved", export(other, second, "markdown").text, re.DOTALL)
    with httpx.Client(base_url=f"{own.url}/console", follow_redirects=True) as console:
        page = console.post("/sign-in", data={"key": other.key, "next": f"/console/sessions/{second.session_id}"}).text
    assert "which needs approval" in page and "Ordered tea." in page
    other.cli("sessions", "replay", second.session_id)
    assert len(shop.calls) == 2
    for secret in (TOKEN, "in-the-url", "till-0042"):
        assert files_holding(own, secret) == [] and secret.encode() not in archive


@pytest.mark.parametrize("kept", ["by the client", "in a conversation"])
def test_approved_and_denied_calls_stay_so_in_later_turns(api, shop, model_server, kept):
    script = model_server.script(ORDER + call("shop__order", {"item": "gin"}) + PRICE, "Tea it is.", "Bye.")
    fields = {"store": False} if kept == "by the client" else {"conversation": api.openai.conversations.create().id}
    history = []

    def send(*items):
        history.extend(items)
        given = items if "conversation" in fields else history
        response = respond(api, script, list(given), tools=[READS_ARE_FREE], **fields)
        history.extend(replayed(response))
        return response

    first = send(user("Go."))
    assert kinds(first) == ["mcp_list_tools", "mcp_approval_request", "mcp_approval_request", "mcp_call"]
    assert kinds(send(decide(first)[0], decide(first, False, reason="Too early.")[1])) == ["mcp_call", "message"]
    assert kinds(send(user("Thanks."))) == ["message"]

    denied = "The user did not approve this call, so it was not run. Too early."
    assert script.requests[1].results == script.requests[2].results == ["Ordered tea.", denied, "Tea costs 4 €."]
    assert shop.calls == [("price", "tea"), ("order", "tea")]
    if "conversation" in fields:
        assert len(list(api.openai.conversations.items.list(fields["conversation"]))) == len(history)


@pytest.mark.services
def test_calls_are_approved_and_denied_on_postgresql(start_server, postgres, shop, model_server):
    settings = {"database_url": postgres.database(), "secret_key": "ab" * 32, "egress_hosts": shop.hosts}
    server = start_server(**model_server.settings, **settings, warm_containers=0)
    api, tools = server.project(), [shop_tool()]
    # PostgreSQL's text cannot hold a NUL, and SQLite's can.
    script = model_server.script(call("shop__order", {"item": "t\0ea"}), PRICE, "Done.")
    first = respond(api, script, tools=tools, store=True)
    second = respond(api, script, decide(first), tools=tools, previous_response_id=first.id, background=True)
    eventually(lambda: api.openai.responses.retrieve(second.id).status == "completed")
    second = api.openai.responses.retrieve(second.id)
    assert kinds(second) == ["mcp_call", "mcp_approval_request"] and second.output[0].output == "Ordered t\0ea."
    denial = decide(second, False, reason="No\0.")
    assert respond(api, script, denial, tools=tools, previous_response_id=second.id, store=True).output_text == "Done."
    assert shop.calls == [("order", "t\0ea")]
    again = {"model": script.name, "input": decide(first), "tools": tools, "previous_response_id": second.id}
    assert refusal(api, **again)["code"] == "unknown_approval_request"


def test_a_client_that_keeps_the_log_can_approve(api, shop, model_server):
    script, fields = model_server.script(ORDER, "Done."), {"tools": [shop_tool()], "include": ["events"]}
    first = api.post("/responses", {"model": script.name, "input": "Go.", **fields})
    log = [Fact.of(event) for event in msgspec.json.decode(json.dumps(first["events"]), type=list[Event])]
    context = msgspec.to_builtins(History(log).continuation())
    approval = {"type": "mcp_approval_response", "approval_request_id": first["output"][-1]["id"], "approve": True}
    parent = {"hash": log[-1].id, "items": len(context)}
    api.post("/responses", {"model": script.name, "input": [*context, approval], "parent_event": parent, **fields})
    assert script.requests[1].results == ["Ordered tea."]


def test_the_stream_tells_of_lists_calls_and_failures_in_a_session_that_is_then_ended(api, shop, model_server):
    script = model_server.script(PRICE, call("shop__price", {"item": "gin"}), "Done.")
    tool = shop_tool("/old/mcp", require_approval="never")
    with api.openai.responses.stream(model=script.name, input="Go.", tools=[tool]) as stream:
        told = [event.type.removeprefix("response.mcp_") for event in stream if "mcp_" in event.type]
        response = stream.get_final_response()
    begun = ["call.in_progress", "call_arguments.delta", "call_arguments.done"]
    assert told == ["list_tools.in_progress", "list_tools.completed", *begun, "call.completed", *begun, "call.failed"]
    assert (response.output[2].status, response.output[2].error.type) == ("failed", "mcp_tool_execution_error")
    assert "We have no gin." in script.requests[2].results[1]
    eventually(lambda: shop.requests[-1][0] == "DELETE")
    assert len({headers.get("mcp-session-id") for _, headers in shop.requests} - {None}) == 1


def test_allowed_tools_and_tool_choice_narrow_the_offer(api, shop, model_server):
    def offered(*tools, **fields):
        response = respond(api, script := model_server.script("Done."), tools=list(tools), **fields)
        return script.requests[0].tools, [warning["code"] for warning in response.warnings]

    one, twin = FREE | {"allowed_tools": ["price"]}, FREE | {"server_label": "twin", "allowed_tools": ["price"]}
    assert offered(FREE | {"allowed_tools": ["order", "typo"]}) == (["shop__order"], ["mcp_tool_not_found"])
    assert offered(FREE | {"allowed_tools": {"read_only": False}})[0] == ["shop__order", "shop__hang"]
    assert offered(one, twin, {"type": "function", "name": "price"})[0] == ["shop__price", "twin__price", "price"]
    assert offered(one, twin, tool_choice={"type": "mcp", "server_label": "twin"})[0] == ["twin__price"]
    only = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "mcp", "server_label": "shop", "name": "hang"}]}
    assert offered(FREE, twin, tool_choice=only)[0] == ["shop__hang"]

    script = model_server.script(ORDER, "Done.")
    asked = {"model": script.name, "input": "Go."}
    assert refusal(api, **asked, tools=[one, {"type": "function", "name": "shop__price"}])["code"] == "duplicate_tool"
    forced = {"tools": [shop_tool()], "tool_choice": {"type": "mcp", "server_label": "shop", "name": "order"}}
    assert refusal(api, **asked, **forced | {"tools": [one]})["code"] == "invalid_tool_choice"
    first = respond(api, script, store=True, **forced)
    respond(api, script, decide(first), previous_response_id=first.id, **forced)
    choices = [request.body.get("tool_choice", "auto") for request in script.requests]
    assert choices == [{"type": "function", "function": {"name": "shop__order"}}, "auto"]

    gone = respond(api, model_server.script("Done."), decide(first), previous_response_id=first.id, tools=[one])
    assert (gone.output[1].status, len(shop.calls)) == ("failed", 1)


@pytest.mark.parametrize("protocol", APIS)
def test_a_model_that_sees_is_shown_an_image(api, model_server, protocol):
    script = model_server.script(call("shop__photo", {}), "Red.", api=protocol)
    assert respond(api, script, tools=[FREE]).output[1].output == "The shop.\n[Image 1]"
    assert [entry.kind for entry in script.requests[1].entries].count("image") == 1


def test_a_long_result_is_cut_for_the_model_and_whole_in_the_log(api, model_server):
    def ask(size):
        return lambda request: call(request.tools[0], {"size": size})

    script = model_server.script(ask(100_000), ask(2 << 20), ask(1), "Done.", window=32000)
    response = respond(api, script, tools=[FREE | {"allowed_tools": [ODD_NAME]}], include=["events"])
    long, huge, short = response.output[1:4]
    assert re.fullmatch(r"[\w-]{1,64}", script.requests[0].tools[0]) and long.name == ODD_NAME
    assert "more characters are left out" in long.output and response.warnings[0]["code"] == "mcp_result_cut"
    assert bodies(response, "mcp.returned")[0]["result"]["content"][0]["text"] == "a" * 100_000 + " The end."
    assert "over 1 MiB" in huge.error.message and short.output == "a The end."


def test_an_approval_follows_a_compaction(api, shop, model_server):
    turns = iter([say("word " * 1500) + PRICE, ORDER, "Done."])
    script = model_server.script(lambda request: "A summary." if not request.tools else next(turns))
    fields = {"tools": [READS_ARE_FREE], "context_management": [{"type": "compaction", "compact_threshold": 1000}]}
    first = respond(api, script, **fields)
    since = replayed(first)[kinds(first).index("compaction") :]
    assert respond(api, script, [*since, *decide(first)], **fields).output_text == "Done."
    assert script.requests[-1].results[-1] == "Ordered tea."


def test_a_subagent_has_only_the_tools_that_need_no_approval(api, shop, model_server):
    def answer(request):
        if "You are the agent" in "".join(request.said_by("system")):
            return "Not allowed." if len(request.results) == 2 else PRICE + ORDER
        return "Done." if request.results else call("spawn_agent", {"task_name": "buyer", "message": "Buy."})

    script = model_server.script(answer)
    api.openai.beta.responses.create(
        model=script.name, input="Go.", tools=[READS_ARE_FREE], multi_agent={"enabled": True}
    )
    child = next(request for request in script.requests if "Tea costs 4 €." in request.results)
    assert "shop__order" not in child.tools and shop.calls == [("price", "tea")]


def test_a_server_that_cannot_be_listed_fails_the_response_with_the_cause(own, api, sites, model_server):
    def failure(status, **changes):
        return refusal(api, status=status, model=script.name, input="Go.", tools=[FREE | changes])["message"]

    script = model_server.script()
    sites.serve("/away", "", 307, Location="https://other.test/in-the-redirect")
    sites.serve("/near", "", 307, Location="/page")
    sites.serve("/page", "<p>Hello", Content_Type="text/html")
    sites.serve("/packed", "...", Content_Type="application/json", Content_Encoding="gzip")
    sites.serve("/odd", '{"private": "words of a user"}', Content_Type="application/json")
    assert "HTTP 401. Check `authorization`" in failure(502, authorization="wrong")
    assert "not among the allowed domains" in failure(400, server_url="https://unlisted.test/mcp")
    assert "redirects" in failure(502, server_url="https://api.test/away")
    assert {seen.headers["Host"] for seen in sites.seen} == {"api.test"}
    assert "text/html" in failure(502, server_url="https://api.test/near")
    assert "compressed" in failure(502, server_url="https://api.test/packed")
    assert "Failed to parse" in failure(502, server_url="https://api.test/odd")
    assert "in-the-redirect" not in own.log and "words of a user" not in own.log

    told = [event.type for event in respond(api, script, tools=[FREE | {"authorization": "wrong"}], stream=True)]
    assert told[-4:] == ["response.mcp_list_tools.failed", "response.output_item.done", "error", "response.failed"]


def test_a_name_with_a_private_address_is_not_dialed():
    from skillyard.runs.tools.mcp.connection import Connection

    async def resolve(_):
        return [ip_address("127.0.0.1")]

    async def connect(*endpoint):
        dialed.append(endpoint)
        raise ConnectionRefusedError

    async def attempt():
        rules = SimpleNamespace(allowed=[HOST], dialer=Dialer(None, resolve=resolve, connect=connect))
        await Connection(Endpoint.of(msgspec.convert(FREE, McpTool), rules), rules, McpSettings()).list_tools(hops)

    dialed, hops = [], []
    with pytest.raises(ServerFailed, match="loopback address"):
        asyncio.run(attempt())
    assert (dialed, [hop.reason for hop in hops]) == ([], ["address_not_public"])


def test_a_session_that_the_server_ends_costs_one_call(api, shop, model_server):
    def end_session(_):
        headers = {name: shop.requests[-1][1][name] for name in ("authorization", "mcp-session-id")}
        httpx.delete(f"http://{shop.hosts[f'{HOST}:80']}/mcp", headers=headers, trust_env=False).raise_for_status()
        return PRICE

    script = model_server.script(end_session, PRICE, "Done.")
    lost, again = respond(api, script, tools=[shop_tool("/old/mcp", require_approval="never")]).output[1:3]
    assert (lost.error.code, again.output, len(shop.calls)) == (404, "Tea costs 4 €.", 1)


def test_the_example_in_the_manual_orders_tea(api, shop, model_server):
    script = model_server.script(PRICE, ORDER, call("shop__hang", {}), "Done.")
    code = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    responses = SimpleNamespace(create=partial(api.openai.responses.create, model=script.name))
    names = {"client": SimpleNamespace(responses=responses), "token": TOKEN}
    exec(code.replace("https://shop.example.com", f"http://{HOST}"), names)
    assert names["response"].output_text == "Done." and shop.calls == [("price", "tea"), ("order", "tea")]


@pytest.mark.parametrize("streamed", [False, True])
def test_the_agents_sdk_approves_through_its_hosted_mcp_tool(api, shop, model_server, streamed):
    import agents

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key=api.key, max_retries=0) as client:
            tool = agents.HostedMCPTool(READS_ARE_FREE, on_approval_request=lambda _: {"approve": True})
            agent = agents.Agent(name="Clerk", model=agents.OpenAIResponsesModel(script.name, client), tools=[tool])
            if not streamed:
                return await agents.Runner.run(agent, "Go.")
            result = agents.Runner.run_streamed(agent, "Go.")
            assert [event async for event in result.stream_events()]
            return result

    agents.set_tracing_disabled(True)
    script = model_server.script(PRICE, ORDER, "Ordered.")
    assert asyncio.run(run()).final_output == "Ordered."
    assert shop.calls == [("price", "tea"), ("order", "tea")]


def test_a_cancelled_call_is_reported_as_interrupted(api, shop, model_server):
    running = respond(api, model_server.script(call("shop__hang", {})), tools=[FREE], background=True)
    eventually(lambda: shop.calls)
    assert api.openai.responses.cancel(running.id).output[-1].status == "incomplete"


def test_after_a_crash_a_run_has_its_credentials_and_sends_no_call_twice(own, api, shop, model_server):
    def stored_credentials():
        with contextlib.closing(sqlite3.connect(own.data_dir / "catalog.db")) as db:
            return db.execute("SELECT count(credentials) FROM run_claims").fetchone()[0]

    script = model_server.script(call("shop__hang", {}), call("shop__hang", {}), "Done.")
    first = respond(api, script, tools=[READS_ARE_FREE], store=True)
    fields = {"previous_response_id": first.id, "background": True, "stream": True}
    running = next(iter(respond(api, script, decide(first), tools=[FREE], **fields))).response
    eventually(lambda: shop.calls)
    assert stored_credentials() == 1 and files_holding(own, TOKEN) == []
    own.kill()
    own.restart(mcp_call_seconds=2)

    with api.openai.responses.stream(response_id=running.id) as stream:
        added = [event.item.id for event in stream if event.type == "response.output_item.added"]
        response = stream.get_final_response()
    assert added == [item.id for item in response.output]
    assert [item.status for item in response.output] == ["incomplete", "failed", "completed"]
    interrupted, late = script.requests[-1].results
    assert "It was not run again" in interrupted and "within 2 seconds" in late
    assert [name for name, _ in shop.calls] == ["hang", "hang"] and stored_credentials() == 0

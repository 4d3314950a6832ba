import subprocess
import sys

import msgspec
import pytest

from skillyard.runs.tools.mcp.results import show
from skillyard.runs.tools.shell_functions.base import ModelLimits
from skillyard.runs.wire.mcp_options import McpTool
from skillyard.sessions.items import McpListedTool
from tests.rigs.mcp_server import TOKEN, shop_tool
from tests.rigs.responses import refusal, respond, user

TOOLS = [
    McpListedTool(name="read", input_schema={}, annotations={"readOnlyHint": True}),
    McpListedTool(name="write", input_schema={}),
]
ASKED = {"type": "mcp_approval_request", "id": "mcpr_1", "server_label": "shop", "name": "order", "arguments": "{}"}


@pytest.mark.parametrize(
    ("rule", "asked"),
    [
        ("always", ["read", "write"]),
        ("never", []),
        ({}, ["read", "write"]),
        ({"never": {}}, ["read", "write"]),
        ({"never": {"tool_names": ["write"]}}, ["read"]),
        ({"never": {"read_only": True}}, ["write"]),
        ({"never": {"read_only": True, "tool_names": ["write"]}}, ["read", "write"]),
        ({"always": {"tool_names": ["write"]}}, ["read", "write"]),
        ({"always": {"read_only": False}, "never": {"tool_names": ["read", "write"]}}, ["write"]),
    ],
)
def test_a_tool_needs_approval_unless_it_is_clearly_exempt(rule, asked):
    server = msgspec.convert(shop_tool(require_approval=rule), McpTool)
    assert [tool.name for tool in TOOLS if server.needs_approval(tool)] == asked


def test_a_request_that_cannot_work_is_refused_with_its_cause(api, model_server):
    script = model_server.script()
    approval = {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True}
    # Each of these is refused before any look-up or connection.
    for code, words, fields in [
        ("unsupported_field", "only OpenAI", {"tools": [shop_tool(server_url=None, connector_id="connector_gmail")]}),
        ("missing_field", "server_url", {"tools": [shop_tool(server_url=None)]}),
        ("duplicate_tool", "server_label", {"tools": [shop_tool(), shop_tool()]}),
        ("mcp_server_not_allowed", "port 80", {"tools": [shop_tool(":8080/mcp")]}),
        ("mcp_server_not_allowed", "EGRESS_HOSTS", {"tools": [shop_tool(server_url=f"{api.url}/mcp")]}),
        ("mcp_server_not_allowed", "login", {"tools": [shop_tool(server_url=f"https://me:{TOKEN}@shop.test/")]}),
        ("mcp_server_not_allowed", "http://", {"tools": [shop_tool(server_url="shop.test")]}),
        ("invalid_value", "one line", {"tools": [shop_tool(headers={"X-Key": f"{TOKEN}\nHost: x"})]}),
        ("invalid_value", "cannot be set", {"tools": [shop_tool(headers={"Host": "other.test"})]}),
        ("conflicting_fields", "not both", {"tools": [shop_tool(headers={"Authorization": TOKEN})]}),
        ("invalid_tool_choice", "'x'", {"tools": [shop_tool()], "tool_choice": {"type": "mcp", "server_label": "x"}}),
        ("unknown_approval_request", "mcpr_1", {"tools": [shop_tool()], "input": [user("Go."), approval]}),
        ("missing_approval", "mcpr_1", {"tools": [shop_tool()], "input": [user("Go."), ASKED, user("Well?")]}),
        ("missing_field", "its MCP server", {"input": [user("Go."), ASKED, approval]}),
    ]:
        error = refusal(api, **{"model": script.name, "input": "Go."} | fields)
        assert (error["code"], words in error["message"], TOKEN in error["message"]) == (code, True, False), error


def test_a_history_with_gaps_or_from_another_server_is_understood(api, model_server):
    called = {"type": "mcp_call", "server_label": "shop", "name": "order", "arguments": "{}"}
    history = [
        user("Go."),
        {"type": "mcp_list_tools", "id": "mcpl_1", "server_label": "shop", "tools": []},
        called | {"id": "mcp_1", "approval_request_id": "mcpr_dropped", "output": "Ordered."},
        called | {"id": "mcp_2", "error": "Closed today."},
        user("And now?"),
    ]
    respond(api, script := model_server.script("Done."), history, tools=[])
    assert script.requests[0].calls == [("shop__order", {})] * 2
    assert script.requests[0].results == ["Ordered.", "Error: Closed today."]


def test_the_model_is_told_of_content_that_it_is_not_shown():
    content = [
        {"type": "image", "data": "PHN2Zy8+", "mimeType": "image/png"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "Hello."}},
        {"type": "resource_link", "uri": "file:///b.txt", "name": "b"},
    ]
    assert show({"content": content, "structuredContent": {"total": 3}}, ModelLimits()).text.splitlines() == [
        "[An image, which is not shown: it is not a PNG, JPEG, GIF or WebP file.]",
        "[Content of type audio, which is not shown.]",
        "[Resource file:///a.txt]",
        "Hello.",
        "[Link to b: file:///b.txt]",
        '{"total":3}',
    ]
    assert "you cannot see" in show({"content": content}, ModelLimits(sees=False)).text


@pytest.mark.slow
def test_runs_do_not_import_the_mcp_package_until_one_needs_it():
    check = "import sys, skillyard.runs.service; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0

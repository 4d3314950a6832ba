"""Converts tools' items, as in a stateless client's history, to messages and function calls for any model.

A tool uses the same functions for its live results, so a replayed history gives the model the same text.
"""

import hashlib
import json

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from skillyard.errors import InvalidRequest
from skillyard.sessions import items
from skillyard.sessions.client_tools import function_name, members
from skillyard.sessions.items import CommandResult, FunctionCall, FunctionOutput, Item, Message, PlainItem
from skillyard.workspaces import endings

SHELL = "shell"
PYTHON = "python"
WEB_SEARCH = "web_search"
OPEN_PAGE = "open_page"
APPLY_PATCH = "apply_patch"
TOOL_SEARCH = "tool_search"
TOOLS_LOADED = "The tools are loaded. You can call them now."
AGENT_ERROR = "Error: "
"""Begins the result of a failed multi-agent call, whose item has no status."""


def plain(item: Item) -> list[PlainItem]:
    match item:
        case FunctionCall(namespace=str()):
            return [replace(item, name=function_name(item.namespace or None, item.name), namespace=UNSET)]
        case Message() | items.Reasoning() | FunctionCall() | FunctionOutput():
            return [item]
        case items.ShellCall():
            given = {name: value for name, value in msgspec.structs.asdict(item.action).items() if value is not None}
            return [_call(item, item.call_id, SHELL, given)]
        case items.ShellOutput():
            return [FunctionOutput(id=item.id, call_id=item.call_id, output=shell_text(item.output))]
        case items.CodeInterpreterCall():
            return _call_and_result(item, PYTHON, {"code": item.code or ""}, code_text(item))
        case items.WebSearchCall():
            return _search(item)
        case items.McpListTools() | items.McpApprovalResponse(approve=True):
            return []
        case items.McpApprovalRequest():
            return [_mcp_call(item, approval_call_id(item.id))]
        case items.McpApprovalResponse():
            text = f"The user did not approve this call, so it was not run. {item.reason or ''}".rstrip()
            return [
                FunctionOutput(call_id=approval_call_id(item.approval_request_id), output=text, status="incomplete")
            ]
        case items.McpCall(approval_request_id=str(request_id)):
            return [_mcp_result(item, approval_call_id(request_id))]
        case items.McpCall():
            return [_mcp_call(item, call_id := _call_id(item, "mcp")), _mcp_result(item, call_id)]
        case items.MultiAgentCall():
            return [FunctionCall(id=item.id, call_id=item.call_id, name=item.action, arguments=item.arguments)]
        case items.MultiAgentOutput():
            text = "\n".join(part.text for part in item.output)
            status: items.Status = "incomplete" if text.startswith(AGENT_ERROR) else "completed"
            return [FunctionOutput(call_id=item.call_id, output=text, status=status)]
        case items.AgentMessage():
            return [_agent_message(item)]
        case items.CustomCall():
            return [_call(item, item.call_id, function_name(item.namespace or None, item.name), {"input": item.input})]
        case items.CustomOutput():
            return [FunctionOutput(id=item.id, call_id=item.call_id, output=item.output, status=item.status)]
        case items.PatchCall():
            return [_call(item, item.call_id, APPLY_PATCH, item.operation)]
        case items.PatchOutput():
            return [_patch_result(item)]
        case items.ToolSearchCall(call_id=str(call_id)):
            return [_call(item, call_id, TOOL_SEARCH, item.arguments or {})]
        case items.ToolSearchCall():
            # The server ran it. Nothing ties its output to it, so the result is added here.
            call = _call(item, _call_id(item, "ts"), TOOL_SEARCH, item.arguments or {})
            return [call, FunctionOutput(call_id=call.call_id, output=TOOLS_LOADED)]
        case items.ToolSearchOutput(call_id=str(call_id)):
            names = ", ".join(member.function for member in members(item.tools))
            text = f"You can now call these tools: {names}." if names else "No tools were found."
            return [FunctionOutput(id=item.id, call_id=call_id, output=text, status=item.status)]
        case items.ToolSearchOutput() | items.AdditionalTools():
            return []  # Their tools are among the definitions that the model is sent.
    raise InvalidRequest(
        f"Items of type {item.__struct_config__.tag} cannot be shown to a model here.",
        code="unsupported_item",
        param="input",
    )


def plain_in_0_1(item: items.ShellOutput) -> list[PlainItem]:
    """Release 0.1 told the model `timeout` of every command that did not exit. Its logs hold digests of that text."""
    return [FunctionOutput(id=item.id, call_id=item.call_id, output=shell_text(item.output, name_endings=False))]


def shell_text(results: list[CommandResult], *, name_endings: bool = True) -> str:
    """Unescaped, since small models misread output that is quoted as JSON, and all models pay for the escapes."""
    sections = []
    for number, result in enumerate(results, 1):
        outcome = endings.label(result.exit_code, result.stderr if name_endings else "")
        lines = [f"[command {number}: {outcome}]" if len(results) > 1 else f"[{outcome}]"]
        if result.stdout:
            lines.append(result.stdout.removesuffix("\n"))
        if result.stderr:
            lines += ["[stderr]", result.stderr.removesuffix("\n")]
        sections.append("\n".join(lines))
    return "\n\n".join(sections)


def code_text(item: items.CodeInterpreterCall) -> str:
    if item.outputs is None:
        return "The output of this call was not kept."
    return "\n".join(text.removesuffix("\n") for text in item.logs if text) or "[No output.]"


def search_text(item: items.WebSearchCall) -> str:
    if item.results is None:
        return "The results of this call were not kept."
    return "\n\n".join(map(_passage, item.results)) or "No results."


def mcp_text(item: items.McpCall) -> str:
    match item.error:
        case None:
            return item.output or "[No output.]"
        case items.McpToolError(content=[{"type": "text", "text": str(text)}]) | str(text):
            return f"Error: {text}"
        case items.McpToolError(content=content):
            return f"Error: {msgspec.json.encode(content).decode()}"
        case error:
            return f"Error: {error.message}"


def approval_call_id(request_id: str) -> str:
    return f"mcpr_{hashlib.sha256(request_id.encode()).hexdigest()[:24]}"


def _mcp_call(item: items.McpCall | items.McpApprovalRequest, call_id: str) -> FunctionCall:
    name = function_name(item.server_label, item.name)
    return FunctionCall(id=item.id, call_id=call_id, name=name, arguments=item.arguments)


def _mcp_result(item: items.McpCall, call_id: str) -> FunctionOutput:
    succeeded = item.status == "completed" and item.error is None
    return FunctionOutput(call_id=call_id, output=mcp_text(item), status="completed" if succeeded else "incomplete")


def _call(item: Item, call_id: str, name: str, arguments: object) -> FunctionCall:
    text = msgspec.json.format(msgspec.json.encode(arguments), indent=0).decode()
    return FunctionCall(id=item.id, call_id=call_id, name=name, arguments=text)


def _call_id(item: Item, prefix: str) -> str:
    """For an item that has none. Providers limit the length of a call's id, and some clients drop the item's."""
    return item.id[-40:] or f"{prefix}_{hashlib.sha256(msgspec.json.encode(item)).hexdigest()[:24]}"


def _patch_result(item: items.PatchOutput) -> FunctionOutput:
    if item.status == "completed":
        return FunctionOutput(id=item.id, call_id=item.call_id, output=item.output or "The patch was applied.")
    text = f"The patch was not applied. {item.output or ''}".rstrip()
    return FunctionOutput(id=item.id, call_id=item.call_id, output=text, status="incomplete")


def _passage(result: items.TextResult) -> str:
    lines = (result.title and f"Title: {result.title}", result.url and f"URL: {result.url}", result.snippet)
    return "\n".join(filter(None, lines))


def _search(item: items.WebSearchCall) -> list[PlainItem]:
    match item.action:
        case items.Search(query=query, queries=queries):
            name, arguments = WEB_SEARCH, {"query": query or " | ".join(queries or ())}
        case items.OpenPage(url=url):
            name, arguments = OPEN_PAGE, {"url": url or ""}
        case items.FindInPage(url=url, pattern=pattern):
            name, arguments = OPEN_PAGE, {"url": url, "find": pattern}
    return _call_and_result(item, name, arguments, search_text(item))


def _call_and_result(
    item: items.WebSearchCall | items.CodeInterpreterCall, name: str, arguments: dict[str, str], text: str
) -> list[PlainItem]:
    call_id = _call_id(item, "ws")
    call = FunctionCall(id=item.id, call_id=call_id, name=name, arguments=json.dumps(arguments, ensure_ascii=False))
    status: items.Status = "completed" if item.status == "completed" else "incomplete"
    return [call, FunctionOutput(call_id=call_id, output=text, status=status)]


def _agent_message(item: items.AgentMessage) -> Message:
    if any(isinstance(part, items.EncryptedContent) for part in item.content):
        raise InvalidRequest(
            f"The `agent_message` from {item.author} is sealed by another provider, and no model here can read it. "
            "Leave it out of the input.",
            code="sealed_item",
            param="input",
        )
    text = "\n".join(part.text for part in item.content if isinstance(part, items.InputText | items.OutputText))
    images = (part for part in item.content if isinstance(part, items.InputImage))
    # Some protocols join neighbouring messages, so this one says where it ends.
    content: list[items.Part] = [items.InputText(f"[From agent {item.author}]\n{text}\n[End of message]"), *images]
    return Message(id=item.id, role="user", content=content)

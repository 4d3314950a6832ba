"""Every kind of tool, and the choice among a run's tools that its request makes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from skillyard.errors import InvalidRequest
from skillyard.models.prompt import NamedTool, ToolChoice
from skillyard.runs.loop.tool import Tool
from skillyard.runs.tools.client.provider import ClientToolProvider
from skillyard.runs.tools.code_interpreter import CodeInterpreterProvider
from skillyard.runs.tools.mcp.tool import McpProvider
from skillyard.runs.tools.provider import ToolProvider
from skillyard.runs.tools.search.tool import SearchProvider
from skillyard.runs.tools.shell import ShellProvider
from skillyard.runs.tools.subagents.tool import SubagentProvider
from skillyard.runs.wire.tool_options import AllowedTools, McpChoice, RequestChoice, canonical_type

PROVIDERS: list[type[ToolProvider]] = [
    ShellProvider,
    CodeInterpreterProvider,
    SearchProvider,
    McpProvider,
    SubagentProvider,  # A subagent inherits the hosted tools that are listed before this one.
    ClientToolProvider,
]


def refuse_duplicates(tools: Sequence[Tool]) -> None:
    for name, count in Counter(definition.name for tool in tools for definition in tool.definitions).items():
        if count > 1:
            raise InvalidRequest(f"Two tools are called {name!r}.", code="duplicate_tool", param="tools")


def choose(tools: Sequence[Tool], choice: RequestChoice) -> tuple[Sequence[Tool], ToolChoice]:
    """The tools that the model is offered, and what it must do with them at its first step."""
    if isinstance(choice, AllowedTools):
        allowed = [tool for reference in choice.tools for tool in _named(tools, reference)]
        return [tool for tool in tools if tool in allowed], choice.mode
    if isinstance(choice, McpChoice):
        servers = _named(tools, msgspec.to_builtins(choice))
        # No upstream can force a call of one among some functions, so the others are not offered.
        return (tools, NamedTool(choice.function)) if choice.function else (servers, "required")
    if not isinstance(choice, str):
        return tools, NamedTool(_named(tools, msgspec.to_builtins(choice))[0].definitions[0].name)
    if choice == "required" and not tools:
        raise InvalidRequest(
            "`tool_choice` requires a call, and there are no `tools`.", code="invalid_tool_choice", param="tool_choice"
        )
    return tools, choice


def _named(tools: Sequence[Tool], reference: Mapping[str, Any]) -> list[Tool]:
    kind, name = canonical_type(str(reference.get("type"))), reference.get("server_label") or reference.get("name")
    if named := [tool for tool in tools if tool.is_named_by({**reference, "type": kind})]:
        return named
    raise InvalidRequest(
        f"`tool_choice` names {name or kind!r}, which is not in `tools`.",
        code="invalid_tool_choice",
        param="tool_choice",
    )

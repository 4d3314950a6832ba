"""One MCP server of a run, and those of its tools that the model is offered."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from skillyard.errors import InvalidRequest, SkillyardError, UpstreamFailed
from skillyard.ids import new_id
from skillyard.models import prompt
from skillyard.notices import Notice
from skillyard.runs.loop.run import Run
from skillyard.runs.tools.mcp.endpoint import Endpoint
from skillyard.runs.tools.mcp.results import ServerFailed
from skillyard.runs.tools.mcp.settings import McpSettings
from skillyard.runs.wire.mcp_options import McpTool
from skillyard.sessions.client_tools import function_name
from skillyard.sessions.items import McpHttpError, McpListedTool, McpListTools
from skillyard.workspaces.network.rules import EgressRules
from skillyard_workers.egress.decisions import Decision

if TYPE_CHECKING:
    from skillyard.runs.tools.mcp.connection import Connection

_MAX_TOOLS = 512


class Server:
    """`connection`, `listing` and `failure` are set by `open`."""

    connection: "Connection"
    listing: McpListTools

    def __init__(self, options: McpTool, rules: EgressRules, settings: McpSettings) -> None:
        self.options = options
        self.label = options.server_label
        self.endpoint = Endpoint.of(options, rules)
        self.failure: SkillyardError | None = None
        self._rules = rules
        self._settings = settings

    async def open(self, run: Run) -> None:
        self.connection = (await asyncio.to_thread(_connection_class))(self.endpoint, self._rules, self._settings)
        run.stack.push_async_callback(self.connection.close)
        hops: list[Decision] = []
        try:
            tools = self._allowed(await self.connection.list_tools(hops), run.warn)
        except ServerFailed as failed:
            tools, self.failure = [], self._not_listed(failed, hops)
        if len(tools) > _MAX_TOOLS:
            message = f"The MCP server {self.label!r} has over {_MAX_TOOLS} tools. Choose some with `allowed_tools`."
            tools, self.failure = [], InvalidRequest(message, code="too_many_mcp_tools", param="tools.allowed_tools")
        error = self.failure.message if self.failure else None
        self.listing = McpListTools(id=new_id("mcpl"), server_label=self.label, tools=tools, error=error)

    def _allowed(self, listed: list[McpListedTool], warn: Callable[[Notice], None]) -> list[McpListedTool]:
        allowed, by_name = self.options.allowed, dict[str, McpListedTool]()
        for tool in listed:
            if by_name.setdefault(tool.name, tool) != tool:
                message = f"The MCP server {self.label!r} lists {tool.name!r} twice. The first is used."
                warn(Notice(code="mcp_tool_repeated", message=message))
        if missing := [name for name in allowed.tool_names or () if name not in by_name]:
            message = f"The MCP server {self.label!r} has no tool called {', '.join(map(repr, missing))}."
            warn(Notice(code="mcp_tool_not_found", path="tools.allowed_tools", message=message))
        return list(filter(allowed.matches, by_name.values()))

    def _not_listed(self, failed: ServerFailed, hops: list[Decision]) -> SkillyardError:
        message = f"The tools of the MCP server {self.label!r} could not be listed. {failed}"
        if hops and hops[-1].verdict == "refused":
            return InvalidRequest(message, code="mcp_server_not_allowed", param="tools.server_url")
        is_final = isinstance(failed.error, McpHttpError) and failed.error.code < 500 and failed.error.code != 429
        return UpstreamFailed(message, code="mcp_server_failed", retry=False if is_final else None)


class Function(Struct, frozen=True):
    """One tool of a server. Its name begins with the server's label, so it hides no other tool."""

    server: Server
    tool: McpListedTool

    @property
    def name(self) -> str:
        return function_name(self.server.label, self.tool.name)

    @property
    def needs_approval(self) -> bool:
        return self.server.options.needs_approval(self.tool)

    @property
    def definition(self) -> prompt.Tool:
        # MCP lets a schema leave out `properties`, and some upstreams do not.
        parameters = {"type": "object", "properties": {}} | self.tool.input_schema
        return prompt.Tool(self.name, self.tool.description or "", parameters)


@cache
def _connection_class() -> type["Connection"]:
    from skillyard.runs.tools.mcp.connection import Connection

    return Connection

"""The protocol's methods, on the official package's server."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, TypeVar, cast

import mcp_types as types
from litestar.types import Receive, Scope, Send
from mcp.extensions.skills.server import Skills
from mcp.server import Server, ServerRequestContext, apply_extensions
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError

from skillyard.api.failures import body_of, explain
from skillyard.api.services import Services
from skillyard.errors import NotFound
from skillyard.mcp import artifacts, skills
from skillyard.mcp.context import MAX_REQUEST_BYTES, Context
from skillyard.mcp.tools.registry import Tools

P = TypeVar("P")
R = TypeVar("R")

_CONTEXT = "mcp_context"
_FIRST_WITH_LINKS = "2025-06-18"
_INSTRUCTIONS = (
    "This server has the team's skills, and Linux containers to use them in. Call create_container once for a task. "
    "Its result lists the skills. If one fits, read it with read_skill and follow it, running its commands with this "
    "server's shell. A container cannot see the user's machine: put files in with write_file, and give the user "
    "results with get_file."
)


class McpServer:
    def __init__(self, services: Services) -> None:
        self._tools = Tools(services)
        self._skills = skills.ServedSkills()
        self._server: Server[Any] = Server(
            "skillyard",
            title="Skillyard",
            version=version("skillyard"),
            instructions=_INSTRUCTIONS,
            get_tool_input_schema=lambda _: None,  # No argument is sent as a header. This saves a listing per call.
            on_list_tools=_handler(self._tools.list),
            on_call_tool=self._call_tool,
            on_list_resources=_handler(skills.list_resources),
            on_list_resource_templates=_handler(_list_templates),
            on_read_resource=_handler(self._read_resource),
        )
        extension = Skills(
            list_skills=_handler(self._skills.list),
            get_skill=_handler(self._skills.get),
            read_directory=_handler(self._skills.read_directory),
        )
        apply_extensions(self._server, [extension])

    async def serve(self, context: Context, scope: Scope, receive: Receive, send: Send) -> None:
        """Each request has a manager of its own, so that nothing it starts outlives it."""
        scope["state"][_CONTEXT] = context
        manager = StreamableHTTPSessionManager(
            self._server,
            stateless=True,
            json_response=True,
            json_cancel_on_disconnect=True,
            max_request_body_size=MAX_REQUEST_BYTES,
        )
        async with manager.run():
            await manager.handle_request(cast("Any", scope), cast("Any", receive), cast("Any", send))

    async def _call_tool(
        self, request: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        result = await _handler(self._tools.call)(request, params)
        if request.protocol_version < _FIRST_WITH_LINKS:
            result.content = [part for part in result.content if not isinstance(part, types.ResourceLink)]
        return result

    async def _read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        if params.uri.startswith(skills.PREFIX):
            return await self._skills.read(context, params.uri)
        if params.uri.startswith(artifacts.PREFIX):
            return await artifacts.read(context, params.uri)
        raise NotFound(f"A resource's URI starts with {skills.PREFIX} or {artifacts.PREFIX}.", code="unknown_resource")


async def _list_templates(_: Context, __: object) -> types.ListResourceTemplatesResult:
    return types.ListResourceTemplatesResult(resource_templates=[skills.TEMPLATE, artifacts.TEMPLATE])


def _handler(method: Callable[[Context, P], Awaitable[R]]) -> Callable[[ServerRequestContext[Any], P], Awaitable[R]]:
    """Gives `method` the request's context, and turns its errors into the protocol's."""

    async def answer(context: Context, params: P) -> R:
        return await method(context, params)

    async def handle(request: ServerRequestContext[Any], params: P) -> R:
        assert request.request is not None
        # The package cancels again at every `await`. In a task of its own, a cancelled call can still clean up.
        task = asyncio.create_task(answer(request.request.scope["state"][_CONTEXT], params))
        try:
            return await asyncio.shield(task)
        except Exception as exception:
            error = explain(exception)
            code = types.INVALID_PARAMS if error.status < 500 else types.INTERNAL_ERROR
            raise MCPError(code, body_of(error).error.message, {"code": error.code}) from None
        finally:
            task.cancel()

    return handle

"""Which tools a key is offered, and what its model is told when a call fails."""

import mcp_types as types
import msgspec

from skillyard.api.failures import body_of, explain
from skillyard.api.services import Services
from skillyard.errors import NotFound
from skillyard.mcp.context import Context
from skillyard.mcp.tools.base import Tool, result
from skillyard.mcp.tools.commands import Function, Shell
from skillyard.mcp.tools.containers import CreateContainer, DeleteContainer
from skillyard.mcp.tools.files import GetFile, WriteFile
from skillyard.runs.loop.tool import BadCall
from skillyard.runs.tools.shell_functions.shell import shell_functions
from skillyard.sessions.items import FunctionCall
from skillyard.skills.paths import printable

_NEW_CONTAINER = "Call create_container for a new one, and put your files in again."
_ADVICE = {
    "container_expired": _NEW_CONTAINER,
    "container_not_found": _NEW_CONTAINER,
    "container_quota_exceeded": "Go on in one that you made earlier, or tell the user.",
    "insufficient_quota": "Tell the user.",
    "insufficient_scope": "Tell the user.",
}


class Tools:
    def __init__(self, services: Services) -> None:
        functions = map(Function, shell_functions(services.tables.settings))
        tools: list[Tool] = [CreateContainer(), Shell(), *functions, WriteFile(), GetFile(), DeleteContainer()]
        self._tools = {tool.name: tool for tool in tools}

    async def list(self, context: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        library = await context.library()
        offered = [
            types.Tool(
                name=tool.name, description=found.description, input_schema=found.parameters, annotations=tool.hints
            )
            for tool in self._tools.values()
            if context.caller.may(tool.needs) and (found := tool.definition(library))
        ]
        return types.ListToolsResult(tools=offered)

    async def call(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        """A failure is a result, since clients do not show the protocol's errors to the model."""
        if (tool := self._tools.get(params.name)) is None:
            raise NotFound(
                f"There is no tool '{printable(params.name)}'. The tools are {', '.join(self._tools)}.",
                code="unknown_tool",
            )
        call = FunctionCall(call_id="", name=tool.name, arguments=msgspec.json.encode(params.arguments or {}).decode())
        try:
            await context.services.admission.permit(context.caller, tool.needs, stores=tool.stores)
            return await tool.run(context, call)
        except BadCall as bad:
            return _failed(str(bad), "invalid_request")
        except Exception as exception:
            error = explain(exception)
            return _failed(f"{body_of(error).error.message} {_ADVICE.get(error.code, '')}".strip(), error.code)


def _failed(message: str, code: str) -> types.CallToolResult:
    return result(message, code=code).model_copy(update={"is_error": True})

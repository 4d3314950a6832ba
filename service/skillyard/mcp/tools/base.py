"""The interface of a tool."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any

import mcp_types as types
from msgspec import Meta, Struct

from skillyard.mcp.context import Context
from skillyard.models import prompt
from skillyard.projects.callers import Permission
from skillyard.runs.loop.tool import BadCall, arguments_of
from skillyard.sessions.items import FunctionCall
from skillyard.skills.library import Library
from skillyard.workspaces.workspace import Workspace

CONTAINER_ID = "container_id"

Id = Annotated[str, Meta(max_length=512, pattern=r"^[^\x00]*$")]


class Tool(ABC):
    name: str
    needs = Permission.RUN
    stores = True
    """It is refused while the project is over its storage quota."""
    hints = types.ToolAnnotations()

    @abstractmethod
    def definition(self, library: Library) -> prompt.Tool | None:
        """None where the tool has no use."""

    @abstractmethod
    async def run(self, context: Context, call: FunctionCall) -> types.CallToolResult:
        """Raises BadCall or a SkillyardError, whose message the model is shown."""


class InContainer(Struct, frozen=True):
    container_id: Id = ""


async def open_container(context: Context, call: FunctionCall) -> Workspace:
    if not (container_id := arguments_of(call, InContainer).container_id):
        raise BadCall(f"The call has no `{CONTAINER_ID}`. Get one from create_container, and give it to every call.")
    return await context.services.workspaces.open(context.caller.project, container_id)


def in_container(name: str, description: str, properties: dict[str, Any], required: Sequence[str]) -> prompt.Tool:
    properties = {CONTAINER_ID: {"type": "string", "description": "From create_container."}, **properties}
    schema = {"type": "object", "properties": properties, "required": [CONTAINER_ID, *required]}
    return prompt.Tool(name, description, schema)


def result(text: str, *parts: types.ContentBlock, **for_programs: object) -> types.CallToolResult:
    """Fields for programs go in `_meta`. Given `structuredContent`, some clients show the model nothing else."""
    meta = {f"skillyard/{name}": value for name, value in for_programs.items()}
    return types.CallToolResult(content=[types.TextContent(text=text), *parts], _meta=meta or None)

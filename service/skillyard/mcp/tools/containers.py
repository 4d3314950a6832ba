"""Making and deleting containers. The protocol has no sessions, so the model holds a container's id."""

import mcp_types as types
from msgspec import Struct

from skillyard.mcp.context import Context
from skillyard.mcp.tools.base import Tool, in_container, open_container, result
from skillyard.models import prompt
from skillyard.runs.loop.tool import arguments_of
from skillyard.runs.tools.software import Software
from skillyard.sessions.items import FunctionCall
from skillyard.skills.library import Library
from skillyard.skills.references import SkillLibrary
from skillyard.workspaces.service import NewContainer

# Clients cut long descriptions.
_MAX_NAMED = 25


class _NoArguments(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class CreateContainer(Tool):
    name = "create_container"
    hints = types.ToolAnnotations(destructive_hint=False, open_world_hint=False)

    def __init__(self) -> None:
        self._software = Software()

    def definition(self, library: Library) -> prompt.Tool:
        description = (
            "Start a Linux container with the team's skills. Call it once for a task, before the other tools. It "
            "returns the container_id that they need, and describes the skills."
        )
        if names := sorted(library.skills):
            more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
            description += f" They include {', '.join(names[:_MAX_NAMED])}{more}."
        return prompt.Tool(self.name, description, {"type": "object", "properties": {}})

    async def run(self, context: Context, call: FunctionCall) -> types.CallToolResult:
        arguments_of(call, _NoArguments)
        new = NewContainer(name="mcp", transient=True, skills=[SkillLibrary(label=context.label)])
        workspace = await context.services.workspaces.create(context.caller.project, new)
        loaded, software = await workspace.loaded(), await self._software.describe(workspace)
        sections = [
            f"container_id: {workspace.id}",
            f"Give this id to every other call. There is no network. {software}".strip(),
            loaded.context,
            *(f"[{warning.message}]" for warning in loaded.warnings),
        ]
        return result("\n\n".join(filter(None, sections)), container_id=workspace.id)


class DeleteContainer(Tool):
    name = "delete_container"
    stores = False
    hints = types.ToolAnnotations(destructive_hint=True, open_world_hint=False)

    def definition(self, library: Library) -> prompt.Tool:
        description = "Erase a container and its files. Links to them stop working. An unused one expires by itself."
        return in_container(self.name, description, {}, [])

    async def run(self, context: Context, call: FunctionCall) -> types.CallToolResult:
        workspace = await open_container(context, call)
        await context.services.workspaces.delete(workspace.project, workspace.id)
        return result(f"{workspace.id} is deleted.")

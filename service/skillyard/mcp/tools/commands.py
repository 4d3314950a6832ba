"""The shell and its functions, as a run's own model has them."""

from collections.abc import Sequence

import mcp_types as types
import msgspec

from skillyard.api.routes.container_exec import ExecRequest
from skillyard.mcp.artifacts import link_to
from skillyard.mcp.context import Context
from skillyard.mcp.tools.base import CONTAINER_ID, Tool, in_container, open_container, result
from skillyard.models import prompt
from skillyard.projects.usage import Account
from skillyard.runs.loop.tool import BadCall, arguments_of
from skillyard.runs.tools.shell_arguments import ShellArguments
from skillyard.runs.tools.shell_functions.base import Contents, ModelLimits, ShellFunction
from skillyard.runs.tools.shell_functions.read_skill import with_room_for_skills
from skillyard.runs.tools.shell_functions.shell import command_results, hosted_definition, text_for_model
from skillyard.runs.tools.shell_functions.skill_paths import skill_path_notes
from skillyard.runs.tools.shell_functions.view import rendered_by
from skillyard.sessions.items import FunctionCall, InputImage, ShellAction
from skillyard.sessions.plain import SHELL
from skillyard.skills.library import Library
from skillyard.tables.inside.schema import DATABASE
from skillyard.workspaces.calls import ShellCall
from skillyard.workspaces.records import Artifact
from skillyard.workspaces.workspace import Workspace
from skillyard_workers.guest.layout import DATA

# The client's model is unknown, and clients cut a result that is much longer than this window allows.
_READER = ModelLimits(window=60_000)
_MAX_LISTED_FILES = 20


class Shell(Tool):
    name = SHELL

    def definition(self, library: Library) -> prompt.Tool:
        return _with_container(hosted_definition(f"Save files for the user in {DATA}, and share them with get_file."))

    async def run(self, context: Context, call: FunctionCall) -> types.CallToolResult:
        arguments = arguments_of(call, ShellArguments)
        action = with_room_for_skills(arguments.action(), _READER)
        unknown = arguments_of(call, dict[str, msgspec.Raw]).keys() - {CONTAINER_ID, *ShellArguments.__struct_fields__}
        if unknown:
            raise BadCall(f"shell takes no `{min(unknown)[:100]}`. Call it again, and do that in the command itself.")
        return await _run(context, await open_container(context, call), action, arguments.yield_ms or None)


class Function(Tool):
    hints = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)

    def __init__(self, function: ShellFunction) -> None:
        self.name = function.name
        self._function = function

    def definition(self, library: Library) -> prompt.Tool | None:
        """A client lists the tools once for all containers, so this offers whatever one of them may come to need."""
        contents = Contents(library=library.skills, over_budget=bool(library.skills), paths=[f"{DATA}/{DATABASE}"])
        definition = self._function.definition(contents, _READER)
        return _with_container(definition) if definition else None

    async def run(self, context: Context, call: FunctionCall) -> types.CallToolResult:
        workspace = await open_container(context, call)
        return await _run(context, workspace, self._function.action(call, await Contents.of(workspace), _READER))


def _with_container(tool: prompt.Tool) -> prompt.Tool:
    """An `enum` is dropped, since it would shut out the skills that are published after the listing."""
    properties = {
        name: {key: value for key, value in schema.items() if key != "enum"}
        for name, schema in tool.parameters["properties"].items()
    }
    return in_container(tool.name, tool.description, properties, tool.parameters["required"])


async def _run(
    context: Context, workspace: Workspace, action: ShellAction, yield_ms: int | None = None
) -> types.CallToolResult:
    fields = msgspec.structs.asdict(action)
    try:
        msgspec.convert(fields, ExecRequest)
    except msgspec.ValidationError as error:
        raise BadCall(f"Not run: {error}. Send fewer or shorter commands, with no NUL character.") from None
    call = ShellCall(last_frames=True, yield_ms=yield_ms, **fields)
    ran = await workspace.shell(call, by=Account(context.caller.key_id))
    rendered = await rendered_by(action, ran.output, workspace, _READER)
    notes = [*rendered.notes, *await skill_path_notes(action, ran.output, workspace), *_files_note(ran.artifacts)]
    return result(
        text_for_model(action, ran, _READER, notes),
        *map(_image, rendered.images),
        *map(link_to, ran.artifacts[:_MAX_LISTED_FILES]),
        exit_codes=[one.exit_code for one in command_results(ran)],
    )


def _files_note(artifacts: Sequence[Artifact]) -> list[str]:
    paths = [artifact.path for artifact in artifacts[:_MAX_LISTED_FILES]]
    more = ", and more" if len(artifacts) > len(paths) else ""
    return [f"Files written: {', '.join(paths)}{more}"] if paths else []


def _image(image: InputImage) -> types.ImageContent:
    kind, _, data = str(image.image_url).removeprefix("data:").partition(";base64,")
    return types.ImageContent(mime_type=kind, data=data)

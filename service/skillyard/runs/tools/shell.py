"""The shell tool: in a container of ours, or on the client."""

from collections import Counter
from collections.abc import Sequence
from html import escape

import msgspec

from skillyard.errors import InvalidRequest
from skillyard.ids import new_id
from skillyard.models import prompt
from skillyard.runs.dependencies import Dependencies
from skillyard.runs.loop.context import AgentContext
from skillyard.runs.loop.run import Run
from skillyard.runs.loop.tool import Invocation, Result, Tool, arguments_of
from skillyard.runs.tools.container import RunContainer
from skillyard.runs.tools.container_calls import ContainerCalls
from skillyard.runs.tools.container_tool import ContainerTool
from skillyard.runs.tools.provider import ToolProvider
from skillyard.runs.tools.shell_arguments import ShellArguments, commands_so_far
from skillyard.runs.tools.shell_functions.base import Contents, ModelLimits, ShellFunction
from skillyard.runs.tools.shell_functions.read_skill import with_room_for_skills
from skillyard.runs.tools.shell_functions.shell import (
    command_results,
    hosted_definition,
    shell_definition,
    shell_functions,
    text_for_model,
)
from skillyard.runs.tools.shell_functions.skill_paths import skill_path_notes
from skillyard.runs.tools.shell_functions.view import rendered_by, stale_images
from skillyard.runs.tools.software import Software
from skillyard.runs.wire.output import Slot
from skillyard.runs.wire.request import ResponseRequest
from skillyard.runs.wire.tool_options import LocalEnvironment
from skillyard.sessions import events, items
from skillyard.sessions.client_tools import CustomTool, FunctionTool
from skillyard.sessions.containers import new_item_id
from skillyard.sessions.items import CommandResult, FunctionCall, ShellAction, ShellCall, ShellOutput
from skillyard.sessions.plain import SHELL, shell_text
from skillyard.tables.settings import TableSettings
from skillyard.workspaces import calls, endings
from skillyard.workspaces.network.policy import describe
from skillyard_workers.guest.layout import DATA

_MAX_STREAMED = 1 << 20
"""Characters of one command's output that are streamed. Its result is cut far shorter."""

_SHARING = f"Save files for the user in {DATA}, and link them as sandbox:{DATA}/NAME."


class ShellProvider(ToolProvider):
    def __init__(self, deps: Dependencies) -> None:
        super().__init__(deps)
        self._functions = shell_functions(deps.sections[TableSettings])
        self._software = Software()

    def provide(self, run: Run, container: RunContainer, earlier: Sequence[Tool]) -> list[Tool]:
        match run.request.environment:
            case None:
                return []
            case LocalEnvironment():
                return [LocalShell()]
            case wanted:
                container.require(wanted)
                callers = {tool.name for tool in run.request.tools if isinstance(tool, FunctionTool | CustomTool)}
                functions = [function for function in self._functions if function.name not in callers]
                return [HostedShell(run, container, functions, self._software)]


class LocalShell(Tool):
    type = "shell"
    definitions = (shell_definition("Run shell commands on the user's machine, in order."),)

    def accept(self, call: FunctionCall) -> ShellCall:
        action = arguments_of(call, ShellArguments).action()
        return ShellCall(id=new_id("sh"), call_id=call.call_id, action=action, environment=items.OnClient())


def local_catalogue(request: ResponseRequest) -> str:
    """The catalogue of the skills that the client says it has on its own machine."""
    skills = (request.environment.skills if isinstance(request.environment, LocalEnvironment) else None) or []
    entries = (
        f'<skill name="{escape(skill.name)}" path="{escape(skill.path)}">{escape(skill.description, False)}</skill>\n'
        for skill in sorted(skills, key=lambda skill: skill.path)
    )
    preamble = "These skills are installed. When a task matches one, read the SKILL.md at its path, and follow it.\n"
    return f"{preamble}<skills>\n{''.join(entries)}</skills>\n" if skills else ""


class HostedShell(ContainerTool):
    """`shell`, and the functions that stand for a command. The client sees a shell call for each of them."""

    type = "shell"
    definitions: Sequence[prompt.Tool] = (hosted_definition(_SHARING),)
    commits_before_acting = True

    def __init__(
        self, run: Run, container: RunContainer, functions: Sequence[ShellFunction], software: Software
    ) -> None:
        super().__init__(run, container)
        self._functions = {function.name: function for function in functions}
        self._software = software
        self._contents = Contents()
        self._calls = ContainerCalls(run, container)

    @property
    def functions(self) -> Sequence[str]:
        """The offer is fixed at the start, for the prompt cache, but a command may give a function a use later."""
        return [SHELL, *self._functions]

    @property
    def _reader(self) -> ModelLimits:
        return ModelLimits.of(self.run.model)

    async def open(self) -> None:
        workspace = self.container.workspace
        network = describe(await workspace.network()) or "There is no network."
        shell = hosted_definition(_SHARING, await self._software.describe(workspace), network)
        self._contents = await Contents.of(workspace)
        offered = (function.definition(self._contents, self._reader) for function in self._functions.values())
        self.definitions = [shell, *filter(None, offered)]

    async def before_step(self, agent: AgentContext) -> None:
        await super().before_step(agent)
        if stale := stale_images(agent.context.items, self._reader, self.functions):
            agent.record(events.ImagesDropped(call_ids=stale))

    def accept(self, call: FunctionCall) -> ShellCall:
        if call.name == SHELL:
            action = with_room_for_skills(arguments_of(call, ShellArguments).action(), self._reader)
        else:
            action = self._functions[call.name].action(call, self._contents, self._reader)
        place = items.InContainer(self.container.workspace.id)
        return ShellCall(
            id=new_item_id("sh", place.container_id), call_id=call.call_id, action=action, environment=place
        )

    def begin_item(self, call_id: str) -> ShellCall:
        place = items.InContainer(self.container.workspace.id)
        id, action = new_item_id("sh", place.container_id), ShellAction(commands=[])
        return ShellCall(id=id, call_id=call_id, action=action, environment=place, status="in_progress")

    def stream_arguments(self, slot: Slot, arguments: str) -> None:
        slot.write_commands(commands_so_far(arguments))

    async def execute(self, invocation: Invocation) -> Result:
        accepted = invocation.item
        assert isinstance(accepted, ShellCall)
        slot = invocation.open(_output(accepted, [], "in_progress"))
        streamed: Counter[int] = Counter()

        async def emit(delta: calls.OutputDelta) -> None:
            if streamed[delta.command_index] < _MAX_STREAMED:
                streamed[delta.command_index] += len(delta.text)
                content = {delta.stream: delta.text}
                slot.emit("response.shell_call_output_content.delta", command_index=delta.command_index, delta=content)
                await self.run.output.room()

        workspace, function = self.container.workspace, self._functions.get(invocation.call.name)
        call = calls.ShellCall(
            id=accepted.id,
            last_frames=True,
            yield_ms=None if function else arguments_of(invocation.call, ShellArguments).yield_ms or None,
            **msgspec.structs.asdict(accepted.action),
        )
        ran = await self._calls.run(call, emit if self.run.output.feed else None)
        if isinstance(ran, InvalidRequest):
            return _failed(accepted, f"Not run: {ran.message}", items.Exit(2))
        rendered = await rendered_by(accepted.action, ran.output, workspace, self._reader)
        notes = [*rendered.notes, *await skill_path_notes(accepted.action, ran.output, workspace)]
        return self._result(accepted, ran, rendered.images, notes)

    def interrupted(self, invocation: Invocation) -> Result:
        assert isinstance(invocation.item, ShellCall)
        if ran := self._calls.take_result(invocation.item.id):
            return self._result(invocation.item, ran)
        return _failed(invocation.item, endings.CUT_OFF, items.Timeout())

    def _result(
        self,
        accepted: ShellCall,
        ran: calls.ShellResult,
        images: Sequence[items.InputImage] = (),
        notes: Sequence[str] = (),
    ) -> Result:
        item = _output(accepted, command_results(ran), "completed" if ran.status == "completed" else "incomplete")
        text = text_for_model(accepted.action, ran, self._reader, notes)
        return Result(text=text, images=images, item=item, events=[self._calls.event(accepted.call_id, ran)])


def _output(call: ShellCall, results: list[CommandResult], status: items.Status) -> ShellOutput:
    limit = call.action.max_output_length
    return ShellOutput(id=new_id("sho"), call_id=call.call_id, output=results, max_output_length=limit, status=status)


def _failed(call: ShellCall, reason: str, outcome: items.Exit | items.Timeout) -> Result:
    results = [CommandResult(stdout="", stderr=reason, outcome=outcome)] * len(call.action.commands)
    return Result(text=shell_text(results), failed=True, item=_output(call, results, "incomplete"))

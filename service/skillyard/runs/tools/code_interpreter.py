"""The `code_interpreter` tool: Python in the run's container, with variables that last between calls."""

import asyncio
from base64 import b64encode
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import asdict, replace

from skillyard.errors import InvalidRequest
from skillyard.models import prompt
from skillyard.runs.loop.context import AgentContext
from skillyard.runs.loop.run import Run
from skillyard.runs.loop.tool import Invocation, Result, Tool, arguments_of
from skillyard.runs.tools.container import RunContainer
from skillyard.runs.tools.container_calls import ContainerCalls, warnings_for_model
from skillyard.runs.tools.container_tool import ContainerTool
from skillyard.runs.tools.provider import ToolProvider
from skillyard.runs.tools.shell_functions.base import ModelLimits
from skillyard.runs.tools.shell_functions.view import stale_images
from skillyard.runs.wire.tool_options import AutoContainer, CodeInterpreterTool, LocalEnvironment
from skillyard.sessions import events
from skillyard.sessions.context import is_summary
from skillyard.sessions.items import (
    CodeImage,
    CodeInterpreterCall,
    CodeLogs,
    FunctionCall,
    InContainer,
    InputImage,
    item_id_for,
)
from skillyard.sessions.plain import PYTHON, code_text
from skillyard.storage.blobs import Blobs
from skillyard.text import media_type
from skillyard.workspaces import endings
from skillyard.workspaces.calls import ShellResult
from skillyard.workspaces.interpreter.cells import Cell, CellStatus, notes_on, plots_among, status_of
from skillyard.workspaces.network.policy import describe
from skillyard_workers.guest.layout import DATA

_MAX_PLOTS = 8
_MAX_PLOT_BYTES = 2 << 20

_DESCRIPTION = (
    f"Run Python in a Linux container, like a notebook cell, starting in {DATA}. Variables and files persist between "
    "calls. You get what it prints, the value of its last line, and its matplotlib figures. A line that starts with ! "
    f"is a shell command, such as !cat FILE. Save files for the user in {DATA}, and link them as sandbox:{DATA}/NAME."
)
_PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string"}, "timeout_ms": {"type": "integer", "description": "Default 120000."}},
    "required": ["code"],
}


class CodeInterpreterProvider(ToolProvider):
    def provide(self, run: Run, container: RunContainer, earlier: Sequence[Tool]) -> list[Tool]:
        options = next((tool for tool in run.request.tools if isinstance(tool, CodeInterpreterTool)), None)
        if options is None:
            return []
        if isinstance(run.request.environment, LocalEnvironment):
            raise InvalidRequest(
                "`code_interpreter` runs in a container, and this `shell` on the client, so the model would have two "
                "sets of files. Give the shell the environment `container_auto`, or leave one tool out.",
                code="conflicting_fields",
                param="tools",
            )
        given = options.container
        container.require(InContainer(given) if isinstance(given, str) else AutoContainer(**asdict(given)))
        return [CodeInterpreter(run, container, self.deps.storage.blobs)]


class CodeInterpreter(ContainerTool):
    """Each agent has a Python session of its own. Its cells run in the order in which it wrote them."""

    type = "code_interpreter"
    definitions: Sequence[prompt.Tool] = (prompt.Tool(PYTHON, _DESCRIPTION, _PARAMETERS),)
    commits_before_acting = True

    def __init__(self, run: Run, container: RunContainer, blobs: Blobs) -> None:
        super().__init__(run, container)
        self._blobs = blobs
        self._calls = ContainerCalls(run, container)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def open(self) -> None:
        network = describe(await self.container.workspace.network()) or "There is no network."
        self.definitions = [prompt.Tool(PYTHON, f"{_DESCRIPTION} {network}", _PARAMETERS)]

    async def before_step(self, agent: AgentContext) -> None:
        await super().before_step(agent)
        if stale := stale_images(agent.context.items, ModelLimits.of(self.run.model), [PYTHON]):
            agent.record(events.ImagesDropped(call_ids=stale))

    def accept(self, call: FunctionCall) -> None:
        """One item holds both the code and its output, so `execute` opens it."""
        arguments_of(call, Cell)

    async def execute(self, invocation: Invocation) -> Result:
        call, agent = invocation.call, invocation.agent.name
        invocation.open(self._item(call))
        async with self._turns[agent]:
            ran = await self._calls.run(arguments_of(call, Cell).as_shell_call(agent, call.id))
            if isinstance(ran, InvalidRequest):
                return self._without_output(call, f"[Not run: {ran.message}]\n", "failed")
            return self._result(invocation, ran, await self._read_plots(ran))

    def interrupted(self, invocation: Invocation) -> Result:
        if ran := self._calls.take_result(invocation.call.id):
            return self._result(invocation, ran, [])
        return self._without_output(invocation.call, endings.CUT_OFF, "incomplete")

    async def _read_plots(self, ran: ShellResult) -> list[bytes]:
        small = [plot for plot in plots_among(ran.artifacts) if plot.bytes <= _MAX_PLOT_BYTES]
        contents = [await self._blobs.read(self.run.project, plot.digest) for plot in small[:_MAX_PLOTS]]
        return [content for content in contents if media_type(content) == "image/png"]

    def _result(self, invocation: Invocation, ran: ShellResult, plots: list[bytes]) -> Result:
        (output,) = ran.output
        notes = notes_on(output, first_cell=_is_first_cell(invocation))
        notes += "".join(f"[{message}]\n" for message in warnings_for_model(ran))
        if left_out := len(plots_among(ran.artifacts)) - len(plots):
            notes += f"[Plots saved but not shown: {left_out}. The limit is {_MAX_PLOTS} PNG files of 2 MiB each.]\n"
        urls = [f"data:image/png;base64,{b64encode(plot).decode()}" for plot in plots]
        logs = [CodeLogs(output.stdout), CodeLogs(notes)] if notes else [CodeLogs(output.stdout)]
        item = replace(self._item(invocation.call), outputs=[*logs, *map(CodeImage, urls)], status=status_of(output))
        return Result(
            text=code_text(item),
            images=[InputImage(image_url=url) for url in urls] if ModelLimits.of(self.run.model).sees else [],
            failed=item.status != "completed",
            item=item,
            events=[self._calls.event(invocation.call.call_id, ran)],
        )

    def _without_output(self, call: FunctionCall, note: str, status: CellStatus) -> Result:
        item = replace(self._item(call), outputs=[CodeLogs(""), CodeLogs(note)], status=status)
        return Result(text=code_text(item), failed=True, item=item)

    def _item(self, call: FunctionCall) -> CodeInterpreterCall:
        return CodeInterpreterCall(
            id=item_id_for("ci", call),
            container_id=self.container.workspace.id,
            code=arguments_of(call, Cell).code,
            status="in_progress",
        )


def _is_first_cell(invocation: Invocation) -> bool:
    """After a compaction, the summary may stand for earlier cells. A malformed call ran nothing."""
    for item in takewhile(lambda item: item.id != invocation.call.id, invocation.agent.context.items):
        if is_summary(item) or (isinstance(item, FunctionCall) and item.name == PYTHON and Cell.read(item.arguments)):
            return False
    return True

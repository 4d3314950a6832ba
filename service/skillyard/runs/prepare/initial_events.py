"""The events that a response begins with: its request, its input, and what the model is told of its container."""

import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from skillyard.runs.loop.context import AgentContext
from skillyard.runs.loop.run import Run
from skillyard.runs.prepare.inputs import agent_of
from skillyard.runs.tools.container import Provisioned
from skillyard.runs.tools.container_tool import note_map
from skillyard.runs.tools.shell import local_catalogue
from skillyard.runs.wire.mcp_options import McpTool
from skillyard.runs.wire.tool_options import CodeInterpreterTool, RequestTool, ShellTool
from skillyard.sessions import events
from skillyard.sessions.context import CATALOGUE, is_system
from skillyard.sessions.events import ROOT
from skillyard.sessions.items import InContainer, Message


def record_initial_events(
    run: Run, shown: Sequence[events.Output], inputs: Sequence[events.Input], provisioned: Provisioned | None
) -> None:
    """`shown` are the files of earlier inputs that the model is only now shown."""
    run.record(ROOT, _started(run, provisioned))
    root = AgentContext(run, ROOT)
    if parent := run.request.parent_event:
        run.record(ROOT, events.Replayed(items=parent.items, digest=root.context.digest()))
    for body in shown:
        run.record(ROOT, body)

    # The catalogue goes first and what changes goes last, so that a replayed history keeps the longest prefix.
    requests = [at for at, one in enumerate(inputs) if isinstance(one.item, Message) and one.item.role == "user"]
    last = requests[-1] if requests else len(inputs)
    first = (
        last
        if root.context.unanswered()
        else next((at for at, one in enumerate(inputs) if one.seen != [] and not is_system(one.item)), last)
    )
    for at in range(len(inputs) + 1):
        if at == first:
            _note_catalogue(root, inputs, provisioned)
        if at == last and provisioned:
            _note_workspace(root, provisioned)
        if at < len(inputs):
            run.record(agent_of(inputs[at].item), inputs[at])
    if provisioned:
        run.record(ROOT, provisioned.opened)


def _started(run: Run, provisioned: Provisioned | None) -> events.ResponseStarted:
    request = run.request
    tools = [_as_logged(tool, provisioned) for tool in request.tools]
    logged = replace(request, input=request.input[-1:] if request.only_compacts else [], instructions=None, tools=tools)
    return events.ResponseStarted(
        response_id=run.id,
        created_at=int(time.time()),
        model=run.model.name,
        instructions=request.instructions,
        request=msgspec.to_builtins(logged),
    )


def _as_logged(tool: RequestTool, provisioned: Provisioned | None) -> RequestTool:
    """A reference takes the place of the container's description, and so of its secrets and inline skills."""
    if provisioned and isinstance(tool, ShellTool):
        return replace(tool, environment=InContainer(provisioned.opened.container_id))
    if provisioned and isinstance(tool, CodeInterpreterTool):
        return replace(tool, container=provisioned.opened.container_id)
    if isinstance(tool, McpTool):
        return tool.without_credentials()
    return tool


def _note_catalogue(root: AgentContext, inputs: Sequence[events.Input], provisioned: Provisioned | None) -> None:
    text = provisioned.catalogue if provisioned else local_catalogue(root.run.request)
    if any(isinstance(one.item, Message) and one.item.text == text for one in inputs):
        return
    if text or (provisioned and root.context.note(CATALOGUE)):
        root.note(CATALOGUE, text or "No skills are installed now.")


def _note_workspace(root: AgentContext, provisioned: Provisioned) -> None:
    if provisioned.changes:
        root.record(events.Note(topic="changes", text=provisioned.changes))
    note_map(root, provisioned.map)

"""A log as people read it. The Markdown transcript, the command line and the console each draw these entries."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from skillyard.journal.events import Event, heads
from skillyard.notices import Notice
from skillyard.portability.calls import Calls
from skillyard.portability.cells import cell_of
from skillyard.portability.record import Record
from skillyard.sessions import events, items
from skillyard.sessions.client_tools import function_name, members
from skillyard.sessions.events import AgentPosted, AgentSpawned, AgentStopped, Fact, PageOpened, WebSearched
from skillyard.sessions.plain import TOOL_SEARCH, code_text, plain
from skillyard.sessions.summary import read_summary
from skillyard.sizes import format_size
from skillyard.workspaces import endings
from skillyard.workspaces.records import Artifact

Kind = Literal[
    "branch", "response", "system", "user", "assistant", "reasoning", "note", "workspace", "call", "result", "files",
    "compaction", "search", "agent", "warning", "failure", "erased", "other",
]  # fmt: skip

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_LONGEST_STRING = 2000
_ClearerThanJson = items.ShellCall | items.CustomCall | items.PatchCall


class Block(Struct, frozen=True):
    """Untrusted text. `digest` is that of the full text, if `text` was cut."""

    style: Literal["prose", "command", "output", "json"]
    text: str
    label: str | None = None
    digest: str | None = None


class Entry(Struct, frozen=True, kw_only=True):
    """`step` numbers the agent's latest model call. `title` may hold untrusted text.

    A result's `call_event_id` is the event of its call. Other calls and other agents' entries may lie between the two.
    """

    event_id: str
    time: str
    agent: str
    step: int
    kind: Kind
    title: str
    blocks: list[Block] = []
    artifacts: list[Artifact] = []
    call_event_id: str | None = None


class _Content(Struct, frozen=True):
    kind: Kind
    title: str
    blocks: list[Block] = []
    artifacts: list[Artifact] = []


def timeline(record: Record) -> list[Entry]:
    """The branch that ends at the head, then what each other branch adds."""
    steps = steps_of(record.events)
    unseen = {event.id: event for event in record.events}
    calls: defaultdict[str, Calls] = defaultdict(Calls)
    entries: list[Entry] = []
    for number, head in enumerate([record.head, *heads(record.events)]):
        line, warned = [], set[Notice]()
        while head in unseen:
            line.append(event := unseen.pop(head))
            head = event.parent
        for event in reversed(line):
            fact = Fact.of(event)
            switched = bool(entries) and entries[-1].agent != fact.agent
            call_event_id = calls[fact.agent].follow(fact, after_another_agent=switched)
            shown = [*_show(event, fact.body, calls[fact.agent]), *_new_warnings(fact.body, warned)]
            if number and event is line[-1]:
                shown.insert(0, _Content("branch", f"Another branch, which ends at {line[0].id}"))
            place = {"event_id": event.id, "time": event.time, "agent": fact.agent, "step": steps[event.id]}
            place["call_event_id"] = call_event_id
            entries += [Entry(**place, **msgspec.structs.asdict(one)) for one in shown]  # type: ignore[arg-type]
    return entries


def steps_of(log: list[Event]) -> dict[str, int]:
    """For each event, the number of its own agent's latest model call among all those on its branch."""
    children = Counter(event.parent for event in log)
    tips: dict[str | None, tuple[int, dict[str | None, int]]] = {}
    steps = {}
    for event in log:
        calls, latest = tips.get(event.parent, (0, {}))
        children[event.parent] -= 1
        if children[event.parent]:  # The log branches here, and a later child needs these too.
            latest = dict(latest)
        else:
            tips.pop(event.parent, None)
        if event.type == events.ModelCalled.kind:
            latest[event.agent] = calls = calls + 1
        if children[event.id]:
            tips[event.id] = calls, latest
        steps[event.id] = latest.get(event.agent, 0)
    return steps


def _show(event: Event, body: events.Body | None, calls: Calls) -> Iterator[_Content]:
    match body:
        case None:
            yield _Content("erased", f"An erased {event.type} event")
        case events.ResponseStarted():
            instructions = [Block("prose", body.instructions, "instructions")] if body.instructions else []
            yield _Content("response", f"Response {body.response_id}, by {body.model}", instructions)
        case events.ResponseFinished() if body.status != "completed":
            cause = body.error.message if body.error else body.reason
            yield _Content("failure", f"The response ended: {body.status}", [Block("prose", cause)] if cause else [])
        case events.ModelFailed():
            yield _Content("failure", "The model call failed", [Block("prose", body.error.message)])
        case events.Input() | events.Output() | events.Compacted():
            yield from _show_item(body.item)
        case events.Configured() if body.tools or body.instructions:
            ours = [Block("prose", body.instructions, "instructions")] if body.instructions else []
            yield _Content("note", f"Tools: {', '.join(tool.name for tool in body.tools) or 'none'}", ours)
        case events.Note():
            yield _Content("note", f"Note to the model: {body.topic}", [Block("output", body.text)])
        case events.WorkspaceOpened():
            yield _Content("workspace", f"Container {body.container_id}", _workspace_blocks(body))
        case events.SessionImported():
            yield _Content("workspace", "Imported from an archive" + (" without history" if body.omitted else ""))
        case events.ToolCalled() if cell := cell_of(body):
            calls.name(body.call.call_id, cell.code)
            yield _Content("call", "Python", [Block("output", cell.code)])
        case events.ToolCalled(item=items.McpApprovalRequest() as request):
            calls.name(body.call.call_id, body.call.name)
            yield from _show_item(request)
        case events.ToolCalled():
            name = " ".join(body.item.action.commands) if isinstance(body.item, items.ShellCall) else body.call.name
            calls.name(body.call.call_id, name)
            yield from _show_item(body.item if isinstance(body.item, _ClearerThanJson) else body.call)
        case events.ToolReturned(item=items.ShellOutput() as output):
            yield _shell_result(calls.title(output.call_id), output, calls.ran.get(output.call_id))
        case events.ToolReturned(item=items.CodeInterpreterCall() as item):
            yield _code_result(calls.title(body.result.call_id), item, calls.ran.get(body.result.call_id))
        case events.ToolReturned(item=items.ToolSearchOutput() as loaded):
            yield from _show_item(loaded)
        case events.ToolReturned():
            yield _Content("result", calls.title(body.result.call_id), [Block("output", body.result.text)])
        case events.WorkspaceClosed() if body.artifacts:
            yield _Content("files", "Written by jobs", artifacts=body.artifacts)
        case WebSearched() | PageOpened():
            yield _web(body)
        case events.McpCalled():
            yield _Content("note", f"Sent to the MCP server {body.server_label}, at {body.server}: {body.name}")
        case AgentSpawned():
            setting = Block("output", f"model: {body.model}\ntools: {', '.join(body.tools)}")
            yield _Content("agent", f"Spawned by {body.parent}", [setting, Block("prose", body.task, "task")])
        case AgentPosted():
            yield _Content("agent", f"{body.purpose.capitalize()} for {body.recipient}", [Block("prose", body.text)])
        case AgentStopped():
            yield _Content("agent", f"Stopped: {body.status}", [Block("prose", body.cause)] if body.cause else [])
        case _ if type(body) in (events.Body, events.ContainerLogKept):
            yield _Content("other", event.type, [_json(event.body)])


def _new_warnings(body: events.Body | None, warned: set[Notice]) -> Iterator[_Content]:
    """Each is shown once in a response, as the API gives it."""
    if isinstance(body, events.ResponseStarted):
        warned.clear()
    if isinstance(body, events.WorkspaceOpened | events.ShellRan | events.WorkspaceClosed | events.ResponseFinished):
        for notice in body.warnings:
            if notice not in warned:
                warned.add(notice)
                yield _Content("warning", "Warning", [Block("prose", notice.message, notice.path)])


def _show_item(item: items.Item) -> Iterator[_Content]:
    match item:
        case items.Message():
            kind: Kind = "system" if item.role == "developer" else item.role
            yield _Content(kind, item.role.capitalize(), [_part(part) for part in item.content])
        case items.Reasoning():
            if item.text:
                yield _Content("reasoning", "Reasoning", [Block("prose", item.text)])
        case items.ShellCall():
            yield _Content("call", "Shell", [Block("command", command) for command in item.action.commands])
        case items.ShellOutput():
            yield _shell_result("Result", item, None)
        case items.CodeInterpreterCall():
            yield _Content("call", "Python", [Block("output", item.code or "")])
            yield _code_result("Result", item, None)
        case items.FunctionCall():
            yield _Content("call", f"Call of {_function(item)}", [Block("json", item.arguments)])
        case items.CustomCall():
            yield _Content("call", f"Call of {_function(item)}", [Block("output", item.input)])
        case items.PatchCall(operation=patch):
            title = f"Patch: {patch.type.removesuffix('_file')} {patch.path}"
            yield _Content("call", title, [Block("output", patch.diff)] if patch.diff else [])
        case items.ToolSearchCall():
            yield _Content("call", f"Call of {TOOL_SEARCH}", [_json(item.arguments)])
        case items.ToolSearchOutput() | items.AdditionalTools():
            names = "\n".join(member.function for member in members(item.tools))
            yield _Content("note", "Tools loaded", [Block("output", names or "None.")])
        case items.McpListTools():
            names = item.error or "\n".join(tool.name for tool in item.tools) or "None."
            title = f"Tools of the MCP server {item.server_label}"
            yield _Content("failure" if item.error else "note", title, [Block("output", names)])
        case items.McpApprovalRequest():
            title = f"Call of {function_name(item.server_label, item.name)}, which needs approval"
            yield _Content("call", title, [Block("json", item.arguments, item.id)])
        case items.McpApprovalResponse():
            title = f"{'Approved' if item.approve else 'Denied'}: {item.approval_request_id}"
            yield _Content("note", title, [Block("prose", item.reason)] if item.reason else [])
        case items.McpCall():
            for one in plain(item):
                yield from _show_item(one)
        case items.CustomOutput() | items.PatchOutput():
            yield from _show_item(plain(item)[0])
        case items.FunctionOutput():
            yield _Content("result", "Result", [Block("output", item.text)])
        case items.AgentMessage():
            text = "\n".join(getattr(part, "text", "") for part in item.content)
            yield _Content("agent", f"Message from {item.author}", [Block("prose", text)])
        case items.Compaction():
            summary = read_summary(item)
            yield _Content(
                "compaction", f"Compaction of {summary.dropped.items} items", [Block("prose", summary.summary)]
            )
        case _:
            yield _Content("other", str(item.__struct_config__.tag), [_json(item)])


def _function(call: items.FunctionCall | items.CustomCall) -> str:
    return function_name(call.namespace or None, call.name)


def _part(part: items.Part) -> Block:
    if isinstance(part, items.InputImage):
        return Block("prose", part.file_id or (part.image_url or "").partition(",")[0], "image")
    if isinstance(part, items.InputFile):
        return Block("prose", part.filename or part.file_id or "", "file")
    return Block("prose", part.refusal if isinstance(part, items.Refusal) else part.text)


def _shell_result(title: str, output: items.ShellOutput, ran: events.ShellRan | None) -> _Content:
    blocks = []
    for index, result in enumerate(output.output):
        full = ran.output[index] if ran and index < len(ran.output) else events.FullOutput()
        outcome = endings.label(result.exit_code, result.stderr)
        label = f"command {index + 1}: {outcome}" if len(output.output) > 1 else outcome
        blocks.append(Block("output", result.stdout, label, full.stdout_digest))
        if result.stderr:
            blocks.append(Block("output", result.stderr, "stderr", full.stderr_digest))
    return _Content("result", title, blocks, ran.artifacts if ran else [])


def _code_result(title: str, item: items.CodeInterpreterCall, ran: events.ShellRan | None) -> _Content:
    digest = ran.output[0].stdout_digest if ran and ran.output else None
    return _Content(
        "result", title, [Block("output", code_text(item), item.status, digest)], ran.artifacts if ran else []
    )


def _web(body: WebSearched | PageOpened) -> _Content:
    if isinstance(body, WebSearched):
        title = f"Search: {body.query}"
        lines = [
            f"{hit.rank}. {hit.url}  {hit.title}" + (f"  [left out: {hit.filtered}]" if hit.filtered else "")
            for hit in body.results
        ]
    else:
        title = f"Page: {body.url}"
        lines = [f"{body.final_url}  {body.content_type}  {format_size(body.fetched.size)}"] if body.fetched else []
    found = [Block("output", "\n".join(lines), "fetched", body.fetched.digest)] if body.fetched else []
    return _Content("search", title, found + ([Block("prose", body.error, "error")] if body.error else []))


def _workspace_blocks(opened: events.WorkspaceOpened) -> list[Block]:
    network = opened.network or events.Network()
    lists = {
        "skills": [f"{skill.name}  version {skill.version or 'inline'}  {skill.digest}" for skill in opened.skills],
        "skill library": [f"{opened.library.skill_count} skills  {opened.library.digest}"] if opened.library else [],
        "files placed": [f"{file.path}  {format_size(file.bytes)}  {file.digest}" for file in opened.files],
        "allowed domains": network.allowed_domains,
        "secrets": network.secrets,
    }
    return [Block("output", "\n".join(lines), label) for label, lines in lists.items() if lines]


def _json(value: object) -> Block:
    """Long strings are cut: an event may carry a whole web page."""

    def cut(string: re.Match[str]) -> str:
        return string[0] if len(string[0]) <= _LONGEST_STRING else f'{string[0][:_LONGEST_STRING]}…"'

    return Block("json", _STRING.sub(cut, msgspec.json.format(msgspec.json.encode(value)).decode()))

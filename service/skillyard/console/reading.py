"""View models for the session pages, computed from a log."""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct, field

from skillyard.console.previews import IMAGE_TYPES, extension_of
from skillyard.console.rendering import url
from skillyard.portability.record import Record
from skillyard.portability.timeline import Entry, timeline
from skillyard.runs.wire.response import request_of
from skillyard.runs.wire.tool_options import ShellTool, WebSearchTool
from skillyard.sessions import events
from skillyard.sessions.context import transcribe
from skillyard.sessions.events import Fact, branch
from skillyard.sessions.history import History
from skillyard.workspaces.records import Artifact, AttachedSkill
from skillyard_workers.guest.layout import DATA

WINDOW = 250


class RunOptions(Struct, kw_only=True):
    """`other_tools` is whether the run had tools that the console's form does not offer."""

    domains: list[str] = []
    web_search: bool = False
    subagents: bool = False
    other_tools: bool = False


class Totals(Struct, kw_only=True):
    """`model` and `options` are those of the last response."""

    steps: int = 0
    containers: dict[str, None] = {}
    skills: dict[str, AttachedSkill] = {}
    artifacts: dict[str, Artifact] = {}
    model: str | None = None
    options: RunOptions = field(default_factory=RunOptions)


class FileLinks(Struct):
    """Where an answer's links lead: to each file as its response left it. `digests` is by path below /mnt/data."""

    digests: dict[str, str] = {}

    @classmethod
    def to(cls, files: Iterable[Artifact]) -> Self:
        return cls({_name(file.path): file.digest for file in files})

    def link(self, target: str, *further: str) -> str | None:
        name = _name(target.removeprefix("sandbox:"))
        return url("artifacts", self.digests[name], *further, name=name) if name in self.digests else None

    def image(self, target: str) -> str | None:
        return self.link(target, "content") if extension_of(target) in IMAGE_TYPES else None


class Window(Struct, frozen=True):
    """One page of a timeline. By event, `dropped` has the text that a compaction replaced, and `links` the files."""

    entries: list[Entry]
    start: int
    total: int
    dropped: dict[str, list[str]]
    links: dict[str, FileLinks]

    @property
    def end(self) -> int:
        return self.start + len(self.entries)


def totals(record: Record) -> Totals:
    found = Totals()
    for fact in record.facts():
        match body := fact.body:
            case events.ResponseStarted():
                found.model, found.options = body.model, _options(body)
            case events.ModelCalled():
                found.steps += 1
            case events.WorkspaceOpened():
                found.containers[body.container_id] = None
                found.skills |= {skill.digest: skill for skill in body.skills}
                found.options.domains = body.network.allowed_domains if body.network else []
            case events.SessionImported():
                found.containers = {body.container_id: None} if body.container_id else {}
                found.options = RunOptions()  # An archive must not be able to grant itself the network.
            case events.ShellRan() | events.WorkspaceClosed():
                found.artifacts |= {artifact.path: artifact for artifact in body.artifacts}
                if isinstance(body, events.WorkspaceClosed):
                    found.skills |= {skill.digest: skill for skill in body.skills}
                else:
                    for path in body.removed:
                        found.artifacts.pop(path, None)
    return found


def _options(started: events.ResponseStarted) -> RunOptions:
    request = request_of(started)
    return RunOptions(
        web_search=any(isinstance(tool, WebSearchTool) for tool in request.tools),
        subagents=bool(request.multi_agent and request.multi_agent.enabled),
        other_tools=any(not isinstance(tool, ShellTool | WebSearchTool) for tool in request.tools),
    )


def window(record: Record, start: int | None) -> Window:
    """With no `start`, the last entries."""
    entries = timeline(record)
    start = max(0, len(entries) - WINDOW) if start is None else min(start, len(entries))
    shown = entries[start : start + WINDOW]
    dropped = {entry.event_id: _dropped(record, entry) for entry in shown if entry.kind == "compaction"}
    return Window(shown, start, len(entries), dropped, _links(record))


def _links(record: Record) -> dict[str, FileLinks]:
    by_event, links = {}, FileLinks()
    for fact in record.facts():
        body = fact.body
        if isinstance(body, events.ResponseStarted):
            links = FileLinks(dict(links.digests))
        elif isinstance(body, events.WorkspaceOpened | events.ShellRan | events.WorkspaceClosed):
            files = body.files if isinstance(body, events.WorkspaceOpened) else body.artifacts
            links.digests |= {_name(file.path): file.digest for file in files if file.digest not in record.omitted}
            for path in body.removed if isinstance(body, events.ShellRan) else ():
                links.digests.pop(_name(path), None)
        by_event[fact.id] = links
    return by_event


def _name(path: str) -> str:
    return path.removeprefix(f"{DATA}/")


def _dropped(record: Record, compaction: Entry) -> list[str]:
    *earlier, last = map(Fact.of, branch(record.events, compaction.event_id))
    history = History(earlier)
    before = list(history.agents[last.agent].items)
    history.apply(last.agent, last.body)
    return [text for item in before if item not in history.agents[last.agent].items and (text := transcribe(item))]

"""The bodies of a session's events. They are a permanent format, specified in docs/events.md.

A reader that does not know a kind still finds the stored bytes that it names, in `blobs` and `trees`.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from msgspec import Struct

from skillyard.journal.events import Event
from skillyard.models.prompt import Options, Tool, ToolChoice
from skillyard.models.reply import Stop, Usage
from skillyard.notices import Notice
from skillyard.sessions.items import Compaction, FunctionCall, FunctionOutput, Item, PlainItem
from skillyard.workspaces.records import Artifact, AttachedLibrary, AttachedPackages, AttachedSkill
from skillyard_workers.egress.decisions import Decision

ROOT = "/root"
"""The agent that answers the caller."""

Status = Literal["queued", "in_progress", "completed", "incomplete", "failed", "cancelled"]
Reason = Literal["max_output_tokens", "max_messages", "content_filter"]
Trigger = Literal["threshold", "window", "overflow", "request"]


class Body(Struct, frozen=True, gc=False, kw_only=True, omit_defaults=True):
    """`blobs` and `trees` list every digest that the event keeps alive, and that an archive must therefore hold."""

    kind: ClassVar[str]

    blobs: list[str] = []
    trees: list[str] = []


class Fact(Struct, frozen=True, gc=False):
    """An event with its body decoded. The body is None once it has been erased."""

    id: str
    agent: str
    body: Body | None

    @classmethod
    def of(cls, event: Event) -> "Fact":
        """Raises msgspec.ValidationError if the body is not what its type requires."""
        return cls(event.id, event.agent or ROOT, None if event.erased else event.read(KINDS.get(event.type, Body)))


def branch(events: Iterable[Event], head: str | None) -> list[Event]:
    """The chain of events that leads to `head`, as far back as `events` go."""
    by_id = {event.id: event for event in events}
    line = []
    while head in by_id:
        line.append(event := by_id.pop(head))
        head = event.parent
    return line[::-1]


class SessionImported(Body, frozen=True, kw_only=True):
    """The events before this one came from an archive, whose workspace now lives in `container_id`.

    `omitted` lists those of their `blobs` and `trees` that the archive left out, as one without history does.
    """

    kind = "session.imported"
    container_id: str | None = None
    omitted: list[str] = []


def held_by(bodies: Iterable[Body]) -> tuple[set[str], set[str]]:
    """The blobs and the trees that a stored log holds. What an import omitted counts only if it is named again."""
    blobs: set[str] = set()
    trees: set[str] = set()
    for body in bodies:
        blobs.update(body.blobs)
        trees.update(body.trees)
        if isinstance(body, SessionImported):
            blobs.difference_update(body.omitted)
            trees.difference_update(body.omitted)
    return blobs, trees


class ResponseStarted(Body, frozen=True, kw_only=True):
    """`request` is the request as received, less its input, its secrets and the bytes of its inline skills."""

    kind = "response.started"
    response_id: str
    created_at: int
    model: str
    instructions: str | None = None
    request: dict[str, Any]


class Failure(Struct, frozen=True, kw_only=True):
    """`status` is the HTTP status that the failure stands for."""

    status: int
    code: str
    message: str


class ResponseFinished(Body, frozen=True, kw_only=True):
    kind = "response.finished"
    response_id: str
    status: Literal["completed", "incomplete", "failed", "cancelled"]
    completed_at: int
    reason: Reason | None = None
    error: Failure | None = None
    warnings: list[Notice] = []


class ResponseResumed(Body, frozen=True, kw_only=True):
    """Another process took the run over."""

    kind = "response.resumed"
    response_id: str


class Replayed(Body, frozen=True, kw_only=True):
    """The caller sent `items` inputs that are already in its own log. `digest` is that of the context they made."""

    kind = "context.replayed"
    items: int
    digest: str


class Configured(Body, frozen=True, kw_only=True):
    """What accompanies an agent's messages from here on. `instructions` are ours, and follow the request's."""

    kind = "agent.configured"
    instructions: str | None = None
    tools: list[Tool] = []
    options: Options = Options()


class Input(Body, frozen=True, kw_only=True):
    """An item from the caller. `seen` is what the model is shown instead, if that differs from the item."""

    kind = "input"
    item: Item
    seen: list[PlainItem] | None = None


class Output(Body, frozen=True, kw_only=True):
    """The item at `index` of the response's output; a subagent's items have none. `seen` is as for `Input`."""

    kind = "output"
    index: int | None = None
    item: Item
    seen: list[PlainItem] | None = None


class Note(Body, frozen=True, kw_only=True):
    """Text that we put in the context, at user priority."""

    kind = "note"
    topic: str
    text: str


class Excerpt(Struct, frozen=True, kw_only=True):
    """A call that summarizes. Its one message is `before`, then that range of the transcript, then `after`."""

    instructions: str
    before: str
    start: int
    end: int
    after: str


class ModelCalled(Body, frozen=True, kw_only=True):
    """One request to an upstream: a step. It was sent the agent's context as it stood, or else the `excerpt`."""

    kind = "model.called"
    model: str
    issuer: str
    tool_choice: ToolChoice = "auto"
    max_output_tokens: int | None = None
    excerpt: Excerpt | None = None


class ModelReplied(Body, frozen=True, kw_only=True):
    """Follows the events that hold what the model wrote."""

    kind = "model.replied"
    stop: Stop
    usage: Usage
    duration_ms: int


class ModelFailed(Body, frozen=True, kw_only=True):
    kind = "model.failed"
    error: Failure
    duration_ms: int


class ToolCalled(Body, frozen=True, kw_only=True):
    """`call` is what the model wrote. With an `index` the caller is shown `item` there, or else the call itself."""

    kind = "tool.called"
    call: FunctionCall
    index: int | None = None
    item: Item | None = None


class ToolReturned(Body, frozen=True, kw_only=True):
    """`result` is what the model is shown; `item` is what the caller is shown, if anything, at `index`."""

    kind = "tool.returned"
    result: FunctionOutput
    index: int | None = None
    item: Item | None = None


class Compacted(Body, frozen=True, kw_only=True):
    """From here on the agent's context is what the item holds."""

    kind = "context.compacted"
    index: int | None = None
    item: Compaction
    trigger: Trigger


class ImagesDropped(Body, frozen=True, kw_only=True):
    """From here on, a note stands in the agent's context for each image in the results of these calls."""

    kind = "context.images_dropped"
    call_ids: list[str]


class PlacedFile(Struct, frozen=True, kw_only=True):
    path: str
    digest: str
    bytes: int
    file_id: str | None = None


class Network(Struct, frozen=True, kw_only=True):
    """What the container could reach. Of its secrets, only the names."""

    allowed_domains: list[str] = []
    secrets: list[str] = []


class WorkspaceOpened(Body, frozen=True, kw_only=True):
    """The container as the response's first command finds it. `files` are those that this request placed."""

    kind = "workspace.opened"
    container_id: str
    restored_from: str | None = None
    """The container, now gone, whose recorded workspace this one was made from."""
    snapshot: str | None = None
    attributes: str | None = None
    image: str | None = None
    image_digest: str | None = None
    memory_limit: str | None = None
    skills: list[AttachedSkill] = []
    library: AttachedLibrary | None = None
    packages: AttachedPackages | None = None
    files: list[PlacedFile] = []
    network: Network | None = None
    warnings: list[Notice] = []


class FullOutput(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The digests of one command's streams, where the text that was shown was cut."""

    stdout_digest: str | None = None
    stderr_digest: str | None = None


class ShellRan(Body, frozen=True, kw_only=True):
    """What a shell call did, beyond the text in the `tool.returned` event that comes next."""

    kind = "shell.ran"
    call_id: str
    container_id: str
    status: Literal["completed", "yielded", "interrupted"]
    output: list[FullOutput]
    artifacts: list[Artifact] = []
    removed: list[str] = []
    snapshot: str
    attributes: str | None = None
    duration_ms: int
    warnings: list[Notice] = []


class WorkspaceClosed(Body, frozen=True, kw_only=True):
    """The container at the end of the response. `artifacts` are those of jobs, and of calls that were cut off."""

    kind = "workspace.closed"
    container_id: str
    snapshot: str
    attributes: str | None = None
    artifacts: list[Artifact] = []
    skills: list[AttachedSkill] = []
    """All of the container's skills, if the response has added any from the library."""
    warnings: list[Notice] = []


class ContainerLogKept(Body, frozen=True, kw_only=True):
    """An imported archive held part of this container's log. It is stored as the blob `digest`."""

    kind = "container.logged"
    container_id: str
    digest: str


HitFilter = Literal["invalid_url", "blocked_domain", "domain_not_allowed", "duplicate", "over_limit"]


class Fetched(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The raw bytes. A stored run keeps them as a blob; an unstored one returns them in `content`."""

    digest: str
    size: int
    content: bytes | None = None


class SearchHit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    rank: int
    url: str
    title: str
    snippet: str
    engines: tuple[str, ...] = ()
    filtered: HitFilter | None = None
    """Why the model was not shown it."""


class WebSearched(Body, frozen=True, kw_only=True):
    """One request to the search server, which was sent `query`. The next `tool.returned` has what was shown."""

    kind = "web.searched"
    call_id: str
    time: float
    query: str
    results: tuple[SearchHit, ...] = ()
    silent_engines: tuple[str, ...] = ()
    fetched: Fetched | None = None
    error: str | None = None

    @property
    def shown(self) -> list[SearchHit]:
        return [hit for hit in self.results if not hit.filtered]


class PageOpened(Body, frozen=True, kw_only=True):
    """`hops` has the egress decision for `url` and for each redirect; `final_url` is where they ended.

    A call that reads more of a page that the run has cached repeats its time and digest, with no hops.
    """

    kind = "web.opened"
    call_id: str
    time: float
    url: str
    final_url: str | None = None
    hops: tuple[Decision, ...] = ()
    content_type: str | None = None
    truncated: bool = False
    fetched: Fetched | None = None
    error: str | None = None


class McpCalled(Body, frozen=True, kw_only=True):
    """Committed before a call is sent to an MCP server, so that no other process sends it again."""

    kind = "mcp.called"
    call_id: str
    item_id: str
    server_label: str
    server: str
    """Its scheme and host."""
    name: str


class McpReturned(Body, frozen=True, kw_only=True):
    """`result` is the server's whole result, if one came. The next `tool.returned` has what was shown."""

    kind = "mcp.returned"
    call_id: str
    hops: tuple[Decision, ...] = ()
    result: dict[str, Any] | None = None
    duration_ms: int


AgentEnding = Literal["completed", "incomplete", "failed", "interrupted"]
PostPurpose = Literal["task", "message", "result"]


class AgentSpawned(Body, frozen=True, kw_only=True):
    """The event's agent is the new child. `tools` are types, as a request names them; `instructions` are ours."""

    kind = "agent.spawned"
    parent: str
    call_id: str
    task: str
    model: str
    tools: tuple[str, ...]
    instructions: str


class AgentPosted(Body, frozen=True, kw_only=True):
    """The event's agent is the author. An `agent_message` item with this id follows when the recipient reads it."""

    kind = "agent.posted"
    id: str
    recipient: str
    purpose: PostPurpose
    text: str


class AgentStopped(Body, frozen=True, kw_only=True):
    """`result` is what the child wrote last, and `cause` says why it did not complete."""

    kind = "agent.stopped"
    status: AgentEnding
    result: str = ""
    cause: str | None = None


KINDS: dict[str, type[Body]] = {
    body.kind: body
    for body in (
        *(SessionImported, ContainerLogKept, ResponseStarted, ResponseFinished, ResponseResumed),
        *(Replayed, Configured, Input, Output, Note, Compacted, ImagesDropped),
        *(ModelCalled, ModelReplied, ModelFailed, ToolCalled, ToolReturned),
        *(WorkspaceOpened, ShellRan, WorkspaceClosed),
        *(WebSearched, PageOpened, McpCalled, McpReturned),
        *(AgentSpawned, AgentPosted, AgentStopped),
    )
}


def item_of(body: Body | None) -> Item | None:
    """The item that clients know the event by, if it has one."""
    if isinstance(body, ToolCalled):
        return body.item or (None if body.index is None else body.call)
    return body.item if isinstance(body, Input | Output | ToolReturned | Compacted) else None


def output_of(body: Body | None) -> tuple[int, Item] | None:
    """The item that the event adds to its response's output, and where."""
    index = body.index if isinstance(body, Output | ToolCalled | ToolReturned | Compacted) else None
    return (index, item) if index is not None and (item := item_of(body)) else None

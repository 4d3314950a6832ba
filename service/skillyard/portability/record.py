"""A session's logs, wherever they came from: a server, a tar file or a folder."""

from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from skillyard.errors import InvalidRequest
from skillyard.journal.events import Event, seal
from skillyard.models.prompt import Prompt
from skillyard.sessions import events
from skillyard.sessions.events import Body, Fact, branch
from skillyard.sessions.history import History
from skillyard.sessions.workspaces import RecordedWorkspaces, WorkspaceState
from skillyard.workspaces.capture import BLANK


class Record(Struct, frozen=True, kw_only=True):
    """`head` is the event to continue from. `containers` holds part of each container's own log.

    `omitted` has the blobs and trees that the events name, and that an export without history has left out.
    """

    session_id: str | None = None
    head: str | None = None
    events: list[Event] = []
    containers: dict[str, list[Event]] = {}
    omitted: frozenset[str] = frozenset()

    def facts(self) -> list[Fact]:
        """The branch that ends at the head."""
        return [Fact.of(event) for event in branch(self.events, self.head)]

    def up_to(self, event_id: str) -> "Record":
        """Only the branch that ends at this event."""
        if not (line := branch(self.events, event_id)):
            raise InvalidRequest(f"The session has no event {event_id!r}.", code="event_not_found", param="head")
        return Record(session_id=self.session_id, head=event_id, events=line, omitted=self.omitted)

    def workspace(self) -> WorkspaceState | None:
        """The workspace in which the session goes on from the head."""
        return RecordedWorkspaces(self.events).at(self.head)

    def restorable_workspace(self) -> WorkspaceState | None:
        """`workspace`, for a caller that needs its files."""
        if (state := self.workspace()) and state.trees & self.omitted:
            raise InvalidRequest(
                "The session was exported without its history, so its files as they were at that point are left out. "
                "Use an export with history.",
                code="history_omitted",
            )
        return state

    def references(self) -> tuple[set[str], set[str]]:
        """The blobs and the trees that its archive holds."""
        blobs, trees = referenced_by(self.events)
        return blobs - self.omitted, trees - self.omitted

    def without_history(self) -> "Record":
        """The same log. Of each workspace only the last state is kept, which is all that any branch goes on from."""
        history: set[str] = set()
        kept = {BLANK}.union(*(state.blobs | state.trees for state in RecordedWorkspaces(self.events)))
        for body in filter(None, (Fact.of(event).body for event in self.events)):
            history |= (own := _history_in(body))
            kept |= {*body.blobs, *body.trees} - own
        return structs.replace(self, omitted=self.omitted | (history - kept))

    def followed_by(self, body: Body) -> "Record":
        """With one more event after the head. It has the head's time, so the same record always gives the same id."""
        time = next((event.time for event in self.events if event.id == self.head), None)
        event = seal(self.head, body.kind, body, agent=events.ROOT, time=time)
        return self.extended([event])

    def extended(self, more: Sequence[Event]) -> "Record":
        """With these events after the head. All that they name is there."""
        omitted = self.omitted.difference(*referenced_by(more))
        return structs.replace(self, head=more[-1].id, events=[*self.events, *more], omitted=omitted)

    def workspace_only(self) -> "Record":
        """A record that restores the workspace and its skills, and tells a server nothing else."""
        return Record().followed_by(state.as_event()) if (state := self.restorable_workspace()) else Record()

    def prompt_at(self, step: int) -> Prompt:
        """What the branch's `step`th model call was sent, counting from 1."""
        facts = self.facts()
        calls = [(at, fact.body) for at, fact in enumerate(facts) if isinstance(fact.body, events.ModelCalled)]
        if not 1 <= step <= len(calls):
            raise InvalidRequest(
                f"There is no step {step}: this branch has {len(calls)}.", code="step_not_found", param="step"
            )
        at, call = calls[step - 1]
        return History(facts[:at]).prompt(facts[at].agent, call)


def network_of(facts: Iterable[Fact]) -> events.Network:
    """Every domain and secret that the branch's containers ever had."""
    had = [fact.body.network for fact in facts if isinstance(fact.body, events.WorkspaceOpened) and fact.body.network]
    return events.Network(
        allowed_domains=sorted({domain for network in had for domain in network.allowed_domains}),
        secrets=sorted({secret for network in had for secret in network.secrets}),
    )


def referenced_by(log: Iterable[Event]) -> tuple[set[str], set[str]]:
    """The blobs and the trees that these events keep alive."""
    bodies = [event.read(Body) for event in log if not event.erased]
    return {blob for body in bodies for blob in body.blobs}, {tree for body in bodies for tree in body.trees}


def omitted_from(log: Sequence[Event]) -> frozenset[str]:
    """What a stored log names and does not hold, because it was imported without its history."""
    imports = (event for event in log if event.type == events.SessionImported.kind and not event.erased)
    omitted = frozenset(digest for event in imports for digest in event.read(events.SessionImported).omitted)
    if not omitted:
        return omitted
    return omitted.difference(*events.held_by(filter(None, (Fact.of(event).body for event in log))))


def _history_in(body: Body) -> set[str]:
    """The captures, file versions and full output that an event names. Skills and locks are not history."""
    if not isinstance(body, events.WorkspaceOpened | events.ShellRan | events.WorkspaceClosed):
        return set()
    files = body.files if isinstance(body, events.WorkspaceOpened) else body.artifacts
    named = {body.snapshot, body.attributes, *(file.digest for file in files)}
    for output in body.output if isinstance(body, events.ShellRan) else ():
        named |= {output.stdout_digest, output.stderr_digest}
    return set(filter(None, named))

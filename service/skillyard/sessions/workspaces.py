"""What a session's log holds of its workspaces.

Branches share their container, so a workspace's state is the last that any branch recorded. A workspace outlives its
container: an import or a restore moves it to a new one, and every branch that used it follows.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from skillyard.journal.events import Event
from skillyard.sessions import events
from skillyard.sessions.events import Fact
from skillyard.workspaces.records import AttachedLibrary, AttachedPackages, AttachedSkill, locks_of, trees_of

_KINDS = {
    body.kind for body in (events.WorkspaceOpened, events.ShellRan, events.WorkspaceClosed, events.SessionImported)
}


class WorkspaceState(Struct, kw_only=True):
    container_id: str
    snapshot: str | None = None
    attributes: str | None = None
    skills: list[AttachedSkill] = []
    library: AttachedLibrary | None = None
    packages: AttachedPackages | None = None
    image: str | None = None
    image_digest: str | None = None
    memory_limit: str | None = None
    placed: set[str] = set()
    """The ids of the uploaded files that were put in it."""
    foreign: bool = False
    """The container belongs to the session that an archive was made from, which may be on this server too."""
    closed: bool = False
    """False if the last response that used it is running, crashed or was deleted. The container may then hold more."""

    @property
    def blobs(self) -> set[str]:
        return locks_of(self.skills, self.packages)

    @property
    def trees(self) -> set[str]:
        return trees_of(self.skills, self.library) | {tree for tree in (self.snapshot, self.attributes) if tree}

    def as_event(self) -> events.WorkspaceOpened:
        return events.WorkspaceOpened(
            container_id=self.container_id,
            snapshot=self.snapshot,
            attributes=self.attributes,
            skills=self.skills,
            library=self.library,
            packages=self.packages,
            image=self.image,
            image_digest=self.image_digest,
            memory_limit=self.memory_limit,
            blobs=sorted(self.blobs),
            trees=sorted(self.trees),
        )


class RecordedWorkspaces:
    def __init__(self, log: Iterable[Event] = ()) -> None:
        """`log` is in the order of arrival, with every branch."""
        self._by_container: dict[str, WorkspaceState] = {}
        self._by_event: dict[str | None, WorkspaceState | None] = {}
        for event in log:
            current = self._by_event.get(event.parent)
            self._by_event[event.id] = self._apply(event, current) if event.type in _KINDS else current

    def at(self, head: str | None) -> WorkspaceState | None:
        """The workspace in which the branch that ends at `head` goes on."""
        return self._by_event.get(head)

    def of(self, container_id: str) -> WorkspaceState | None:
        """The workspace that is, or once was, in this container."""
        return self._by_container.get(container_id)

    def __iter__(self) -> Iterator[WorkspaceState]:
        """The last state of each workspace. One that has moved comes once for each of its containers."""
        return iter(self._by_container.values())

    def _apply(self, event: Event, current: WorkspaceState | None) -> WorkspaceState | None:
        """Returns the workspace of the event's branch, which was `current` before it."""
        match body := Fact.of(event).body:
            case None:
                for state in self._by_container.values():
                    state.closed = False
            case events.WorkspaceOpened():
                state = self._move(self._now_in(body.restored_from or body.container_id), body.container_id)
                state.snapshot, state.attributes = body.snapshot, body.attributes
                state.skills, state.closed = body.skills, False
                state.image, state.image_digest, state.memory_limit = body.image, body.image_digest, body.memory_limit
                state.packages, state.library = body.packages, body.library
                state.placed |= {file.file_id for file in body.files if file.file_id}
                return state
            case events.ShellRan() | events.WorkspaceClosed() if found := self._now_in(body.container_id):
                found.snapshot, found.attributes = body.snapshot, body.attributes
                found.closed = isinstance(body, events.WorkspaceClosed)
                if isinstance(body, events.WorkspaceClosed) and body.skills:
                    found.skills = body.skills
            case events.SessionImported():
                for state in self._by_container.values():
                    state.foreign = True
                return self._move(current, body.container_id) if body.container_id else None
        return current

    def _now_in(self, container_id: str) -> WorkspaceState | None:
        state = self.of(container_id)
        return state if state and state.container_id == container_id else None

    def _move(self, state: WorkspaceState | None, container_id: str) -> WorkspaceState:
        state = self._by_container[container_id] = state or WorkspaceState(container_id=container_id)
        state.container_id, state.foreign = container_id, False
        return state

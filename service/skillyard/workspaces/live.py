"""A container that is running on this replica: its sandbox, and the only writer of its catalog row."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from skillyard.journal import logs
from skillyard.notices import Notice
from skillyard.storage import refs
from skillyard.storage.folder import disk_errors
from skillyard.storage.pins import Pins
from skillyard.storage.prepared import Prepared
from skillyard.workspaces import history
from skillyard.workspaces.capture import DATA, Area, SnapshotBuilder, tree_of
from skillyard.workspaces.host import Host
from skillyard.workspaces.listing import ChangedFiles, Revision, revise
from skillyard.workspaces.records import Loaded
from skillyard.workspaces.replica import Fenced, Moved
from skillyard.workspaces.restore import restore
from skillyard.workspaces.schema import containers
from skillyard.workspaces.state import State, columns
from skillyard.workspaces.tasks import together
from skillyard_workers.cancellation import uninterrupted
from skillyard_workers.channel.messages import Attributes
from skillyard_workers.runtimes.sandbox import Sandbox, Trees

_MAX_WARNINGS = 20
_FENCED_UPDATE = Prepared(
    sa.update(containers).where(
        containers.c.id == sa.bindparam("of"),
        containers.c.holder == sa.bindparam("by"),
        containers.c.epoch == sa.bindparam("at"),
    )
)


class Commit:
    """What one transaction will write under the container's lease."""

    def __init__(self, state: State) -> None:
        self.state: dict[str, Any] = {}
        """New values for fields of the container's `State`."""
        self.snapshot, self.attributes = state.snapshot, state.attributes
        self.revision = Revision(state.id)
        self._id, self._project = state.id, state.project
        self._work: list[Callable[[sa.Connection], object]] = []

    def also(self, work: Callable[[sa.Connection], object]) -> None:
        self._work.append(work)

    def log(self, type: str, body: object) -> None:
        self.also(lambda db: logs.record(db, self._project, self._id, type, body))

    def hold(self, *, trees: Collection[str] = (), blobs: Collection[str] = ()) -> None:
        """Keep these until the container is erased."""
        self.also(lambda db: refs.hold(db, self._project, self._id, trees=trees, blobs=blobs))

    def advance(self, snapshot: str, attributes: str | None) -> None:
        replaced = self.snapshot, self.attributes
        if replaced != (snapshot, attributes):
            self.also(lambda db: history.add(db, self._id, *replaced))
        self.state["snapshot"] = self.snapshot = snapshot
        self.state["attributes"] = self.attributes = attributes
        self.also(lambda db: refs.hold_snapshot(db, self._project, self._id, snapshot, attributes))

    def write(self, db: sa.Connection) -> None:
        self.revision.write(db)
        for work in self._work:
            work(db)


class LiveContainer:
    def __init__(self, state: State, sandbox: Sandbox, host: Host) -> None:
        self.id, self.project = state.id, state.project
        self.state = state
        self.storage = host.storage
        self.settings = host.settings
        self.sandbox = sandbox
        self.guest = sandbox.guest
        self.gateway = host.network.gateway(self.project, self.guest, self.record)
        self.calls: dict[str, asyncio.Event] = {}
        """The calls under way, by id. Each event is set when its call has ended."""
        self.warnings: list[Notice] = []
        """For the next shell call's result."""
        self.has_jobs = False
        self.active_operations = 0
        self._host = host
        self.lock = asyncio.Lock()
        """Held while the sandbox and its catalog row are being changed together."""
        self._edited: list[str] = []
        self._unsaved_attributes: dict[str, Attributes] = {}
        """What the restore chose for paths that had none. Unless they are saved, each wake would choose again."""
        self._changed_by_call: dict[object, ChangedFiles] = {}
        self._changed_between_calls: ChangedFiles = {}

    @property
    def busy(self) -> bool:
        return self.active_operations > 0 or self.has_jobs

    def touch(self) -> None:
        self.state = replace(self.state, last_active_at=time.time())

    async def provision(self, skills: Trees) -> None:
        """Makes a fresh sandbox into this container."""
        await together(self._restore(), self.gateway.apply(self.state.network), self._place(skills))

    async def stop(self) -> None:
        try:
            await self.gateway.close()
        finally:
            await self.sandbox.stop()

    async def attach(self, loaded: Loaded) -> None:
        async with self._host.unpacked(self.project, loaded) as skills:
            await self._place(skills)

    def begin(self) -> Commit:
        return Commit(self.state)

    async def commit(self, commit: Commit, pins: Pins | None = None, *, flush: bool = True) -> None:
        """Raises `Fenced`, and ends the sandbox, if this replica no longer holds the lease."""
        lease = {"of": self.id, "by": self.state.holder, "at": self.state.epoch}
        values = columns(commit.state) | lease | {"last_active_at": self.state.last_active_at}

        def transaction(db: sa.Connection) -> None:
            if not _FENCED_UPDATE.run(db, values):
                raise Fenced("The container has been deleted, or has moved to another replica.", code="container_moved")
            commit.write(db)
            if pins is not None:
                pins.release(db)

        try:
            await self.storage.catalog.write(transaction, flush=flush)
        except Fenced:
            await self.guest.aclose()
            raise
        self.state = replace(self.state, **commit.state)
        for changed in self._changed_by_call.values() or [self._changed_between_calls]:
            commit.revision.update_changed(changed)

    async def confirm(self, commit: Commit, *, flush: bool = True) -> None:
        """The commit before an operation's first effect: if it is fenced, the operation can start again elsewhere."""
        try:
            await self.commit(commit, flush=flush)
        except Fenced:
            raise Moved from None

    async def record(self, events: Sequence[tuple[str, object]]) -> None:
        commit = self.begin()
        for type, body in events:
            commit.log(type, body)
        await self.commit(commit)

    @asynccontextmanager
    async def saving(self, *areas: Area, commit: Commit | None = None) -> AsyncIterator[tuple[Commit, Pins]]:
        """Captures these areas, and commits that together with whatever the block adds.

        Blocks run one at a time, and must be `uninterrupted`. After a failure the guest reports the changes again.
        """
        commit = commit or self.begin()
        async with (
            self.lock,
            self.storage.blobs.pinned(self.project, mend=False) as pins,
            AsyncExitStack() as acknowledgements,
        ):
            commit.snapshot, commit.attributes = self.state.snapshot, self.state.attributes
            builder = SnapshotBuilder(self.storage, pins, commit.snapshot, commit.attributes)
            builder.describe(self._unsaved_attributes)
            for area in areas:
                changes = self.guest.capture(area.root, exclude=area.excluded)
                await builder.apply(area, await acknowledgements.enter_async_context(changes))
            snapshot, attributes = await builder.finish()
            if snapshot != commit.snapshot:
                commit.revision = await self._revise(snapshot)
            if (snapshot, attributes) != (commit.snapshot, commit.attributes):
                commit.advance(snapshot, attributes)
            self.warnings = list(dict.fromkeys([*self.warnings, *builder.warnings]))[:_MAX_WARNINGS]
            yield commit, pins
            await self.commit(commit, pins)
            self._unsaved_attributes = {}

    async def capture(self, *areas: Area, commit: Commit | None = None) -> None:
        async def save() -> None:
            async with self.saving(*areas, commit=commit):
                pass

        await uninterrupted(save())

    @asynccontextmanager
    async def edit(self, path: str) -> AsyncIterator[Commit]:
        """Changes to this file, or `folder/`, during the block count as the user's, not as a call's artifacts."""
        commit = self.begin()
        self._edited.append(path)
        try:
            yield commit
            await self.capture(DATA, commit=commit)
        finally:
            self._edited.remove(path)

    @contextmanager
    def tracking_changes(self) -> Iterator[ChangedFiles]:
        """Collects the files that change during the block, plus those that changed since the last call ended."""
        key = object()
        self._changed_by_call[key], self._changed_between_calls = self._changed_between_calls, {}
        try:
            yield self._changed_by_call[key]
        finally:
            del self._changed_by_call[key]

    async def _restore(self) -> None:
        snapshot, attributes = self.state.snapshot, self.state.attributes
        self._unsaved_attributes = await restore(self.storage, self.project, snapshot, attributes, self.guest)

    async def _place(self, skills: Trees) -> None:
        with disk_errors():
            await self.sandbox.place_skills(skills)

    async def _revise(self, snapshot: str) -> Revision:
        before, after = [await tree_of(self.storage, self.project, s, DATA) for s in (self.state.snapshot, snapshot)]
        read, edited = partial(self.storage.trees.read_blocking, self.project), set(self._edited)
        folders = tuple(path for path in edited if path.endswith("/"))
        return await asyncio.to_thread(
            revise,
            self.id,
            before,
            after,
            read,
            lambda path: "user" if path in edited or path.startswith(folders) else "assistant",
        )

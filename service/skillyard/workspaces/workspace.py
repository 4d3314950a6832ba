"""A handle on one container, usable from any replica."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa
from msgspec.structs import replace

from skillyard.errors import InvalidRequest, NotFound, SkillyardError, Unavailable
from skillyard.journal import logs
from skillyard.journal.events import Event
from skillyard.paging import Page, PageRequest
from skillyard.projects.usage import Account
from skillyard.skills.library import Library
from skillyard.skills.references import ResolvedSkill
from skillyard.skills.registry import Skills
from skillyard.workspaces import archive, history, listing, schema
from skillyard.workspaces.builds.loading import Loading
from skillyard.workspaces.calls import Emit, ShellCall, ShellResult
from skillyard.workspaces.capture import DATA, tree_of
from skillyard.workspaces.host import Host
from skillyard.workspaces.library import MAX_PLACED, answer, is_search, named_by, slugs_of
from skillyard.workspaces.network.policy import NetworkPolicy, SealedPolicy
from skillyard.workspaces.operations import control, files
from skillyard.workspaces.operations.base import Operation
from skillyard.workspaces.operations.shell import Shell
from skillyard.workspaces.operations.skills import AnySkill, Load, prepare, prepare_from_library, stored_copy
from skillyard.workspaces.records import AttachedPackages, ContainerFile, Loaded, Packages, Placed, Snapshot, Upload
from skillyard.workspaces.restore import read_attributes
from skillyard.workspaces.routing import Router
from skillyard.workspaces.state import State, find, usable

T = TypeVar("T")

# Short, so that a replica that is stopping never waits long for the request of another.
_STAY_SECONDS = 2


class Workspace:
    def __init__(self, state: State, host: Host, router: Router, registry: Skills) -> None:
        self.id, self.project = state.id, state.project
        self.container = state.describe()
        """As it was when the handle was made."""
        self._host = host
        self._storage = host.storage
        self._catalog = host.storage.catalog
        self._router = router
        self._registry = registry

    async def perform(self, operation: Operation[T], emit: Emit | None = None) -> T:
        return await self._router.perform(self.project, self.id, operation, emit)

    async def wake(self) -> None:
        await self.perform(control.Stay(0))

    @asynccontextmanager
    async def awake(self) -> AsyncIterator[None]:
        """Keeps the container from sleeping until the block ends."""

        async def stay() -> None:
            while True:
                try:
                    await self.perform(control.Stay(_STAY_SECONDS))
                except SkillyardError:  # The block's own operations will meet the same error, and report it.
                    await asyncio.sleep(1)

        staying = asyncio.create_task(stay())
        try:
            yield
        finally:
            staying.cancel()

    async def shell(self, call: ShellCall, emit: Emit | None = None, *, by: Account) -> ShellResult:
        """Cancelling the task ends the commands; what they wrote is still captured. They count as usage of `by`."""
        if slugs := named_by(call):
            await self._place_from_library(slugs)
        if any(map(is_search, call.commands)):
            call = replace(call, commands=[await answer(command, self.find_skills) for command in call.commands])
        return await self.perform(Shell(call, by), emit)

    async def jobs(self) -> list[str]:
        """The commands that yielded and are still running."""
        return [str(job) for job in await self.perform(control.ListJobs()) or ()]

    async def place(self, uploads: Sequence[Upload], *, again: bool = False) -> list[Placed]:
        """Unless `again`, a file id that has been placed before is skipped."""
        checked = [replace(upload, name=files.target_of(upload.name)) for upload in uploads]
        return await self.perform(files.Place(checked, again)) if checked else []

    async def paths_of(self, file_ids: Sequence[str]) -> dict[str | None, str]:
        """Where those of these files that have been placed here were put."""
        return dict((await files.placed_before(self._catalog, self.id, file_ids)).keys())

    async def upload(self, name: str, content: bytes | Path, *, executable: bool = False) -> ContainerFile:
        path = files.target_of(name)
        async with self._storage.blobs.pinned(self.project) as pins:
            blob = await pins.put(content)
            (placed,) = await self.place([Upload(name=path, digest=blob.digest, size=blob.size, executable=executable)])
        return placed.file

    async def load(
        self, skills: Sequence[AnySkill] | None, *, budget: int | None = None, packages: Packages | None = None
    ) -> Loaded:
        """The load step. It replaces the attached skills, and the container's packages, unless they are None."""
        current = await self.loaded()
        wanted = current.packages
        if packages is not None and (wanted is None or packages != wanted.requested):
            wanted = AttachedPackages(requested=packages)
        loading, used = self._loading(), slugs_of(current.skills, from_library=True)
        async with self._storage.blobs.pinned(self.project) as pins:
            if skills is None:
                load = Load([], await loading.complete(current, [], wanted))
            else:
                load = await prepare(self._registry, pins, loading, skills, budget, wanted, used)
            await self.perform(load)
        return load.loaded

    async def loaded(self) -> Loaded:
        return (await self._state()).skills

    async def library(self, loaded: Loaded) -> Library | None:
        return await self._registry.libraries.open(self.project, loaded.library.digest) if loaded.library else None

    async def find_skills(self, query: str, limit: int) -> list[ResolvedSkill]:
        """The attached skills and those of the library that match, with the best first."""
        loaded = await self.loaded()
        own = [await stored_copy(self._storage, self.project, one) for one in loaded.skills if not one.from_library]
        return await self._registry.libraries.search(self.project, await self.library(loaded), own, query, limit)

    async def paths_in_skills(self, relative: str) -> list[str]:
        """The full path of this file in each of the container's skills that has it."""
        skills, find = (await self.loaded()).skills, self._storage.trees.find
        return [f"{skill.path}/{relative}" for skill in skills if await find(self.project, skill.digest, relative)]

    async def _place_from_library(self, slugs: set[str]) -> None:
        loaded = await self.loaded()
        if (library := await self.library(loaded)) is None:
            return
        used = slugs_of(loaded.skills, from_library=True)
        wanted = (slugs & library.skills.keys()) - used - slugs_of(loaded.skills, from_library=False)
        if len(used) + len(wanted) > MAX_PLACED:
            raise InvalidRequest(
                f"A container can use at most {MAX_PLACED} of its library's skills, and this call would make that "
                f"{len(used) + len(wanted)}. Name fewer skills, or go on in a new container.",
                code="too_many_skills",
            )
        if wanted:
            await self.perform(
                await prepare_from_library(self._registry, self.project, self._loading(), library, wanted)
            )

    def _loading(self) -> Loading:
        return Loading(self._host.builds, self.project, self._host.spec(self.container.image, None).image)

    async def set_network(self, policy: NetworkPolicy | None) -> None:
        await self.perform(control.SetNetwork(await self._host.network.seal(self.project, policy)))

    async def network(self) -> SealedPolicy:
        return (await self._state()).network

    async def snapshot(self, response_id: str | None = None, *, prunable: bool = False) -> Snapshot:
        """Captures /mnt/data and $HOME. A sleeping container is not woken.

        A snapshot that a response takes can be pruned once that response has ended, and any other if it is `prunable`.
        """
        response_id = response_id or (history.PRUNABLE if prunable else None)

        def record_last_capture(db: sa.Connection) -> Snapshot:
            state = usable(find(db, self.project, self.id, lock=True))
            snapshot = control.new_snapshot(state.snapshot, state.attributes)
            control.record_snapshot(db, self.project, self.id, snapshot, response_id)
            return snapshot

        return await self.perform(control.TakeSnapshot(response_id)) or await self._catalog.write(record_last_capture)

    async def capture(self) -> tuple[str, str | None]:
        """The digests of the content and the attributes. Unlike `snapshot`, it adds nothing to the container's log."""
        with suppress(Unavailable):  # If the sandbox is lost, the container goes on from its last capture too.
            await self.perform(control.Refresh(home=True))
        state = await self._state()
        return state.snapshot, state.attributes

    async def snapshots(self) -> list[Snapshot]:
        table = schema.snapshots
        rows = await self._catalog.rows(sa.select(table).where(table.c.container_id == self.id).order_by(table.c.id))
        return [
            Snapshot(id=row.id, digest=row.digest, attributes=row.attributes, created_at=row.created_at) for row in rows
        ]

    async def refresh(self) -> None:
        """Captures what background processes have written to /mnt/data. A sleeping container is not woken."""
        await self.perform(control.Refresh())

    async def files(self) -> list[ContainerFile]:
        """The current files, as last captured, by path."""
        query = listing.current(self.id).order_by(schema.files.c.path)
        return await self._catalog.read(lambda db: [listing.file_of(row) for row in db.execute(query)])

    async def page_of_files(self, request: PageRequest) -> Page[ContainerFile]:
        if request.after is None:
            await self.refresh()
        rows = await self._catalog.rows(request.narrow(listing.current(self.id), schema.files.c.id))
        return Page.of([listing.file_of(row) for row in rows], request)

    async def file(self, file_id: str) -> ContainerFile:
        """Earlier versions too, until they are pruned."""
        row = await self._catalog.row(listing.versions(self.id).where(schema.files.c.id == file_id))
        if row is None:
            raise files.no_such_file(file_id)
        if row.place is None and await self._storage.blobs.size(self.project, row.digest) is None:
            raise NotFound(
                f"{file_id} is an earlier version of a file, and was pruned with the container's history.",
                code="container_file_pruned",
            )
        return listing.file_of(row)

    async def remove(self, file_id: str) -> None:
        await self.file(file_id)
        await self.perform(files.Remove(file_id))

    async def remove_path(self, path: str) -> str:
        return await self.perform(files.RemovePath(*files.locate(path)))

    async def events(self, request: PageRequest, types: Sequence[str] | None = None) -> Page[Event]:
        return await self._catalog.read(lambda db: logs.page(db, self.project, self.id, request, types))

    async def archive(self) -> AsyncGenerator[bytes]:
        """All of /mnt/data as a tar file."""
        await self.refresh()
        state = await self._state()
        tree = await tree_of(self._storage, self.project, state.snapshot, DATA)
        entries = await self._storage.trees.walk(self.project, tree)
        stored = await read_attributes(self._storage, self.project, state.attributes)
        attributes = {path: found for path in entries if (found := stored.get(f"{DATA.name}/{path}"))}
        return archive.tar(self._storage, self.project, entries, int(state.last_active_at), attributes)

    async def _state(self) -> State:
        return usable(await self._router.locate(self.project, self.id))

"""Making, finding and erasing containers."""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from skillyard.errors import NotFound
from skillyard.paging import PageRequest
from skillyard.skills.references import SkillLibrary
from skillyard.skills.registry import Skills
from skillyard.storage.digests import Blob
from skillyard.workspaces import erasing
from skillyard.workspaces.creation import Creation, NewContainer
from skillyard.workspaces.host import Host
from skillyard.workspaces.live_set import LiveSet
from skillyard.workspaces.operations import control, files
from skillyard.workspaces.operations.skills import same_skills
from skillyard.workspaces.records import AttachedPackages, Container, Snapshot
from skillyard.workspaces.replica import Replica
from skillyard.workspaces.routing import Router
from skillyard.workspaces.schema import containers
from skillyard.workspaces.state import State, usable
from skillyard.workspaces.workspace import Workspace
from skillyard_workers.cancellation import uninterrupted

__all__ = ["NewContainer", "Workspaces"]

# How long an expired container's id goes on being answered with "expired" rather than "not found".
_TOMBSTONE_SECONDS = 30 * 86_400
_EXPIRED_AT_ONCE = 200


class Workspaces:
    def __init__(self, host: Host, replica: Replica, registry: Skills) -> None:
        self.live_set = LiveSet(host, replica)
        self.router = Router(host.storage.catalog, replica, self.live_set)
        self._host = host
        self._storage = host.storage
        self._catalog = host.storage.catalog
        self._replica = replica
        self._registry = registry

    async def create(self, project: str, new: NewContainer) -> Workspace:
        """All or nothing."""
        return await uninterrupted(self._create(project, new))

    async def fork(self, source: Workspace, snapshot: Snapshot, name: str) -> Workspace:
        """A copy of `snapshot` with the source's present skills, packages, image and memory limit, and no network."""
        loaded, container = await source.loaded(), source.container
        library = [SkillLibrary(digest=loaded.library.digest)] if loaded.library else []
        async with self._storage.blobs.pinned(source.project) as pins:
            new = NewContainer(
                name=name,
                snapshot=snapshot.digest,
                attributes=snapshot.attributes,
                skills=[*await same_skills(self._registry, self._storage, pins, loaded.skills), *library],
                packages=AttachedPackages(requested=container.packages) if container.packages else None,
                image=container.image,
                memory_limit=container.memory_limit,
            )
            return await self.create(source.project, new)

    def image_names(self) -> list[str]:
        return [image.name for image in self._host.images.list()]

    async def open(self, project: str, container_id: str) -> Workspace:
        """Raises NotFound (`container_not_found`) or InvalidRequest (`container_expired`). Wakes nothing."""
        return self._handle(usable(await self.router.locate(project, container_id)))

    async def get(self, project: str, container_id: str) -> Container:
        """An expired one too."""
        return (await self.router.locate(project, container_id)).describe()

    async def select(self, project: str, request: PageRequest, name: str | None = None) -> list[Container]:
        """A page, and one more if there is one."""
        query = sa.select(containers).where(containers.c.project == project)
        if name is not None:
            query = query.where(containers.c.name == name)
        return await self._select(request.narrow(query, containers.c.id))

    async def of_session(self, project: str, session_id: str) -> list[Container]:
        query = sa.select(containers).where(containers.c.project == project, containers.c.session_id == session_id)
        return await self._select(query.order_by(containers.c.id))

    async def adopt(self, project: str, container_id: str, session_id: str) -> None:
        """Gives a transient container to a stored session. Any other container keeps its owner."""
        row = containers.c
        transient = row.lifetime.is_not(None) & row.expires_after_minutes.is_(None) & row.expired_at.is_(None)
        statement = sa.update(containers).where(row.project == project, row.id == container_id, transient)
        if await self._catalog.execute(statement.values(session_id=session_id, lifetime=None)):
            await self.router.perform(project, container_id, control.Adopted(session_id))

    async def delete(self, project: str, container_id: str, *, purge: bool = True) -> None:
        """Without `purge` the bytes stay until the caller purges."""
        await self.router.discard(await self._catalog.write(partial(erasing.erase, project, container_id)))
        if purge:
            await self.purge(project)

    async def forget_calls(self, project: str, container_id: str, call_ids: Collection[str]) -> None:
        """Drops these calls' results and full output, but not the files that they made. The caller purges."""
        with suppress(NotFound):
            await self._catalog.write(partial(erasing.forget_calls, project, container_id, call_ids))

    async def purge(self, project: str) -> list[Blob]:
        """Removes unreferenced data from the store, the caches and the catalog's files, and returns the blobs."""
        try:
            return await self._storage.collect(project)
        finally:  # A collection that fails may still have deleted most of it.
            await self._host.skill_cache.purge(project)
            await self._host.builds.sweep(project)
            await self._catalog.scrub()

    async def expire(self) -> None:
        """Each replica expires the containers that it holds, since only it knows whether they are busy."""
        row, now = containers.c, time.time()
        due = row.lifetime.is_not(None) & (row.last_active_at + row.lifetime <= now)
        ours = row.holder.is_(None) | (row.holder == self._replica.id)
        projects = set()
        for project, container_id in await self._catalog.rows(
            sa.select(row.project, row.id).where(due, ours).limit(_EXPIRED_AT_ONCE)
        ):
            live = self.live_set.running.get(container_id)
            if live and (live.busy or not live.state.expired):
                continue
            if state := await self._catalog.write(partial(erasing.expire, container_id, due & ours)):
                await self.router.discard(state)
                projects.add(project)
        if projects:
            await self._catalog.execute(sa.delete(containers).where(row.expired_at < now - _TOMBSTONE_SECONDS))
        for project in projects:
            await self.purge(project)

    async def _create(self, project: str, new: NewContainer) -> Workspace:
        for upload in new.uploads:
            files.target_of(upload.name)
        creation = Creation(self._host, self._registry, project, new)
        workspace = self._handle(await creation.run(self.live_set, self._replica.id))
        try:
            await workspace.place(new.uploads)
        except Exception:
            await self.delete(project, workspace.id, purge=False)
            raise
        return workspace

    def _handle(self, state: State) -> Workspace:
        return Workspace(state, self._host, self.router, self._registry)

    async def _select(self, query: sa.Executable) -> list[Container]:
        return await self._catalog.read(lambda db: [State.of(row).describe() for row in db.execute(query)])

"""Bounding containers' history, on request and by age."""

import time
from contextlib import suppress
from functools import partial

import sqlalchemy as sa
from msgspec.structs import replace

from skillyard.errors import InvalidRequest, NotFound
from skillyard.projects.quotas import Quotas
from skillyard.runs.store.schema import leases
from skillyard.storage.storage import Storage
from skillyard.workspaces import history
from skillyard.workspaces.history import Pruned
from skillyard.workspaces.schema import containers
from skillyard.workspaces.service import Workspaces

_RUNNING = sa.select(leases.c.id).where(leases.c.finished_at.is_(None))


class Pruner:
    def __init__(self, storage: Storage, workspaces: Workspaces, quotas: Quotas) -> None:
        self._catalog = storage.catalog
        self._blobs = storage.blobs
        self._workspaces = workspaces
        self._quotas = quotas

    async def prune(self, project: str, container_id: str, keep: int) -> Pruned:
        """A sleeping container is not woken."""
        pruned = await self._catalog.write(lambda db: history.prune(db, project, container_id, _RUNNING, keep=keep))
        # Not the sizes of the blobs that go: they may be compressed, and share most of their chunks with others.
        before = await self._blobs.stored_bytes(project)
        await self._workspaces.purge(project)
        self._quotas.recount(project)
        return replace(pruned, freed_bytes=max(0, before - await self._blobs.stored_bytes(project)))

    async def expire(self, seconds: float) -> None:
        """Forget every capture that was replaced longer ago than this."""
        before, projects = time.time() - seconds, set()
        due = containers.c.id.in_(history.with_captures_before(before))
        for project, id in await self._catalog.rows(sa.select(containers.c.project, containers.c.id).where(due)):
            prune = partial(history.prune, project=project, container_id=id, running=_RUNNING, before=before)
            with suppress(NotFound, InvalidRequest):  # It was erased, or has expired.
                if (await self._catalog.write(prune)).pruned_captures:
                    projects.add(project)
        for project in projects:
            await self._workspaces.purge(project)

"""Exporting stored sessions."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import pairwise

import sqlalchemy as sa
from msgspec.structs import replace

from skillyard.errors import Damaged, InvalidRequest, NotFound
from skillyard.journal import logs
from skillyard.journal.events import Event
from skillyard.portability.archive import layout, tar
from skillyard.portability.audit import Origin, origins
from skillyard.portability.formats.plain import PlainFormat, render
from skillyard.portability.inventory import sizes_of
from skillyard.portability.record import Record, omitted_from
from skillyard.runs.service import Runs
from skillyard.sessions import events, queries
from skillyard.sessions.position import latest_event
from skillyard.storage.storage import Storage
from skillyard.storage.trees import EMPTY, Entry
from skillyard.workspaces.archive import tar as tar_of_entries
from skillyard.workspaces.service import Workspaces


class Exports:
    def __init__(self, storage: Storage, runs: Runs, workspaces: Workspaces) -> None:
        self._storage = storage
        self._runs = runs
        self._workspaces = workspaces

    async def record(self, project: str, id: str) -> Record:
        def read(db: sa.Connection) -> Record:
            queries.session(db, project, id)
            log = logs.read(db, project, id)
            containers = {
                container: _log_between(db, project, container, log[0].time, log[-1].time)
                for container in _containers(log)
            }
            return Record(
                session_id=id, head=latest_event(log), events=log, containers=containers, omitted=omitted_from(log)
            )

        await self._runs.commit_recorded(project, id)
        return await self._storage.catalog.read(read)

    async def document(self, project: str, id: str, format: PlainFormat, head: str | None) -> bytes:
        record = await self.record(project, id)
        return await asyncio.to_thread(lambda: render(record.up_to(head) if head else record, format))

    async def archive(self, project: str, id: str, head: str | None, *, history: bool = True) -> AsyncGenerator[bytes]:
        record = await self.record(project, id)
        record = record.up_to(head) if head else await self._with_unrecorded_changes(project, record)
        if not history:
            record = await asyncio.to_thread(record.without_history)
        blobs, trees = await asyncio.to_thread(record.references)
        needed = (blobs | await self._storage.trees.closure(project, trees)) - ({EMPTY} - blobs)
        sizes = await sizes_of(self._storage, project, needed)
        if missing := needed - sizes.keys():
            raise Damaged(
                f"Blob {min(missing)} is missing from the store. Run `skillyard check`.",
                code="blob_missing",
                retry=False,
            )
        for chunk in tar.document_members(await asyncio.to_thread(layout.documents, record)):
            yield chunk
        entries = {layout.blob_name(digest): Entry("file", digest, sizes[digest]) for digest in sorted(needed)}
        async with aclosing(tar_of_entries(self._storage, project, entries, 0)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def origins(self, project: str, id: str, digest: str | None) -> list[Origin]:
        return await asyncio.to_thread(origins, await self.record(project, id), digest)

    async def _with_unrecorded_changes(self, project: str, record: Record) -> Record:
        """After a response that is running, crashed or was deleted, the container can hold more than the log does."""
        state = await asyncio.to_thread(record.workspace)
        if state is None or state.closed or state.foreign:
            return record
        try:
            workspace = await self._workspaces.open(project, state.container_id)
            # A container of someone else's may have been put to other uses since this session left it.
            if workspace.container.session_id != record.session_id and not await self._is_running(record):
                return record
            snapshot, attributes = await workspace.capture()
            loaded = await workspace.loaded()
            now = replace(state, snapshot=snapshot, attributes=attributes, skills=loaded.skills, library=loaded.library)
        except (NotFound, InvalidRequest):  # The container is gone, so the log has all that is left of it.
            return record
        return record if now == state else record.followed_by(now.as_event())

    async def _is_running(self, record: Record) -> bool:
        responses = await self._storage.catalog.read(lambda db: queries.responses_of(db, record.session_id or ""))
        return any(response.running for response in responses)


def _containers(log: list[Event]) -> set[str]:
    """The containers opened since the last import. The archive already held the logs of earlier ones."""
    imported = max((at for at, event in enumerate(log) if event.type == events.SessionImported.kind), default=0)
    opened = (event for event in log[imported:] if event.type == events.WorkspaceOpened.kind and not event.erased)
    return {event.read(events.WorkspaceOpened).container_id for event in opened}


def _log_between(db: sa.Connection, project: str, container_id: str, since: str, until: str) -> list[Event]:
    """The container's events between two times, with no gap in the chain even if a clock was set back."""
    within = logs.read(db, project, container_id, since=since, until=until)
    if all(later.parent == earlier.id for earlier, later in pairwise(within)):
        return within
    log = logs.read(db, project, container_id)
    return log[log.index(within[0]) : log.index(within[-1]) + 1]

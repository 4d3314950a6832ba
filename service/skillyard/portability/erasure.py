"""Erasing sessions, conversations, responses and items, so that no copy of their content remains."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal

import sqlalchemy as sa
from msgspec import Struct

from skillyard.errors import Damaged, NotFound
from skillyard.files import files as uploads
from skillyard.files.files import Files
from skillyard.journal import logs
from skillyard.journal.events import Event
from skillyard.paging import PageRequest
from skillyard.portability.inventory import sizes_of
from skillyard.projects import erasures
from skillyard.runs.service import Runs
from skillyard.runs.store import frames
from skillyard.sessions import events, queries
from skillyard.sessions.events import Fact
from skillyard.sessions.records import SessionFilter
from skillyard.sessions.sessions import Sessions
from skillyard.storage import refs
from skillyard.storage.storage import Storage
from skillyard.storage.trees import EMPTY
from skillyard.workspaces.capture import BLANK
from skillyard.workspaces.service import Workspaces
from skillyard_workers.cancellation import uninterrupted

Reason = Literal["not_owned", "not_asked", "shared", "being_written"]

_MAX_HOLDERS = 100


class Copy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A `log` has a count of `events`. A `reason` says why an erase leaves it, and `held_by` who else needs it.

    not_owned: the session used this container, and did not make it. not_asked: an uploaded file, which goes with
    `files=true`. shared: those in `held_by` need it too. being_written: another request is storing the same bytes.
    """

    kind: Literal["log", "response", "container", "file", "blob"]
    id: str
    events: int | None = None
    bytes: int | None = None
    reason: Reason | None = None
    held_by: list[str] = []


class Receipt(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["session.deleted"] = "session.deleted"
    deleted: bool = True
    deleted_at: int
    erased: list[Copy]
    kept: list[Copy]


class Eraser:
    def __init__(self, storage: Storage, sessions: Sessions, runs: Runs, workspaces: Workspaces, files: Files) -> None:
        self._runs = runs
        self._storage = storage
        self._catalog = storage.catalog
        self._sessions = sessions
        self._workspaces = workspaces
        self._files = files

    async def copies(self, project: str, id: str, *, files: bool = False) -> list[Copy]:
        """What the server holds of a session. An erase with these `files` would remove those that have no `reason`."""
        copies, sizes = await self._inventory(project, id, files)
        erasable = {copy.id for copy in copies if not copy.reason}
        holders = await self._storage.holders(project, sizes, _MAX_HOLDERS + len(erasable))
        others = {digest: [owner for owner in holders.get(digest, []) if owner not in erasable] for digest in sizes}
        return copies + [_blob(digest, size, others[digest]) for digest, size in sorted(sizes.items())]

    async def erase_session(self, project: str, id: str, *, files: bool = False) -> Receipt:
        return await uninterrupted(self._erase_with_receipt(project, id, files))

    async def erase_response(self, project: str, id: str, *, purge: bool = True) -> None:
        """Later responses stay. Erasing a session's last response erases the session and its containers too.

        Without `purge` the bytes stay until the caller purges.
        """
        await self._runs.halt(project, id)

        def write(db: sa.Connection) -> str | None:
            session = queries.lock(db, project, queries.require_response(db, project, id).session_id)
            stored = queries.require_response(db, project, id)
            if not session.is_conversation and len(queries.responses_of(db, session.id)) == 1:
                return session.id
            queries.require_idle(db, session.id)
            own = [
                event for event in queries.events_of(db, project, stored) if event.type != events.SessionImported.kind
            ]
            queries.remove_response(db, id)
            _erase_events(db, project, session.id, {event.id for event in own})
            return None

        if emptied := await self._catalog.write(write):
            await self._remove(project, emptied)
        if purge:
            await self._workspaces.purge(project)

    async def erase_conversation(self, project: str, id: str) -> None:
        await self._catalog.read(lambda db: queries.conversation(db, project, id))
        await self._remove(project, id)
        await self._workspaces.purge(project)

    async def erase_item(self, project: str, id: str, item_id: str) -> None:
        def write(db: sa.Connection) -> None:
            queries.conversation(db, project, id)
            branch = queries.history(db, project, id, queries.lock_idle(db, project, id).head)
            found = [at for at, fact in enumerate(branch) if (item := events.item_of(fact.body)) and item.id == item_id]
            if not found:
                raise NotFound(f"The conversation has no item {item_id!r}.", code="item_not_found")
            # The event before a shell result refers to the command's full output, so it is erased too.
            found += [at - 1 for at in found if at and isinstance(branch[at - 1].body, events.ShellRan)]
            _erase_events(db, project, id, {branch[at].id for at in found})

        await self._catalog.write(write)
        await self._workspaces.purge(project)

    async def expire(self) -> None:
        """Erase the sessions whose retention has run out."""
        due = await self._sessions.expired()
        for project, id in due:
            with suppress(NotFound):  # Another replica was quicker.
                await self._remove(project, id)
        for project in {project for project, _ in due}:
            await self._workspaces.purge(project)

    async def _erase_with_receipt(self, project: str, id: str, files: bool) -> Receipt:
        await self._halt(project, id)
        copies, sizes = await self._inventory(project, id, files)
        await self._remove(project, id, [copy.id for copy in copies if copy.kind == "file" and not copy.reason])
        drafted = await self._storage.blobs.drafted(project, sizes)  # Now, since the purge deletes their lists.
        await self._workspaces.purge(project)

        # The receipt reports what the store now says, not what was planned.
        left = await sizes_of(self._storage, project, sizes)
        holders = await self._storage.holders(project, left, _MAX_HOLDERS) if left else {}
        for digest, size in sorted(sizes.items()):
            if (digest in left or digest in drafted) and digest not in holders:
                copies.append(Copy(kind="blob", id=digest, bytes=size, reason="being_written"))
            else:
                copies.append(_blob(digest, size, holders.get(digest, [])))
        return Receipt(
            id=id,
            deleted_at=int(time.time()),
            erased=[copy for copy in copies if not copy.reason],
            kept=[copy for copy in copies if copy.reason],
        )

    async def _halt(self, project: str, id: str) -> None:
        for response in await self._sessions.responses(project, id):
            if response.running:
                await self._runs.halt(project, response.id)

    async def _remove(self, project: str, id: str, file_ids: Sequence[str] = ()) -> None:
        """Stop the session's runs and delete its records. The caller purges the bytes."""

        def remove(db: sa.Connection) -> None:
            queries.remove(db, project, id)
            erasures.record(db, project)
            for file_id in file_ids:
                uploads.remove(db, project, file_id)

        await self._halt(project, id)
        # Containers go first, so that after a crash the session is still there to be erased again. They go again
        # afterwards, because a run may have made one meanwhile.
        await self._remove_containers(project, id)
        await self._catalog.write(remove)
        await self._remove_containers(project, id)

    async def _remove_containers(self, project: str, id: str) -> None:
        for container in await self._workspaces.of_session(project, id):
            with suppress(NotFound):
                await self._workspaces.delete(project, container.id, purge=False)

    async def _inventory(self, project: str, id: str, files: bool) -> tuple[list[Copy], dict[str, int]]:
        """Every copy except blobs, and the size of each blob that the session, its containers or its files use."""
        responses = await self._sessions.responses(project, id)
        copies = [
            Copy(kind="log", id=id, events=await self._catalog.read(lambda db: logs.count(db, project, id))),
            *(Copy(kind="response", id=response.id) for response in responses),
            *await self._containers(project, id),
            *await self._uploads(project, id, files),
        ]
        owners = [copy.id for copy in copies if copy.kind != "response" and copy.reason != "not_owned"]
        roots = await self._catalog.read(
            lambda db: [ref for owner in owners for ref in refs.find(db, project, owner=owner)]
        )
        reached = {ref.digest for ref in roots}
        with suppress(Damaged):  # A damaged session must still be erasable, though its receipt is then shorter.
            reached = await self._storage.reachable(project, roots)
        # An empty folder and an empty workspace are the same for everyone, and say nothing about anyone.
        return copies, await sizes_of(self._storage, project, reached - {EMPTY, BLANK})

    async def _containers(self, project: str, id: str) -> list[Copy]:
        own = [container.id for container in await self._workspaces.of_session(project, id)]
        found = [Copy(kind="container", id=container_id) for container_id in own]
        for container_id in sorted(set(await self._sessions.mentioned(project, id, "container")) - set(own)):
            with suppress(NotFound):
                container = await self._workspaces.get(project, container_id)
                if container.status != "expired":
                    owner = [container.session_id] if container.session_id else []
                    found.append(Copy(kind="container", id=container_id, reason="not_owned", held_by=owner))
        return found

    async def _uploads(self, project: str, id: str, asked: bool) -> list[Copy]:
        found = []
        for file_id in await self._sessions.mentioned(project, id, "file"):
            with suppress(NotFound):
                file = await self._files.get(project, file_id)
                users = await self._sessions.find(project, SessionFilter(file=file_id), PageRequest(limit=_MAX_HOLDERS))
                others = [session.id for session in users.data if session.id != id]
                reason: Reason | None = "shared" if others else None if asked else "not_asked"
                found.append(Copy(kind="file", id=file_id, bytes=file.bytes, reason=reason, held_by=others))
        return found


def _blob(digest: str, size: int, held_by: list[str]) -> Copy:
    return Copy(
        kind="blob", id=digest, bytes=size, reason="shared" if held_by else None, held_by=held_by[:_MAX_HOLDERS]
    )


def _erase_events(db: sa.Connection, project: str, id: str, event_ids: set[str]) -> None:
    queries.erase(db, project, id, event_ids | set(_summaries_after(logs.read(db, project, id), event_ids)))
    erasures.record(db, project)
    frames.forget(db, [stored.id for stored in queries.responses_of(db, id)])


def _summaries_after(log: Sequence[Event], event_ids: set[str]) -> Iterable[str]:
    """Later compactions may quote the erased events, so they are erased too. The next run compacts again."""
    later = set(event_ids)
    for event in log:
        if event.parent in later:
            later.add(event.id)
            body = Fact.of(event).body
            if isinstance(body, events.Compacted) or (isinstance(body, events.ModelCalled) and body.excerpt):
                yield event.id

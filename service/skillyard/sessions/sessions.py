"""Stored sessions: finding, reading, importing and removing them."""

import time
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import sqlalchemy as sa
from msgspec import Struct, structs

from skillyard.ids import new_id
from skillyard.journal import logs
from skillyard.journal.events import Event, seal
from skillyard.paging import Page, PageRequest
from skillyard.sessions import events, queries
from skillyard.sessions.events import ROOT, Fact
from skillyard.sessions.headings import Heading, matching, read_heading
from skillyard.sessions.records import Session, SessionFilter, StoredResponse
from skillyard.sessions.schema import mentions, responses, sessions
from skillyard.storage.storage import Storage

_BATCH = 200


class StoredImport(Struct, frozen=True, kw_only=True):
    id: str
    last_response_id: str | None


class Sessions:
    """A session's log and its refs are both named by its id."""

    def __init__(self, storage: Storage, retention_seconds: int | None) -> None:
        self._catalog = storage.catalog
        self.retention_seconds = retention_seconds

    async def get(self, project: str, id: str) -> Session:
        return await self._catalog.read(lambda db: queries.session(db, project, id))

    async def find(self, project: str, wanted: SessionFilter, page: PageRequest) -> Page[Session]:
        """`status` and `search` are checked against the logs, a batch of sessions at a time, until the page is full."""
        query = _candidates(project, wanted)
        size = max(page.limit, _BATCH) if wanted.status or wanted.search else page.limit
        batch = structs.replace(page, limit=size, after=page.after and queries.ordinal(page.after))
        found: list[Session] = []

        def read(db: sa.Connection) -> tuple[list[Session], list[Session]]:
            candidates = [Session.of(row) for row in db.execute(batch.narrow(query, sessions.c.ordinal))]
            kept: Iterable[Session] = matching(db, project, candidates, wanted.search) if wanted.search else candidates
            if wanted.status:
                kept = (one for one in kept if read_heading(db, project, one).status == wanted.status)
            return candidates, list(islice(kept, page.limit + 1 - len(found)))

        while True:
            candidates, kept = await self._catalog.read(read)
            found += kept
            if len(found) > page.limit or len(candidates) <= size:
                return Page.of(found, page)
            batch = structs.replace(batch, after=queries.ordinal(candidates[-1].id))

    async def heading(self, project: str, id: str) -> Heading:
        return await self._catalog.read(lambda db: read_heading(db, project, queries.session(db, project, id)))

    async def headings(self, project: str, found: Sequence[Session]) -> list[Heading]:
        return await self._catalog.read(lambda db: [read_heading(db, project, session) for session in found])

    async def count_events(self, project: str, id: str) -> int:
        return await self._catalog.read(lambda db: logs.count(db, project, id))

    async def events(self, project: str, id: str) -> list[Event]:
        """The whole log, every branch, in the order of arrival."""
        await self.get(project, id)
        return await self._catalog.read(lambda db: logs.read(db, project, id))

    async def page_of_events(self, project: str, id: str, page: PageRequest) -> Page[Event]:
        await self.get(project, id)
        return await self._catalog.read(lambda db: logs.page(db, project, id, page))

    async def history(self, project: str, id: str, head: str | None) -> list[Fact]:
        """The branch that ends at `head`."""
        return await self._catalog.read(lambda db: queries.history(db, project, id, head))

    async def responses(self, project: str, id: str) -> list[StoredResponse]:
        """Oldest first."""
        await self.get(project, id)
        return await self._catalog.read(lambda db: queries.responses_of(db, id))

    async def response(self, project: str, id: str) -> StoredResponse:
        return await self._catalog.read(lambda db: queries.require_response(db, project, id))

    async def mentioned(self, project: str, id: str, kind: str) -> list[str]:
        """The ids of the session's `container`s or `file`s, or the digests of its `artifact`s."""
        await self.get(project, id)
        query = sa.select(mentions.c.value).where(mentions.c.session_id == id, mentions.c.kind == kind)
        return sorted(row.value for row in await self._catalog.rows(query))

    async def store_import(
        self,
        project: str,
        key_id: str,
        log: Sequence[Event],
        *,
        head: str,
        container_id: str | None,
        id: str,
        omitted: Iterable[str] = (),
    ) -> StoredImport:
        """Store a verified log as the session `id` (a `new_id("sess")`), to continue from `head` in `container_id`.

        The caller must pin the events' blobs and trees, except the `omitted` ones. Responses get new ids, so one
        archive can be imported twice.
        """

        def write(db: sa.Connection) -> StoredImport:
            imported = events.SessionImported(container_id=container_id, omitted=sorted(omitted))
            marker = seal(head, imported.kind, imported, agent=ROOT)
            sealed = [*log, marker]
            facts = [Fact.of(event) for event in sealed]
            queries.create(db, project, id, key_id, self.retention_seconds, imported=True)
            queries.append(db, project, id, sealed, [fact.body for fact in facts if fact.body is not None])
            queries.touch(db, id, marker.id)
            found, last = _responses_in(sealed, facts, id)
            for stored in found:
                queries.add_response(db, project, stored)
            return StoredImport(id=id, last_response_id=last)

        return await self._catalog.write(write)

    async def remove(self, project: str, id: str) -> int:
        """Delete rows, refs and events, and count the events. Containers and collection are left to the caller."""
        return await self._catalog.write(lambda db: queries.remove(db, project, id))

    async def retain(self, project: str, id: str, seconds: int | None) -> None:
        """Have the session erased this long after its last change, or never."""

        def write(db: sa.Connection) -> None:
            queries.lock(db, project, id)
            db.execute(sa.update(sessions).where(sessions.c.id == id).values(retention_seconds=seconds))
            queries.touch(db, id)

        await self._catalog.write(write)

    async def expired(self) -> list[tuple[str, str]]:
        """The project and id of sessions that are due to be erased."""
        query = sa.select(sessions.c.project, sessions.c.id).where(sessions.c.expires_at <= int(time.time()))
        return [(row.project, row.id) for row in await self._catalog.rows(query.limit(100))]


def _candidates(project: str, wanted: SessionFilter) -> sa.Select[*tuple[Any, ...]]:
    """The sessions that the catalog's indexes cannot rule out."""
    query = sa.select(sessions).where(sessions.c.project == project)
    for kind in ("artifact", "skill", "container", "file", "item"):
        if (value := getattr(wanted, kind)) is not None:
            mentioning = sa.select(mentions.c.session_id).where(mentions.c.kind == kind, mentions.c.value == value)
            query = query.where(sessions.c.id.in_(mentioning))
    if wanted.status is not None:
        own = responses.c.session_id == sessions.c.id
        query = query.where(sa.exists().where(own, responses.c.status == wanted.status))
    if wanted.key_id is not None:
        query = query.where(sessions.c.key_id == wanted.key_id)
    if wanted.since is not None:
        query = query.where(sessions.c.created_at >= wanted.since)
    if wanted.until is not None:
        query = query.where(sessions.c.created_at <= wanted.until)
    return query


def _responses_in(log: Sequence[Event], facts: Sequence[Fact], id: str) -> tuple[list[StoredResponse], str | None]:
    """A log's responses, and the id of the one that its last event follows. One that never finished is cancelled."""
    found: dict[str, StoredResponse] = {}
    response_of: dict[str | None, str | None] = {}
    current = None
    for event, fact in zip(log, facts, strict=True):
        current = response_of.get(event.parent)
        if isinstance(fact.body, events.ResponseStarted):
            stored = StoredResponse(
                id=new_id("resp"),
                session_id=id,
                previous_response_id=current,
                status="cancelled",
                created_at=fact.body.created_at,
                first_event=event.id,
                head=event.id,
            )
            found[current := stored.id] = stored
        elif current:
            status = fact.body.status if isinstance(fact.body, events.ResponseFinished) else found[current].status
            found[current] = structs.replace(found[current], head=event.id, status=status)
        response_of[event.id] = current
    return list(found.values()), current

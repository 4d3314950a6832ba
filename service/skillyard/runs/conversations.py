"""Conversations: sessions that never branch, to which callers add items of their own."""

from collections.abc import Sequence
from itertools import islice
from typing import Literal

import sqlalchemy as sa
from cachetools import LRUCache
from msgspec import Struct

from skillyard.errors import NotFound
from skillyard.fairness import compute
from skillyard.ids import new_id
from skillyard.journal.events import seal
from skillyard.paging import Page, PageRequest, unknown_cursor
from skillyard.projects.callers import Caller
from skillyard.runs.dependencies import Dependencies
from skillyard.runs.prepare.attachments import Attachments
from skillyard.runs.prepare.inputs import InputReader, agent_of
from skillyard.runs.wire.request import InputItem
from skillyard.sessions import events, queries
from skillyard.sessions.conversation_items import ConversationItems, Placed
from skillyard.sessions.events import Fact
from skillyard.sessions.items import Item
from skillyard.sessions.records import CONVERSATION, Session


class Conversation(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["conversation"] = "conversation"
    created_at: int
    metadata: dict[str, str]

    @classmethod
    def of(cls, session: Session) -> "Conversation":
        return cls(id=session.id, created_at=session.created_at, metadata=session.metadata)


class Conversations:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._catalog = deps.storage.catalog
        self._cursors: LRUCache[tuple[str, str | None], int] = LRUCache(1000)
        """Where in their logs the last items of recent pages are, so that the next pages need no search."""

    async def create(self, caller: Caller, items: Sequence[InputItem], metadata: dict[str, str]) -> Conversation:
        id, project, retention = new_id(CONVERSATION), caller.project, self._deps.sessions.retention_seconds
        inputs = await self._read(project, items, [])

        def write(db: sa.Connection) -> Conversation:
            queries.create(db, project, id, caller.key_id, retention, metadata=metadata)
            return Conversation.of(_append(db, project, id, inputs))

        return await self._catalog.write(write)

    async def get(self, project: str, id: str) -> Conversation:
        return Conversation.of(await self._catalog.read(lambda db: queries.conversation(db, project, id)))

    async def update(self, project: str, id: str, metadata: dict[str, str]) -> Conversation:
        def write(db: sa.Connection) -> Conversation:
            queries.set_metadata(db, queries.conversation(db, project, id).id, metadata)
            return Conversation.of(queries.session(db, project, id))

        return await self._catalog.write(write)

    async def add(self, project: str, id: str, items: Sequence[InputItem]) -> Page[Item]:
        inputs = await self._read(project, items, await self._history(project, id))
        await self._catalog.write(lambda db: _append(db, project, id, inputs))
        return Page.of([one.item for one in inputs], PageRequest(limit=len(inputs)))

    async def items(self, project: str, id: str, page: PageRequest) -> Page[Item]:
        likely = self._cursors.get((id, page.after))

        def read(db: sa.Connection) -> list[Placed]:
            items = ConversationItems(db, project, queries.conversation(db, project, id))
            cursor = None
            if page.after is not None and (cursor := items.find(page.after, likely)) is None:
                raise unknown_cursor(page.after)
            return list(islice(items.after(cursor, newest_first=page.order == "desc"), page.limit + 1))

        found = await self._catalog.read(read)
        if len(found) > page.limit:
            position, last = found[-2]
            self._cursors[id, last.id] = position
        return Page.of([item for _, item in found], page)

    async def item(self, project: str, id: str, item_id: str) -> Item:
        found = await self._catalog.read(
            lambda db: ConversationItems(db, project, queries.conversation(db, project, id)).find(item_id)
        )
        if found is None:
            raise NotFound(f"The conversation has no item {item_id!r}.", code="item_not_found")
        return found[1]

    async def _history(self, project: str, id: str) -> list[Fact]:
        return await self._catalog.read(
            lambda db: queries.history(db, project, id, queries.conversation(db, project, id).head)
        )

    async def _read(self, project: str, items: Sequence[InputItem], past: list[Fact]) -> list[events.Input]:
        attachments = Attachments(project, self._deps.files, self._deps.storage, has_container=True)
        reader = await compute(len(past), InputReader, project, self._deps.sessions, attachments, past)
        return await reader.read_for_later(items)


def _append(db: sa.Connection, project: str, id: str, inputs: Sequence[events.Input]) -> Session:
    session = queries.lock_idle(db, project, id)
    head, sealed = session.head, []
    for body in inputs:
        sealed.append(event := seal(head, body.kind, body, agent=agent_of(body.item)))
        head = event.id
    queries.append(db, project, id, sealed, inputs)
    queries.touch(db, id, head)
    return session

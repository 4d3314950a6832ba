"""Reading some of a conversation's items, without the rest of its log.

A conversation has one writer at a time, so its history is its log up to its head, less the responses that did not
succeed. Only the outputs of one response are out of order in it: they are logged as they finish.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec
import sqlalchemy as sa

from skillyard.journal import logs
from skillyard.sessions import events
from skillyard.sessions.events import Body, Fact
from skillyard.sessions.items import Item
from skillyard.sessions.records import Session
from skillyard.sessions.schema import responses

Placed = tuple[int, Item]
"""An item, and the position of its event in the log."""


class ConversationItems:
    def __init__(self, db: sa.Connection, project: str, session: Session) -> None:
        self._db = db
        self._log = project, session.id
        self._spans = _spans(db, project, session)

    def find(self, item_id: str, likely: int | None = None) -> Placed | None:
        """Unless the item is at the `likely` position, the database has to search the log's bytes for its id."""

        def search() -> Iterator[int]:
            yield from logs.positions_with(self._db, *self._log, msgspec.json.encode(item_id))

        for position in chain([likely] if likely else [], search()):
            for _, item in _items(self._bodies(position, position, False), False):
                if item.id == item_id:
                    return position, item
        return None

    def after(self, cursor: Placed | None, *, newest_first: bool) -> Iterator[Placed]:
        low, high = 1, self._spans[-1].stop
        if cursor and newest_first:
            high = next((at - 1 for at, body in self._bodies(cursor[0] + 1, high, False) if _is_boundary(body)), high)
        elif cursor:
            low = next((at for at, body in self._bodies(low, cursor[0], True) if _is_boundary(body)), low)
        found = _items(self._bodies(low, high, newest_first), newest_first)
        while cursor and next(found, cursor)[1].id != cursor[1].id:
            pass
        return found

    def _bodies(self, low: int, high: int, newest_first: bool) -> Iterator[tuple[int, Body]]:
        for span in reversed(self._spans) if newest_first else self._spans:
            wanted = range(max(span.start, low), min(span.stop, high + 1))
            for position, event in logs.at(self._db, *self._log, wanted[::-1] if newest_first else wanted):
                if (body := Fact.of(event).body) is not None:
                    yield position, body


def _spans(db: sa.Connection, project: str, session: Session) -> list[range]:
    """The positions of the history's events, in order."""
    query = sa.select(responses.c.first_event, responses.c.head).where(
        responses.c.session_id == session.id, responses.c.status.not_in(("completed", "incomplete"))
    )

    def position(id: str | None) -> int:
        return logs.position(db, project, session.id, id) if id else 0

    spans, start, stop = [], 1, position(session.head) + 1
    for first, last in sorted((position(first), position(last)) for first, last in db.execute(query).all()):
        spans.append(range(start, min(first, stop)))
        start = last + 1
    return [*spans, range(start, stop)]


def _is_boundary(body: Body) -> bool:
    return isinstance(body, events.Input | events.ResponseStarted)


def _items(bodies: Iterable[tuple[int, Body]], newest_first: bool) -> Iterator[Placed]:
    outputs: dict[int, Placed] = {}

    def take_outputs() -> list[Placed]:
        return [outputs.pop(index) for index in sorted(outputs, reverse=newest_first)]

    for position, body in bodies:
        if _is_boundary(body):
            yield from take_outputs()
        if isinstance(body, events.Input):
            yield position, body.item
        # Of two events for one place in the output, the later counts.
        elif (output := events.output_of(body)) and not (newest_first and output[0] in outputs):
            outputs[output[0]] = position, output[1]
    yield from take_outputs()

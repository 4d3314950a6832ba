"""Stored logs. A log is named by its owner's id, and keeps its events in the order of their arrival."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import Raw
from msgspec.structs import asdict

from skillyard.journal.events import Event, seal
from skillyard.journal.schema import events as table
from skillyard.paging import Page, PageRequest, unknown_cursor
from skillyard.storage.catalog import serialize
from skillyard.storage.prepared import Prepared

_IN_LOG = (table.c.project == sa.bindparam("in_project")) & (table.c.log == sa.bindparam("in_log"))
_LAST = Prepared(sa.select(table.c.position, table.c.id).where(_IN_LOG).order_by(table.c.position.desc()).limit(1))
_POSITION = sa.select(table.c.position).where(_IN_LOG, table.c.id == sa.bindparam("event"))
_BETWEEN = (
    sa.select(table)
    .where(_IN_LOG, table.c.position.between(sa.bindparam("low"), sa.bindparam("high")))
    .order_by(table.c.position)
)
_INSERT = Prepared(sa.insert(table))
_BATCH = 32


def append(db: sa.Connection, project: str, log: str, events: Sequence[Event]) -> None:
    """Add events that are already chained."""
    if events:
        _insert(db, project, log, events, _lock_end(db, project, log)[0])


def record(db: sa.Connection, project: str, log: str, type: str, body: object, *, agent: str | None = None) -> Event:
    """Add an event after the log's newest one, for logs that never branch."""
    position, parent = _lock_end(db, project, log)
    event = seal(parent, type, body, agent=agent)
    _insert(db, project, log, [event], position)
    return event


def read(
    db: sa.Connection,
    project: str,
    log: str,
    *,
    after: str | None = None,
    types: Collection[str] | None = None,
    since: str | None = None,
    until: str | None = None,
    limit: int | None = None,
    newest_first: bool = False,
) -> list[Event]:
    """`after` is an event's id; `since` and `until` are inclusive timestamps."""
    query = sa.select(table).where(_IN_LOG).order_by(table.c.position.desc() if newest_first else table.c.position)
    if after is not None:
        position = db.scalar(_POSITION, _bind(project, log) | {"event": after})
        if position is None:
            raise unknown_cursor(after)
        query = query.where(table.c.position < position if newest_first else table.c.position > position)
    if types is not None:
        query = query.where(table.c.type.in_(types))
    if since is not None:
        query = query.where(table.c.time >= since)
    if until is not None:
        query = query.where(table.c.time <= until)
    return [_event(row) for row in db.execute(query.limit(limit), _bind(project, log))]


def position(db: sa.Connection, project: str, log: str, id: str) -> int:
    """Counted from 1. It is 0 if the log has no such event."""
    return db.scalar(_POSITION, _bind(project, log) | {"event": id}) or 0


def at(db: sa.Connection, project: str, log: str, positions: range) -> Iterator[tuple[int, Event]]:
    """The events at consecutive positions, rising or falling. They are read as they are asked for."""
    for start in range(0, len(positions), _BATCH):
        batch = positions[start : start + _BATCH]
        rows = db.execute(_BETWEEN, _bind(project, log) | {"low": min(batch), "high": max(batch)}).all()
        yield from ((row.position, _event(row)) for row in rows[:: positions.step])


def positions_with(db: sa.Connection, project: str, log: str, content: bytes) -> Sequence[int]:
    """Of the events whose bodies contain these bytes."""
    find = sa.func.instr if db.dialect.name == "sqlite" else sa.func.pg_catalog.position
    query = sa.select(table.c.position).where(_IN_LOG, find(table.c.body, sa.literal(content, sa.LargeBinary)) > 0)
    return db.scalars(query, _bind(project, log)).all()


def outline(db: sa.Connection, project: str, log: str, *, bodies_of: str) -> list[Event]:
    """The whole log at little cost. Only events of the type `bodies_of` have their body; the others have `{}`."""
    body = sa.case((table.c.body.is_(None), None), (table.c.type == bodies_of, table.c.body), else_=b"{}")
    columns = (column for column in table.c if column is not table.c.body)
    query = sa.select(*columns, body.label("body")).where(_IN_LOG).order_by(table.c.position)
    return [_event(row) for row in db.execute(query, _bind(project, log))]


def across(db: sa.Connection, project: str, logs: Collection[str], type: str) -> Iterator[tuple[str, Event]]:
    """The events of one type in several logs, each with its log's name, in no order."""
    query = sa.select(table).where(table.c.project == project, table.c.log.in_(logs), table.c.type == type)
    return ((row.log, _event(row)) for row in db.execute(query))


def page(
    db: sa.Connection, project: str, log: str, request: PageRequest, types: Collection[str] | None = None
) -> Page[Event]:
    newest_first = request.order == "desc"
    found = read(db, project, log, after=request.after, types=types, limit=request.limit + 1, newest_first=newest_first)
    return Page.of(found, request)


def get(db: sa.Connection, project: str, log: str, id: str) -> Event | None:
    row = db.execute(sa.select(table).where(_IN_LOG, table.c.id == id), _bind(project, log)).first()
    return None if row is None else _event(row)


def count(db: sa.Connection, project: str, log: str) -> int:
    return _end(db, project, log)[0]


def erase_bodies(db: sa.Connection, project: str, log: str, ids: Collection[str]) -> None:
    """Replace these events with tombstones. The hash chain still verifies."""
    if ids:
        statement = sa.update(table).where(_IN_LOG, table.c.id == sa.bindparam("event")).values(body=None)
        db.execute(statement, [_bind(project, log) | {"event": id} for id in ids])


def delete(db: sa.Connection, project: str, log: str) -> int:
    """Remove the whole log, and count its events."""
    return db.execute(sa.delete(table).where(_IN_LOG), _bind(project, log)).rowcount


def _bind(project: str, log: str) -> dict[str, str]:
    return {"in_project": project, "in_log": log}


def _lock_end(db: sa.Connection, project: str, log: str) -> tuple[int, str | None]:
    serialize(db, f"log:{log}")
    return _end(db, project, log)


def _end(db: sa.Connection, project: str, log: str) -> tuple[int, str | None]:
    position, id = _LAST.first(db, _bind(project, log)) or (0, None)
    return position, id


def _insert(db: sa.Connection, project: str, log: str, events: Sequence[Event], last: int) -> None:
    rows = [
        asdict(event)
        | {"project": project, "log": log, "position": position, "body": None if event.erased else bytes(event.body)}
        for position, event in enumerate(events, last + 1)
    ]
    _INSERT.run_each(db, rows)


def _event(row: sa.Row[*tuple[Any, ...]]) -> Event:
    return Event(
        v=row.v,
        id=row.id,
        parent=row.parent,
        type=row.type,
        agent=row.agent,
        time=row.time,
        body_digest=row.body_digest,
        body=Raw(row.body or b"null"),
    )

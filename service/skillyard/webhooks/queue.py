"""The deliveries that are waiting. A row stays until its endpoint accepts the event, so a crash loses none."""

import time
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from skillyard.ids import new_id
from skillyard.webhooks.records import Subject, WebhookEvent
from skillyard.webhooks.schema import deliveries, endpoints

_LONGEST_WAIT_SECONDS = 3600
_GIVE_UP_SECONDS = 72 * 3600


class Delivery(Struct, frozen=True):
    """One attempt. Its number fences out a sender that has outlived its lease."""

    endpoint: sa.Row[*tuple[Any, ...]]
    event: WebhookEvent
    attempt: int


def add(db: sa.Connection, project: str, event_type: str, response_id: str, created_at: int) -> None:
    """Queue an event for each endpoint that wants it. Call this in the transaction that makes the event true."""
    # The lock keeps an endpoint that is being deleted from failing the caller's transaction.
    query = sa.select(endpoints.c.id, endpoints.c.event_types).where(endpoints.c.project == project)
    found = db.execute(query.with_for_update(read=True, key_share=True))
    if wanting := [{"endpoint_id": row.id} for row in found if event_type in row.event_types.split()]:
        event = {"event_id": new_id("evt"), "event_type": event_type, "response_id": response_id}
        db.execute(sa.insert(deliveries).values(**event, created_at=created_at, attempts=0, due_at=0), wanting)


def due_endpoints(db: sa.Connection, *, besides: Collection[str], limit: int) -> list[str]:
    """Those with a delivery that is due. First attempts come before repeated ones."""
    query = sa.select(deliveries.c.endpoint_id).where(
        deliveries.c.due_at <= time.time(), deliveries.c.endpoint_id.not_in(besides)
    )
    query = query.group_by(deliveries.c.endpoint_id).order_by(sa.func.min(deliveries.c.due_at))
    return list(db.scalars(query.limit(limit)))


def lease(db: sa.Connection, endpoint_id: str, seconds: float) -> Delivery | None:
    """Take the endpoint's next delivery. No other replica gets it for `seconds`."""
    now = time.time()
    query = sa.select(deliveries).where(deliveries.c.endpoint_id == endpoint_id, deliveries.c.due_at <= now)
    query = query.order_by(deliveries.c.due_at, deliveries.c.event_id).limit(1)
    if not (row := db.execute(query.with_for_update(skip_locked=True)).first()):
        return None
    taken = _attempt(endpoint_id, row.event_id, row.attempts)
    db.execute(sa.update(deliveries).where(taken).values(attempts=row.attempts + 1, due_at=now + seconds))
    event = WebhookEvent(id=row.event_id, created_at=row.created_at, type=row.event_type, data=Subject(row.response_id))
    endpoint = db.execute(sa.select(endpoints).where(endpoints.c.id == endpoint_id)).one()
    return Delivery(endpoint, event, row.attempts + 1)


def settle(db: sa.Connection, delivery: Delivery, *, error: str | None, retry_at: float | None) -> None:
    """Record how an attempt ended. With no `retry_at` the delivery leaves the queue."""
    id = delivery.endpoint.id
    # The endpoint is locked before the delivery, in the same order as when it is deleted.
    db.execute(
        sa.update(endpoints).where(endpoints.c.id == id).values(last_attempt_at=int(time.time()), last_error=error)
    )
    ours = _attempt(id, delivery.event.id, delivery.attempt)
    if retry_at is None:
        db.execute(sa.delete(deliveries).where(ours))
    else:
        db.execute(sa.update(deliveries).where(ours).values(due_at=retry_at))


def next_attempt_at(now: float, *, created_at: int, failures: int, first_wait: float) -> float | None:
    """None once the event is too old."""
    at = now + min(first_wait * 2.0 ** min(failures - 1, 30), _LONGEST_WAIT_SECONDS)
    return at if at <= created_at + _GIVE_UP_SECONDS else None


def _attempt(endpoint_id: str, event_id: str, number: int) -> sa.ColumnElement[bool]:
    row = deliveries.c
    return (row.endpoint_id == endpoint_id) & (row.event_id == event_id) & (row.attempts == number)

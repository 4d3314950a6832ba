"""Events: each names its parent's hash, so a log cannot change without its head changing (docs/formats.md)."""

import builtins
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from skillyard.storage.digests import digest_of

T = TypeVar("T")

VERSION = 1
_TOMBSTONE = Raw(b"null")

canonical_json = msgspec.json.Encoder(order="sorted").encode


class Event(Struct, frozen=True, gc=False, kw_only=True):
    """Encoded as JSON, this is a line of `events.jsonl`. Its `id` is its hash."""

    v: int
    id: str
    parent: str | None
    type: str
    agent: str | None
    time: str
    body_digest: str
    body: Raw

    @property
    def erased(self) -> bool:
        return self.body == _TOMBSTONE

    def read(self, kind: builtins.type[T]) -> T:
        return msgspec.json.decode(self.body, type=kind)

    def tombstone(self) -> "Event":
        return replace(self, body=_TOMBSTONE)


def timestamp(moment: datetime | None = None) -> str:
    """The form of an event's `time`. These sort as text."""
    return (moment or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def seal(parent: str | None, type: str, body: object, *, agent: str | None = None, time: str | None = None) -> Event:
    """Make the event that follows the one whose id is `parent`. `body` is a struct or a dict."""
    content = canonical_json(body)
    event = Event(
        v=VERSION,
        id="",
        parent=parent,
        type=type,
        agent=agent,
        time=time or timestamp(),
        body_digest=digest_of(content),
        body=Raw(content),
    )
    return replace(event, id=hash_of(event))


def hash_of(event: Event) -> str:
    header = {name: getattr(event, name) for name in ("v", "parent", "type", "agent", "time", "body_digest")}
    return digest_of(canonical_json(header))


def heads(events: Iterable[Event]) -> list[str]:
    """The ids of the events that have no child, oldest first. Parents must come before their children."""
    leaves: dict[str, None] = {}
    for event in events:
        leaves.pop(event.parent or "", None)
        leaves[event.id] = None
    return list(leaves)


def first_fault(events: Iterable[Event], *, outside: str | None = None) -> str | None:
    """Describes the first broken event, if any. `outside` is the parent of an excerpt's first event."""
    seen: set[str] = set()
    for number, event in enumerate(events, 1):
        if fault := _fault(event, seen, outside):
            return f"event {number} ({event.type}) {fault}"
        seen.add(event.id)
    return None


def _fault(event: Event, seen: set[str], outside: str | None) -> str | None:
    if event.v != VERSION:
        return f"has version {event.v}, and this reader knows only {VERSION}"
    if hash_of(event) != event.id:
        return "does not match its id"
    if not event.erased and digest_of(bytes(event.body)) != event.body_digest:
        return "has a body that does not match its digest"
    if event.id in seen:
        return "is there twice"
    if event.parent not in seen and event.parent not in (None, outside):
        return "names a parent that does not come before it"
    return None

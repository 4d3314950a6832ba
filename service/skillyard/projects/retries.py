"""Recognizing a repeated request, and answering it with the first attempt's result. See docs/operations.md#retries.

The catalog records only that a request was started: in `Attempts`, or for a response in its run's lease. Results may
hold users' content, so they are kept only in a `ResultCache`,
which serves none that an erase has overtaken.
"""

import hashlib
import time
from collections.abc import Collection
from typing import Generic, TypeVar

import sqlalchemy as sa
from cachetools import TTLCache
from msgspec import Struct

from skillyard.errors import Conflict, Unavailable
from skillyard.projects.callers import Caller
from skillyard.projects.erasures import OVERLAP_SECONDS, WHOLE_PROJECT, Erasures, Mark, mark_in
from skillyard.projects.schema import attempts
from skillyard.storage.catalog import Catalog
from skillyard.storage.prepared import insert_missing

T = TypeVar("T")

MAX_KEY_LENGTH = 255
KEY_SECONDS = 24 * 3600
_BEGIN = insert_missing(attempts)


class Attempt(Struct, frozen=True, kw_only=True):
    """What tells a request that is sent again from a new one."""

    fingerprint: str
    idempotency_key: str | None
    retry: bool

    @classmethod
    def of(cls, caller: Caller, body: bytes, idempotency_key: str | None = None, retry: bool = False) -> "Attempt":
        def digest(content: bytes) -> str:
            return hashlib.sha256(caller.key_id.encode() + b"\0" + content).hexdigest()

        key = digest(idempotency_key.encode(errors="replace")) if idempotency_key else None
        return cls(fingerprint=digest(body), idempotency_key=key, retry=retry)


def key_reused() -> Conflict:
    return Conflict(
        "This Idempotency-Key was already used with another body or URL.", code="idempotency_key_reused", retry=False
    )


class _Entry(Struct, Generic[T], frozen=True):
    result: T
    size: int
    mark: Mark
    containers: Collection[str]


class ResultCache(Generic[T]):
    """Results of first attempts, by project, in this process's memory."""

    def __init__(self, erasures: Erasures, max_bytes: int, seconds: float) -> None:
        self._erasures = erasures
        self._entries: TTLCache[tuple[str, str], _Entry[T]] = TTLCache(
            max_bytes, seconds, getsizeof=lambda entry: entry.size
        )
        self._swept_until = time.time()

    def __len__(self) -> int:
        return len(self._entries)

    async def mark(self, project: str) -> Mark:
        """Take this before the work starts and give it to `put`, so that an erase during the work counts too."""
        return await self._erasures.mark(project)

    def put(self, mark: Mark, id: str, result: T, size: int, containers: Collection[str] = ()) -> None:
        """`containers` are those that the result may quote."""
        if size <= self._entries.maxsize:
            self._entries[mark.project, id] = _Entry(result, size, mark, containers)
            self._swept_until = min(self._swept_until, mark.time)

    async def get(self, project: str, id: str) -> T | None:
        """Asks the catalog each time, since another replica may just have erased what the result quotes."""
        entry = self._entries.get((project, id))
        if entry is None or await self._erasures.any_since(entry.mark, entry.containers):
            return None
        return entry.result

    def discard(self, project: str, id: str) -> None:
        self._entries.pop((project, id), None)

    async def sweep(self) -> None:
        """Free the results that have expired, or that an erase has overtaken."""
        self._entries.expire()
        since, self._swept_until = self._swept_until, time.time()
        try:
            counts = await self._erasures.recent(since - OVERLAP_SECONDS) if self._entries else {}
        except Unavailable:
            self._swept_until = min(self._swept_until, since)
            raise
        for (project, id), entry in list(self._entries.items()) if counts else ():
            erased = any((project, container) in counts for container in entry.containers)
            if erased or counts.get((project, WHOLE_PROJECT), 0) > entry.mark.count:
                self.discard(project, id)


class Attempts:
    """Which requests have been started, so that no replica carries one out a second time."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def begin(self, project: str, id: str, request_digest: str, *, flush: bool) -> tuple[Mark, str | None]:
        """Record an attempt. Returns the mark for its result, and the request digest of an earlier one with this id."""

        def write(db: sa.Connection) -> str | None:
            row = {"id": id, "request_digest": request_digest, "expires_at": int(time.time()) + KEY_SECONDS}
            if _BEGIN.run(db, row):
                return None
            return db.scalar(sa.select(attempts.c.request_digest).where(attempts.c.id == id)) or request_digest

        return await self._catalog.write(lambda db: (mark_in(db, project), write(db)), flush=flush)

    async def forget(self, id: str) -> None:
        await self._catalog.execute(sa.delete(attempts).where(attempts.c.id == id))

    async def expire(self) -> None:
        await self._catalog.execute(sa.delete(attempts).where(attempts.c.expires_at < time.time()))

"""Writing blobs. A writer pins each digest before it stores it, so that collection cannot race it."""

import asyncio
import math
import time
from collections.abc import AsyncIterable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from skillyard.errors import Unavailable
from skillyard.fairness import batch_size
from skillyard.storage import leases, schema
from skillyard.storage.catalog import after_commit, insert, serialize
from skillyard.storage.checksums import LARGE_BYTES, Checksummer
from skillyard.storage.digests import Blob, digest_of
from skillyard.storage.packs import index
from skillyard.storage.packs.format import PACK_BYTES, Chunk
from skillyard.storage.packs.store import Packs
from skillyard.storage.packs.writer import ChunkWriter
from skillyard.storage.pieces import groups, stream_of, whole_if_small
from skillyard.storage.prepared import Prepared, insert_missing

T = TypeVar("T")

BATCH_BYTES = PACK_BYTES
BATCH_BLOBS = 5000
"""`put_many` stores up to this many small blobs together, or this many bytes of them."""

# How long a silent writer's pins go on protecting its blobs, unless its process is known to have crashed.
_PIN_SECONDS = 3600
_RENEW_SECONDS = 300
# Fewer new blobs than this are stored loose: a pack costs four more commits than they do.
_PACK_BLOBS = 8
# A local disk is quicker than Zstandard, so there only this much of a large blob's new chunks is compressed.
_COMPRESSED_BYTES = 4 << 20
# Storing a small blob is nearly all waiting, for two flushes of the disk or for a round trip.
_PARALLEL_PUTS = 16


def collection_lease(project: str) -> str:
    return f"collect:{project}"


def release_crashed(process: str, db: sa.Connection) -> None:
    """Lets the next collection delete what the writers of a crashed process had stored or reused."""
    own = schema.pins.c.writer.startswith(f"{process}:", autoescape=True)
    db.execute(sa.update(schema.pins).where(own).values(expires_at=0))
    index.drop_drafts_of(db, process)


class Pins:
    """One writer's pins. Get them from `Blobs.pinned`, and record a ref before that block ends."""

    def __init__(self, packs: Packs, *, mend: bool) -> None:
        self.project = packs.project
        self._packs = packs
        self._catalog = packs.catalog
        self._store = packs.store
        self._mend = mend
        self._writer = packs.new_writer()
        self._stored: set[str] = set()
        self._pinned: set[str] = set()
        self._renewal: asyncio.Task[None] | None = None
        self.held = False

    async def put(self, content: bytes | Path | AsyncIterable[bytes]) -> Blob:
        """Store one blob durably."""
        if not isinstance(content, bytes | Path):
            content = await whole_if_small(content)
        if isinstance(content, bytes | Path):
            return (await self.put_many([content]))[0]
        return await self._put_large(content)

    async def put_many(self, contents: Sequence[bytes | Path]) -> list[Blob]:
        def sizes() -> list[int]:
            return [len(content) if isinstance(content, bytes) else content.stat().st_size for content in contents]

        def load(batch: list[int]) -> dict[str, bytes]:
            loaded = {}
            for number in batch:
                content = each if isinstance(each := contents[number], bytes) else each.read_bytes()
                blobs[number] = blob = Blob(digest_of(content), len(content))
                if blob.digest not in self._stored:
                    loaded[blob.digest] = content
            return loaded

        blobs: dict[int, Blob] = {}
        on_disk = any(isinstance(content, Path) for content in contents)
        sized = list(enumerate(await asyncio.to_thread(sizes) if on_disk else sizes()))
        for batch in groups((each for each in sized if each[1] < LARGE_BYTES), BATCH_BYTES, batch_size(BATCH_BLOBS)):
            if small := await asyncio.to_thread(load, batch):
                await self._put_small(small)
        for number, size in sized:
            if size >= LARGE_BYTES:
                blobs[number] = await self._put_large(stream_of(contents[number]))
        return [blobs[number] for number, _ in sized]

    async def _put_large(self, content: AsyncIterable[bytes]) -> Blob:
        checksummer = Checksummer()
        async with self._chunk_writer(math.inf if self._store.remote else _COMPRESSED_BYTES) as writer:
            chunks = await writer.add_stream(content, checksummer)
            blob, fingerprint = checksummer.result()
            await writer.flush()
            await self._until_pinned(partial(self._pin, [blob.digest]), flush=False)
            await self._catalog.write(partial(self._publish, writer, {blob.digest: chunks}, fingerprint))
        return blob

    async def _put_small(self, contents: Mapping[str, bytes]) -> None:
        new, known, packed = await self._until_pinned(partial(self._pin_small, contents))
        await self._in_parallel(
            [partial(self._store.put, self.project, digest, contents[digest]) for digest in new]
            + [partial(self._store.mend, self.project, digest, contents[digest]) for digest in known]
        )
        if packed:
            async with self._chunk_writer(math.inf) as writer:
                chunks = await writer.add([contents[digest] for digest in packed])
                await writer.flush()
                lists = {digest: [chunk] for digest, chunk in zip(packed, chunks, strict=True)}
                await self._catalog.write(partial(self._publish, writer, lists, None))
        self._stored.update(contents)

    async def _until_pinned(self, pin: Callable[[sa.Connection], T | None], *, flush: bool = True) -> T:
        self._renewal = self._renewal or asyncio.create_task(self._keep_alive())
        while not (pinned := await self._catalog.write(pin, flush=flush)):
            await asyncio.sleep(0.05)
        return pinned

    def _chunk_writer(self, compress_bytes: float) -> ChunkWriter:
        return ChunkWriter(self._packs, _PIN_SECONDS, mend=self._mend, compress_bytes=compress_bytes)

    async def _in_parallel(self, puts: Sequence[Callable[[], None]]) -> None:
        def run(part: Sequence[Callable[[], None]]) -> None:
            for put in part:
                put()

        parts = [puts[worker::_PARALLEL_PUTS] for worker in range(min(len(puts), _PARALLEL_PUTS))]
        # Every thread must have stopped before a failure releases the pins.
        for outcome in await asyncio.gather(*(asyncio.to_thread(run, part) for part in parts), return_exceptions=True):
            if outcome is not None:
                raise outcome

    def _pin_small(
        self, contents: Mapping[str, bytes], db: sa.Connection
    ) -> tuple[list[str], list[str], list[str]] | None:
        """Which of these blobs to store loose, which are loose already, and which to pack. None if `_pin` fails."""
        if not self._pin(contents, db):
            return None
        loose = {row.digest: row.loose for row in _RECORDED.all(db, {"of": self.project, "digests": list(contents)})}
        new = [digest for digest in contents if digest not in loose]
        known = [digest for digest in contents if loose.get(digest)]
        packed = [digest for digest in contents if self._mend and digest in loose and not loose[digest]]
        if len(new) >= _PACK_BLOBS:
            return [], known, packed + new
        row = {"project": self.project, "condemned": False, "loose": True}
        _INSERT_LOOSE.run_each(db, [row | {"digest": digest, "size": len(contents[digest])} for digest in sorted(new)])
        return new, known, packed

    def _publish(
        self, writer: ChunkWriter, lists: Mapping[str, Sequence[Chunk]], fingerprint: bytes | None, db: sa.Connection
    ) -> None:
        writer.publish(db, lists)
        row = {"project": self.project, "condemned": False, "loose": False, "fingerprint": fingerprint}
        sizes = sorted((digest, sum(chunk.size for chunk in chunks)) for digest, chunks in lists.items())
        _INSERT_BLOB.run_each(db, [row | {"digest": digest, "size": size} for digest, size in sizes])

    def _pin(self, digests: Collection[str], db: sa.Connection) -> bool:
        """False while a collector is deleting one of these blobs: storing it now could be undone."""
        serialize(db, collection_lease(self.project), shared=True)
        wanted = {"of": self.project, "digests": sorted(digests)}
        if _FIND_CONDEMNED.all(db, wanted):
            if (lease := leases.claim(db, collection_lease(self.project))) is None:
                return False
            db.execute(_UNCONDEMN, wanted)  # Their collector died.
            lease.release(db)

        self.held = True
        pin = {"project": self.project, "writer": self._writer, "expires_at": time.time() + _PIN_SECONDS}
        _PIN.run_each(db, [pin | {"digest": digest} for digest in sorted(digests)])
        after_commit(db, partial(self._pinned.update, digests))
        return True

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            own = sa.update(schema.pins).where(schema.pins.c.writer == self._writer, schema.pins.c.expires_at > 0)
            with suppress(Unavailable):  # If this goes on for too long, `release` finds out.
                await self._catalog.execute(own.values(expires_at=time.time() + _PIN_SECONDS))

    def release(self, db: sa.Connection) -> None:
        """Call this in the transaction that records the refs: it saves a commit, and fails if a pin has been lost.

        The rows stay until the next collection starts: one that is under way may have read the refs too early.
        """
        if self.held:
            if len(self._pinned) > _EXPIRE.run(db, {"by": self._writer, "expires_at": 0}):
                raise Unavailable(
                    "The request paused for too long, and its files are gone. Try again.", code="lease_lost"
                )
            after_commit(db, self._reset)

    async def aclose(self) -> None:
        if self._renewal:
            self._renewal.cancel()
        if self.held:
            with suppress(Unavailable):  # The pins expire anyway.
                await self._catalog.write(self.release)

    def _reset(self) -> None:
        self.held = False
        self._stored.clear()
        self._pinned.clear()
        self._writer = self._packs.new_writer()


def _insert_loose(db: sa.Connection) -> sa.Insert:
    """Another writer may have packed the blob just now. Its row must still show the object that this one stores."""
    return insert(db, schema.blobs).on_conflict_do_update(schema.blobs.primary_key, set_={"loose": sa.true()})


_WANTED = sa.and_(
    schema.blobs.c.project == sa.bindparam("of"), schema.blobs.c.digest.in_(sa.bindparam("digests", expanding=True))
)
_CONDEMNED = _WANTED & schema.blobs.c.condemned
_RECORDED = Prepared(sa.select(schema.blobs.c.digest, schema.blobs.c.loose).where(_WANTED))
_FIND_CONDEMNED = Prepared(sa.select(schema.blobs.c.digest).where(_CONDEMNED))
_INSERT_LOOSE = Prepared(_insert_loose)
_UNCONDEMN = sa.update(schema.blobs).where(_CONDEMNED).values(condemned=False)
_PIN = insert_missing(schema.pins)
_INSERT_BLOB = insert_missing(schema.blobs)
_EXPIRE = Prepared(sa.update(schema.pins).where(schema.pins.c.writer == sa.bindparam("by")))

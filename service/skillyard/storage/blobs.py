"""A project's blobs, as the rest of the service sees them: asynchronous, and verified as they are read."""

import asyncio
import math
from collections.abc import AsyncGenerator, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, aclosing, closing
from functools import partial

import sqlalchemy as sa

from skillyard.storage import schema
from skillyard.storage.blobstore import READ_BYTES, BlobStore, Reader, altered, missing
from skillyard.storage.catalog import Catalog
from skillyard.storage.checksums import Fingerprinter
from skillyard.storage.digests import Blob, Hasher, digest_of, is_digest
from skillyard.storage.leases import Lease
from skillyard.storage.packs import index
from skillyard.storage.packs.format import decode
from skillyard.storage.packs.reader import ChunkReader
from skillyard.storage.packs.store import Packs
from skillyard.storage.pins import Pins
from skillyard.storage.prepared import Prepared
from skillyard_workers.cancellation import uninterrupted

_BATCH = 500

_ROW = (schema.blobs.c.project == sa.bindparam("project")) & (schema.blobs.c.digest == sa.bindparam("digest"))
_SIZE = Prepared(sa.select(schema.blobs.c.size).where(_ROW, ~schema.blobs.c.condemned))
_RECORDED = Prepared(sa.select(schema.blobs.c.size, schema.blobs.c.fingerprint).where(_ROW))


class Blobs:
    def __init__(self, catalog: Catalog, store: BlobStore, process: str) -> None:
        self.store = store
        self._process = process
        self._catalog = catalog

    def packs(self, project: str) -> Packs:
        return Packs(project, self._catalog, self.store, self._process)

    def pinned(self, project: str, *, mend: bool = True) -> AbstractAsyncContextManager[Pins]:
        """With `mend`, content that is in a pack already is read back, and stored again if it is damaged there."""
        return aclosing(Pins(self.packs(project), mend=mend))

    async def remove(self, project: str, lease: Lease, condemned: Sequence[str]) -> None:
        """Delete the bytes and the rows of blobs that the holder of the collection lease has condemned.

        What they had in packs stays there until `Packs.sweep`.
        """

        row = schema.blobs.c

        def delete_rows(digests: Sequence[str], db: sa.Connection) -> None:
            lease.renew(db)
            index.drop_lists(db, project, digests)
            db.execute(sa.delete(schema.blobs).where(row.project == project, row.digest.in_(digests)))

        for start in range(0, len(condemned), _BATCH):
            batch = condemned[start : start + _BATCH]
            query = sa.select(row.digest).where(row.project == project, row.digest.in_(batch), row.loose)
            if loose := [each.digest for each in await self._catalog.rows(query)]:
                # A deletion that outlasted the lease could undo a writer's work.
                await uninterrupted(asyncio.to_thread(self.store.delete, project, loose))
            await self._catalog.write(partial(delete_rows, batch))

    async def size(self, project: str, digest: str) -> int | None:
        """None if the project has no such blob, or if `digest` is not a digest at all."""
        if not is_digest(digest):
            return None
        row = await self._catalog.read(lambda db: _SIZE.first(db, {"project": project, "digest": digest}))
        return None if row is None else int(row[0])

    async def missing(self, project: str, digests: Collection[str]) -> set[str]:
        """Those of these digests that the project does not have."""
        row = schema.blobs.c
        found = await self._catalog.rows(sa.select(row.digest).where(row.project == project, row.digest.in_(digests)))
        return set(digests) - {each.digest for each in found}

    async def drafted(self, project: str, digests: Collection[str]) -> set[str]:
        """Those that share chunks with an unfinished write. It has no pin on them, as it knows no digest yet."""
        return await self._catalog.read(lambda db: index.drafted(db, project, digests))

    async def stored_bytes(self, project: str) -> int:
        """What the project takes in the store: shared chunks count once, and compressed ones at their stored size."""
        row, pack = schema.blobs.c, schema.packs.c
        loose = sa.select(sa.func.sum(row.size)).where(row.project == project, schema.IS_LOOSE)
        packed = sa.select(sa.func.sum(pack.size)).where(pack.project == project)
        return await self._catalog.read(lambda db: sum(int(db.scalar(query) or 0) for query in (loose, packed)))

    async def read(self, project: str, digest: str) -> bytes:
        return await asyncio.to_thread(self.read_blocking, project, digest)

    def read_blocking(self, project: str, digest: str) -> bytes:
        return _read_whole(digest, self.open(project, digest))

    def read_many_blocking(self, project: str, digests: Collection[str]) -> dict[str, bytes]:
        """Small blobs, by digest. Those that lie together in a pack take one request."""
        if not digests:
            return {}
        packs = self.packs(project)
        lists = packs.query(lambda db: index.lists(db, project, digests))
        stored = packs.fetch(packs.locate(pages[0].ids[0] for pages in lists.values()).values())
        found = {digest_of(content): content for each in stored if (content := decode(*each)) is not None}

        def read_other(digest: str) -> bytes:
            """It is loose, or has several chunks, or is damaged and fails now with the reason."""
            return _read_whole(digest, self._open(project, digest, lists.get(digest), 0, None))

        others = [digest for digest in digests if digest not in found]
        with ThreadPoolExecutor(self.store.parallel_reads) as pool:
            found.update(zip(others, (pool.map if self.store.remote else map)(read_other, others), strict=True))
        return {digest: found[digest] for digest in digests}

    async def in_stored_order(self, project: str, digests: Collection[str]) -> list[str]:
        """The order in which `read_many_blocking` takes the fewest requests, when it is given a batch at a time."""

        def sort(db: sa.Connection) -> list[str]:
            first = {digest: pages[0].ids[0] for digest, pages in index.lists(db, project, digests).items()}
            places = {
                id: (each.pack or "", each.start) for id, each in index.locate(db, project, first.values()).items()
            }
            return sorted(digests, key=lambda digest: places.get(first.get(digest, ""), ("", 0)))

        return await self._catalog.read(sort)

    async def stream(self, project: str, digest: str, start: int = 0) -> AsyncGenerator[bytes]:
        """The bytes from `start` to the end. The last chunk is held back until the whole blob has been verified."""
        row = await self._catalog.read(lambda db: _RECORDED.first(db, {"project": project, "digest": digest}))
        size, fingerprint = row or (math.inf, None)
        checksum = Fingerprinter(fingerprint) if fingerprint else Hasher()
        last_chunk, seen = b"", 0
        async with aclosing(self._chunks(project, digest, 0, None)) as chunks:
            async for chunk in chunks:
                if (seen := seen + len(chunk)) > size:  # A client stops at `size`, so fail before then.
                    raise altered(digest)
                checksum.update(chunk)
                if last_chunk:
                    yield last_chunk
                last_chunk, start = chunk[start:], max(0, start - len(chunk))
        if checksum.result() != (fingerprint or Blob(digest, seen)):
            raise altered(digest)
        if last_chunk:
            yield last_chunk

    async def stream_part(self, project: str, digest: str, start: int, length: int) -> AsyncGenerator[bytes]:
        """Some of a blob's bytes. Chunks are verified. A loose blob is not, since that would mean reading it all."""
        async with aclosing(self._chunks(project, digest, start, length)) as chunks:
            while length:
                if not (chunk := (await anext(chunks, b""))[:length]):
                    raise altered(digest)
                length -= len(chunk)
                yield chunk

    async def _chunks(self, project: str, digest: str, start: int, length: int | None) -> AsyncGenerator[bytes]:
        """Bytes in the page cache are read on the event loop: a thread would double the time."""
        reader = await asyncio.to_thread(self.open, project, digest, start, length)
        size = min(length or READ_BYTES, READ_BYTES)
        reading: asyncio.Future[bytes] | None = None

        def close(last_read: asyncio.Future[bytes]) -> None:
            last_read.exception()  # Retrieved, so that asyncio does not log it.
            reader.close()

        try:
            while True:
                if chunk := reader.read_ready(size):
                    await asyncio.sleep(0)
                else:
                    reading = asyncio.get_running_loop().run_in_executor(None, reader.read, size)
                    if not (chunk := await asyncio.shield(reading)):
                        return
                yield chunk
        finally:
            if reading:
                reading.add_done_callback(close)
            else:
                reader.close()

    def open(self, project: str, digest: str, start: int = 0, length: int | None = None) -> Reader:
        """The stored bytes, unverified. Blocks. This and the reader raise `Damaged` for what they cannot find."""
        lists = self.packs(project).query(lambda db: index.lists(db, project, [digest]))
        return self._open(project, digest, lists.get(digest), start, length)

    def _open(
        self, project: str, digest: str, pages: list[index.Page] | None, start: int, length: int | None
    ) -> Reader:
        if pages:
            return ChunkReader(self.packs(project), digest, pages, start, length)
        if (reader := self.store.open(project, digest, start, length)) is None:
            raise missing(digest)
        return reader


def _read_whole(digest: str, reader: Reader) -> bytes:
    with closing(reader):
        content = b"".join(iter(lambda: reader.read(READ_BYTES), b""))
    if digest_of(content) != digest:
        raise altered(digest)
    return content

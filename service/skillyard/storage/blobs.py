"""A project's blobs, as the rest of the service sees them: asynchronous, and verified as they are read."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import aclosing, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from skillyard.errors import Damaged, Unavailable
from skillyard.storage import schema
from skillyard.storage.blobstore import BlobStore, Reader
from skillyard.storage.catalog import Catalog
from skillyard.storage.checksums import Fingerprinter
from skillyard.storage.digests import Blob, Hasher, digest_of, is_digest
from skillyard.storage.leases import Lease
from skillyard.storage.pins import Pins
from skillyard.storage.prepared import Prepared

CHUNK_BYTES = 1 << 20

_ROW = (schema.blobs.c.project == sa.bindparam("project")) & (schema.blobs.c.digest == sa.bindparam("digest"))
_SIZE = Prepared(sa.select(schema.blobs.c.size).where(_ROW, ~schema.blobs.c.condemned))
_RECORDED = Prepared(sa.select(schema.blobs.c.size, schema.blobs.c.fingerprint).where(_ROW))


class Blobs:
    def __init__(self, catalog: Catalog, store: BlobStore, scratch: Path) -> None:
        self.store = store
        self._catalog = catalog
        self._scratch = scratch

    @asynccontextmanager
    async def pinned(self, project: str) -> AsyncIterator[Pins]:
        pins = Pins(project, self._catalog, self.store, self._scratch)
        try:
            yield pins
        finally:
            if pins.held:
                with suppress(Unavailable):  # The pins expire anyway.
                    await self._catalog.write(pins.release)

    async def remove(self, project: str, lease: Lease, condemned: Sequence[str]) -> None:
        """Delete the bytes and the rows of blobs that the holder of the collection lease has condemned.

        Call it once in each pass, even with none: it also finishes what an interrupted call began. Pass all of them
        together, since blobs may share a stored object, which is then rewritten once.
        """

        def delete_rows(digests: Sequence[str], db: sa.Connection) -> None:
            lease.renew(db)
            row = schema.blobs.c
            db.execute(sa.delete(schema.blobs).where(row.project == project, row.digest.in_(digests)))

        for start in range(0, len(condemned), 500):
            batch = condemned[start : start + 500]
            await asyncio.to_thread(self.store.delete, project, batch)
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

    async def stored_bytes(self, project: str) -> int:
        query = sa.select(sa.func.sum(schema.blobs.c.size)).where(schema.blobs.c.project == project)
        return int(await self._catalog.read(lambda db: db.scalar(query)) or 0)

    async def read(self, project: str, digest: str) -> bytes:
        return await asyncio.to_thread(self.read_blocking, project, digest)

    def read_blocking(self, project: str, digest: str) -> bytes:
        with closing(self._open(project, digest, 0)) as reader:
            content = b"".join(iter(lambda: reader.read(CHUNK_BYTES), b""))
        if digest_of(content) != digest:
            raise _corrupt(digest)
        return content

    async def stream(self, project: str, digest: str, start: int = 0) -> AsyncGenerator[bytes]:
        """The bytes from `start` to the end. The last chunk is held back until the whole blob has been verified."""
        row = await self._catalog.read(lambda db: _RECORDED.first(db, {"project": project, "digest": digest}))
        size, fingerprint = row or (math.inf, None)
        checksum = Fingerprinter(fingerprint) if fingerprint else Hasher()
        last_chunk, seen = b"", 0
        async with aclosing(self._chunks(project, digest, 0, CHUNK_BYTES)) as chunks:
            async for chunk in chunks:
                if (seen := seen + len(chunk)) > size:  # A client stops at `size`, so fail before then.
                    raise _corrupt(digest)
                checksum.update(chunk)
                if last_chunk:
                    yield last_chunk
                last_chunk, start = chunk[start:], max(0, start - len(chunk))
        if checksum.result() != (fingerprint or Blob(digest, seen)):
            raise _corrupt(digest)
        if last_chunk:
            yield last_chunk

    async def stream_part(self, project: str, digest: str, start: int, length: int) -> AsyncGenerator[bytes]:
        """Some of a blob's bytes. They are not verified, since that would mean reading the rest."""
        async with aclosing(self._chunks(project, digest, start, min(length, CHUNK_BYTES))) as chunks:
            while length:
                if not (chunk := (await anext(chunks, b""))[:length]):
                    raise _corrupt(digest)
                length -= len(chunk)
                yield chunk

    async def _chunks(self, project: str, digest: str, start: int, size: int) -> AsyncGenerator[bytes]:
        """Bytes in the page cache are read on the event loop: a thread would double the time."""
        reader = await asyncio.to_thread(self._open, project, digest, start)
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

    def _open(self, project: str, digest: str, start: int) -> Reader:
        reader = self.store.open(project, digest, start)
        if reader is None:
            raise Damaged(
                f"Blob {digest} is missing from the store. Run `skillyard check`.", code="blob_missing", retry=False
            )
        return reader


def _corrupt(digest: str) -> Damaged:
    return Damaged(
        f"The stored bytes of {digest} do not match their digest. Run `skillyard check`.",
        code="blob_damaged",
        retry=False,
    )

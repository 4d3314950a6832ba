"""A project's blobs, as the rest of the service sees them: asynchronous, and verified as they are read."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import sqlalchemy as sa

from skillyard.errors import Damaged, Unavailable
from skillyard.storage import schema
from skillyard.storage.blobstore import BlobStore, Reader
from skillyard.storage.catalog import Catalog
from skillyard.storage.digests import digest_of, is_digest
from skillyard.storage.pins import Pins

CHUNK_BYTES = 1 << 20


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
                with suppress(Unavailable):  # They run out by themselves.
                    await self._catalog.write(pins.release)

    async def size(self, project: str, digest: str) -> int | None:
        """None if the project has no such blob, or if `digest` is not a digest at all."""
        if not is_digest(digest):
            return None
        blobs = schema.blobs.c
        query = sa.select(blobs.size).where(blobs.project == project, blobs.digest == digest, ~blobs.condemned)
        row = await self._catalog.row(query)
        return None if row is None else int(row.size)

    async def stored_bytes(self, project: str) -> int:
        query = sa.select(sa.func.sum(schema.blobs.c.size)).where(schema.blobs.c.project == project)
        return int(await self._catalog.read(lambda db: db.scalar(query)) or 0)

    async def read(self, project: str, digest: str) -> bytes:
        return await asyncio.to_thread(self.read_blocking, project, digest)

    def read_blocking(self, project: str, digest: str) -> bytes:
        with closing(self._open(project, digest, 0)) as reader:
            content = b"".join(iter(lambda: reader.read(CHUNK_BYTES), b""))
        if digest_of(content) != digest:
            raise _altered(digest)
        return content

    async def stream(self, project: str, digest: str, start: int = 0) -> AsyncGenerator[bytes]:
        """The bytes from `start` to the end. The last chunk is held back until the whole blob has been verified."""
        checksum = hashlib.sha256()
        reader = await asyncio.to_thread(self._open, project, digest, 0)

        def next_chunk() -> bytes:
            chunk = reader.read(CHUNK_BYTES)
            checksum.update(chunk)
            return chunk

        def close(last_read: asyncio.Future[bytes]) -> None:
            last_read.exception()  # Nobody is left to tell, and asyncio would log it.
            reader.close()

        held = b""
        ahead = asyncio.get_running_loop().run_in_executor(None, next_chunk)
        try:
            while chunk := await asyncio.shield(ahead):
                ahead = asyncio.get_running_loop().run_in_executor(None, next_chunk)
                if held:
                    yield held
                held, start = chunk[start:], max(0, start - len(chunk))
        finally:
            ahead.add_done_callback(close)
        if f"sha256:{checksum.hexdigest()}" != digest:
            raise _altered(digest)
        if held:
            yield held

    async def stream_part(self, project: str, digest: str, start: int, length: int) -> AsyncGenerator[bytes]:
        """Some of a blob's bytes. A part cannot be verified without reading the rest, and is not."""
        with closing(await asyncio.to_thread(self._open, project, digest, start)) as reader:
            while length:
                chunk = await asyncio.to_thread(reader.read, min(length, CHUNK_BYTES))
                if not chunk:
                    raise _altered(digest)
                length -= len(chunk)
                yield chunk

    def _open(self, project: str, digest: str, start: int) -> Reader:
        reader = self.store.open(project, digest, start)
        if reader is None:
            raise Damaged(
                f"Blob {digest} is missing from the store. Run `skillyard check`.", code="blob_missing", retry=False
            )
        return reader


def _altered(digest: str) -> Damaged:
    return Damaged(
        f"The stored bytes of {digest} do not match their digest. Run `skillyard check`.",
        code="blob_damaged",
        retry=False,
    )

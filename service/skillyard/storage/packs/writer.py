"""Storing the chunks that a project does not have yet."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

import sqlalchemy as sa

from skillyard.errors import Unavailable
from skillyard.fairness import give_way
from skillyard.storage.catalog import after_commit
from skillyard.storage.checksums import Checksummer
from skillyard.storage.packs import index
from skillyard.storage.packs.format import Buffer, Chunk, Compressor, cut, decode, id_of
from skillyard.storage.packs.store import NewPack, Packs
from skillyard.storage.pieces import segments

_PARALLEL_PACKS = 2
_PARALLEL_SEGMENTS = 4


class ChunkWriter:
    """Call `add`, then `flush`, then `publish`. Until then, a draft protects the chunks from collection."""

    def __init__(self, packs: Packs, keep_seconds: float, *, mend: bool, compress_bytes: float) -> None:
        """With `mend`, a chunk that is stored already is read back, and replaced if it is damaged.

        Only the first `compress_bytes` of new chunks are compressed.
        """
        self._packs = packs
        self._keep_seconds = keep_seconds
        self._mend = mend
        self._compress_bytes = compress_bytes
        self._draft = index.DRAFT + packs.new_writer()
        self._drafted = 0
        self._expires_at = 0.0
        self._seen: set[str] = set()
        self._pack = NewPack()
        self._writing: deque[asyncio.Task[None]] = deque()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # Not cancelled: a pack that reached the store after its row had gone would never be deleted.
        await asyncio.shield(asyncio.gather(*self._writing, return_exceptions=True))
        if self._drafted:
            with suppress(Unavailable):  # The draft expires anyway.
                await self._packs.catalog.write(lambda db: index.drop_lists(db, self._packs.project, [self._draft]))

    async def add(self, pieces: Sequence[Buffer]) -> list[Chunk]:
        """Makes each piece a chunk. They are all held in memory, so pass a few MiB at a time."""
        return await self._add(await asyncio.to_thread(_chunks_of, pieces), pieces)

    async def _add(self, wanted: list[Chunk], pieces: Sequence[Buffer]) -> list[Chunk]:
        page, expires_at = self._drafted, time.time() + self._keep_seconds
        self._drafted, self._expires_at = page + len(wanted), expires_at
        found = await self._packs.catalog.write(
            lambda db: index.extend_draft(db, self._packs.project, self._draft, page, wanted, expires_at), flush=False
        )
        unseen = {chunk.id: piece for chunk, piece in zip(wanted, pieces, strict=True) if chunk.id not in self._seen}
        self._seen.update(unseen)
        stored = [found[id] for id in unseen if found[id].pack]
        if self._mend or len(stored) < len(unseen):
            await asyncio.to_thread(self._pack_all_but, stored, unseen)
        if self._pack.is_full:
            await self._write_pack(leave=_PARALLEL_PACKS - 1)
        return wanted

    async def add_stream(self, content: AsyncIterable[bytes], checksummer: Checksummer) -> list[Chunk]:
        """Cuts a large blob into chunks. While a segment arrives, those before it are hashed, cut and added.

        Hashing and cutting each have a thread of their own, which goes from one segment straight to the next. Waking
        a pool's thread for each segment would take a sixth longer.
        """
        listed: list[Chunk] = []
        rest = b""
        in_thread = asyncio.get_running_loop().run_in_executor

        def update(segment: list[bytes]) -> None:
            for piece in segment:
                checksummer.update(piece)
                give_way()

        def split(segment: list[bytes]) -> tuple[list[Chunk], list[memoryview]]:
            nonlocal rest
            # The last piece ends where the segment does, not where the content says, so it is cut again with the next.
            *pieces, last = cut(b"".join([rest, *segment]))
            rest = bytes(last)
            return _chunks_of(pieces), pieces

        async def add(segment: list[bytes], earlier: list[asyncio.Task[None]]) -> None:
            hashed = in_thread(hashing, update, segment)
            wanted, pieces = await in_thread(cutting, split, segment)
            await asyncio.gather(*earlier)
            if wanted:
                listed.extend(await self._add(wanted, pieces))
            await hashed

        adding: deque[asyncio.Task[None]] = deque()
        with ThreadPoolExecutor(1, "hash") as hashing, ThreadPoolExecutor(1, "cut") as cutting:
            try:
                async for segment in segments(content):
                    adding.append(asyncio.create_task(add(segment, list(adding))))
                    await _finish(adding, leave=_PARALLEL_SEGMENTS - 1)
                await _finish(adding, leave=0)
            finally:
                await asyncio.gather(*adding, return_exceptions=True)
        return listed + await self.add([rest])

    async def flush(self) -> None:
        """Makes every chunk durable."""
        await self._write_pack(leave=0)

    def publish(self, db: sa.Connection, contents: Mapping[str, Sequence[Chunk]]) -> None:
        """Records which of the added chunks make up each of these blobs."""
        index.publish(db, self._packs.project, self._draft, contents, self._drafted)
        after_commit(db, self._forget_draft)

    def _forget_draft(self) -> None:
        self._drafted = 0

    def _pack_all_but(self, stored: Sequence[Chunk], pieces: Mapping[str, Buffer]) -> None:
        if self._mend:
            stored = [chunk for chunk, found in self._packs.fetch(stored) if decode(chunk, found) is not None]
        sound = {chunk.id for chunk in stored}
        compress = Compressor().compress
        for id, piece in pieces.items():
            if id not in sound:
                self._pack.add(id, compress(piece) if self._compress_bytes > 0 else bytes(piece))
                self._compress_bytes -= len(piece)

    async def _write_pack(self, leave: int) -> None:
        """Starts to write the open pack, and waits until at most `leave` are under way."""
        if self._pack.moves:
            self._writing.append(asyncio.create_task(self._packs.write(self._pack, self._expires_at)))
            self._pack = NewPack()
        await _finish(self._writing, leave)


async def _finish(tasks: deque[asyncio.Task[None]], leave: int) -> None:
    """Waits for the oldest tasks until `leave` remain. A cancellation does not reach them."""
    while len(tasks) > leave:
        await asyncio.shield(tasks[0])
        tasks.popleft()


def _chunks_of(pieces: Sequence[Buffer]) -> list[Chunk]:
    return [Chunk(id_of(piece), len(piece)) for piece in pieces]

"""Packs in the blob store: writing one, reading chunks from them, and replacing those that hold dead bytes."""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

import sqlalchemy as sa

from skillyard.errors import Unavailable
from skillyard.storage.blobstore import BlobStore, Reader
from skillyard.storage.catalog import Catalog
from skillyard.storage.digests import digest_of
from skillyard.storage.leases import Lease
from skillyard.storage.packs import index
from skillyard.storage.packs.format import PACK_BYTES, Chunk, new_header
from skillyard_workers.cancellation import uninterrupted

T = TypeVar("T")

# Reading through a gap of this size is quicker than another request.
_GAP_BYTES = 256 << 10
# Long past, so the next collector removes a dead one's pack at once: it may hold copies of what is erased next.
_DUE_AT_ONCE = index.RETIRED + 1


def packs_of(project: str) -> str:
    """Where a project's packs are in the blob store. No project's name has a slash."""
    return f"{project}/packs"


class NewPack:
    def __init__(self) -> None:
        self.parts = [new_header()]
        self.size = len(self.parts[0])
        self.moves: list[index.Move] = []

    def add(self, id: str, stored: bytes, only_from: str | None = None) -> None:
        self.moves.append(index.Move(id, self.size, len(stored), only_from))
        self.parts.append(stored)
        self.size += len(stored)

    @property
    def is_full(self) -> bool:
        return self.size >= PACK_BYTES

    def seal(self) -> tuple[str, bytes]:
        content = b"".join(self.parts)
        self.parts.clear()
        return digest_of(content), content


class Packs:
    """One project's packs. The methods that are not coroutines block."""

    def __init__(self, project: str, catalog: Catalog, store: BlobStore, process: str) -> None:
        self.project = project
        self.catalog = catalog
        self.store = store
        self._process = process
        self._folder = packs_of(project)

    def new_writer(self) -> str:
        """A name for pins or a draft. It begins with this process's, by which they are found after a crash."""
        return f"{self._process}:{secrets.token_hex(16)}"

    def query(self, work: Callable[[sa.Connection], T]) -> T:
        return self.catalog.transact(work, writes=False)

    def locate(self, ids: Iterable[str]) -> dict[str, Chunk]:
        return self.query(lambda db: index.locate(db, self.project, ids))

    def open(self, pack: str | None, start: int = 0, length: int | None = None) -> Reader | None:
        return self.store.open(self._folder, pack, start, length) if pack else None

    def read(self, pack: str | None, start: int = 0, length: int | None = None) -> bytes | None:
        """None if there is no such pack."""
        if (reader := self.open(pack, start, length)) is None:
            return None
        parts, size = [], 0
        with closing(reader):
            while size != length and (part := reader.read(length - size if length else PACK_BYTES)):
                parts.append(part)
                size += len(part)
        return b"".join(parts)

    def fetch(self, wanted: Iterable[Chunk]) -> Iterator[tuple[Chunk, bytes]]:
        """Each chunk's stored bytes, unverified. Follows one that collection has moved, and leaves out a lost one."""
        pending = set(wanted)
        while pending:
            missed: set[Chunk] = set()
            for run in _runs(pending):
                first, end = run[0].start, max(chunk.start + chunk.length for chunk in run)
                if (span := self.read(run[0].pack, first, end - first)) is None:
                    missed.update(run)
                else:
                    yield from ((chunk, span[(at := chunk.start - first) : at + chunk.length]) for chunk in run)
            pending = set(self.locate(chunk.id for chunk in missed).values()) - missed if missed else set()

    async def write(self, pack: NewPack, retire_at: float) -> None:
        """Stores the pack, and moves its chunks there. If this process dies first, the pack goes at `retire_at`."""
        digest, content = await asyncio.to_thread(pack.seal)

        def record(when: float, db: sa.Connection) -> None:
            index.record_pack(db, self.project, digest, pack.size, when)

        await self.catalog.write(partial(record, retire_at))
        try:
            await asyncio.to_thread(self.store.put, self._folder, digest, content)
            await self.catalog.write(lambda db: index.place(db, self.project, digest, pack.moves))
        except Exception:
            with suppress(Unavailable):
                await self.catalog.write(partial(record, index.RETIRED))
            raise

    async def sweep(self, lease: Lease) -> None:
        """Deletes every retired pack, after moving out the chunks that are still in use. Needs the collection lease.

        If a pack cannot be read, this fails after it has dealt with all others: that pack still holds erased bytes.
        """
        due = await self.catalog.write(lambda db: index.retire_due(db, self.project))
        in_use = await self.catalog.read(lambda db: {pack for pack in due if index.chunks_in(db, self.project, pack)})
        # These go first, since on a full disk they make room for the others.
        await self._delete(lease, [pack for pack in due if pack not in in_use])
        new, emptied = NewPack(), list[str]()
        unreadable: dict[str, Unavailable] = {}
        for pack in in_use:
            try:
                content = await asyncio.to_thread(self.read, pack)
            except Unavailable as error:
                unreadable[pack] = error
                continue
            if content is None:  # A missing pack keeps its chunks, so that a copy from a back-up mends them.
                continue
            for chunk in await self._chunks_within(pack, len(content)):
                new.add(chunk.id, content[chunk.start : chunk.start + chunk.length], only_from=pack)
                if new.is_full:
                    await self._replace(lease, emptied, new)
                    new, emptied = NewPack(), []
            emptied.append(pack)
        await self._replace(lease, emptied, new)
        if unreadable:
            pack, cause = unreadable.popitem()
            message = f"Pack {pack} cannot be read, so deleted bytes remain in it. {cause.message}"
            raise Unavailable(message, code=cause.code) from cause

    async def _chunks_within(self, pack: str, size: int) -> list[Chunk]:
        """If the pack has been cut short, the chunks past its end are recorded as lost."""
        chunks = await self.catalog.read(lambda db: index.chunks_in(db, self.project, pack))
        if lost := [chunk for chunk in chunks if chunk.start + chunk.length > size]:
            await self.catalog.write(lambda db: index.mark_lost(db, self.project, lost))
        return [chunk for chunk in chunks if chunk.start + chunk.length <= size]

    async def _replace(self, lease: Lease, emptied: Sequence[str], new: NewPack) -> None:
        if new.moves:
            await uninterrupted(self.write(new, _DUE_AT_ONCE))  # The next collector would not wait for it.
        await self._delete(lease, emptied)

    async def _delete(self, lease: Lease, digests: Sequence[str]) -> None:
        if digests:
            await self.catalog.write(lease.renew)  # A back-up that holds the lease now may need them.
            await uninterrupted(asyncio.to_thread(self.store.delete, self._folder, digests))
            await self.catalog.write(lambda db: index.forget_packs(db, self.project, digests))


def _runs(chunks: Iterable[Chunk]) -> list[list[Chunk]]:
    """Groups the chunks that lie close together in one pack."""
    runs: list[list[Chunk]] = []
    for chunk in sorted(chunks, key=lambda chunk: (chunk.pack or "", chunk.start)):
        if runs and (last := runs[-1][-1]).pack == chunk.pack and chunk.start - last.start - last.length <= _GAP_BYTES:
            runs[-1].append(chunk)
        else:
            runs.append([chunk])
    return runs

"""Reading a blob from its chunks."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from skillyard.storage.blobstore import MemoryReader, Reader, altered, missing
from skillyard.storage.packs.format import PACK_BYTES, Chunk, decode
from skillyard.storage.packs.index import Page
from skillyard.storage.packs.store import Packs

_UNPACK_BYTES = PACK_BYTES // 2


class ChunkReader:
    """A `Reader`. Uncompressed chunks that lie side by side are passed on as one piece, for the caller to verify.

    The caller cannot verify a part of a blob, so with a `length`, every chunk is checked against its id.
    """

    def __init__(self, packs: Packs, digest: str, pages: Sequence[Page], start: int, length: int | None) -> None:
        self._packs = packs
        self._digest = digest
        self._caller_verifies = length is None
        self._pieces = self._open_pieces(pages, start, float("inf") if length is None else start + length)
        self._piece: Reader = MemoryReader()
        self._left = 0

    def read(self, size: int, /) -> bytes:
        if not self._left:
            self._piece.close()
            self._piece, self._left = next(self._pieces, (MemoryReader(), 0))
        content = self._piece.read(min(size, self._left))
        if self._left and not content:
            raise altered(self._digest)
        self._left -= len(content)
        return content

    def read_ready(self, size: int, /) -> bytes:
        content = self._piece.read_ready(min(size, self._left)) if self._left else b""
        self._left -= len(content)
        return content

    def close(self) -> None:
        self._piece.close()

    def _open_pieces(self, pages: Sequence[Page], start: int, end: float) -> Iterator[tuple[Reader, int]]:
        """Readers for the bytes from `start` to at least `end`, each with how many to take from it."""
        for page in pages[max(0, bisect_right(pages, start, key=lambda page: page.start) - 1) :]:
            if (offset := page.start) >= end:
                return
            found, wanted, skip = self._packs.locate(page.ids), [], 0
            for id in page.ids:
                if id not in found:
                    raise missing(self._digest)
                if offset < end and start < offset + found[id].size:
                    wanted.append(found[id])
                    skip = max(skip, start - offset)
                offset += found[id].size
            for run in _runs(wanted):
                yield self._open_run(run, skip), sum(chunk.size for chunk in run) - skip
                skip = 0

    def _open_run(self, run: Sequence[Chunk], skip: int) -> Reader:
        first, size = run[0], sum(chunk.size for chunk in run)
        as_stored = self._caller_verifies and _is_plain(first)
        if as_stored and (reader := self._packs.open(first.pack, first.start + skip, size - skip)):
            return reader
        contents = {chunk.id: decode(chunk, stored) for chunk, stored in self._packs.fetch(run)}
        unpacked = MemoryReader(b"".join(self._content(contents, chunk) for chunk in run))
        unpacked.seek(skip)
        return unpacked

    def _content(self, contents: dict[str, bytes | None], chunk: Chunk) -> bytes:
        if chunk.id not in contents:
            raise missing(self._digest)
        if (content := contents[chunk.id]) is None:
            raise altered(self._digest)
        return content


def _is_plain(chunk: Chunk) -> bool:
    return chunk.length == chunk.size


def _runs(chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
    """A run is plain chunks that follow each other in one pack, or a few MiB that begin with a compressed one."""
    run: list[Chunk] = []
    size = 0
    for chunk in chunks:
        if run and not (_follows(run[-1], chunk) if _is_plain(run[0]) else size < _UNPACK_BYTES):
            yield run
            run, size = [], 0
        run.append(chunk)
        size += chunk.size
    if run:
        yield run


def _follows(before: Chunk, chunk: Chunk) -> bool:
    return _is_plain(chunk) and (chunk.pack, chunk.start) == (before.pack, before.start + before.length)

"""Regrouping content on its way into the store, so that memory stays bounded and each step has enough to do."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from skillyard.storage.checksums import LARGE_BYTES

T = TypeVar("T")

# Even with a chunk carried over, this stays under the size from which the server's malloc maps fresh memory each time.
SEGMENT_BYTES = 3 << 20


async def whole_if_small(pieces: AsyncIterable[bytes]) -> bytes | AsyncIterator[bytes]:
    """The content itself if it is no large blob, and otherwise a stream of all of it."""
    rest, first = aiter(pieces), bytearray()

    async def again() -> AsyncIterator[bytes]:
        yield bytes(first)
        async for piece in rest:
            yield piece

    async for piece in rest:
        first += piece
        if len(first) >= LARGE_BYTES:
            return again()
    return bytes(first)


async def stream_of(content: bytes | Path) -> AsyncIterator[bytes]:
    if isinstance(content, bytes):
        for start in range(0, len(content), SEGMENT_BYTES):
            yield content[start : start + SEGMENT_BYTES]
    else:
        with content.open("rb") as file:
            while piece := await asyncio.to_thread(file.read, SEGMENT_BYTES):
                yield piece


async def segments(pieces: AsyncIterable[bytes]) -> AsyncIterator[list[bytes]]:
    """Groups of at least `SEGMENT_BYTES`, but for the last."""
    segment, size = [], 0
    async for piece in pieces:
        segment.append(piece)
        if (size := size + len(piece)) >= SEGMENT_BYTES:
            yield segment
            segment, size = [], 0
    if segment:
        yield segment


def groups(sized: Iterable[tuple[T, int]], max_bytes: int, max_items: int) -> Iterator[list[T]]:
    """A group ends with the item that fills it."""
    group, total = [], 0
    for item, size in sized:
        group.append(item)
        if (total := total + size) >= max_bytes or len(group) >= max_items:
            yield group
            group, total = [], 0
    if group:
        yield group

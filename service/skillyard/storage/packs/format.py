"""How bytes are cut into chunks, and how a chunk is named and stored."""

import secrets
from collections.abc import Iterable

import zstandard
from blake3 import blake3
from msgspec import Struct
from pyfastcdc import FastCDC

PACK_BYTES = 8 << 20
"""A pack is closed once it has this many."""

_ID_BYTES = 20
_ZSTD_LEVEL = 3

Buffer = bytes | memoryview


class Chunk(Struct, frozen=True, gc=False):
    """`size` counts its bytes, and `length` what they take in the pack. It is compressed if that is less."""

    id: str
    size: int
    pack: str | None = None
    start: int = 0
    length: int = 0


def cut(content: bytes) -> list[memoryview]:
    """Cuts where the content says, so that an insertion moves no later cut."""
    cutter = FastCDC(128 << 10, min_size=64 << 10, max_size=512 << 10, normalized_chunking=2)
    return [piece.data for piece in cutter.cut_buf(content)]


def id_of(content: Buffer) -> str:
    """Not SHA-256: every byte needs one pass of that for its blob's digest, and a second would double the time."""
    return blake3(content).hexdigest(_ID_BYTES)


def join_ids(ids: Iterable[str]) -> bytes:
    return bytes.fromhex("".join(ids))


def split_ids(page: bytes) -> list[str]:
    return page.hex(" ", -_ID_BYTES).split()


def new_header() -> bytes:
    """The random part gives each pack a name that no earlier one had, so deleting one never races writing another."""
    return f"skillyard-pack 1 {secrets.token_hex(16)}\n".encode()


class Compressor:
    """For one thread at a time. Setting Zstandard up again for each small file would take a quarter of the time."""

    def __init__(self) -> None:
        self._zstandard = zstandard.ZstdCompressor(_ZSTD_LEVEL)

    def compress(self, content: Buffer) -> bytes:
        """The content as it is, unless compression saves an eighth."""
        smaller = self._zstandard.compress(content)
        return smaller if len(smaller) < len(content) * 7 // 8 else bytes(content)


def decode(chunk: Chunk, stored: bytes) -> bytes | None:
    """The chunk's content, or None if what is stored is damaged."""
    if chunk.length < chunk.size:
        try:
            if zstandard.frame_content_size(stored) != chunk.size:  # Zstandard allocates what the frame claims.
                return None
            stored = zstandard.decompress(stored)
        except zstandard.ZstdError:
            return None
    return stored if len(stored) == chunk.size and id_of(stored) == chunk.id else None

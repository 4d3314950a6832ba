"""An archive as one stream. Reading never seeks back, and uses no name from the stream as a path unchecked."""

import gzip
import io
import shutil
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, cast

from msgspec import Struct

from skillyard.errors import TooLarge
from skillyard.portability.archive.layout import BLOB, BLOBS, DOCUMENT, Contents, blob_name, fault

_CHUNK_BYTES = 1 << 20
_MAX_ENTRIES = 2_000_000


class Limits(Struct, frozen=True):
    total_bytes: int = 1 << 50
    document_bytes: int = 4 << 30


def member(name: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size = size
    yield header.tobuf(tarfile.PAX_FORMAT)
    yield from chunks
    yield bytes(-size % tarfile.BLOCKSIZE)


def opening(documents: Mapping[str, bytes]) -> Iterator[bytes]:
    for name, content in documents.items():
        yield from member(name, len(content), [content])


def pack(documents: Mapping[str, bytes], root: Path, blobs: Iterable[str]) -> Iterator[bytes]:
    yield from opening(documents)
    for name in sorted(map(blob_name, blobs)):
        with (root / name).open("rb") as file:
            yield from member(name, (root / name).stat().st_size, iter(lambda: file.read(_CHUNK_BYTES), b""))
    yield bytes(2 * tarfile.BLOCKSIZE)


def unpack(source: io.BufferedReader, root: Path, limits: Limits, *, blobs: bool = True) -> Contents:
    """Blobs go below `root`. The documents, which hold the prompts, never touch the disk."""
    (root / BLOBS).mkdir(parents=True)
    documents: dict[str, bytes] = {}
    room = limits.document_bytes
    try:
        for name, size, content in _files(source, limits):
            if name in documents or (root / name).exists():
                raise fault(f"{name} is there twice")
            if DOCUMENT.fullmatch(name):
                if (room := room - size) < 0:
                    raise TooLarge(
                        f"The archive's logs and transcript are over {limits.document_bytes:,} bytes.",
                        code="archive_log_too_large",
                    )
                documents[name] = b"".join(iter(lambda: content.read(_CHUNK_BYTES), b""))  # noqa: B023
            elif blobs:
                with (root / name).open("xb") as file:
                    shutil.copyfileobj(content, file, _CHUNK_BYTES)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, IndexError, RecursionError) as error:
        raise fault(
            f"it is not a whole tar file ({str(error).splitlines()[0] if str(error) else 'cut short'})"
        ) from None
    return Contents(documents, root)


def _files(source: io.BufferedReader, limits: Limits) -> Iterator[tuple[str, int, IO[bytes]]]:
    """The members that the format knows. One wrapping folder is allowed, as `tar cf a.tar folder` makes."""
    stream = gzip.GzipFile(fileobj=source) if source.peek(2).startswith(b"\x1f\x8b") else source
    with tarfile.open(fileobj=cast(IO[bytes], _Forward(stream, limits.total_bytes)), mode="r:") as tar:
        for _ in range(_MAX_ENTRIES):
            if (found := tar.next()) is None:
                return
            tar.members.clear()  # type: ignore[attr-defined]
            if found.isdir():
                continue
            if not found.isreg() or found.issparse():
                raise fault(f"{found.name!r} is not a plain file")
            path = found.name.removeprefix("./")
            for name in (path, path.partition("/")[2]):
                if DOCUMENT.fullmatch(name) or BLOB.fullmatch(name):
                    yield name, found.size, cast(IO[bytes], tar.extractfile(found))
                    break
    raise TooLarge(f"The archive has over {_MAX_ENTRIES:,} entries.", code="archive_too_many_entries")


class _Forward:
    """What tarfile reads from. It would otherwise load an extended header of any size that the stream claims."""

    def __init__(self, stream: io.BufferedIOBase, limit: int) -> None:
        self._stream = stream
        self._limit = limit
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> int:
        if position < self._position:
            raise tarfile.ReadError("a header points backwards")
        while self._position < position and self.read(min(position - self._position, _CHUNK_BYTES)):
            pass
        return self._position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _CHUNK_BYTES:
            raise tarfile.ReadError("a header is too long")
        data = self._stream.read(size)
        self._position += len(data)
        if self._position > self._limit:
            raise TooLarge(f"The archive unpacks to over {self._limit:,} bytes.", code="archive_too_large")
        return data

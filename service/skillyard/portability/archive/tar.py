"""An archive as one stream. Reading never seeks back, and uses no name from the stream as a path unchecked."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from skillyard.errors import TooLarge
from skillyard.portability.archive.layout import BLOB, BLOBS, DOCUMENT, Contents, blob_name, invalid
from skillyard.sizes import format_size
from skillyard.skills.tars import TarStream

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


def document_members(documents: Mapping[str, bytes]) -> Iterator[bytes]:
    for name, content in documents.items():
        yield from member(name, len(content), [content])


def pack(documents: Mapping[str, bytes], root: Path, blobs: Iterable[str]) -> Iterator[bytes]:
    yield from document_members(documents)
    for name in sorted(map(blob_name, blobs)):
        with (root / name).open("rb") as file:
            yield from member(name, (root / name).stat().st_size, iter(lambda: file.read(_CHUNK_BYTES), b""))
    yield bytes(2 * tarfile.BLOCKSIZE)


def unpack(source: io.BufferedReader, root: Path, limits: Limits, *, blobs: bool = True) -> Contents:
    """Blobs go below `root`. The documents, which hold the prompts, never touch the disk."""
    (root / BLOBS).mkdir(parents=True)
    documents: dict[str, bytes] = {}
    remaining = limits.document_bytes
    try:
        for name, size, content in _files(source, limits):
            if name in documents or (root / name).exists():
                raise invalid(f"{name} is there twice")
            if DOCUMENT.fullmatch(name):
                if (remaining := remaining - size) < 0:
                    raise TooLarge(
                        f"The archive's logs and transcript are over {format_size(limits.document_bytes)}.",
                        code="archive_log_too_large",
                    )
                documents[name] = b"".join(content)
            elif blobs:
                with (root / name).open("xb") as file:
                    file.writelines(content)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, IndexError, RecursionError) as error:
        raise invalid(
            f"it is not a whole tar file ({str(error).splitlines()[0] if str(error) else 'cut short'})"
        ) from None
    return Contents(documents, root)


def _files(source: io.BufferedReader, limits: Limits) -> Iterator[tuple[str, int, Iterator[bytes]]]:
    """The members that the format knows. One wrapping folder is allowed, as `tar cf a.tar folder` makes."""
    stream = TarStream(
        gzip.GzipFile(fileobj=source) if source.peek(2).startswith(b"\x1f\x8b") else source,
        limits.total_bytes,
        lambda: TooLarge(f"The archive unpacks to over {format_size(limits.total_bytes)}.", code="archive_too_large"),
    )
    for count, found in enumerate(stream.members(), 1):
        if count > _MAX_ENTRIES:
            raise TooLarge(f"The archive has over {_MAX_ENTRIES:,} entries.", code="archive_too_many_entries")
        if found.isdir():
            continue
        if not found.isreg() or found.issparse():
            raise invalid(f"{found.name!r} is not a plain file")
        path = found.name.removeprefix("./")
        for name in (path, path.partition("/")[2]):
            if DOCUMENT.fullmatch(name) or BLOB.fullmatch(name):
                yield name, found.size, stream.content(found, found.size)
                break

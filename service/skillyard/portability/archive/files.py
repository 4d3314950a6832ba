"""Archives on this machine's disk."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from skillyard.portability.archive import layout, tar
from skillyard.portability.archive.layout import Contents
from skillyard.portability.archive.verify import Verified, needed_blobs
from skillyard.portability.record import Record


@contextlib.contextmanager
def opened(path: Path, *, blobs: bool = True) -> Iterator[Contents]:
    """A folder, or a tar file, which may be compressed with gzip."""
    if path.is_dir():
        yield read_folder(path)
        return
    with tempfile.TemporaryDirectory(prefix="skillyard-") as root, path.open("rb") as source:
        yield tar.unpack(source, Path(root), tar.Limits(), blobs=blobs)


def read_folder(root: Path) -> Contents:
    updating = (root / layout.UPDATING).exists()
    # The manifest first: a writer replaces it last.
    paths = [root / layout.MANIFEST, root / layout.EVENTS, root / layout.TRANSCRIPT, *root.glob("containers/*.jsonl")]
    named = {path.relative_to(root).as_posix(): path for path in paths if path.is_file()}
    documents = {name: path.read_bytes() for name, path in named.items() if layout.DOCUMENT.fullmatch(name)}
    return Contents(documents, root, updating or (root / layout.UPDATING).exists())


def packed(archive: Verified, part: Record | None = None) -> Iterator[bytes]:
    """The archive as a tar stream, or the archive of a part of its record."""
    record = part or archive.record
    blobs = needed_blobs(*record.references(), archive.root, archive.blobs)
    return tar.pack(layout.documents(record), archive.root, blobs)

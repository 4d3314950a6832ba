"""Blobs in a local folder: `<root>/<project>/sha256/<first two digits>/<hex>`."""

import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from skillyard.errors import Unavailable
from skillyard.storage.blobstore import Reader
from skillyard.storage.digests import Blob, describe, hex_of, is_digest


class FolderStore:
    parallel_reads = 1
    remote = False

    def __init__(self, root: Path, scratch: Path) -> None:
        """Blobs are written in `scratch` and renamed into place, so both must be on one file system."""
        self._root = root
        self._scratch = scratch
        _make_folder(root)

    def put(self, project: str, digest: str, content: bytes | Path) -> None:
        target = self._path(project, digest)
        with disk_errors():
            if not (target.exists() and describe(target).digest == digest):
                _make_folder(target.parent)
                self._write(content, target)
            # Even if the blob existed: its writer may have crashed before this sync.
            _sync(target.parent)

    def mend(self, project: str, digest: str, content: bytes) -> None:
        self.put(project, digest, content)

    def _write(self, content: bytes | Path, target: Path) -> None:
        temporary = self._scratch / secrets.token_hex(16)
        try:
            if isinstance(content, bytes):
                temporary.write_bytes(content)
            else:
                try:
                    os.link(content, temporary)
                except OSError:
                    shutil.copyfile(content, temporary)
            _sync(temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)

    def open(self, project: str, digest: str, start: int = 0, length: int | None = None) -> Reader | None:
        with disk_errors():
            try:
                file = _BlobFile(self._path(project, digest))
            except FileNotFoundError:
                return None
            file.seek(start)
            return file

    def size(self, project: str, digest: str) -> int | None:
        with disk_errors():
            try:
                return self._path(project, digest).stat().st_size
            except FileNotFoundError:
                return None

    def delete(self, project: str, digests: Iterable[str]) -> None:
        paths = [self._path(project, digest) for digest in digests]
        with disk_errors():
            for path in paths:
                path.unlink(missing_ok=True)
            for folder in filter(Path.exists, {path.parent for path in paths}):
                _sync(folder)

    def list(self, project: str) -> Iterator[Blob]:
        for path in (self._root / project / "sha256").glob("*/*"):
            digest = f"sha256:{path.name}"
            if is_digest(digest) and (size := self.size(project, digest)) is not None:
                yield Blob(digest, size)

    def ping(self) -> None:
        with disk_errors():
            self._root.stat()

    def _path(self, project: str, digest: str) -> Path:
        name = hex_of(digest)
        return self._root.joinpath(project, "sha256", name[:2], name)


class _BlobFile(io.FileIO):
    _buffer = memoryview(b"")

    def read(self, size: int | None = -1, /) -> bytes:
        with disk_errors():
            return super().read(size)

    def read_ready(self, size: int, /) -> bytes:
        """What is in the page cache."""
        if sys.platform != "linux" or not hasattr(os, "RWF_NOWAIT"):
            return b""
        if len(self._buffer) < size:
            self._buffer = memoryview(bytearray(size))
        try:
            count = os.preadv(self.fileno(), [self._buffer[:size]], self.tell(), os.RWF_NOWAIT)
        except OSError:  # It would wait, or this file system cannot tell. A real failure shows in `read` too.
            return b""
        self.seek(count, os.SEEK_CUR)
        return bytes(self._buffer[:count])


@contextmanager
def disk_errors() -> Iterator[None]:
    """Report a full or failing local disk as an outage, which is what it is to the caller."""
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"The server's disk refused the operation ({error.strerror}). Nothing was stored; try again later.",
            code="disk_unavailable",
        ) from error


def write_private(path: Path, content: bytes) -> None:
    """Write a small file that only its owner can read, durably, and whole or not at all."""
    temporary = path.with_suffix(".draft")
    with disk_errors():
        with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
        _sync(temporary)
        temporary.replace(path)
        _sync(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder, and journals renames itself.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

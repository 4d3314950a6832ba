"""The interface of a blob store: a local folder or an S3 bucket."""

import io
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Protocol

from skillyard.errors import Damaged
from skillyard.storage.digests import Blob, Hasher

READ_BYTES = 1 << 20


class Reader(Protocol):
    def read(self, size: int, /) -> bytes: ...

    def read_ready(self, size: int, /) -> bytes:
        """The next bytes that can be read without blocking. A store may always return none."""

    def close(self) -> None: ...


class MemoryReader(io.BytesIO):
    def read_ready(self, size: int, /) -> bytes:
        return self.read(size)


class BlobStore(Protocol):
    """Blocking, and safe to call from many threads. Any method raises `Unavailable` when the store cannot work."""

    parallel_reads: int
    """How many small blobs are best read at once."""

    remote: bool
    """Whether bytes cross a network, which is slower than compressing them."""

    def put(self, project: str, digest: str, content: bytes | Path) -> None:
        """Store all of `content` durably, or none of it. A damaged earlier copy is replaced."""

    def mend(self, project: str, digest: str, content: bytes) -> None:
        """`put` for a blob that is probably there. It sends no bytes if the stored copy is whole."""

    def open(self, project: str, digest: str, start: int = 0, length: int | None = None) -> Reader | None:
        """The stored bytes from `start` on, unverified, or None if there is no such blob.

        A caller that gives a `length` reads no more than that.
        """

    def size(self, project: str, digest: str) -> int | None: ...

    def delete(self, project: str, digests: Iterable[str]) -> None:
        """Remove these blobs; those that are already gone are no error."""

    def list(self, project: str) -> Iterator[Blob]: ...

    def ping(self) -> None: ...


def describe_rest(reader: Reader) -> Blob:
    """The digest and size of all that it yields. Closes it."""
    hasher = Hasher()
    with closing(reader):
        while piece := reader.read(READ_BYTES):
            hasher.update(piece)
    return hasher.result()


def holds(store: BlobStore, project: str, digest: str) -> bool:
    """Whether the store has an undamaged copy."""
    return (reader := store.open(project, digest)) is not None and describe_rest(reader).digest == digest


def missing(digest: str) -> Damaged:
    return Damaged(f"Blob {digest} is missing from the store. Run `skillyard check`.", code="blob_missing", retry=False)


def altered(digest: str) -> Damaged:
    return Damaged(
        f"The stored bytes of {digest} do not match their digest. Run `skillyard check`.",
        code="blob_damaged",
        retry=False,
    )

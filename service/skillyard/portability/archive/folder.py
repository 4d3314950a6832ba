"""An archive folder that grows as a run goes on, and that verifies whenever its writer is killed.

Blobs come first, then the logs, which only grow, and last the manifest. While the marker file is there, a reader
takes only as much of each log as the manifest lists.
"""

import contextlib
import hashlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace

from skillyard.errors import Conflict, Damaged, InvalidRequest
from skillyard.journal.events import Event, first_fault
from skillyard.portability.archive import layout
from skillyard.portability.archive.files import read_folder
from skillyard.portability.archive.verify import read_record, read_tree
from skillyard.portability.record import Record, referenced_by
from skillyard.storage.trees import EMPTY

Fetch = Callable[[str], Iterable[bytes]]

_LOCK = ".lock"
_PARTIAL = ".partial-"
_DOWNLOADS = 4


class SessionFolder:
    def __init__(self, root: Path, record: Record) -> None:
        self.root = root
        self.record = record
        self._complete_trees = {EMPTY} | record.references()[1]

    def append(self, events: Sequence[Event], fetch: Fetch) -> None:
        """`fetch` gives the bytes of a blob that the folder lacks."""
        if not events:
            return
        if found := first_fault(events, outside=self.record.head):
            raise Damaged(f"The server's events do not continue this folder's log: {found}.", code="broken_chain")
        blobs, trees = referenced_by(events)
        self._download_missing(blobs, trees, fetch)
        self._commit(self.record.extended(events))

    def extend_container_log(self, container_id: str, events: Sequence[Event]) -> None:
        if events and layout.DOCUMENT.fullmatch(layout.container_log_name(container_id)):
            log = [*self.record.containers.get(container_id, []), *events]
            self._commit(replace(self.record, containers=self.record.containers | {container_id: log}))

    def _download_missing(self, blobs: set[str], trees: set[str], fetch: Fetch) -> None:
        def download(digest: str) -> None:
            if not (self.root / layout.blob_name(digest)).exists():
                self._write(layout.blob_name(digest), _checked(digest, fetch(digest)))

        seen = set(self._complete_trees)
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            while blobs or trees - seen:
                level = trees - seen
                list(pool.map(download, blobs | level))
                seen |= level
                entries = [entry for tree in level for entry in read_tree(self.root, tree).values()]
                blobs = {entry.digest for entry in entries if entry.kind == "file"}
                trees = {entry.digest for entry in entries if entry.kind == "folder"}
        _sync(self.root / layout.BLOBS)
        self._complete_trees = seen

    def _commit(self, record: Record) -> None:
        documents = layout.documents(record)
        manifest = documents.pop(layout.MANIFEST)
        (self.root / layout.UPDATING).touch()
        for folder in (layout.BLOBS, "containers"):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        _sync(self.root)
        for name, content in documents.items():
            self._write(name, [content])
        for stray in self.root.glob("containers/*.jsonl"):
            if f"containers/{stray.name}" not in documents:
                stray.unlink()
        _sync(self.root / "containers", self.root)
        self._write(layout.MANIFEST, [manifest])
        _sync(self.root)
        self.record = record
        (self.root / layout.UPDATING).unlink()

    def _write(self, name: str, chunks: Iterable[bytes]) -> None:
        partial = self.root / f"{_PARTIAL}{secrets.token_hex(8)}"
        try:
            with partial.open("xb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.root / name)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def session_folder(root: Path) -> Iterator[SessionFolder]:
    """Open the folder for writing, making it if it is missing or empty."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_new = not (root / layout.MANIFEST).exists()
    if is_new and not (root / layout.UPDATING).exists() and any(root.glob("[!.]*")):
        raise InvalidRequest(
            f"{root} holds files and is not a session folder. Name a new or an empty folder.", code="not_a_session"
        )
    try:
        lock = FileLock(root / _LOCK, blocking=False).acquire()
    except Timeout:
        raise Conflict(f"Another run is writing to {root}. Wait for it to end.", code="session_folder_busy") from None
    with lock:
        for leftover in root.glob(f"{_PARTIAL}*"):
            leftover.unlink()
        folder = SessionFolder(root, Record() if is_new else read_record(read_folder(root)))
        if is_new or (root / layout.UPDATING).exists():
            folder._commit(folder.record)
        (root / layout.BLOBS).mkdir(parents=True, exist_ok=True)
        yield folder


def _checked(digest: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    checksum = hashlib.sha256()
    for chunk in chunks:
        checksum.update(chunk)
        yield chunk
    if f"sha256:{checksum.hexdigest()}" != digest:
        raise Damaged(f"The server sent other bytes than those of {digest}.", code="blob_damaged")


def _sync(*folders: Path) -> None:
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

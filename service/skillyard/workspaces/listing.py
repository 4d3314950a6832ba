"""The files of /mnt/data as the API lists them: a row for each version, derived from the difference of two trees."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from skillyard.ids import new_id
from skillyard.storage.edges import batches
from skillyard.storage.prepared import Prepared
from skillyard.storage.tree_format import Entry, raw
from skillyard.storage.trees import Folder
from skillyard.workspaces.records import ContainerFile, Source
from skillyard.workspaces.schema import files
from skillyard_workers.guest.layout import DATA

_CACHE_FOLDERS = frozenset(
    {".cache", ".git", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
    | {"__pycache__", "node_modules", "site-packages"}
)
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")
_JOURNAL_ENDINGS = ("-journal", "-shm", "-wal")

ChangedFiles = dict[str, ContainerFile | None]
"""The files that commands have changed, by path. None means that the file was removed."""


class Difference(Struct, frozen=True, gc=False):
    """A regular file that appeared, changed or went. Caches and journals are `incidental`: kept, but not listed."""

    path: str
    existed: bool
    after: Entry | None
    incidental: bool


class Revision:
    """Paths whose rows become earlier versions, and the new rows by path."""

    def __init__(
        self,
        container_id: str,
        retired: Sequence[str] = (),
        added: Mapping[str, ContainerFile] = {},
        file_ids: Mapping[str, str | None] = {},
        removed: Sequence[str] = (),
    ) -> None:
        self.added = added
        self._retired, self._removed = retired, removed
        # Made now, since other writers wait for `write`.
        self._places = [{"of": container_id, "at": batch} for batch in batches(sorted(map(_path_hash, retired)))]
        self._rows = [_row(path, file, file_ids.get(path)) for path, file in added.items()]

    def write(self, db: sa.Connection) -> None:
        for places in self._places:
            _RETIRE.run(db, places)
        _ADD.run_each(db, self._rows)

    def update_changed(self, changed: ChangedFiles) -> None:
        """Applies this revision to a call's record of changed files."""
        for path in (*self._retired, *self.added):
            changed.pop(path, None)
        changed.update(dict.fromkeys(self._removed))
        changed.update((path, file) for path, file in self.added.items() if file.source == "assistant")


def differences(
    before: Folder, after: Folder, read: Callable[[str], Folder], prefix: str = "", incidental: bool = False
) -> Iterator[Difference]:
    """Enters only the folders whose digests differ."""
    changed = [name for name, entry in after.items() if (old := before.get(name)) is not entry and old != entry]
    for name in sorted([*changed, *(before.keys() - after.keys())]):
        old, new = before.get(name), after.get(name)
        old_file, new_file = (entry if entry and entry.kind == "file" else None for entry in (old, new))
        if (old_file and old_file.digest) != (new_file and new_file.digest):
            journal = name.endswith(_JOURNAL_ENDINGS) and name.rpartition("-")[0] in after
            yield Difference(prefix + name, old_file is not None, new_file, incidental or journal)
        was, now = (read(entry.digest) if entry and entry.kind == "folder" else {} for entry in (old, new))
        if was or now:
            cache = name in _CACHE_FOLDERS or any(mark in now for mark in _CACHE_MARKS)
            yield from differences(was, now, read, f"{prefix}{name}/", incidental or cache)


def revise(
    container_id: str, before: str, after: str, read: Callable[[str], Folder], source_of: Callable[[str], Source]
) -> Revision:
    """What changes in the list when the tree of /mnt/data goes from `before` to `after`. Blocks."""
    retired, added, removed = [], {}, []
    for found in differences(read(before), read(after), read):
        if found.existed:
            retired.append(found.path)
        if found.incidental:
            continue
        if found.after is None:
            removed.append(found.path)
        else:
            added[found.path] = version(container_id, found.path, found.after, source_of(found.path))
    return Revision(container_id, retired, added, removed=removed)


def version(container_id: str, path: str, entry: Entry, source: Source) -> ContainerFile:
    return ContainerFile(
        id=new_id("cfile"),
        container_id=container_id,
        path=shown(f"{DATA}/{path}"),
        digest=entry.digest,
        bytes=entry.size,
        source=source,
        created_at=int(time.time()),
    )


def shown(path: str) -> str:
    r"""A path as text: a byte that is not UTF-8 is written `\xNN`."""
    return raw(path).decode("utf-8", "backslashreplace")


def shallow_first(path: str) -> tuple[int, str]:
    """A sort key that puts `report.pdf` before the thousand files of `dist/`."""
    return path.count("/"), path


def path_of(row: sa.Row[*tuple[Any, ...]]) -> str:
    return bytes(row.path).decode("utf-8", "surrogateescape")


def file_of(row: sa.Row[*tuple[Any, ...]]) -> ContainerFile:
    return ContainerFile(
        id=row.id,
        container_id=row.container_id,
        path=shown(f"{DATA}/{path_of(row)}"),
        digest=row.digest,
        bytes=row.size,
        source=row.source,
        created_at=row.created_at,
    )


def versions(container_id: str) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(files).where(files.c.container_id == container_id)


def current(container_id: str) -> sa.Select[*tuple[Any, ...]]:
    return versions(container_id).where(files.c.place.is_not(None))


def _row(path: str, file: ContainerFile, file_id: str | None) -> dict[str, object]:
    return {
        "container_id": file.container_id,
        "id": file.id,
        "path": raw(path),
        "place": _path_hash(path),
        "digest": file.digest,
        "size": file.bytes,
        "source": file.source,
        "file_id": file_id,
        "created_at": file.created_at,
    }


def _path_hash(path: str) -> str:
    return hashlib.sha256(raw(path)).hexdigest()[:32]


_ADD = Prepared(sa.insert(files))
_RETIRE = Prepared(
    sa.update(files)
    .where(files.c.container_id == sa.bindparam("of"), files.c.place.in_(sa.bindparam("at", expanding=True)))
    .values(place=None)
)

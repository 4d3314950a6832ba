"""Storing what has changed in a guest. A snapshot is a tree with a folder for each area."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from functools import cache, partial

from msgspec import Struct

from skillyard.notices import Notice
from skillyard.storage.digests import Blob, digest_of
from skillyard.storage.pieces import whole_if_small
from skillyard.storage.pins import BATCH_BLOBS, BATCH_BYTES, Pins
from skillyard.storage.storage import Storage
from skillyard.storage.trees import EMPTY, MAX_DEPTH, Entry, build, expand
from skillyard.workspaces import attributes as pages
from skillyard.workspaces.listing import shown
from skillyard_workers.channel.messages import Attributes, Change, File, Folder, HardLink, Link, Removed, Skipped
from skillyard_workers.guest import layout

UNCAPTURED_PREFIX = ".workspace.db.import-"
"""Files that begin with this are the service's own temporary ones, and stay out of snapshots."""

_MAX_WARNINGS = 20

_WHY_SKIPPED = {
    "special": "it is a pipe, socket or device",
    "too_large": "it is larger than the container's disk",
    "too_deep": "it is nested too deeply",
    "unreadable": "it could not be read",
}


class Area(Struct, frozen=True):
    name: str
    root: str
    excluded: tuple[str, ...] = ()


DATA = Area("data", layout.DATA)
HOME = Area("home", layout.HOME, (".cache", ".npm/_cacache", ".npm/_logs", "go/pkg/mod/cache"))

BLANK_ENTRIES = {area.name: Entry("folder") for area in (DATA, HOME)}
BLANK = build(BLANK_ENTRIES)[0]


class SnapshotBuilder:
    """Applies the changes that a guest reports to a snapshot and its attributes, storing the files on the way."""

    def __init__(self, storage: Storage, pins: Pins, snapshot: str, attributes: str | None) -> None:
        self.warnings: list[Notice] = []
        self._storage = storage
        self._pins = pins
        self._snapshot = snapshot
        self._attributes = attributes or EMPTY
        self._entries: dict[str, Entry | None] = {}
        self._described: dict[str, Attributes | None] = {}
        self._parents: set[str] = set()
        self._linked: dict[int, Entry | None] = {}
        self._small: list[bytes] = []
        self._small_bytes = 0

    async def apply(self, area: Area, changes: AsyncIterable[Change]) -> None:
        async for change in changes:
            attributes = None if isinstance(change, Removed | Skipped) else change.attributes
            link_id = attributes.link_id if attributes and isinstance(change, File) else 0
            too_deep = change.path.count("/") >= MAX_DEPTH - 2
            if too_deep:
                self._warn(area, Skipped(change.path, "too_deep"))
            if too_deep or change.path.startswith(UNCAPTURED_PREFIX):
                if link_id:  # Another of its names may be kept.
                    self._linked[link_id] = await self._entry(area, change)
                continue
            path = f"{area.name}/{change.path}"
            if self._conflicts(path, change):
                await self.finish()
            entry = await self._entry(area, change)
            if link_id:
                self._linked[link_id] = entry
            self.put(path, entry, attributes)

    def put(self, path: str, entry: Entry | None, attributes: Attributes | None) -> None:
        """`path` begins with an area's name. A file must be stored and pinned already."""
        self._entries[path], self._described[path] = entry, attributes
        while (path := path.rpartition("/")[0]) and path not in self._parents:
            self._parents.add(path)

    def describe(self, attributes: Mapping[str, Attributes]) -> None:
        """Sets the attributes of paths that the snapshot has already. Call it before any change."""
        self._described.update(attributes)

    async def finish(self) -> tuple[str, str | None]:
        """The digests of the snapshot and of its attributes, with all changes so far, stored and pinned."""
        if self._described:
            changed_pages, contents = await asyncio.to_thread(self._update_pages)
            self._small += contents
            await self._store_small()
            self._snapshot, self._attributes = await self._storage.trees.update_many(
                self._pins, [(self._snapshot, self._entries), (self._attributes, changed_pages)]
            )
            self._entries, self._described, self._parents = {}, {}, set()
        return self._snapshot, None if self._attributes == EMPTY else self._attributes

    def _update_pages(self) -> tuple[dict[str, Entry | None], list[bytes]]:
        project = self._pins.project
        read_tree = partial(self._storage.trees.read_blocking, project)
        described = self._described | dict.fromkeys(_below_replaced_folders(self._snapshot, self._entries, read_tree))
        return pages.update(read_tree(self._attributes), described, partial(self._storage.blobs.read_blocking, project))

    def _conflicts(self, path: str, change: Change) -> bool:
        """A tree applies a batch of changes in no order, so a change that depends on order starts a new batch."""
        if isinstance(change, Folder):
            return path in self._entries
        return path in self._parents

    async def _entry(self, area: Area, change: Change) -> Entry | None:
        match change:
            case HardLink():
                return self._linked[change.attributes.link_id]
            case File():
                blob = await self._put(change.content)
                return Entry("file", blob.digest, blob.size, change.executable)
            case Folder():
                return Entry("folder")
            case Link():
                return Entry("link", target=change.target)
            case Skipped():
                self._warn(area, change)
                return None
            case Removed():
                return None

    async def _put(self, content: bytes | AsyncIterable[bytes]) -> Blob:
        """Small files wait for each other, so that they can share a pack."""
        if not isinstance(content, bytes):
            content = await whole_if_small(content)
        if not isinstance(content, bytes):
            return await self._pins.put(content)
        self._small.append(content)
        self._small_bytes += len(content)
        if self._small_bytes >= BATCH_BYTES or len(self._small) >= BATCH_BLOBS:
            await self._store_small()
        return Blob(digest_of(content), len(content))

    async def _store_small(self) -> None:
        if self._small:
            await self._pins.put_many(self._small)
            self._small, self._small_bytes = [], 0

    def _warn(self, area: Area, skipped: Skipped) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            path = shown(f"{area.root}/{skipped.path}")
            message = f"{path} is not saved, because {_WHY_SKIPPED[skipped.reason]}."
            self.warnings.append(Notice(code="file_not_captured", path=path, message=message))


def _below_replaced_folders(
    snapshot: str, changes: Mapping[str, Entry | None], read: Callable[[str], Mapping[str, Entry]]
) -> Iterator[str]:
    """The paths that go because a change removes or replaces a folder above them."""

    @cache
    def folder_at(path: str) -> Mapping[str, Entry]:
        parent, _, name = path.rpartition("/")
        entry = folder_at(parent).get(name) if path else Entry("folder", snapshot)
        return read(entry.digest) if entry and entry.kind == "folder" else {}

    for path, new in changes.items():
        parent, _, name = path.rpartition("/")
        old = None if new and new.kind == "folder" else folder_at(parent).get(name)
        if old and old.kind == "folder":
            yield from (f"{path}/{below}" for below in expand(old.digest, read))


async def tree_of(storage: Storage, project: str, snapshot: str, area: Area) -> str:
    return EMPTY if snapshot == BLANK else (await storage.trees.read(project, snapshot))[area.name].digest

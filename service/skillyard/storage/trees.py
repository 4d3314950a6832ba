"""Whole folders, as trees of trees. Paths are relative, with `/` between names."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from cachetools import LRUCache, cachedmethod

from skillyard.errors import Damaged
from skillyard.storage.blobs import Blobs
from skillyard.storage.pins import Pins
from skillyard.storage.tree_format import EMPTY, HEADER, Children, Entry, children, decode
from skillyard.storage.tree_paths import MAX_DEPTH, MAX_ENTRIES, Changes, Folder, build, expand

__all__ = ["EMPTY", "MAX_DEPTH", "MAX_ENTRIES", "Entry", "Folder", "Trees", "build", "expand"]

_CACHED_ENTRIES = 100_000
_BATCH = 512

_Key = tuple[str, str]
"""A project and a digest."""
T = TypeVar("T")


def _weigh(entries: Folder) -> int:
    """However large a folder is, the cache has room for it twice: a capture compares it before and after."""
    return min(len(entries) + 1, _CACHED_ENTRIES * 2 // 5)


class Trees:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        # A tree never changes, so this is never out of date. Worker threads share it.
        self._folders: LRUCache[_Key, Folder] = LRUCache(_CACHED_ENTRIES, _weigh)
        self._lock = threading.Lock()

    async def write(self, pins: Pins, entries: Mapping[str, Entry]) -> str:
        """Store a folder whose files are already stored, and return its digest."""
        return await self.update(pins, EMPTY, entries)

    async def update(self, pins: Pins, base: str, changes: Changes) -> str:
        """Store `base` with `changes` applied (see `build`). Only the folders on the changed paths are written."""
        return (await self.update_many(pins, [(base, changes)]))[0]

    async def update_many(self, pins: Pins, updates: Sequence[tuple[str, Changes]]) -> list[str]:
        """`update` for several trees, which are stored together."""
        project, read = pins.project, partial(self.read_blocking, pins.project)
        built = await asyncio.to_thread(lambda: [build(changes, base, read) for base, changes in updates])
        written = {digest: tree for _, trees in built for digest, tree in trees.items()}
        await pins.put_many([content for content, _ in written.values()])
        with self._lock:
            self._folders.update({(project, digest): entries for digest, (_, entries) in written.items()})
        return [root for root, _ in built]

    async def read(self, project: str, digest: str) -> Folder:
        """One folder's entries by name."""
        with self._lock:
            cached = self._folders.get((project, digest))
        return await asyncio.to_thread(self.read_blocking, project, digest) if cached is None else cached

    async def walk(self, project: str, root: str, limit: int = MAX_ENTRIES) -> dict[str, Entry]:
        def walk() -> dict[str, Entry]:
            self.preload_blocking(project, root)
            return expand(root, partial(self.read_blocking, project), limit)

        return await asyncio.to_thread(walk)

    def preload_blocking(self, project: str, root: str) -> None:
        """Caches the folders below `root`, as many as fit. It reads many at once, since they tend to share a pack."""
        pending, seen, room = [root], {root, EMPTY}, _CACHED_ENTRIES // 2
        while pending and room > 0:
            batch, pending = pending[:_BATCH], pending[_BATCH:]
            with self._lock:
                unknown = [digest for digest in batch if digest != EMPTY and (project, digest) not in self._folders]
            for digest, content in self._blobs.read_many_blocking(project, unknown).items():
                with suppress(ValueError):  # `read_blocking` reports it.
                    folder = decode(content)
                    with self._lock:
                        self._folders[project, digest] = folder
            for digest in batch:
                entries = self.read_blocking(project, digest)
                room -= len(entries) + 1
                below = {entry.digest for entry in entries.values() if entry.kind == "folder"} - seen
                seen |= below
                pending += below

    async def find(self, project: str, root: str, path: str) -> Entry | None:
        """The entry at `path`. Links are never followed."""
        entry: Entry | None = Entry("folder", root)
        for name in path.split("/"):
            if entry is None or entry.kind != "folder":
                return None
            entry = (await self.read(project, entry.digest)).get(name)
        return entry

    async def closure(self, project: str, roots: Iterable[str]) -> set[str]:
        """The digest of every tree and file that these trees need, their own included."""
        # Kept apart, since a file's bytes may happen to be a tree's.
        trees: set[str] = set()
        files: set[str] = set()
        named = set(roots)

        def note(_: str, found: Children) -> None:
            named.update(found[0])
            files.update(found[1])

        while level := list(named - trees):
            trees.update(level)
            named.clear()
            await self.scan(project, level, note)
        return files | trees

    async def scan(self, project: str, digests: Sequence[str], visit: Callable[[str, Children], None]) -> None:
        """Call `visit` with what each of these trees names: in worker threads, one at a time, in no order."""
        visiting = threading.Lock()

        def scan_all(part: Sequence[str]) -> None:
            for digest in part:
                found = self.children_blocking(project, digest)
                with visiting:
                    visit(digest, found)

        lanes = min(len(digests), self._blobs.store.parallel_reads)
        await asyncio.gather(*(asyncio.to_thread(scan_all, digests[lane::lanes]) for lane in range(lanes)))

    def children_blocking(self, project: str, digest: str) -> Children:
        """It adds nothing to the cache, which is for the folders that are in use."""
        with self._lock:
            cached = self._folders.get((project, digest))
        if cached is None:
            return self._load(project, digest, children)
        folders = {entry.digest for entry in cached.values() if entry.kind == "folder"}
        return tuple(folders), tuple({entry.digest for entry in cached.values() if entry.kind == "file"})

    @cachedmethod(lambda self: self._folders, key=lambda _, *key: key, lock=lambda self: self._lock)
    def read_blocking(self, project: str, digest: str, /) -> Folder:
        return self._load(project, digest, decode)

    def forget(self, project: str, digests: Iterable[str]) -> None:
        for digest in digests:
            with self._lock:
                self._folders.pop((project, digest), None)

    async def purge(self) -> None:
        """Forget the folders that another process has collected, since they hold file names."""
        cached: defaultdict[str, list[str]] = defaultdict(list)
        with self._lock:
            for project, digest in self._folders:
                cached[project].append(digest)
        for project, digests in cached.items():
            for start in range(0, len(digests), _BATCH):
                self.forget(project, await self._blobs.missing(project, digests[start : start + _BATCH]))

    def _load(self, project: str, digest: str, parse: Callable[[bytes], T]) -> T:
        try:
            return parse(HEADER.encode() if digest == EMPTY else self._blobs.read_blocking(project, digest))
        except ValueError as error:
            raise Damaged(f"Blob {digest} is not a tree: {error}.", code="not_a_tree", retry=False) from error

"""Whole folders, as trees of trees. Paths are relative, with `/` between names."""

import asyncio
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping

from skillyard.errors import Damaged, TooLarge
from skillyard.storage.blobs import Blobs
from skillyard.storage.digests import digest_of
from skillyard.storage.pins import Pins
from skillyard.storage.tree_format import EMPTY, Draft, Entry, decode

__all__ = ["EMPTY", "Entry", "Trees", "build", "expand"]

MAX_DEPTH = 256
MAX_ENTRIES = 2_000_000
_CACHED_ENTRIES = 100_000
_BATCH = 512
_PARALLEL_READS = 8

Folder = Mapping[str, Entry]
Changes = Mapping[str, Entry | None]


def build(
    changes: Changes, base: str = EMPTY, read: Callable[[str], Folder] = lambda _: {}
) -> tuple[str, dict[str, tuple[bytes, Folder]]]:
    """The digest of `base` with `changes` applied, and each rewritten tree by its digest. Stores nothing.

    None removes a path and all below it. Missing parents are made. `Entry("folder")` makes sure that there is a
    folder, and keeps what is in it; a folder entry with a digest puts that tree there.
    """
    written: dict[str, tuple[bytes, Folder]] = {}

    def rewrite(digest: str, changes: Changes, depth: int) -> Entry:
        if depth > MAX_DEPTH:
            raise _too_deep()
        entries = Draft({} if digest == EMPTY else read(digest))
        below: defaultdict[str, dict[str, Entry | None]] = defaultdict(dict)
        for path, entry in changes.items():
            name, nested, rest = path.partition("/")
            if nested:
                below[name][rest] = entry
            elif entry is not None and entry.kind == "folder" and entry.digest == EMPTY:
                below.setdefault(name, {})
            else:
                entries.put(name, entry)
        for name, inner in below.items():
            current = entries.get(name)
            if current is not None and current.kind == "folder":
                if inner:
                    entries.put(name, rewrite(current.digest, inner, depth + 1))
            elif any(inner.values()) or changes.get(name) == Entry("folder"):
                entries.put(name, rewrite(EMPTY, inner, depth + 1))
        content = entries.encode()
        digest = digest_of(content)
        written[digest] = content, entries
        return Entry("folder", digest, sum(entry.size for entry in entries.values()))

    return rewrite(base, changes, 0).digest, written


def expand(root: str, read: Callable[[str], Folder], limit: int = MAX_ENTRIES) -> dict[str, Entry]:
    """Every path below `root`, each folder before its contents. A few small trees can name billions of paths."""
    found: dict[str, Entry] = {}

    def visit(digest: str, prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _too_deep()
        for name, entry in sorted(read(digest).items()):
            found[prefix + name] = entry
            if len(found) > limit:
                raise TooLarge(f"The folder holds more than {limit:,} entries.", code="tree_too_large")
            if entry.kind == "folder":
                visit(entry.digest, f"{prefix}{name}/", depth + 1)

    visit(root, "", 0)
    return found


def _too_deep() -> TooLarge:
    return TooLarge(f"Folders are nested more than {MAX_DEPTH} deep.", code="tree_too_deep")


class Trees:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._cache: OrderedDict[tuple[str, str], Folder] = OrderedDict()
        self._cached_entries = 0
        self._lock = threading.Lock()

    async def write(self, pins: Pins, entries: Mapping[str, Entry]) -> str:
        """Store a folder whose files are already stored, and return its digest."""
        return await self.update(pins, EMPTY, entries)

    async def update(self, pins: Pins, base: str, changes: Changes) -> str:
        """Store `base` with `changes` applied (see `build`). Only the folders on the changed paths are written."""
        project = pins.project
        root, written = await asyncio.to_thread(build, changes, base, lambda tree: self.read_blocking(project, tree))
        await pins.put_many([content for content, _ in written.values()])
        for digest, (_, entries) in written.items():
            self._remember(project, digest, entries)
        return root

    async def read(self, project: str, digest: str) -> Folder:
        """One folder's entries by name."""
        cached = self._cache.get((project, digest))
        return await asyncio.to_thread(self.read_blocking, project, digest) if cached is None else cached

    async def walk(self, project: str, root: str, limit: int = MAX_ENTRIES) -> dict[str, Entry]:
        return await asyncio.to_thread(expand, root, lambda tree: self.read_blocking(project, tree), limit)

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
        pending = list(set(roots))
        # Kept apart, since a file's bytes may happen to be a tree's.
        trees, files = set(pending), set()

        def read_all(digests: list[str]) -> tuple[set[str], set[str]]:
            entries = [entry for digest in digests for entry in self.read_blocking(project, digest).values()]
            return {e.digest for e in entries if e.kind == "folder"}, {e.digest for e in entries if e.kind == "file"}

        while pending:
            batch, pending = pending[-_BATCH:], pending[:-_BATCH]
            # On S3 each tree that is not cached is a round trip.
            uncached = sum((project, digest) not in self._cache for digest in batch)
            lanes = max(1, min(uncached, _PARALLEL_READS))
            reads = (asyncio.to_thread(read_all, batch[lane::lanes]) for lane in range(lanes))
            for folders, contents in await asyncio.gather(*reads):
                pending += folders - trees
                trees |= folders
                files |= contents
        return trees | files

    def read_blocking(self, project: str, digest: str) -> Folder:
        if digest == EMPTY:
            return {}
        entries = self._cache.get((project, digest))
        if entries is None:
            try:
                entries = decode(self._blobs.read_blocking(project, digest))
            except ValueError as error:
                raise Damaged(f"Blob {digest} is not a tree: {error}.", code="not_a_tree", retry=False) from error
        self._remember(project, digest, entries)
        return entries

    def forget(self, project: str, digests: Iterable[str]) -> None:
        with self._lock:
            for digest in digests:
                if (entries := self._cache.pop((project, digest), None)) is not None:
                    self._cached_entries -= len(entries) + 1

    def _remember(self, project: str, digest: str, entries: Folder) -> None:
        with self._lock:
            if (project, digest) in self._cache:
                self._cache.move_to_end((project, digest))
                return
            self._cache[project, digest] = entries
            self._cached_entries += len(entries) + 1
            while self._cached_entries > _CACHED_ENTRIES:
                self._cached_entries -= len(self._cache.popitem(last=False)[1]) + 1

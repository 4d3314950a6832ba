"""Unpacked skills on this machine's disk."""

import asyncio
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from skillyard.errors import Damaged, TooLarge
from skillyard.sizes import format_size
from skillyard.skills.paths import MAX_DEPTH
from skillyard.skills.settings import SkillSettings
from skillyard.storage import trees
from skillyard.storage.cache import TreeCache, paths_below
from skillyard.storage.digests import describe
from skillyard.storage.storage import Storage
from skillyard.storage.trees import Entry


class SkillCache(TreeCache):
    def __init__(self, storage: Storage, settings: SkillSettings) -> None:
        super().__init__(storage, storage.data_dir / "cache" / "skills", settings.skill_cache_bytes)
        self._limits = settings

    async def _fill(self, project: str, digest: str, folder: Path) -> None:
        if await asyncio.to_thread(_digest_of_folder, folder) != digest:
            entries = await self._entries(project, digest)
            await asyncio.to_thread(self._replace, folder, lambda staging: self._unpack(project, entries, staging))

    async def _entries(self, project: str, digest: str) -> Mapping[str, Entry]:
        # An imported tree has passed no upload's limits; a stored one may be from before they were lowered.
        limits = (self._limits, SkillSettings())
        max_bytes = max(each.skill_max_unpacked_bytes for each in limits)
        max_entries = max(each.skill_max_files for each in limits) * MAX_DEPTH
        entries = await self._storage.trees.walk(project, digest, max_entries)
        if sum(entry.size for entry in entries.values() if entry.kind == "file") > max_bytes:
            raise TooLarge(f"Skill {digest} unpacks to over {format_size(max_bytes)}.", code="skill_unpacked_too_large")
        return entries

    def _unpack(self, project: str, entries: Mapping[str, Entry], staging: Path) -> None:
        def write(path: str) -> None:
            entry = entries[path]
            content = self._storage.blobs.read_blocking(project, entry.digest)
            if len(content) != entry.size:
                raise Damaged(f"Blob {entry.digest} is not of the size that its tree gives.", code="blob_damaged")
            with (staging / path).open("xb") as file:
                file.write(content)
            # `cp` gives a copy the same mode. It is the container's read-only mount that protects the skill.
            (staging / path).chmod(0o755 if entry.executable else 0o644)

        def of_kind(kind: str) -> list[str]:
            return [path for path, entry in entries.items() if entry.kind == kind]

        for path in of_kind("folder"):
            (staging / path).mkdir()
            (staging / path).chmod(0o755)
        with ThreadPoolExecutor(self._storage.blobs.store.parallel_reads) as pool:
            list(pool.map(write, of_kind("file")))
        # Links go last, so that nothing is written through one.
        for path in of_kind("link"):
            (staging / path).symlink_to(entries[path].target)


def _digest_of_folder(folder: Path) -> str | None:
    try:
        entries = {path.relative_to(folder).as_posix(): _entry(path) for path in paths_below(folder)}
    except OSError:
        return None
    return trees.build(entries)[0] if folder.is_dir() else None


def _entry(path: Path) -> Entry:
    if path.is_symlink():
        return Entry("link", target=os.readlink(path))
    if path.is_dir():
        return Entry("folder")
    blob, mode = describe(path), path.stat().st_mode
    if not mode & 0o200:
        raise PermissionError(f"{path} is read-only, as release 0.1 left it, so it has to be unpacked again.")
    return Entry("file", blob.digest, blob.size, bool(mode & 0o100))

"""What is inside a stored version: its files, its zip, and how it differs from another."""

import asyncio
import stat
import tempfile
import unicodedata
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from typing import IO

from skillyard.errors import NotFound
from skillyard.skills import paths
from skillyard.skills.names import slug
from skillyard.skills.patches import Patcher
from skillyard.skills.records import Change, SkillFile, Version
from skillyard.storage.digests import Blob
from skillyard.storage.folder import disk_errors
from skillyard.storage.storage import Storage

_UNIX = 3
_MAX_COMPARED_FILE_BYTES = 1 << 20
_MAX_COMPARED_BYTES = 8 << 20


class Contents:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    async def files(self, project: str, digest: str) -> dict[str, SkillFile]:
        """Files and links, in the order of their paths."""
        entries = await self._storage.trees.walk(project, digest)
        return {
            path: SkillFile(
                id=path,
                path=path,
                bytes=entry.size,
                digest=entry.digest if entry.kind == "file" else None,
                executable=entry.executable,
                target=entry.target or None,
            )
            for path, entry in sorted(entries.items())
            if entry.kind != "folder"
        }

    async def locate(self, project: str, version: Version, path: str) -> Blob:
        """The bytes at `path`, with links followed."""
        files = await self.files(project, version.digest)
        path = unicodedata.normalize("NFC", path)
        if path in files:
            path = paths.follow(path, {each.path: each.target for each in files.values() if each.target})
        file = files.get(path)
        if file is None or file.digest is None:
            raise NotFound(
                f"Version {version.version} of '{version.name}' has no file '{paths.shown(path)}'.",
                code="skill_file_not_found",
            )
        return Blob(file.digest, file.bytes)

    async def pack(self, project: str, version: Version) -> IO[bytes]:
        """A temporary file, at its start. It is whole before its first byte is sent, so damage is a clean error."""
        files = await self.files(project, version.digest)
        return await asyncio.to_thread(self._pack, project, slug(version.name), files)

    def _pack(self, project: str, folder: str, files: Mapping[str, SkillFile]) -> IO[bytes]:
        with disk_errors(), ExitStack() as on_failure:
            spool = on_failure.enter_context(tempfile.SpooledTemporaryFile(1 << 20, dir=self._storage.scratch))
            with zipfile.ZipFile(spool, "w") as archive:
                for file in files.values():
                    entry = zipfile.ZipInfo(f"{folder}/{file.path}", date_time=(1980, 1, 1, 0, 0, 0))
                    mode = stat.S_IFLNK | 0o777 if file.target else stat.S_IFREG | (0o755 if file.executable else 0o644)
                    entry.create_system, entry.external_attr = _UNIX, mode << 16
                    archive.writestr(entry, self._read(project, file), zipfile.ZIP_DEFLATED, 6)
            spool.seek(0)
            on_failure.pop_all()
        return spool

    async def compare(self, project: str, before: str, after: str) -> list[Change]:
        old, new = await self.files(project, before), await self.files(project, after)
        return await asyncio.to_thread(self._compare, project, old, new)

    def _compare(self, project: str, old: Mapping[str, SkillFile], new: Mapping[str, SkillFile]) -> list[Change]:
        patcher, allowance, changes = Patcher(), _MAX_COMPARED_BYTES, []
        for path in sorted(old.keys() | new.keys()):
            before, after = old.get(path), new.get(path)
            if before == after:
                continue
            sizes = [file.bytes for file in (before, after) if file]
            patch = None
            if max(sizes) <= _MAX_COMPARED_FILE_BYTES and sum(sizes) <= allowance:
                allowance -= sum(sizes)
                patch = patcher.patch(path, *(self._read(project, file) if file else None for file in (before, after)))
            changes.append(
                Change(
                    path=path,
                    status="added" if before is None else "removed" if after is None else "modified",
                    before=before,
                    after=after,
                    patch=patch,
                )
            )
        return changes

    def _read(self, project: str, file: SkillFile) -> bytes:
        return self._storage.blobs.read_blocking(project, file.digest) if file.digest else (file.target or "").encode()

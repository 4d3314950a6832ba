"""What is inside a stored version: its files, its zip, and how it differs from another."""

import asyncio
import tempfile
import unicodedata
from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack
from typing import IO

from skillyard.errors import NotFound
from skillyard.skills import paths
from skillyard.skills.archives import write_zip
from skillyard.skills.collector import File, Link, Member
from skillyard.skills.names import slug
from skillyard.skills.patches import Patcher
from skillyard.skills.records import Change, SkillFile, Version
from skillyard.storage.blobstore import READ_BYTES
from skillyard.storage.digests import Blob
from skillyard.storage.folder import disk_errors
from skillyard.storage.storage import Storage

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
                f"Version {version.version} of '{version.name}' has no file '{paths.printable(path)}'.",
                code="skill_file_not_found",
            )
        return Blob(file.digest, file.bytes)

    async def pack(self, project: str, version: Version) -> AsyncGenerator[bytes]:
        """The version as a zip. It is built in full before streaming starts, so damage gives a clean error."""
        files = await self.files(project, version.digest)
        with await asyncio.to_thread(self._pack, project, slug(version.name), files) as spool:
            while chunk := await asyncio.to_thread(spool.read, READ_BYTES):
                yield chunk

    def _pack(self, project: str, folder: str, files: Mapping[str, SkillFile]) -> IO[bytes]:
        with disk_errors(), ExitStack() as on_failure:
            spool = on_failure.enter_context(tempfile.SpooledTemporaryFile(READ_BYTES, dir=str(self._storage.scratch)))
            write_zip(spool, folder, ((path, self._member(project, file)) for path, file in files.items()))
            spool.seek(0)
            on_failure.pop_all()
        return spool

    async def compare(self, project: str, before: str, after: str) -> list[Change]:
        old, new = await self.files(project, before), await self.files(project, after)
        return await asyncio.to_thread(self._compare, project, old, new)

    def _compare(self, project: str, old: Mapping[str, SkillFile], new: Mapping[str, SkillFile]) -> list[Change]:
        patcher, budget, changes = Patcher(), _MAX_COMPARED_BYTES, []
        for path in sorted(old.keys() | new.keys()):
            before, after = old.get(path), new.get(path)
            if before == after:
                continue
            sizes = [file.bytes for file in (before, after) if file]
            patch = None
            if max(sizes) <= _MAX_COMPARED_FILE_BYTES and sum(sizes) <= budget:
                budget -= sum(sizes)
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

    def _member(self, project: str, file: SkillFile) -> Member:
        return Link(file.target) if file.target else File(self._read(project, file), file.executable)

    def _read(self, project: str, file: SkillFile) -> bytes:
        return self._storage.blobs.read_blocking(project, file.digest) if file.digest else (file.target or "").encode()

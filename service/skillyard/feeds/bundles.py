"""A skill as a feed serves it: a bare SKILL.md if it has no other file, and otherwise a zip with its files at the root.

Clients take a changed digest for a new version, so a version must give the same bytes on every replica and in every
release. That is why the zip is not compressed: zlib's output differs between its builds. It has no links, since npm's
`skills` refuses an archive with one.
"""

import asyncio
import stat
import tempfile
import zipfile
from collections.abc import AsyncGenerator, Mapping
from contextlib import ExitStack
from typing import IO

from cachetools import LRUCache
from msgspec import Struct

from skillyard.fairness import FairSemaphore
from skillyard.feeds.index import Kind
from skillyard.skills.plain_files import MANIFEST, plain_files
from skillyard.skills.records import SkillFile
from skillyard.skills.references import ResolvedSkill
from skillyard.skills.registry import Skills
from skillyard.storage.blobstore import READ_BYTES
from skillyard.storage.digests import Blob, Hasher
from skillyard.storage.folder import disk_errors
from skillyard.storage.storage import Storage

_MADE_ON_UNIX = 3
_CACHED = 50_000
_PACKED_AT_ONCE = 8


class Bundle(Struct, frozen=True):
    kind: Kind
    filename: str
    blob: Blob
    """Its digest and size. A zip is made when it is asked for, and is not in the store."""


class Bundles:
    def __init__(self, storage: Storage, skills: Skills) -> None:
        self._storage = storage
        self._skills = skills
        self._described: LRUCache[tuple[str, str], Bundle] = LRUCache(_CACHED)
        self._packing = FairSemaphore(_PACKED_AT_ONCE)

    async def describe(self, project: str, skill: ResolvedSkill) -> Bundle:
        """Raises TooLarge if copies in place of its links would take the skill over the limits of a package."""
        key = project, skill.digest
        if key not in self._described:
            async with self._packing.slot():
                if key not in self._described:  # Another request may have done it meanwhile.
                    files = await plain_files(self._skills, project, skill)
                    self._described[key] = await asyncio.to_thread(self._describe, project, files)
        return self._described[key]

    async def stream(self, project: str, skill: ResolvedSkill) -> AsyncGenerator[bytes]:
        async with self._packing.slot():
            spool = await asyncio.to_thread(self._pack, project, await plain_files(self._skills, project, skill))
        with spool:
            while chunk := await asyncio.to_thread(spool.read, READ_BYTES):
                yield chunk

    def _describe(self, project: str, files: Mapping[str, SkillFile]) -> Bundle:
        hasher = Hasher()
        with self._pack(project, files) as spool:
            while chunk := spool.read(READ_BYTES):
                hasher.update(chunk)
        blob = hasher.result()
        return Bundle("skill-md", MANIFEST, blob) if len(files) == 1 else Bundle("archive", "skill.zip", blob)

    def _pack(self, project: str, files: Mapping[str, SkillFile]) -> IO[bytes]:
        def content(file: SkillFile) -> bytes:
            assert file.digest
            return self._storage.blobs.read_blocking(project, file.digest)

        with disk_errors(), ExitStack() as on_failure:
            spool = on_failure.enter_context(tempfile.SpooledTemporaryFile(READ_BYTES, dir=str(self._storage.scratch)))
            if len(files) == 1:
                spool.write(content(files[MANIFEST]))
            else:
                with zipfile.ZipFile(spool, "w") as archive:
                    for path, file in files.items():
                        archive.writestr(_zip_entry(path, executable=file.executable), content(file))
            spool.seek(0)
            on_failure.pop_all()
        return spool


def _zip_entry(path: str, *, executable: bool) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(path, date_time=(1980, 1, 1, 0, 0, 0))
    entry.create_system = _MADE_ON_UNIX
    entry.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
    return entry

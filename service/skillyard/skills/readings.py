"""What the registry knows of a skill from reading its files, for trees that no upload to this release has read.

Those are versions stored by 0.1, which are read on first use and then updated, and skills outside the registry.
"""

import asyncio
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from cachetools import LRUCache
from msgspec.structs import replace

from skillyard.errors import SkillyardError
from skillyard.fairness import FairSemaphore
from skillyard.notices import Notice
from skillyard.skills import queries
from skillyard.skills.frontmatter import Manifest
from skillyard.skills.records import Skill, Version
from skillyard.skills.requirements.packages import read_isolated
from skillyard.skills.requirements.records import Requirements
from skillyard.skills.requirements.stored import stored_sources
from skillyard.skills.schema import versions
from skillyard.storage.storage import Storage

Record = TypeVar("Record", Skill, Version)

_READ_AT_ONCE = 4
_CACHED = 2000


class Readings:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._reading = FairSemaphore(_READ_AT_ONCE)
        self._cache: LRUCache[tuple[str, str], Requirements] = LRUCache(_CACHED)

    async def requirements(self, project: str, digest: str) -> Requirements:
        found = self._cache.get((project, digest))
        if found is None:
            found = await self._storage.catalog.read(lambda db: queries.find_requirements(db, project, digest))
        if found is None:
            _, found = await self._read(project, digest)
        self._cache[project, digest] = found
        return found

    async def purge(self) -> None:
        """Forget the skills that have been collected from the store."""
        for project in {project for project, _ in self._cache}:
            digests = [digest for owner, digest in self._cache if owner == project]
            for digest in await self._storage.blobs.missing(project, digests):
                self._cache.pop((project, digest), None)

    async def complete_all(self, project: str, records: list[Record]) -> list[Record]:
        if all(record.dependencies is not queries.UNREAD for record in records):
            return records
        return await asyncio.gather(*(self.complete(project, record) for record in records))

    async def complete(self, project: str, record: Record) -> Record:
        """Damaged files leave the record as it is, so that the skill can still be listed, repaired and deleted."""
        if record.dependencies is not queries.UNREAD:
            return record
        try:
            manifest, found = await self._read(project, record.digest)
        except SkillyardError:
            return record
        # 0.1 cut a description at a `#`, with no warning.
        added: list[Notice] = [each for each in manifest.warnings if each.code == "hash_in_description"]
        description = str(manifest.fields["description"]).strip() if added else record.description
        changes = {"description": description, "disable_model_invocation": manifest.disable_model_invocation}
        with suppress(SkillyardError):  # With a full disk, the next request reads the files again.
            await self._storage.catalog.write(lambda db: _update(db, project, record.digest, found, added, changes))
        return replace(record, dependencies=found.dependencies, warnings=[*added, *record.warnings], **changes)

    async def _read(self, project: str, digest: str) -> tuple[Manifest, Requirements]:
        async with self._reading.slot():
            manifest, sources = await stored_sources(self._storage, project, digest)
            return manifest, await read_isolated(sources)


def _update(
    db: sa.Connection, project: str, digest: str, found: Requirements, added: list[Notice], changes: dict[str, Any]
) -> None:
    unread = (versions.c.project == project) & (versions.c.digest == digest) & versions.c.requirements.is_(None)
    for stored in db.scalars(sa.select(versions.c.warnings).where(unread).distinct()).all():
        warnings = [*added, *msgspec.json.decode(stored, type=list[Notice])]
        db.execute(
            sa.update(versions)
            .where(unread, versions.c.warnings == stored)
            .values(
                requirements=msgspec.json.encode(found).decode(),
                warnings=msgspec.json.encode(warnings).decode(),
                **changes,
            )
        )

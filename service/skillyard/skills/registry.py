"""The registry: everything that can be done with a project's skills."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, replace

from skillyard.errors import SkillyardError
from skillyard.fairness import FairSemaphore
from skillyard.notices import Notice
from skillyard.paging import Page, PageRequest
from skillyard.skills import history, queries, usage
from skillyard.skills.collector import File
from skillyard.skills.contents import Contents
from skillyard.skills.edits import Edits, NewVersion, Published
from skillyard.skills.library import Libraries
from skillyard.skills.names import slug
from skillyard.skills.package import Package, Part, check_size, read_package
from skillyard.skills.paths import printable
from skillyard.skills.provenance import Provenance
from skillyard.skills.readings import Readings
from skillyard.skills.records import (
    DeletedLabel,
    DeletedSkill,
    DeletedVersion,
    Diff,
    HistoryEntry,
    Selector,
    Skill,
    UploadedSkill,
    UploadedVersion,
    Version,
    VersionUsage,
)
from skillyard.skills.references import InlineSkill, ResolvedSkill, SkillReference, SkillRequest, listed_description
from skillyard.skills.requirements.packages import package_sources, read_isolated
from skillyard.skills.requirements.records import Requirements
from skillyard.skills.resolving import as_resolved, decode_inline, find_referenced
from skillyard.skills.search import terms
from skillyard.skills.search.service import Search
from skillyard.skills.settings import SkillSettings
from skillyard.storage import trees
from skillyard.storage.pins import Pins
from skillyard.storage.storage import Storage

UNSAVED_ID = "skill_dry_run"
# A package is unpacked in memory, so this bounds the memory that unpacking takes.
_UNPACKED_AT_ONCE = 4


class Upload(Struct, frozen=True, kw_only=True):
    """Each file is the name that it was sent under, and where it has been spooled."""

    files: Sequence[tuple[str, Path]]
    by: str | None = None
    provenance: Provenance = Provenance()
    promote: bool = False
    force: bool = False
    strict: bool = False
    dry_run: bool = False


class Skills:
    """Wherever a method takes `skill`, that is an id or a name. `by` is a key's id, for the history."""

    def __init__(self, storage: Storage, settings: SkillSettings) -> None:
        self.limits = settings
        self.contents = Contents(storage)
        self._storage = storage
        self._catalog = storage.catalog
        self.readings = Readings(storage)
        self.search = Search(storage)
        self.libraries = Libraries(storage, self.search)
        self._unpacking = FairSemaphore(_UNPACKED_AT_ONCE)

    async def create(self, project: str, upload: Upload, *, upsert: bool = False) -> UploadedSkill:
        def edit(edits: Edits, new: NewVersion) -> Published:
            return edits.upsert(new, promote=upload.promote, force=upload.force) if upsert else edits.create(new)

        done, warnings = await self._publish(project, upload, edit)
        fields: dict[str, Any] = asdict(done.skill) | {"warnings": warnings, "dependencies": done.version.dependencies}
        if upload.dry_run and done.version.version == "1" and not done.unchanged:
            fields["id"] = UNSAVED_ID
        return UploadedSkill(**fields, unchanged=done.unchanged, promoted=done.promoted, dry_run=upload.dry_run)

    async def add_version(self, project: str, skill: str, upload: Upload) -> UploadedVersion:
        before = await self.get(project, skill)

        def edit(edits: Edits, new: NewVersion) -> Published:
            return edits.add_version(edits.find(before.id), new, promote=upload.promote, force=upload.force)

        done, warnings = await self._publish(project, upload, edit)
        if done.version.name != before.name:
            message = f"This version is named '{done.version.name}': as the default, it renames '{before.name}'."
            warnings.append(Notice(code="name_changed", path=done.version.manifest, message=message))
        fields: dict[str, Any] = asdict(done.version) | {"warnings": warnings}
        return UploadedVersion(**fields, unchanged=done.unchanged, promoted=done.promoted, dry_run=upload.dry_run)

    async def _publish(
        self, project: str, upload: Upload, edit: Callable[[Edits, NewVersion], Published]
    ) -> tuple[Published, list[Notice]]:
        async with self._unpacking.slot(), self._storage.blobs.pinned(project) as pins:
            package = await asyncio.to_thread(self._read, upload)
            if upload.dry_run:
                digest = await asyncio.to_thread(lambda: package.digest)
            else:
                # Even if it is unchanged, since storing it again repairs a damaged copy.
                digest = await self._store(pins, package)
            requirements = await read_isolated(await asyncio.to_thread(package_sources, package))
            encoded = await asyncio.to_thread(terms.encode, package.name, package.description, package.body)
            new = NewVersion(package, digest, requirements, encoded, upload.provenance)

            def commit(db: sa.Connection) -> Published:
                savepoint = db.begin_nested() if upload.dry_run else None
                try:
                    done = edit(Edits(db, project, upload.by), new)
                finally:
                    if savepoint:
                        savepoint.rollback()
                pins.release(db)
                return done

            done = await self._catalog.write(commit)
        # The default version, and an unchanged one, may have been stored by 0.1.
        complete = self.readings.complete
        done = replace(done, skill=await complete(project, done.skill), version=await complete(project, done.version))
        taken = (each for each in done.skill.warnings if each.code == "name_taken")
        return done, [*package.warnings, *done.warnings, *taken]

    def _read(self, upload: Upload) -> Package:
        parts = [Part(filename, path.read_bytes()) for filename, path in upload.files]
        return read_package(parts, self.limits, strict=upload.strict)

    async def _store(self, pins: Pins, package: Package) -> str:
        await pins.put_many([member.content for member in package.members.values() if isinstance(member, File)])
        return await self._storage.trees.write(pins, await asyncio.to_thread(package.entries))

    async def get(self, project: str, skill: str) -> Skill:
        found = await self._catalog.read(lambda db: queries.find_skill(db, project, skill))
        return await self.readings.complete(project, found)

    async def page(
        self, project: str, request: PageRequest, *, name: str | None = None, search: str | None = None
    ) -> Page[Skill]:
        found = await self._catalog.read(lambda db: queries.page_skills(db, project, request, name, search))
        return replace(found, data=await self.readings.complete_all(project, found.data))

    async def ranked(self, project: str, query: str, request: PageRequest, *, name: str | None = None) -> Page[Skill]:
        found = await self.search.page(project, query, request, name)
        return replace(found, data=await self.readings.complete_all(project, found.data))

    async def version(self, project: str, skill: str, selector: Selector = None) -> Version:
        found = await self._catalog.read(lambda db: _find(db, project, skill, selector)[1])
        return await self.readings.complete(project, found)

    async def versions(self, project: str, skill: str, request: PageRequest) -> Page[Version]:
        found = await self._catalog.read(
            lambda db: queries.page_versions(db, project, queries.find_skill(db, project, skill), request)
        )
        return replace(found, data=await self.readings.complete_all(project, found.data))

    async def purge(self) -> None:
        """Drops from memory what is left of deleted skills."""
        await self.readings.purge()
        await self.libraries.purge()
        await self.search.purge()

    async def requirements(self, project: str, digest: str) -> Requirements:
        """What the skill with this tree needs. It may be a version, an inline skill or an imported session's skill."""
        return await self.readings.requirements(project, digest)

    async def promote(self, project: str, skill: str, selector: Selector, *, by: str | None = None) -> Skill:
        found = await self._catalog.write(
            lambda db: Edits(db, project, by).promote(*_find(db, project, skill, selector))
        )
        return await self.readings.complete(project, found)

    async def label(self, project: str, skill: str, label: str, selector: Selector, *, by: str | None = None) -> Skill:
        def commit(db: sa.Connection) -> Skill:
            edits = Edits(db, project, by)
            found, version = _find(db, project, skill, selector)
            return edits.label(found, label, version)

        # A library takes the version's row as it is, so one that 0.1 stored is read first.
        await self.version(project, skill, selector)
        return await self.readings.complete(project, await self._catalog.write(commit))

    async def unlabel(self, project: str, skill: str, label: str, *, by: str | None = None) -> DeletedLabel:
        def commit(db: sa.Connection) -> DeletedLabel:
            edits = Edits(db, project, by)
            return DeletedLabel(id=label, version=edits.unlabel(edits.find(skill), label))

        return await self._catalog.write(commit)

    async def history(self, project: str, skill: str, request: PageRequest) -> Page[HistoryEntry]:
        return await self._catalog.read(lambda db: history.page(db, project, skill, request))

    async def uploader(self, project: str, version: Version) -> str | None:
        """The name of the key that uploaded it, or else that key's id."""
        name = await self._catalog.read(lambda db: history.key_name(db, project, version.created_by))
        return name or version.created_by

    async def usage(self, project: str, skill: str, request: PageRequest) -> Page[VersionUsage]:
        return await self._catalog.read(lambda db: usage.page(db, project, skill, request))

    async def delete(self, project: str, skill: str, *, by: str | None = None) -> DeletedSkill:
        """Containers and sessions hold their own refs, so they keep what they use."""

        def commit(db: sa.Connection) -> DeletedSkill:
            edits = Edits(db, project, by)
            found = edits.find(skill)
            edits.delete(found)
            return DeletedSkill(id=found.id)

        return await self._catalog.write(commit)

    async def delete_version(
        self, project: str, skill: str, selector: Selector, *, by: str | None = None
    ) -> DeletedVersion:
        def commit(db: sa.Connection) -> DeletedVersion:
            edits = Edits(db, project, by)
            found, version = _find(db, project, skill, selector)
            edits.delete_version(found, version)
            return DeletedVersion(id=version.id, version=version.version)

        return await self._catalog.write(commit)

    async def diff(self, project: str, skill: str, before: Selector = None, after: Selector = None) -> Diff:
        """By default, from the version before `after` to `after`, which is the latest."""

        def find(db: sa.Connection) -> tuple[Version | None, Version]:
            found, new = _find(db, project, skill, after or "latest")
            if before is None:
                return queries.find_previous(db, project, new), new
            return queries.find_version(db, project, found, before), new

        old, new = await self._catalog.read(find)
        changes = await self.contents.compare(project, old.digest if old else trees.EMPTY, new.digest)
        return Diff(skill_id=new.skill_id, from_=old.version if old else None, to=new.version, files=changes)

    async def resolve(self, project: str, pins: Pins, requests: Sequence[SkillRequest]) -> list[ResolvedSkill]:
        """Inline skills are stored through `pins`. Call `edits.hold_skills` before the pins are released."""
        named = [request for request in requests if isinstance(request, SkillReference)]
        inline = [request for request in requests if isinstance(request, InlineSkill)]
        resolved: dict[SkillRequest, ResolvedSkill] = {}
        if named:
            found = await self._catalog.read(lambda db: find_referenced(db, project, named))
            resolved.update(zip(named, map(as_resolved, await self.readings.complete_all(project, found)), strict=True))
        if inline:
            archives = await asyncio.to_thread(lambda: [decode_inline(request) for request in inline])
            check_size(sum(map(len, archives)), self.limits)
            for request, archive in zip(inline, archives, strict=True):
                resolved[request] = await self._resolve_inline(pins, request, archive)
        return [resolved[request] for request in requests]

    async def _resolve_inline(self, pins: Pins, request: InlineSkill, archive: bytes) -> ResolvedSkill:
        async with self._unpacking.slot():
            try:
                package = await asyncio.to_thread(read_package, [Part("inline.zip", archive)], self.limits)
            except SkillyardError as error:
                error.message, error.param = f"Inline skill '{printable(request.name)}': {error.message}", "skills"
                raise
            digest = await self._store(pins, package)
        name = printable(" ".join(request.name.split()), 256) or package.name
        description = request.description.replace("\0", "").strip() or package.description
        return ResolvedSkill(
            skill_id=None,
            version=None,
            name=name,
            description=listed_description(description, on_request_only=package.disable_model_invocation),
            slug=slug(name),
            digest=digest,
            manifest=package.manifest,
            warnings=package.warnings,
        )


def _find(db: sa.Connection, project: str, skill: str, selector: Selector) -> tuple[Skill, Version]:
    found = queries.find_skill(db, project, skill)
    return found, queries.find_version(db, project, found, selector)

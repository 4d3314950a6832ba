"""Changing skills and versions in the catalog."""

import time
from collections.abc import Iterable

import msgspec
import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict, replace

from skillyard.errors import Conflict, InvalidRequest, NotFound
from skillyard.ids import new_id
from skillyard.notices import Notice
from skillyard.projects import erasures
from skillyard.skills import defaults, history, queries
from skillyard.skills.labels import MAX_LABELS, check_label
from skillyard.skills.package import Package
from skillyard.skills.provenance import Provenance, same_source
from skillyard.skills.records import Action, Skill, Version
from skillyard.skills.references import ResolvedSkill
from skillyard.skills.requirements.records import Requirements
from skillyard.skills.schema import labels, skills, usage, versions
from skillyard.storage import refs, schema
from skillyard.storage.catalog import insert, serialize
from skillyard.storage.prepared import Prepared

LIBRARY_OWNER = "library"
"""Holds a project's recent libraries, until a version is deleted."""


class NewVersion(Struct, frozen=True):
    package: Package
    digest: str
    requirements: Requirements
    terms: bytes
    provenance: Provenance


class Published(Struct, frozen=True):
    """`warnings` are about the change, and not about the package."""

    skill: Skill
    version: Version
    unchanged: bool = False
    promoted: bool = False
    warnings: list[Notice] = []


class Edits:
    """One transaction's changes to a project's skills. They hold a lock, so numbers and names never race."""

    def __init__(self, db: sa.Connection, project: str, by: str | None) -> None:
        """`by` is the id of the key that asks for them."""
        lock_skills(db, project)
        self._db = db
        self._project = project
        self._by = by

    def find(self, id_or_name: str) -> Skill:
        return queries.find_skill(self._db, self._project, id_or_name)

    def create(self, new: NewVersion) -> Published:
        skill_id = new_id("skill")
        self._db.execute(
            sa.insert(skills).values(
                project=self._project,
                id=skill_id,
                name=new.package.name,
                default_version=1,
                latest_version=1,
                last_number=1,
                source=new.provenance.source,
                created_at=int(time.time()),
            )
        )
        self._insert_version(skill_id, 1, new)
        defaults.mark_changed(self._db, self._project)
        skill = self.find(skill_id)
        return Published(skill, self._latest(skill))

    def upsert(self, new: NewVersion, *, promote: bool, force: bool) -> Published:
        skill = queries.find_named(self._db, self._project, new.package.name)
        return self.add_version(skill, new, promote=promote, force=force) if skill else self.create(new)

    def add_version(self, skill: Skill, new: NewVersion, *, promote: bool, force: bool) -> Published:
        self._accept_source(skill, new.provenance.source, force=force)
        version, warnings = self._latest(skill), []
        unchanged = version.digest == new.digest
        if not unchanged:
            following = skills.c.last_number + 1
            statement = self._update(skill).values(last_number=following, latest_version=following)
            number = self._db.execute(statement.returning(skills.c.last_number)).scalar_one()
            self._insert_version(skill.id, number, new)
            version = queries.find_version(self._db, self._project, skill, number)
            if skill.source and not new.provenance.source:
                message = f"The skill '{skill.name}' comes from {skill.source}, and this upload names no source."
                warnings.append(Notice(code="source_missing", message=message))
        promoted = promote and version.version != skill.default_version
        if promoted:
            warnings += self._make_default(skill, version)
        return Published(self.find(skill.id), version, unchanged, promoted, warnings)

    def promote(self, skill: Skill, version: Version) -> Skill:
        if version.version == skill.default_version:
            return skill
        warnings = self._make_default(skill, version)
        promoted = self.find(skill.id)
        return replace(promoted, warnings=[*promoted.warnings, *warnings])

    def label(self, skill: Skill, label: str, version: Version) -> Skill:
        check_label(label)
        previous = skill.labels.get(label)
        if previous == version.version:
            return skill
        if previous is None and len(skill.labels) >= MAX_LABELS:
            raise InvalidRequest(
                f"'{skill.name}' has {MAX_LABELS} labels, which is the limit. Remove one first.", code="too_many_labels"
            )
        moved = {"number": int(version.version)}
        statement = insert(self._db, labels).values(project=self._project, skill_id=skill.id, label=label, **moved)
        self._db.execute(statement.on_conflict_do_update(index_elements=labels.primary_key, set_=moved))
        defaults.mark_changed(self._db, self._project)
        self._record(skill.id, "labelled", label=label, version=version.version, previous_version=previous)
        return self.find(skill.id)

    def unlabel(self, skill: Skill, label: str) -> str:
        """Returns the version that had the label."""
        version = queries.labelled_version(skill, label)
        self._db.execute(sa.delete(labels).where(self._rows_of(labels, skill), labels.c.label == label))
        defaults.mark_changed(self._db, self._project)
        self._record(skill.id, "unlabelled", label=label, version=version)
        return version

    def delete(self, skill: Skill) -> None:
        self._delete_versions(skill)
        self._db.execute(sa.delete(labels).where(self._rows_of(labels, skill)))
        self._db.execute(sa.delete(skills).where(skills.c.project == self._project, skills.c.id == skill.id))
        defaults.mark_changed(self._db, self._project)
        self._record(skill.id, "deleted")

    def delete_version(self, skill: Skill, version: Version) -> None:
        if held_by := skill.labels_of(version.version):
            raise InvalidRequest(
                f"Version {version.version} of '{skill.name}' is labelled {', '.join(held_by)}. Move or remove "
                "its labels first.",
                code="labelled_version_in_use",
            )
        others = self._rows_of(versions, skill) & (versions.c.number != int(version.version))
        latest = self._db.scalar(sa.select(sa.func.max(versions.c.number)).where(others))
        if latest is None:
            self.delete(skill)
        elif version.version == skill.default_version:
            raise InvalidRequest(
                f"Version {version.version} is the default of '{skill.name}'. Make another the default first, "
                "or delete the whole skill.",
                code="default_version_in_use",
            )
        else:
            self._delete_versions(skill, only=version.version)
            self._db.execute(self._update(skill).values(latest_version=latest))
            self._record(skill.id, "version_deleted", version=version.version)

    def _accept_source(self, skill: Skill, source: str | None, *, force: bool) -> None:
        """An upload with no source is accepted, since that is all that OpenAI's SDKs and release 0.1 can send."""
        if source is None or (skill.source and same_source(skill.source, source)):
            return
        if skill.source and not force:
            raise Conflict(
                f"The skill '{skill.name}' comes from {skill.source}, and this upload from {source}. Give yours "
                "another name. To take the skill over, send `force=true`, or publish with --force.",
                code="source_differs",
                param="source",
                retry=False,
            )
        self._db.execute(self._update(skill).values(source=source))
        self._record(skill.id, "source_set", source=source)

    def _make_default(self, skill: Skill, version: Version) -> list[Notice]:
        owner = queries.find_named(self._db, self._project, version.name)
        self._db.execute(self._update(skill).values(default_version=int(version.version), name=version.name))
        defaults.mark_changed(self._db, self._project)
        self._record(skill.id, "promoted", version=version.version, previous_version=skill.default_version)
        # A name belongs to the oldest skill that has it, and ids sort by age.
        if owner is None or owner.id <= skill.id:
            return []
        message = (
            f"Version {version.version} renames '{skill.name}' to '{version.name}', and takes that name from the skill "
            f"{owner.id}, which now goes by its id only. To undo this, promote version {skill.default_version}."
        )
        return [Notice(code="name_taken_over", message=message)]

    def _record(self, skill_id: str, action: Action, **details: str | None) -> None:
        history.record(self._db, self._project, skill_id, self._by, action, **details)

    def _latest(self, skill: Skill) -> Version:
        return queries.find_version(self._db, self._project, skill, "latest")

    def _insert_version(self, skill_id: str, number: int, new: NewVersion) -> None:
        package = new.package
        self._db.execute(
            sa.insert(versions).values(
                project=self._project,
                skill_id=skill_id,
                number=number,
                name=package.name,
                description=package.description,
                manifest=package.manifest,
                digest=new.digest,
                size=package.size,
                file_count=len(package.members),
                requirements=msgspec.json.encode(new.requirements).decode(),
                disable_model_invocation=package.disable_model_invocation,
                terms=new.terms,
                warnings=msgspec.json.encode(package.warnings).decode(),
                created_at=int(time.time()),
                created_by=self._by,
                **asdict(new.provenance),
            )
        )
        refs.hold(self._db, self._project, queries.version_id(skill_id, number), trees=[new.digest])
        self._record(skill_id, "uploaded", version=str(number), **asdict(new.provenance))

    def _delete_versions(self, skill: Skill, only: str | None = None) -> None:
        def delete_from(table: sa.Table) -> sa.Delete:
            which = sa.true() if only is None else table.c.number == int(only)
            return sa.delete(table).where(self._rows_of(table, skill), which)

        for number in self._db.scalars(delete_from(versions).returning(versions.c.number)).all():
            refs.release(self._db, self._project, queries.version_id(skill.id, number))
        refs.release(self._db, self._project, LIBRARY_OWNER)
        self._db.execute(delete_from(usage))
        history.erase_text(self._db, self._project, skill.id, only)
        erasures.record(self._db, self._project)

    def _rows_of(self, table: sa.Table, skill: Skill) -> sa.ColumnElement[bool]:
        return (table.c.project == self._project) & (table.c.skill_id == skill.id)

    def _update(self, skill: Skill) -> sa.Update:
        return sa.update(skills).where(skills.c.project == self._project, skills.c.id == skill.id)


def hold_skills(db: sa.Connection, project: str, owner: str, resolved: Iterable[ResolvedSkill]) -> None:
    """Keep these skills' trees for `owner`. Fails if one was deleted since it was resolved: it may be collected."""
    lock_skills(db, project, shared=True)
    resolved = list(resolved)
    wanted = {queries.version_id(skill.skill_id, skill.version or ""): skill for skill in resolved if skill.skill_id}
    held = _STILL_HELD.all(db, {"project": project, "owners": list(wanted)}) if wanted else ()
    if gone := wanted.keys() - {row.owner for row in held}:
        raise NotFound(f"Skill '{wanted[min(gone)].name}' has just been deleted.", code="skill_not_found")
    refs.hold(db, project, owner, trees=[skill.digest for skill in resolved])


def lock_skills(db: sa.Connection, project: str, *, shared: bool = False) -> None:
    serialize(db, f"skills:{project}", shared=shared)


_STILL_HELD = Prepared(
    sa.select(schema.refs.c.owner).where(
        schema.refs.c.project == sa.bindparam("project"),
        schema.refs.c.owner.in_(sa.bindparam("owners", expanding=True)),
    )
)

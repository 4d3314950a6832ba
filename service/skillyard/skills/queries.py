"""Reading skills and versions from the catalog."""

import re
import unicodedata
from typing import Any

import msgspec
import sqlalchemy as sa

from skillyard.errors import InvalidRequest, NotFound
from skillyard.notices import Notice
from skillyard.paging import Page, PageRequest, Query, unknown_cursor
from skillyard.skills.paths import printable
from skillyard.skills.records import Selector, Skill, Version
from skillyard.skills.requirements.records import Dependencies, Requirements
from skillyard.skills.schema import labels, skills, versions
from skillyard.storage.digests import is_digest
from skillyard.storage.prepared import Prepared

Row = sa.Row[*tuple[Any, ...]]

UNREAD = Dependencies(unknown=["(the skill's files are damaged, or cannot be reached)"])
"""Marks a version that 0.1 stored. `Readings.complete` replaces it, so a caller sees it only if that fails."""


class _Shown(msgspec.Struct):
    """The part of `Requirements` that records show. Decoding it skips the pins, of which there may be thousands."""

    dependencies: Dependencies = Dependencies()


_shown = msgspec.json.Decoder(_Shown)
_warnings = msgspec.json.Decoder(list[Notice])
_same_name = skills.alias("namesakes")
_NAME_OWNER = (
    sa.select(_same_name.c.id)
    .where(_same_name.c.project == skills.c.project, _same_name.c.name == skills.c.name)
    .order_by(_same_name.c.id)
    .limit(1)
    .scalar_subquery()
)
_SPACE: Any = sa.literal_column("' '")  # `Prepared` cannot fill in a separator that is given as a string.
_LABELS = (
    sa.select(sa.func.aggregate_strings(labels.c.label + "=" + sa.cast(labels.c.number, sa.Text), _SPACE))
    .where(labels.c.project == skills.c.project, labels.c.skill_id == skills.c.id)
    .scalar_subquery()
)
_SKILLS = (
    sa.select(skills, versions.c.description, versions.c.digest, versions.c.warnings, _NAME_OWNER.label("name_owner"))
    .add_columns(versions.c.requirements, versions.c.disable_model_invocation, _LABELS.label("labels"))
    .join(
        versions,
        (versions.c.project == skills.c.project)
        & (versions.c.skill_id == skills.c.id)
        & (versions.c.number == skills.c.default_version),
    )
    .where(skills.c.project == sa.bindparam("project"))
)
_BY_ID = _SKILLS.where(skills.c.id == sa.bindparam("key"))
_BY_NAME = _SKILLS.where(skills.c.name == sa.bindparam("key")).order_by(skills.c.id).limit(1)
_BY_IDS = Prepared(_SKILLS.where(skills.c.id.in_(sa.bindparam("ids", expanding=True))))
_VERSION_COLUMNS = [column for column in versions.c if column is not versions.c.terms]
_VERSIONS = sa.select(*_VERSION_COLUMNS).where(
    versions.c.project == sa.bindparam("project"), versions.c.skill_id == sa.bindparam("skill_id")
)
_BY_NUMBER = _VERSIONS.where(versions.c.number == sa.bindparam("number"))
_DEFAULTS = Prepared(
    _SKILLS.with_only_columns(*_VERSION_COLUMNS).where(skills.c.id.in_(sa.bindparam("ids", expanding=True)))
)


def find_skill(db: sa.Connection, project: str, id_or_name: str) -> Skill:
    row = db.execute(_BY_ID, {"project": project, "key": id_or_name}).first()
    skill = _skill(row) if row else find_named(db, project, id_or_name)
    if skill is None:
        raise NotFound(f"There is no skill with the id or name '{printable(id_or_name)}'.", code="skill_not_found")
    return skill


def find_named(db: sa.Connection, project: str, name: str) -> Skill | None:
    row = db.execute(_BY_NAME, {"project": project, "key": unicodedata.normalize("NFC", name)}).first()
    return _skill(row) if row else None


def find_skills(db: sa.Connection, project: str, ids: list[str]) -> list[Skill]:
    """Those that still exist, in the order of `ids`."""
    rows = {row.id: row for row in _BY_IDS.all(db, {"project": project, "ids": ids})}
    return [_skill(rows[id]) for id in ids if id in rows]


def find_version(db: sa.Connection, project: str, skill: Skill, selector: Selector) -> Version:
    if isinstance(selector, str) and is_digest(selector):
        return _find_by_digest(db, project, skill, selector)
    number = _number(skill, selector)
    row = db.execute(_BY_NUMBER, {"project": project, "skill_id": skill.id, "number": number}).first()
    if row is None:
        raise NotFound(
            f"Skill '{skill.name}' has no version {number}; its latest is {skill.latest_version}.",
            code="skill_version_not_found",
        )
    return _version(row)


def _find_by_digest(db: sa.Connection, project: str, skill: Skill, digest: str) -> Version:
    """Content that was uploaded again after other content has several versions. This finds the newest."""
    query = _VERSIONS.where(versions.c.digest == digest).order_by(versions.c.number.desc()).limit(1)
    row = db.execute(query, {"project": project, "skill_id": skill.id}).first()
    if row is None:
        raise NotFound(f"Skill '{skill.name}' has no version with the digest {digest}.", code="skill_version_not_found")
    return _version(row)


def find_defaults(db: sa.Connection, project: str, ids: list[str]) -> dict[str, Version]:
    return {row.skill_id: _version(row) for row in _DEFAULTS.all(db, {"project": project, "ids": ids})}


def find_previous(db: sa.Connection, project: str, version: Version) -> Version | None:
    query = _VERSIONS.where(versions.c.number < int(version.version)).order_by(versions.c.number.desc()).limit(1)
    row = db.execute(query, {"project": project, "skill_id": version.skill_id}).first()
    return _version(row) if row else None


def find_requirements(db: sa.Connection, project: str, digest: str) -> Requirements | None:
    same_tree = (versions.c.project == project) & (versions.c.digest == digest)
    stored = db.scalar(
        sa.select(versions.c.requirements).where(same_tree, versions.c.requirements.is_not(None)).limit(1)
    )
    return None if stored is None else msgspec.json.decode(stored, type=Requirements)


def page_skills(
    db: sa.Connection, project: str, request: PageRequest, name: str | None, search: str | None
) -> Page[Skill]:
    query = _SKILLS
    if name is not None:
        query = query.where(skills.c.name == unicodedata.normalize("NFC", name))
    for word in (search or "").split()[:10]:
        text = skills.c.name + " " + versions.c.description
        query = query.where(text.icontains(word, autoescape=True))
    rows = db.execute(request.narrow(query, skills.c.id), {"project": project})
    return Page.of([_skill(row) for row in rows], request)


def page_versions(db: sa.Connection, project: str, skill: Skill, request: PageRequest) -> Page[Version]:
    rows = db.execute(narrow_versions(_VERSIONS, skill, request), {"project": project, "skill_id": skill.id})
    return Page.of([_version(row) for row in rows], request)


def narrow_versions(query: Query, skill: Skill, request: PageRequest) -> Query:
    """As `PageRequest.narrow`, by the versions' numbers."""
    number, ascending = versions.c.number, request.order == "asc"
    query = query.order_by(number if ascending else number.desc()).limit(request.limit + 1)
    if request.after is not None:
        if (after := _number_in_id(skill, request.after)) is None:
            raise unknown_cursor(request.after)
        query = query.where(number > after if ascending else number < after)
    return query


def version_id(skill_id: str, number: int | str) -> str:
    """Made of the skill's id and the number, so that a deleted version still serves as a cursor."""
    return f"skillver_{skill_id.removeprefix('skill_')}_{number}"


def labelled_version(skill: Skill, label: str) -> str:
    if label not in skill.labels:
        raise NotFound(
            f"Skill '{skill.name}' has no label '{printable(label)}'. {_name_labels(skill)}", code="label_not_found"
        )
    return skill.labels[label]


def _name_labels(skill: Skill) -> str:
    return f"Its labels are: {', '.join(skill.labels)}." if skill.labels else "It has no labels."


def _number_in_id(skill: Skill, text: str) -> int | None:
    match = re.fullmatch(version_id(skill.id, "([0-9]{1,9})"), text)
    return int(match[1]) if match else None


def _number(skill: Skill, selector: Selector) -> int:
    if selector in (None, "default"):
        return int(skill.default_version)
    if selector == "latest":
        return int(skill.latest_version)
    text = str(selector)
    if text in skill.labels:
        return int(skill.labels[text])
    number = int(text) if re.fullmatch("[0-9]{1,9}", text) else _number_in_id(skill, text)
    if number is None:
        raise InvalidRequest(
            f"'{printable(text)}' is not a version of '{skill.name}'. Give a version's number, a label, its whole "
            f"`sha256:` digest, 'latest' or 'default'. {_name_labels(skill)}",
            code="invalid_version",
        )
    return number


def _skill(row: Row) -> Skill:
    warnings = _warnings.decode(row.warnings)
    if row.name_owner != row.id:
        message = (
            f"The name '{row.name}' belongs to the older skill {row.name_owner}, so this one goes by its id only. "
            "To add a version to that skill instead, upload with upsert=true."
        )
        warnings.append(Notice(code="name_taken", message=message))
    return Skill(
        id=row.id,
        created_at=row.created_at,
        name=row.name,
        description=row.description,
        default_version=str(row.default_version),
        latest_version=str(row.latest_version),
        labels=dict(sorted(pair.split("=") for pair in (row.labels or "").split())),
        source=row.source,
        digest=row.digest,
        dependencies=_dependencies(row),
        disable_model_invocation=bool(row.disable_model_invocation),
        warnings=warnings,
    )


def _version(row: Row) -> Version:
    return Version(
        id=version_id(row.skill_id, row.number),
        created_at=row.created_at,
        skill_id=row.skill_id,
        version=str(row.number),
        name=row.name,
        description=row.description,
        digest=row.digest,
        manifest=row.manifest,
        bytes=row.size,
        file_count=row.file_count,
        created_by=row.created_by,
        source=row.source,
        revision=row.revision,
        note=row.note,
        dependencies=_dependencies(row),
        disable_model_invocation=bool(row.disable_model_invocation),
        warnings=_warnings.decode(row.warnings),
    )


def _dependencies(row: Row) -> Dependencies:
    return UNREAD if row.requirements is None else _shown.decode(row.requirements).dependencies

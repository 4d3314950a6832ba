"""The default or labelled versions of all of a project's skills, and a revision that changes whenever they do."""

import secrets

import sqlalchemy as sa

from skillyard.skills.names import slug
from skillyard.skills.references import ResolvedSkill, listed_description
from skillyard.skills.schema import labels, revisions, skills, versions
from skillyard.storage.catalog import insert
from skillyard.storage.prepared import Prepared

_REVISION = Prepared(sa.select(revisions.c.revision).where(revisions.c.project == sa.bindparam("of")))
_VERSIONS = sa.select(versions.c.skill_id, versions.c.number, versions.c.name, versions.c.description).add_columns(
    versions.c.digest, versions.c.manifest, versions.c.disable_model_invocation
)
_DEFAULTS = (
    _VERSIONS.join(
        skills,
        (skills.c.project == versions.c.project)
        & (skills.c.id == versions.c.skill_id)
        & (skills.c.default_version == versions.c.number),
    )
    .where(skills.c.project == sa.bindparam("of"))
    .order_by(skills.c.id)
)
_LABELLED = (
    _VERSIONS.join(
        labels,
        (labels.c.project == versions.c.project)
        & (labels.c.skill_id == versions.c.skill_id)
        & (labels.c.number == versions.c.number),
    )
    .where(labels.c.project == sa.bindparam("of"))
    .order_by(labels.c.skill_id)
)


def revision(db: sa.Connection, project: str) -> str:
    row = _REVISION.first(db, {"of": project})
    return row[0] if row else ""


def mark_changed(db: sa.Connection, project: str) -> None:
    """A revision is random and not a count, since a count would repeat after a back-up is restored."""
    new = {"revision": secrets.token_hex(16)}
    statement = insert(db, revisions).values(project=project, **new)
    db.execute(statement.on_conflict_do_update(index_elements=[revisions.c.project], set_=new))


def read(db: sa.Connection, project: str, label: str | None = None) -> tuple[str, list[ResolvedSkill]]:
    """The revision, and the versions with the oldest skill first. Read in this order, a race only costs a reload."""
    query = _DEFAULTS if label is None else _LABELLED.where(labels.c.label == label)
    return revision(db, project), _resolve(db, project, query)


def unindexed(db: sa.Connection, project: str) -> list[ResolvedSkill]:
    """The versions that have no search terms yet, with their descriptions as they are stored."""
    return _resolve(db, project, _DEFAULTS.where(versions.c.terms.is_(None)), as_listed=False)


def _resolve(db: sa.Connection, project: str, query: sa.Executable, *, as_listed: bool = True) -> list[ResolvedSkill]:
    return [
        ResolvedSkill(
            skill_id=skill_id,
            version=str(number),
            name=name,
            description=listed_description(description, on_request_only=as_listed and bool(on_request_only)),
            slug=slug(name),
            digest=digest,
            manifest=manifest,
        )
        for skill_id, number, name, description, digest, manifest, on_request_only in db.execute(query, {"of": project})
    ]

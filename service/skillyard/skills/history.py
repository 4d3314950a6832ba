"""Who changed a skill, and when. `Edits` adds each entry in the transaction that makes the change."""

import time

import msgspec
import sqlalchemy as sa

from skillyard.ids import new_id
from skillyard.paging import Page, PageRequest
from skillyard.projects.schema import api_keys
from skillyard.skills import queries
from skillyard.skills.records import Action, HistoryEntry
from skillyard.skills.schema import history


def record(
    db: sa.Connection, project: str, skill_id: str, by: str | None, action: Action, **details: str | None
) -> None:
    entry = {"id": new_id("skillchg"), "created_at": int(time.time()), "created_by": by, "action": action, **details}
    db.execute(sa.insert(history).values(project=project, skill_id=skill_id, **entry))


def erase_text(db: sa.Connection, project: str, skill_id: str, version: str | None = None) -> None:
    """The entries of a deleted version, or of a whole skill, stay. What its publishers wrote does not."""
    which = sa.true() if version is None else (history.c.version == version) & (history.c.action == "uploaded")
    db.execute(sa.update(history).where(_of(project, skill_id), which).values(source=None, revision=None, note=None))


def page(db: sa.Connection, project: str, skill: str, request: PageRequest) -> Page[HistoryEntry]:
    """A deleted skill is still found by its id."""
    is_id = db.scalar(sa.select(sa.exists().where(_of(project, skill))))
    skill_id = skill if is_id else queries.find_skill(db, project, skill).id
    query = (
        sa.select(history, api_keys.c.name.label("key_name"))
        .outerjoin(api_keys, api_keys.c.id == history.c.created_by)
        .where(_of(project, skill_id))
    )
    rows = db.execute(request.narrow(query, history.c.id)).mappings().all()
    return Page.of(msgspec.convert(rows, list[HistoryEntry]), request)


def key_name(db: sa.Connection, project: str, key_id: str | None) -> str | None:
    query = sa.select(api_keys.c.name).where(api_keys.c.project == project, api_keys.c.id == key_id)
    name: str | None = db.scalar(query)
    return name


def _of(project: str, skill_id: str) -> sa.ColumnElement[bool]:
    return (history.c.project == project) & (history.c.skill_id == skill_id)

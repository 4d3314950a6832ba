"""A skill's labels, history and usage. They are part of the router in `skills.py`."""

from typing import Annotated

from litestar import delete, get, put
from litestar.params import FromPath, JSONBody
from msgspec import Meta, Struct

from skillyard.api.handlers import Caller, Paging, Permission, Wired
from skillyard.paging import Page
from skillyard.skills.records import DeletedLabel, HistoryEntry, Skill, VersionUsage

_READ, _PUBLISH = Permission.READ_SKILLS, Permission.PUBLISH
_SKILL = "/{skill_id:str}"
_LABEL = "/{skill_id:str}/labels/{label:str}"


class LabelUpdate(Struct):
    version: Annotated[str | int, Meta(description='A number, another label, a digest, "latest" or "default".')]


@put(_LABEL, operation_id="setSkillLabel", needs=_PUBLISH)
async def set_label(
    skill_id: FromPath[str], label: FromPath[str], data: JSONBody[LabelUpdate], services: Wired, caller: Caller
) -> Skill:
    """Put a label, such as `prod`, on a version, or move it there. It then works wherever a version number does."""
    return await services.skills.label(caller.project, skill_id, label, data.version, by=caller.key_id)


@delete(_LABEL, operation_id="deleteSkillLabel", status_code=200, needs=_PUBLISH)
async def delete_label(skill_id: FromPath[str], label: FromPath[str], services: Wired, caller: Caller) -> DeletedLabel:
    """Remove a label. Its version stays."""
    return await services.skills.unlabel(caller.project, skill_id, label, by=caller.key_id)


@get(f"{_SKILL}/history", operation_id="listSkillHistory", needs=_READ)
async def list_history(skill_id: FromPath[str], services: Wired, caller: Caller, paging: Paging) -> Page[HistoryEntry]:
    """List who uploaded, promoted, labelled or deleted what, and when. A deleted skill is found by its id."""
    return await services.skills.history(caller.project, skill_id, paging)


@get(f"{_SKILL}/usage", operation_id="listSkillUsage", needs=_READ)
async def list_usage(skill_id: FromPath[str], services: Wired, caller: Caller, paging: Paging) -> Page[VersionUsage]:
    """Count, for each version, the runs that attached it, those that opened it, and its commands."""
    return await services.skills.usage(caller.project, skill_id, paging)


handlers = [set_label, delete_label, list_history, list_usage]

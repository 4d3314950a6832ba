"""Which of the things that a page names have been deleted since, so that it does not link to them."""

from collections.abc import Iterable

from skillyard.api.services import Services
from skillyard.errors import NotFound
from skillyard.workspaces.records import AttachedSkill


async def deleted_skills(services: Services, project: str, skills: Iterable[AttachedSkill]) -> list[AttachedSkill]:
    deleted = []
    for skill in skills:
        try:
            if skill.skill_id:
                await services.skills.version(project, skill.skill_id, skill.version)
        except NotFound:
            deleted.append(skill)
    return deleted


async def deleted_containers(services: Services, project: str, ids: Iterable[str]) -> list[str]:
    deleted = []
    for id in ids:
        try:
            await services.workspaces.get(project, id)
        except NotFound:
            deleted.append(id)
    return deleted

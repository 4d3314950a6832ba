"""Choosing a container's skills, when it is made and afterwards."""

from collections.abc import Collection
from typing import Any

from litestar import get, post
from litestar.params import FromPath

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.routes.containers import LoadRequest
from skillyard.api.services import Services
from skillyard.console.forms import convert, read_fields, required
from skillyard.console.pages.containers.frame import CONTAINER, show, unregistered
from skillyard.console.rendering import Page, redirect, url
from skillyard.paging import PageRequest
from skillyard.skills.records import Skill
from skillyard.skills.references import SkillRequests
from skillyard.workspaces.operations.skills import stored_copy

_SKILLS_OFFERED = 2000


@get(f"{CONTAINER}/skills", needs=Permission.READ)
async def skills_page(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    loaded = await workspace.loaded()
    gone = await unregistered(services, workspace.project, loaded)
    ticked = {
        skill.skill_id: skill.version
        for skill in loaded.skills
        if skill.skill_id and not skill.from_library and skill.path not in gone
    }
    offered = await offered_skills(services, workspace.project, ticked)
    return await show(request, services, workspace, "skills", offered=offered, ticked=ticked)


@post(f"{CONTAINER}/skills", needs=Permission.RUN)
async def load_skills(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    fields = await read_fields(request)
    workspace = await services.workspaces.open(request.auth.project, container_id)
    kept = [skill for skill in (await workspace.loaded()).skills if f"keep:{skill.digest}" in fields]
    copies = [await stored_copy(services.storage, workspace.project, skill) for skill in kept]
    await workspace.load([*copies, *chosen_skills(fields)])
    return redirect(request, url("containers", container_id, "skills"))


async def offered_skills(services: Services, project: str, ticked: Collection[str]) -> list[Skill]:
    """The newest skills and the ticked ones, which come first."""
    offered = {each.id: each for each in (await services.skills.page(project, PageRequest(limit=_SKILLS_OFFERED))).data}
    offered |= {each: await services.skills.get(project, each) for each in ticked if each not in offered}
    return sorted(offered.values(), key=lambda skill: (skill.id not in ticked, skill.name.casefold()))


def chosen_skills(fields: dict[str, str]) -> SkillRequests:
    ticked = [name.removeprefix("skill:") for name in fields if name.startswith("skill:")]
    skills: list[dict[str, Any]] = [
        {"type": "skill_reference", "skill_id": skill, "version": fields.get(f"version:{skill}", "").strip() or None}
        for skill in ticked
    ]
    match fields.get("library"):
        case "all":
            skills.append({"type": "skill_library"})
        case "labelled":
            skills.append({"type": "skill_library", "label": required(fields, "label").strip()})
        case str(digest):
            skills.append({"type": "skill_library", "digest": digest})
    return convert({"skills": skills}, LoadRequest).skills


routes = [skills_page, load_skills]

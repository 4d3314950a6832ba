"""A skill's versions: promoting, labelling and deleting them, and their history and usage."""

from litestar import get, post
from litestar.params import FromPath, FromQuery

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.console.forms import read_fields, required
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.paging import PageRequest

_READ, _PUBLISH = Permission.READ_SKILLS, Permission.PUBLISH
_SKILL = "/skills/{skill_id:str}"


@get(f"{_SKILL}/versions", needs=_READ)
async def versions_page(
    skill_id: FromPath[str], request: Request, services: Wired, after: FromQuery[str | None] = None
) -> Page:
    project = request.auth.project
    skill = await services.skills.get(project, skill_id)
    found = await services.skills.versions(project, skill.id, PageRequest(after=after, limit=30))
    namesakes = await services.skills.page(project, PageRequest(order="asc"), name=skill.name)
    return await page(request, "skills/versions.html", skill=skill, found=found, after=after, namesakes=namesakes.data)


@get(f"{_SKILL}/history", needs=_READ)
async def history_page(
    skill_id: FromPath[str], request: Request, services: Wired, after: FromQuery[str | None] = None
) -> Page:
    skill = await services.skills.get(request.auth.project, skill_id)
    found = await services.skills.history(request.auth.project, skill.id, PageRequest(after=after, limit=50))
    return await page(request, "skills/history.html", skill=skill, found=found, after=after)


@get(f"{_SKILL}/usage", needs=_READ)
async def skill_usage_page(
    skill_id: FromPath[str], request: Request, services: Wired, after: FromQuery[str | None] = None
) -> Page:
    skill = await services.skills.get(request.auth.project, skill_id)
    found = await services.skills.usage(request.auth.project, skill.id, PageRequest(after=after, limit=30))
    return await page(request, "skills/usage.html", skill=skill, found=found, after=after)


@post(f"{_SKILL}/promote", needs=_PUBLISH, stores=False)
async def promote_skill(skill_id: FromPath[str], request: Request, services: Wired) -> Page:
    caller, version = request.auth, required(await read_fields(request), "version")
    skill = await services.skills.promote(caller.project, skill_id, version, by=caller.key_id)
    return redirect(request, url("skills", skill.id, "versions"))


@post(f"{_SKILL}/labels", needs=_PUBLISH, stores=False)
async def set_label(skill_id: FromPath[str], request: Request, services: Wired) -> Page:
    caller, fields = request.auth, await read_fields(request)
    label, version = required(fields, "label").strip(), required(fields, "version").strip()
    skill = await services.skills.label(caller.project, skill_id, label, version, by=caller.key_id)
    return redirect(request, url("skills", skill.id, "versions"))


@post(f"{_SKILL}/labels/delete", needs=_PUBLISH, stores=False)
async def remove_label(skill_id: FromPath[str], request: Request, services: Wired) -> Page:
    caller, label = request.auth, required(await read_fields(request), "name")
    await services.skills.unlabel(caller.project, skill_id, label, by=caller.key_id)
    return redirect(request, url("skills", skill_id, "versions"))


@post(f"{_SKILL}/versions/delete", needs=_PUBLISH, stores=False)
async def delete_version(skill_id: FromPath[str], request: Request, services: Wired) -> Page:
    caller, version = request.auth, required(await read_fields(request), "version")
    await services.skills.delete_version(caller.project, skill_id, version, by=caller.key_id)
    return redirect(request, url("skills", skill_id, "versions"))


routes = [versions_page, history_page, skill_usage_page, promote_skill, set_label, remove_label, delete_version]

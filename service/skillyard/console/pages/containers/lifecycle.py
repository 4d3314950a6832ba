"""Listing, creating, forking and deleting containers."""

from typing import get_args

from litestar import get, post
from litestar.params import FromPath, FromQuery

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.routes.containers import CreateContainer
from skillyard.console.forms import convert, lines_of, read_fields, required
from skillyard.console.pages.containers.frame import CONTAINER
from skillyard.console.pages.containers.skills import chosen_skills, offered_skills
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.console.titles import session_titles
from skillyard.errors import NotFound
from skillyard.paging import Page as Listing
from skillyard.paging import PageRequest
from skillyard.workspaces.records import AttachedPackages, MemoryLimit
from skillyard.workspaces.service import NewContainer
from skillyard.workspaces.workspace import Workspace

_MAX_NAME_LENGTH = 512


@get("/containers", needs=Permission.READ)
async def containers_page(
    request: Request, services: Wired, after: FromQuery[str | None] = None, deleted: FromQuery[bool] = False
) -> Page:
    wanted = PageRequest(after=after, limit=30)
    found = Listing.of(await services.workspaces.select(request.auth.project, wanted), wanted)
    tasks = await session_titles(services, request.auth.project, filter(None, (one.session_id for one in found.data)))
    return await page(request, "containers/list.html", found=found, tasks=tasks, after=after, deleted=deleted)


@get("/containers/new", needs=Permission.RUN)
async def new_container_page(
    request: Request, services: Wired, skill: FromQuery[str | None] = None, version: FromQuery[str] = ""
) -> Page:
    project = request.auth.project
    ticked = {(await services.skills.get(project, skill)).id: version} if skill else {}
    return await page(
        request,
        "containers/new.html",
        offered=await offered_skills(services, project, ticked),
        ticked=ticked,
        images=services.workspaces.image_names(),
        memory_limits=get_args(MemoryLimit),
    )


@post("/containers", needs=Permission.RUN)
async def create_container(request: Request, services: Wired) -> Page:
    new = _new_container(await read_fields(request))
    return await _enter(request, await services.workspaces.create(request.auth.project, new))


def _new_container(fields: dict[str, str]) -> NewContainer:
    packages = {kind: lines for kind in ("python", "npm") if (lines := lines_of(fields, kind))}
    domains = fields.get("domains", "").replace(",", " ").split()
    given = {
        "name": required(fields, "name").strip(),
        "image": fields.get("image"),
        "memory_limit": fields.get("memory_limit"),
        "packages": packages or None,
        "network_policy": {"type": "allowlist", "allowed_domains": domains} if domains else None,
    }
    asked = convert(given, CreateContainer)
    return NewContainer(
        name=asked.name,
        image=asked.image,
        memory_limit=asked.memory_limit,
        skills=chosen_skills(fields),
        packages=AttachedPackages(requested=asked.packages) if asked.packages else None,
        network_policy=asked.network_policy,
    )


@post(f"{CONTAINER}/fork", needs=Permission.RUN)
async def fork_container(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    """From the snapshot that the form names, or else from a new one."""
    source = await services.workspaces.open(request.auth.project, container_id)
    if snapshot_id := (await read_fields(request)).get("snapshot"):
        snapshot = next((each for each in await source.snapshots() if each.id == snapshot_id), None)
    else:
        snapshot = await source.snapshot(prunable=True)
    if snapshot is None:
        raise NotFound("That snapshot has been pruned. Reload the page.", code="snapshot_not_found")
    name = f"Fork of {source.container.name}"[:_MAX_NAME_LENGTH]
    return await _enter(request, await services.workspaces.fork(source, snapshot, name))


async def _enter(request: Request, workspace: Workspace) -> Page:
    """The Skills tab shows the load step's warnings, so a new container that has any opens there."""
    tab = ["skills"] if (await workspace.loaded()).warnings else []
    return redirect(request, url("containers", workspace.id, *tab))


@post(f"{CONTAINER}/delete", needs=Permission.RUN, stores=False)
async def delete_container(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    await services.workspaces.delete(request.auth.project, container_id)
    return redirect(request, url("containers", deleted="true"))


routes = [containers_page, new_container_page, create_container, fork_container, delete_container]

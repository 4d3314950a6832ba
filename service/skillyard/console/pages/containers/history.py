"""What a container has recorded: its snapshots, its earlier captures and its network requests."""

from datetime import datetime

from litestar import get, post
from litestar.params import FromPath, FromQuery

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.console.pages.containers.frame import CONTAINER, show
from skillyard.console.rendering import Page, redirect, url
from skillyard.paging import Page as Listing
from skillyard.paging import PageRequest
from skillyard.workspaces.history import HistoryPruned
from skillyard.workspaces.network.recorder import EVENT_TYPE
from skillyard_workers.egress.decisions import Decision

After = FromQuery[str | None]


@get(f"{CONTAINER}/snapshots", needs=Permission.READ)
async def snapshots_page(container_id: FromPath[str], request: Request, services: Wired, after: After = None) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    found = Listing.cut_from(await workspace.snapshots(), PageRequest(after=after, limit=50))
    prunes = (await workspace.events(PageRequest(limit=1), ["container.pruned"])).data
    last = [(datetime.fromisoformat(event.time).timestamp(), event.read(HistoryPruned)) for event in prunes]
    return await show(request, services, workspace, "snapshots", found=found, after=after, last_prune=last)


@post(f"{CONTAINER}/snapshots", needs=Permission.RUN)
async def take_snapshot(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    await (await services.workspaces.open(request.auth.project, container_id)).snapshot()
    return redirect(request, url("containers", container_id, "snapshots"))


@post(f"{CONTAINER}/prune", needs=Permission.RUN, stores=False)
async def prune_history(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    await services.pruner.prune(request.auth.project, container_id, keep=1)
    return redirect(request, url("containers", container_id, "snapshots"))


@get(f"{CONTAINER}/network", needs=Permission.READ)
async def network_page(container_id: FromPath[str], request: Request, services: Wired, after: After = None) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    found = await workspace.events(PageRequest(after=after, limit=100), [EVENT_TYPE])
    decisions = [event.read(Decision) for event in found.data if not event.erased]
    decisions.sort(key=lambda decision: decision.time, reverse=True)
    return await show(request, services, workspace, "network", found=found, decisions=decisions, after=after)


routes = [snapshots_page, take_snapshot, prune_history, network_page]

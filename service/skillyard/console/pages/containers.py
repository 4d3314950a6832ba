from datetime import datetime
from typing import Any

from litestar import get, post
from litestar.params import FromPath, FromQuery
from litestar.response import Stream

from skillyard.api.downloads import attachment
from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.uploads import read_form
from skillyard.console.forms import read_fields, required
from skillyard.console.previews import preview
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.paging import Page as Listing
from skillyard.paging import PageRequest
from skillyard.projects.usage import Account
from skillyard.storage.digests import Blob
from skillyard.tables.records import ImportOptions, Query, Source
from skillyard.workspaces.calls import ShellCall
from skillyard.workspaces.history import HistoryPruned
from skillyard.workspaces.network.recorder import EVENT_TYPE
from skillyard.workspaces.service import NewContainer
from skillyard.workspaces.workspace import Workspace
from skillyard_workers.egress.decisions import Decision

_READ, _RUN = Permission.READ, Permission.RUN
_CONTAINER = "/containers/{container_id:str}"
_ROWS = 200

After = FromQuery[str | None]


async def _tab(request: Request, workspace: Workspace, name: str, **context: Any) -> Page:
    loaded = await workspace.loaded()
    return await page(
        request, f"containers/{name}.html", container=workspace.container, loaded=loaded, tab=name, **context
    )


@get("/containers", needs=_READ)
async def containers_page(request: Request, services: Wired, after: After = None) -> Page:
    wanted = PageRequest(after=after, limit=30)
    found = Listing.of(await services.workspaces.select(request.auth.project, wanted), wanted)
    return await page(request, "containers/list.html", found=found, after=after)


@post("/containers", needs=_RUN)
async def create_container(request: Request, services: Wired) -> Page:
    fields = await read_fields(request)
    new = NewContainer(name=required(fields, "name").strip()[:256], snapshot=fields.get("snapshot"))
    return redirect(request, url("containers", (await services.workspaces.create(request.auth.project, new)).id))


@get(_CONTAINER, needs=_READ)
async def files_page(container_id: FromPath[str], request: Request, services: Wired, after: After = None) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    found = await workspace.page_of_files(PageRequest(after=after, limit=100))
    return await _tab(request, workspace, "files", found=found, after=after)


@post(f"{_CONTAINER}/files", needs=_RUN)
async def upload_files(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    async with read_form(request, services.storage.scratch, max_bytes=services.files.max_bytes, max_parts=1000) as sent:
        for file in sent.files:
            await workspace.upload(file.filename, file.path)
    return redirect(request, url("containers", container_id))


@get(_CONTAINER + "/files/{file_id:str}", needs=_READ)
async def file_page(container_id: FromPath[str], file_id: FromPath[str], request: Request, services: Wired) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    file = await workspace.file(file_id)
    blob = Blob(file.digest, file.bytes)
    seen = await preview(services.storage.blobs, workspace.project, blob, file.path)
    return await _tab(request, workspace, "file", file=file, blob=blob, preview=seen)


@get(f"{_CONTAINER}/archive", needs=_READ)
async def download_archive(container_id: FromPath[str], request: Request, services: Wired) -> Stream:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    return await attachment(await workspace.archive(), f"{workspace.id}.tar", media_type="application/x-tar")


@get(f"{_CONTAINER}/tables", needs=_READ)
async def tables_page(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    found = await services.tables.describe(workspace)
    woken = await services.workspaces.open(request.auth.project, container_id)
    return await _tab(request, woken, "tables", tables=found)


@post(f"{_CONTAINER}/tables", needs=_RUN)
async def import_tables(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    async with (
        read_form(request, services.storage.scratch, max_bytes=services.files.max_bytes) as sent,
        services.storage.blobs.pinned(workspace.project) as pins,
    ):
        sources = [Source(name=file.filename, digest=(await pins.put(file.path)).digest) for file in sent.files]
        imported = await services.tables.import_files(workspace, sources, ImportOptions())
    if imported.warnings:
        return await page(request, "containers/imported.html", imported=imported, container=workspace.container)
    return redirect(request, url("containers", container_id, "tables"))


@post(f"{_CONTAINER}/tables/drop", needs=_RUN)
async def drop_table(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    name = required(await read_fields(request), "name")
    await services.tables.drop(await services.workspaces.open(request.auth.project, container_id), name)
    return redirect(request, url("containers", container_id, "tables"))


@post(f"{_CONTAINER}/query", status_code=200, needs=_READ, stores=False)
async def run_query(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    query = Query(sql=required(await read_fields(request), "query"), max_rows=_ROWS)
    rows = await services.tables.query(await services.workspaces.open(request.auth.project, container_id), query)
    return await page(request, "containers/rows.html", result=rows)


@get(f"{_CONTAINER}/shell", needs=_RUN)
async def shell_page(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    return await _tab(request, await services.workspaces.open(request.auth.project, container_id), "shell")


@post(f"{_CONTAINER}/shell", status_code=200, needs=_RUN)
async def run_command(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    command = required(await read_fields(request), "command")
    workspace = await services.workspaces.open(request.auth.project, container_id)
    result = await workspace.shell(ShellCall(commands=[command]), by=Account(request.auth.key_id))
    return await page(request, "containers/ran.html", command=command, result=result)


@get(f"{_CONTAINER}/snapshots", needs=_READ)
async def snapshots_page(container_id: FromPath[str], request: Request, services: Wired, after: After = None) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    found = Listing.cut_from(await workspace.snapshots(), PageRequest(after=after, limit=50))
    prunes = (await workspace.events(PageRequest(limit=1), ["container.pruned"])).data
    last = [(datetime.fromisoformat(event.time).timestamp(), event.read(HistoryPruned)) for event in prunes]
    return await _tab(request, workspace, "snapshots", found=found, after=after, last_prune=last)


@post(f"{_CONTAINER}/snapshots", needs=_RUN)
async def take_snapshot(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    await (await services.workspaces.open(request.auth.project, container_id)).snapshot()
    return redirect(request, url("containers", container_id, "snapshots"))


@post(f"{_CONTAINER}/prune", needs=_RUN, stores=False)
async def prune_history(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    await services.pruner.prune(request.auth.project, container_id, keep=1)
    return redirect(request, url("containers", container_id, "snapshots"))


@get(f"{_CONTAINER}/network", needs=_READ)
async def network_page(container_id: FromPath[str], request: Request, services: Wired, after: After = None) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    found = await workspace.events(PageRequest(after=after, limit=100), [EVENT_TYPE])
    decisions = [event.read(Decision) for event in found.data if not event.erased]
    return await _tab(request, workspace, "network", found=found, decisions=decisions, after=after)


@post(f"{_CONTAINER}/delete", needs=_RUN, stores=False)
async def delete_container(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    await services.workspaces.delete(request.auth.project, container_id)
    return redirect(request, url("containers"))


routes = [
    *(containers_page, create_container, delete_container, files_page, upload_files, file_page, download_archive),
    *(tables_page, import_tables, drop_table, run_query),
    *(shell_page, run_command, snapshots_page, take_snapshot, prune_history, network_page),
]

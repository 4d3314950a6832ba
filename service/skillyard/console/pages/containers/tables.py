"""Listing, querying and dropping a container's tables."""

from litestar import get, post
from litestar.params import FromPath, FromQuery

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.console.forms import read_fields, required
from skillyard.console.pages.containers.frame import CONTAINER, show
from skillyard.console.rendering import Page, redirect, url
from skillyard.tables.records import Query

_ROWS = 200


@get(f"{CONTAINER}/tables", needs=Permission.READ)
async def tables_page(
    container_id: FromPath[str], request: Request, services: Wired, file: FromQuery[str | None] = None
) -> Page:
    """`file` is one of the container's files, to offer for import."""
    workspace = await services.workspaces.open(request.auth.project, container_id)
    offered = await workspace.file(file) if file else None
    tables = await services.tables.describe(workspace)
    return await show(request, services, workspace, "tables", tables=tables, file=offered)


@post(f"{CONTAINER}/tables/drop", needs=Permission.RUN)
async def drop_table(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    name = required(await read_fields(request), "name")
    await services.tables.drop(await services.workspaces.open(request.auth.project, container_id), name)
    return redirect(request, url("containers", container_id, "tables"))


@post(f"{CONTAINER}/query", status_code=200, needs=Permission.READ, stores=False)
async def run_query(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    query = Query(sql=required(await read_fields(request), "query"), max_rows=_ROWS)
    workspace = await services.workspaces.open(request.auth.project, container_id)
    return await show(request, services, workspace, "rows", result=await services.tables.query(workspace, query))


routes = [tables_page, drop_table, run_query]

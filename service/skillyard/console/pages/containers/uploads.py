"""The project's uploaded files. They outlast the containers and sessions that were given them."""

from litestar import get, post
from litestar.params import FromPath, FromQuery

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.console.forms import read_fields
from skillyard.console.pages.containers.file_lists import Listed, Sort, View, arrange
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.files.files import File
from skillyard.paging import PageRequest

_MAX_LISTED = 2000


@get("/containers/uploads", needs=Permission.READ)
async def uploads_page(
    request: Request,
    services: Wired,
    search: FromQuery[str] = "",
    sort: FromQuery[Sort] = "newest",
    after: FromQuery[str | None] = None,
) -> Page:
    newest = await services.files.page(request.auth.project, PageRequest(limit=_MAX_LISTED))
    view = View(search, sort, after)
    found = await arrange(map(_listed, newest.data), view)
    cut_at = _MAX_LISTED if newest.has_more else None
    return await page(request, "containers/uploads.html", found=found, view=view, cut_at=cut_at)


def _listed(file: File) -> Listed:
    return Listed(id=file.id, name=file.filename, digest=file.digest, bytes=file.bytes, created_at=file.created_at)


@post("/containers/uploads/{file_id:str}/delete", needs=Permission.RUN, stores=False)
async def delete_upload(file_id: FromPath[str], request: Request, services: Wired) -> Page:
    fields = await read_fields(request)
    await services.files.delete(request.auth.project, file_id)
    await services.workspaces.purge(request.auth.project)  # Until then its bytes can be downloaded by their digest.
    return redirect(request, url("containers", "uploads", search=fields.get("search"), sort=fields.get("sort")))


routes = [uploads_page, delete_upload]

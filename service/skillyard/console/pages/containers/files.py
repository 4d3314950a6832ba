"""A container's files: listing, previewing, uploading and deleting."""

from contextlib import suppress
from typing import Literal

from litestar import get, post
from litestar.params import FromPath, FromQuery
from litestar.response import Stream
from msgspec import Struct

from skillyard.api.downloads import attachment
from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.services import Services
from skillyard.api.uploads import Upload, read_form
from skillyard.console.forms import read_fields, required
from skillyard.console.pages.containers.file_lists import Listed, Sort, View, arrange
from skillyard.console.pages.containers.frame import CONTAINER, show
from skillyard.console.previews import preview
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.errors import InvalidRequest, SkillyardError
from skillyard.paging import Page as Listing
from skillyard.storage.digests import Blob
from skillyard.tables.tables import is_tabular
from skillyard.workspaces.capture import DATA
from skillyard.workspaces.operations.files import path_for
from skillyard.workspaces.records import ContainerFile
from skillyard.workspaces.workspace import Workspace

_MAX_FILES_AT_ONCE = 1000

Existing = Literal["ask", "replace", "keep"]


class Outcome(Struct, frozen=True):
    """What became of one file of an upload."""

    name: str
    kind: Literal["added", "replaced", "skipped", "refused"]
    reason: str = ""


@get(CONTAINER, needs=Permission.READ)
async def files_page(
    container_id: FromPath[str],
    request: Request,
    services: Wired,
    search: FromQuery[str] = "",
    sort: FromQuery[Sort] = "newest",
    after: FromQuery[str | None] = None,
) -> Page:
    container = await services.workspaces.get(request.auth.project, container_id)
    if container.status == "expired":
        return await page(request, "containers/expired.html", container=container)
    workspace, view = await services.workspaces.open(request.auth.project, container_id), View(search, sort, after)
    return await show(request, services, workspace, "files", found=await _list(workspace, view), view=view)


async def _list(workspace: Workspace, view: View) -> Listing[Listed]:
    await workspace.refresh()
    return await arrange(map(_listed, await workspace.files()), view)


def _listed(file: ContainerFile) -> Listed:
    return Listed(
        id=file.id,
        name=file.path.removeprefix(f"{DATA.root}/"),
        digest=file.digest,
        bytes=file.bytes,
        created_at=file.created_at,
        origin="an upload" if file.source == "user" else "a command",
    )


@post(f"{CONTAINER}/files", status_code=200, needs=Permission.RUN)
async def upload_files(
    container_id: FromPath[str], request: Request, services: Wired, existing: FromQuery[Existing] = "ask"
) -> Page:
    """If a file would be overwritten, nothing is stored until the page sends the files again with an answer."""
    workspace, max_bytes = await services.workspaces.open(request.auth.project, container_id), services.files.max_bytes
    async with read_form(request, services.storage.scratch, max_bytes=max_bytes, max_parts=_MAX_FILES_AT_ONCE) as sent:
        taken = await _taken(services, workspace, [file.filename for file in sent.files])
        if taken and existing == "ask":
            return await show(request, services, workspace, "overwrite", taken=taken, total=len(sent.files))
        outcomes = [await _upload(workspace, file, file.filename in taken, existing) for file in sent.files]
    found = await _list(workspace, View())
    return await show(request, services, workspace, "uploaded", outcomes=outcomes, found=found, view=View())


async def _taken(services: Services, workspace: Workspace, names: list[str]) -> list[str]:
    """Those that name a file or a link. The tree is asked, since the list of files leaves out caches and links."""
    snapshot, _ = await workspace.capture()
    taken = []
    for name in names:
        with suppress(InvalidRequest):  # Uploading it will say what is wrong with the name.
            entry = await services.storage.trees.find(workspace.project, snapshot, f"{DATA.name}/{path_for(name)}")
            if entry and entry.kind != "folder":
                taken.append(name)
    return taken


async def _upload(workspace: Workspace, file: Upload, taken: bool, existing: Existing) -> Outcome:
    if taken and existing == "keep":
        return Outcome(file.filename, "skipped")
    try:
        await workspace.upload(file.filename, file.path)
    except SkillyardError as error:
        return Outcome(file.filename, "refused", error.message)
    return Outcome(file.filename, "replaced" if taken else "added")


@get(CONTAINER + "/files/{file_id:str}", needs=Permission.READ)
async def file_page(container_id: FromPath[str], file_id: FromPath[str], request: Request, services: Wired) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    file = await workspace.file(file_id)
    blob = Blob(file.digest, file.bytes)
    seen = await preview(services.storage.blobs, workspace.project, blob, file.path)
    tabular = is_tabular(file.path)
    return await show(request, services, workspace, "file", file=file, blob=blob, preview=seen, tabular=tabular)


@post(CONTAINER + "/files/{file_id:str}/delete", needs=Permission.RUN, stores=False)
async def delete_file(container_id: FromPath[str], file_id: FromPath[str], request: Request, services: Wired) -> Page:
    fields = await read_fields(request)
    await (await services.workspaces.open(request.auth.project, container_id)).remove(file_id)
    return redirect(request, url("containers", container_id, search=fields.get("search"), sort=fields.get("sort")))


@post(f"{CONTAINER}/delete-path", needs=Permission.RUN, stores=False)
async def delete_path(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    path = required(await read_fields(request), "path")
    await (await services.workspaces.open(request.auth.project, container_id)).remove_path(path)
    return redirect(request, url("containers", container_id))


@get(f"{CONTAINER}/archive", needs=Permission.READ)
async def download_archive(container_id: FromPath[str], request: Request, services: Wired) -> Stream:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    return await attachment(await workspace.archive(), f"{workspace.id}.tar", media_type="application/x-tar")


routes = [files_page, upload_files, file_page, delete_file, delete_path, download_archive]

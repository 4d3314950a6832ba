"""Any of a project's stored files, by digest: an artifact, an earlier version of one, a command's full output."""

from litestar import get
from litestar.params import FromPath, FromQuery
from litestar.response import Stream

from skillyard.api.downloads import BINARY, attachment
from skillyard.api.handlers import Permission, Request, Wired
from skillyard.console.previews import IMAGE_TYPES, extension_of, preview
from skillyard.console.rendering import Page, page
from skillyard.errors import NotFound
from skillyard.storage.digests import Blob
from skillyard.storage.storage import Storage


@get("/artifacts/{digest:str}", needs=Permission.READ)
async def artifact_page(
    digest: FromPath[str], request: Request, services: Wired, name: FromQuery[str] = "artifact"
) -> Page:
    blob = await _find(services.storage, request.auth.project, digest)
    shown = await preview(services.storage.blobs, request.auth.project, blob, name)
    return await page(request, "artifact.html", blob=blob, name=name, preview=shown)


@get("/artifacts/{digest:str}/content", needs=Permission.READ)
async def artifact_content(
    digest: FromPath[str], request: Request, services: Wired, name: FromQuery[str] = "artifact"
) -> Stream:
    return await download(
        services.storage, request.auth.project, await _find(services.storage, request.auth.project, digest), name
    )


async def download(storage: Storage, project: str, blob: Blob, name: str) -> Stream:
    """An image gets its own type, so that `<img>` shows it. Opened by itself it is still a sandboxed attachment."""
    return await attachment(
        storage.blobs.stream(project, blob.digest),
        name,
        media_type=IMAGE_TYPES.get(extension_of(name), BINARY),
        size=blob.size,
        headers={"cache-control": "no-store"},
    )


async def _find(storage: Storage, project: str, digest: str) -> Blob:
    if (size := await storage.blobs.size(project, digest)) is None:
        raise NotFound(
            "There is no such file. It may have been erased, pruned, or left out of an imported archive.",
            code="artifact_not_found",
        )
    return Blob(digest, size)


routes = [artifact_page, artifact_content]

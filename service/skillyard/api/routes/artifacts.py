from litestar import Router, get, head, post
from litestar.params import FromPath, JSONBody
from litestar.response import Stream

from skillyard.api.downloads import BINARY, blob_attachment
from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.public import base_url
from skillyard.files.links import ArtifactLink, LinkRequest, find_artifact
from skillyard.storage.storage import Storage


@get("/{digest:str}", operation_id="downloadArtifact", needs=Permission.READ, media_type=BINARY)
async def download_artifact(digest: FromPath[str], request: Request, services: Wired) -> Stream:
    """Download any blob of the project by its digest: a file, a command's full output, or a tree. Takes `Range`."""
    return await _reply(digest, request, services.storage)


@head("/{digest:str}", operation_id="describeArtifact", needs=Permission.READ, media_type=BINARY)
async def describe_artifact(digest: FromPath[str], request: Request, services: Wired) -> None:
    """Learn whether the project has a blob, and its size."""
    return await _reply(digest, request, services.storage)  # type: ignore[return-value]  # Litestar insists on None for HEAD.


@post("/{digest:str}/links", operation_id="createArtifactLink", status_code=200, needs=Permission.READ)
async def create_link(
    digest: FromPath[str], request: Request, services: Wired, data: JSONBody[LinkRequest | None] = None
) -> ArtifactLink:
    """Make a URL that downloads a blob with no key, until it expires or the blob is gone."""
    wanted = data or LinkRequest()
    return await services.links.create(request.auth, digest, wanted, base_url(request, services.public_url))


async def _reply(digest: str, request: Request, storage: Storage) -> Stream:
    blob = await find_artifact(storage.blobs, request.auth.project, digest)
    return await blob_attachment(request, storage.blobs, blob, immutable=True)


router = Router("/artifacts", tags=["Artifacts"], route_handlers=[download_artifact, describe_artifact, create_link])

from litestar import Router, get, head
from litestar.params import FromPath
from litestar.response import Stream

from skillyard.api.downloads import BINARY, blob_attachment
from skillyard.api.handlers import Permission, Request, Wired
from skillyard.errors import NotFound
from skillyard.storage.digests import Blob
from skillyard.storage.storage import Storage


@get("/{digest:str}", operation_id="downloadArtifact", needs=Permission.READ, media_type=BINARY)
async def download_artifact(digest: FromPath[str], request: Request, services: Wired) -> Stream:
    """Download any blob of the project by its digest: a file, a command's full output, or a tree. Takes `Range`."""
    return await _reply(digest, request, services.storage)


@head("/{digest:str}", operation_id="describeArtifact", needs=Permission.READ, media_type=BINARY)
async def describe_artifact(digest: FromPath[str], request: Request, services: Wired) -> None:
    """Learn whether the project has a blob, and its size."""
    return await _reply(digest, request, services.storage)  # type: ignore[return-value]  # Litestar insists on None for HEAD.


async def _reply(digest: str, request: Request, storage: Storage) -> Stream:
    size = await storage.blobs.size(request.auth.project, digest)
    if size is None:
        raise NotFound(
            f"There is no artifact {digest!r}. A digest is `sha256:` and 64 digits. If there was one, it has been "
            "pruned or erased, or was left out of an imported archive.",
            code="artifact_not_found",
        )
    return await blob_attachment(request, storage.blobs, Blob(digest, size), immutable=True)


router = Router("/artifacts", tags=["Artifacts"], route_handlers=[download_artifact, describe_artifact])

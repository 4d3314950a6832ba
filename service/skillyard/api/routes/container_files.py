from typing import Annotated, Literal

import msgspec
from litestar import Router, delete, get, post
from litestar.params import FromPath, QueryParameter
from litestar.response import Stream
from msgspec import Meta, Struct

from skillyard.api.downloads import BINARY, attachment, blob_attachment
from skillyard.api.handlers import Caller, Paging, Permission, Request, Wired
from skillyard.api.routes.files import EXECUTABLE
from skillyard.api.spec import FILE, form, json_body
from skillyard.api.uploads import is_form, read_form
from skillyard.api.warnings import warn_ignored
from skillyard.errors import InvalidRequest
from skillyard.paging import Page
from skillyard.storage.digests import Blob
from skillyard.workspaces.operations.files import upload_of
from skillyard.workspaces.records import ContainerFile

TAR = "application/x-tar"


class CopyFile(Struct):
    file_id: Annotated[str, Meta(max_length=512, pattern=r"^[^\x00]*$")]


class ContainerFileDeleted(Struct, kw_only=True):
    id: str
    object: Literal["container.file.deleted"] = "container.file.deleted"
    deleted: bool = True


@post(
    "/files",
    operation_id="createContainerFile",
    status_code=200,
    needs=Permission.RUN,
    body=form({}, {"file": FILE, "file_id": {"type": "string"}, "executable": EXECUTABLE}) | json_body(CopyFile),
)
async def create_container_file(container_id: FromPath[str], request: Request, services: Wired) -> ContainerFile:
    """Put a file at /mnt/data/<its name>, replacing one that is there.

    A name that ends in a slash is a folder: send a tar file of its contents.
    """
    workspace = await services.workspaces.open(request.auth.project, container_id)
    if is_form(request):
        async with (
            workspace.awake(),
            read_form(request, services.storage.scratch, max_bytes=services.files.max_bytes) as upload,
        ):
            if upload.files or "file_id" not in upload.fields:
                part = upload.file("file")
                if "file_id" in upload.fields:
                    warn_ignored(request, "file_id", "has no effect beside a `file`")
                return await workspace.upload(part.filename, part.path, executable=_is_executable(upload.fields))
            if "executable" in upload.fields:
                warn_ignored(request, "executable", "has no effect beside a `file_id`")
            body = msgspec.json.encode(upload.fields)
    else:
        body = await request.body()
    try:
        file_id = msgspec.json.decode(body, type=CopyFile).file_id
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRequest(f"Send a `file` part, or a `file_id`: {error}.", code="missing_file") from error
    (placed,) = await workspace.place([upload_of(await services.files.get(workspace.project, file_id))], again=True)
    return placed.file


def _is_executable(fields: dict[str, str]) -> bool:
    try:
        return msgspec.convert(fields.get("executable", False), bool, strict=False)
    except msgspec.ValidationError:
        raise InvalidRequest(
            "`executable` must be true or false.", code="invalid_request", param="executable"
        ) from None


@get("/files", operation_id="listContainerFiles", needs=Permission.READ)
async def list_container_files(
    container_id: FromPath[str], services: Wired, caller: Caller, paging: Paging
) -> Page[ContainerFile]:
    """List the files in /mnt/data, less caches and journals. A sleeping container sleeps on."""
    workspace = await services.workspaces.open(caller.project, container_id)
    return await workspace.page_of_files(paging)


@get("/files/{file_id:str}", operation_id="getContainerFile", needs=Permission.READ)
async def get_container_file(
    container_id: FromPath[str], file_id: FromPath[str], services: Wired, caller: Caller
) -> ContainerFile:
    """Describe one version of a file."""
    workspace = await services.workspaces.open(caller.project, container_id)
    return await workspace.file(file_id)


@get("/files/{file_id:str}/content", operation_id="downloadContainerFile", needs=Permission.READ, media_type=BINARY)
async def download_container_file(
    container_id: FromPath[str], file_id: FromPath[str], request: Request, services: Wired
) -> Stream:
    """Download one version of a file, also after its path has been overwritten."""
    workspace = await services.workspaces.open(request.auth.project, container_id)
    file = await workspace.file(file_id)
    return await blob_attachment(request, services.storage.blobs, Blob(file.digest, file.bytes), file.path)


@delete("/files/{file_id:str}", operation_id="deleteContainerFile", status_code=200, needs=Permission.RUN)
async def delete_container_file(
    container_id: FromPath[str], file_id: FromPath[str], services: Wired, caller: Caller
) -> ContainerFileDeleted:
    """Remove a file from /mnt/data. Earlier captures keep its bytes until they are pruned or erased."""
    workspace = await services.workspaces.open(caller.project, container_id)
    await workspace.remove(file_id)
    return ContainerFileDeleted(id=file_id)


@delete("/files", operation_id="deleteContainerPath", status_code=200, needs=Permission.RUN)
async def delete_container_path(
    container_id: FromPath[str],
    services: Wired,
    caller: Caller,
    path: Annotated[str, QueryParameter(max_length=4096, description="In /mnt/data, or in $HOME if it starts `~/`.")],
) -> ContainerFileDeleted:
    """Remove a file or a whole folder, with the caches that are not listed. The reply's `id` is its full path."""
    workspace = await services.workspaces.open(caller.project, container_id)
    return ContainerFileDeleted(id=await workspace.remove_path(path))


@get("/archive", operation_id="downloadContainerArchive", needs=Permission.READ, media_type=TAR)
async def download_container_archive(container_id: FromPath[str], services: Wired, caller: Caller) -> Stream:
    """Download all of /mnt/data as a tar file, with its links, execute bits and empty folders."""
    workspace = await services.workspaces.open(caller.project, container_id)
    return await attachment(await workspace.archive(), f"{container_id}.tar", media_type=TAR)


router = Router(
    "/containers/{container_id:str}",
    tags=["Container files"],
    route_handlers=[
        create_container_file,
        list_container_files,
        get_container_file,
        download_container_file,
        delete_container_file,
        delete_container_path,
        download_container_archive,
    ],
)

from typing import Annotated, Literal, get_args

import msgspec
from litestar import Router, delete, get, post
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import Stream
from msgspec import Meta, Struct, field

from skillyard.api.downloads import BINARY, blob_attachment
from skillyard.api.handlers import Caller, Permission, Request, Wired
from skillyard.api.spec import FILE, form
from skillyard.api.uploads import read_form
from skillyard.choices import list_choices
from skillyard.errors import InvalidRequest
from skillyard.files.files import File, Purpose
from skillyard.paging import Order, Page, PageRequest
from skillyard.storage.digests import Blob


class FileFields(Struct):
    purpose: Purpose
    anchor: Literal["created_at"] = field(default="created_at", name="expires_after[anchor]")
    seconds: Annotated[int, Meta(ge=3600, le=2_592_000)] | None = field(default=None, name="expires_after[seconds]")
    executable: bool = False


class FileDeleted(Struct, kw_only=True):
    id: str
    object: Literal["file"] = "file"
    deleted: bool = True


EXECUTABLE = {"type": "boolean", "description": "Give the file its execute bit in a container."}
_UPLOAD = form(
    {"file": FILE, "purpose": {"enum": list(get_args(Purpose))}},
    {
        "expires_after[anchor]": {"const": "created_at"},
        "expires_after[seconds]": {"type": "integer", "minimum": 3600, "maximum": 2_592_000},
        "executable": EXECUTABLE,
    },
)


@post("/", operation_id="createFile", status_code=200, needs=Permission.RUN, body=_UPLOAD)
async def create_file(request: Request, services: Wired, caller: Caller) -> File:
    """Upload a file, to give to containers and runs by its id."""
    async with read_form(request, services.storage.scratch, max_bytes=services.files.max_bytes) as upload:
        try:
            fields = msgspec.convert(upload.fields, FileFields, strict=False)
        except msgspec.ValidationError as error:
            message = f"Invalid request: {error}.{list_choices(str(error), FileFields)}"
            raise InvalidRequest(message, code="invalid_request") from error
        part = upload.file("file")
        return await services.files.create(
            caller.project, part.filename, part.path, fields.purpose, fields.seconds, executable=fields.executable
        )


@get("/", operation_id="listFiles", needs=Permission.READ)
async def list_files(
    services: Wired,
    caller: Caller,
    purpose: FromQuery[str | None] = None,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=10_000)] = 10_000,
    order: FromQuery[Order] = "desc",
) -> Page[File]:
    """List uploaded files."""
    return await services.files.page(caller.project, PageRequest(after=after, limit=limit, order=order), purpose)


@get("/{file_id:str}", operation_id="getFile", needs=Permission.READ)
async def get_file(file_id: FromPath[str], services: Wired, caller: Caller) -> File:
    """Describe an uploaded file."""
    return await services.files.get(caller.project, file_id)


@get("/{file_id:str}/content", operation_id="downloadFile", needs=Permission.READ, media_type=BINARY)
async def download_file(file_id: FromPath[str], request: Request, services: Wired) -> Stream:
    """Download an uploaded file."""
    file = await services.files.get(request.auth.project, file_id)
    return await blob_attachment(request, services.storage.blobs, Blob(file.digest, file.bytes), file.filename)


@delete("/{file_id:str}", operation_id="deleteFile", status_code=200, needs=Permission.RUN)
async def delete_file(file_id: FromPath[str], services: Wired, caller: Caller) -> FileDeleted:
    """Delete an uploaded file. Containers and sessions that were given it keep their copy."""
    await services.files.delete(caller.project, file_id)
    return FileDeleted(id=file_id)


router = Router(
    "/files", tags=["Files"], route_handlers=[create_file, list_files, get_file, download_file, delete_file]
)

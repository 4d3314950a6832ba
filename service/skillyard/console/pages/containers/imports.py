"""Importing tables. The page sends the files for each preview and for the import, so nothing is kept between them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from posixpath import basename

from litestar import post
from litestar.params import FromPath

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.services import Services
from skillyard.api.uploads import read_form
from skillyard.console.forms import clean_text, convert, lines_of
from skillyard.console.messages import plain_message
from skillyard.console.pages.containers.frame import CONTAINER, show
from skillyard.console.rendering import Page
from skillyard.errors import InvalidRequest, SkillyardError
from skillyard.tables.records import ImportOptions, Source
from skillyard.workspaces.workspace import Workspace

_MAX_PARTS = 100


@post(f"{CONTAINER}/tables/preview", status_code=200, needs=Permission.RUN)
async def preview_import(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    async with _read(request, services, workspace) as (sources, fields):
        try:
            preview, problem = await services.tables.preview(workspace, sources, _options(fields)), None
        except SkillyardError as error:
            preview, problem = None, _explain(error)
    return await show(request, services, workspace, "import", fields=fields, preview=preview, problem=problem)


@post(f"{CONTAINER}/tables", status_code=200, needs=Permission.RUN)
async def import_tables(container_id: FromPath[str], request: Request, services: Wired) -> Page:
    workspace = await services.workspaces.open(request.auth.project, container_id)
    async with _read(request, services, workspace) as (sources, fields):
        try:
            imported = await services.tables.import_files(workspace, sources, _options(fields))
        except SkillyardError as error:  # The options are part of the reply, so a refusal must bring them back.
            problem = _explain(error)
            return await show(request, services, workspace, "import", fields=fields, preview=None, problem=problem)
    tables = await services.tables.describe(workspace)
    return await show(request, services, workspace, "imported", imported=imported, tables=tables)


@asynccontextmanager
async def _read(
    request: Request, services: Services, workspace: Workspace
) -> AsyncIterator[tuple[list[Source], dict[str, str]]]:
    """The form's files, pinned until the block ends, and its fields that are filled in."""
    async with (
        read_form(request, services.storage.scratch, max_bytes=services.files.max_bytes, max_parts=_MAX_PARTS) as sent,
        services.storage.blobs.pinned(workspace.project) as pins,
    ):
        sources = [
            Source(name=basename(file.filename), digest=(await pins.put(file.path)).digest) for file in sent.files
        ]
        if "file" in sent.fields:
            own = await workspace.file(clean_text(sent.fields["file"]))
            sources.append(Source(name=basename(own.path), digest=own.digest))
        if not sources:
            raise InvalidRequest("Choose a file to import.", code="missing_file")
        yield sources, {name: clean_text(text) for name, text in sent.fields.items() if text}


def _explain(error: SkillyardError) -> str:
    """The importer's own messages name options as the form's labels do."""
    return plain_message(error) if error.code == "invalid_request" else error.message


def _options(fields: dict[str, str]) -> ImportOptions:
    """A list has a line for each item, and a map a line `column: value` for each column."""
    given: dict[str, object] = {name: fields[name] for name in ImportOptions.__struct_fields__ if name in fields}
    given |= {name: int(text) for name in ("header_row", "header_rows") if _is_number(text := fields.get(name, ""))}
    given |= {name: lines_of(fields, name) for name in ("null_values", "primary_key")}
    given["indexes"] = [[column.strip() for column in line.split(",")] for line in lines_of(fields, "indexes")]
    given["types"] = dict(_pair("types", line.rpartition(":")) for line in lines_of(fields, "types"))
    given["descriptions"] = dict(
        _pair("descriptions", line.partition(":")) for line in lines_of(fields, "descriptions")
    )
    return convert(given, ImportOptions)


def _is_number(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _pair(option: str, parts: tuple[str, str, str]) -> tuple[str, str]:
    column, colon, value = parts
    if not colon:
        raise InvalidRequest(
            f"Each line of `{option}` needs a column's name, a colon and a value.", code="invalid_request", param=option
        )
    return column.strip(), value.strip()


routes = [preview_import, import_tables]

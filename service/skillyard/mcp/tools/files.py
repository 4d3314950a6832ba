"""Files into a container and out of it."""

import posixpath
from typing import Annotated

import mcp_types as types
from msgspec import Meta
from msgspec.structs import replace

from skillyard.errors import NotFound
from skillyard.files.links import LinkRequest
from skillyard.mcp.artifacts import link_to
from skillyard.mcp.context import Context
from skillyard.mcp.tools.base import Id, InContainer, Tool, in_container, open_container, result
from skillyard.models import prompt
from skillyard.projects.callers import Permission
from skillyard.runs.loop.tool import BadCall, arguments_of
from skillyard.sessions.items import FunctionCall
from skillyard.skills.library import Library
from skillyard.tables.tables import is_tabular
from skillyard.workspaces.operations.control import Refresh
from skillyard.workspaces.operations.files import upload_of
from skillyard.workspaces.records import Placed, Upload
from skillyard.workspaces.workspace import Workspace
from skillyard_workers.guest.layout import DATA

_PATH = {"type": "string", "description": f"In {DATA}, or relative to it."}


class _AtPath(InContainer, frozen=True, kw_only=True, forbid_unknown_fields=True):
    path: Annotated[str, Meta(max_length=4096)]

    def absolute_path(self) -> str:
        path = posixpath.normpath(posixpath.join(DATA, self.path.removeprefix("sandbox:")))
        if not path.startswith(f"{DATA}/") or self.path.endswith("/"):
            raise BadCall(f"`path` must name a file in {DATA}. Use the shell to copy or zip other files into it.")
        return path


class _Writing(_AtPath, frozen=True, kw_only=True):
    text: str | None = None
    base64: bytes | None = None
    file_id: Id | None = None


class WriteFile(Tool):
    name = "write_file"
    hints = types.ToolAnnotations(idempotent_hint=True, open_world_hint=False)

    def definition(self, library: Library) -> prompt.Tool:
        description = (
            "Put a file in the container, in place of any at that path. Give one of text, base64 and file_id. "
            "A CSV, Excel or JSON file also becomes a table for query."
        )
        properties = {
            "path": _PATH,
            "text": {"type": "string"},
            "base64": {"type": "string", "description": "The bytes of a file that is not text."},
            "file_id": {"type": "string", "description": "A file that the user has uploaded to Skillyard."},
        }
        return in_container(self.name, description, properties, ["path"])

    async def run(self, context: Context, call: FunctionCall) -> types.CallToolResult:
        arguments, tables = arguments_of(call, _Writing), context.services.tables
        workspace = await open_container(context, call)
        placed = await _place(context, workspace, arguments)
        notices = await tables.import_placed(workspace, placed)
        file = placed[0].file
        sections = [f"Wrote {file.path}.", *(f"[{notice.message}]" for notice in notices)]
        if is_tabular(file.path):
            sections.append(await tables.map(workspace))
        return result("\n\n".join(sections), digest=file.digest)


async def _place(context: Context, workspace: Workspace, arguments: _Writing) -> list[Placed]:
    path, services = arguments.absolute_path(), context.services
    match arguments.text, arguments.base64, arguments.file_id:
        case None, None, str(file_id):
            upload = upload_of(await services.files.get(workspace.project, file_id))
            return await workspace.place([replace(upload, name=path)], again=True)
        case str(text), None, None:
            content = text.encode()
        case None, bytes(decoded), None:
            content = decoded
        case _:
            raise BadCall("Give exactly one of `text`, `base64` and `file_id`.")
    async with services.storage.blobs.pinned(workspace.project) as pins:
        blob = await pins.put(content)
        return await workspace.place([Upload(name=path, digest=blob.digest, size=blob.size)])


class GetFile(Tool):
    name = "get_file"
    needs = Permission.READ
    stores = False
    hints = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)

    def definition(self, library: Library) -> prompt.Tool:
        description = "Get a URL that downloads a file of the container. Give it to the user, or fetch it with curl."
        return in_container(self.name, description, {"path": _PATH}, ["path"])

    async def run(self, context: Context, call: FunctionCall) -> types.CallToolResult:
        path = arguments_of(call, _AtPath).absolute_path()
        workspace = await open_container(context, call)
        await workspace.perform(Refresh())  # A job may have written it since the last call.
        if (file := next((file for file in await workspace.files() if file.path == path), None)) is None:
            raise NotFound(
                f"There is no file {path}. Look for it with the shell. To get a folder, zip it first.",
                code="container_file_not_found",
            )
        wanted = LinkRequest(filename=path)
        link = await context.services.links.create(context.caller, file.digest, wanted, context.base_url)
        text = f"For {wanted.expires_in // 60} minutes, this URL downloads {path} with no key:\n{link.url}"
        return result(text, link_to(file), url=link.url, expires_at=link.expires_at, digest=file.digest)

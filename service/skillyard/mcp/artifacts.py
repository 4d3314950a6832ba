"""Artifacts as resources. A URI holds a digest, so it names the same bytes after the file has changed."""

from posixpath import basename
from urllib.parse import quote, unquote

import mcp_types as types

from skillyard.api.media_types import media_type_of
from skillyard.files.links import find_artifact
from skillyard.mcp.contents import read_blob
from skillyard.mcp.context import Context
from skillyard.projects.callers import Permission
from skillyard.workspaces.records import Artifact, ContainerFile

PREFIX = "skillyard://artifacts/"
TEMPLATE = types.ResourceTemplate(
    name="artifact", uri_template=PREFIX + "{digest}/{name}", description="A file that was made in a container."
)


def link_to(file: Artifact | ContainerFile) -> types.ResourceLink:
    name = basename(file.path)
    uri = f"{PREFIX}{file.digest}/{quote(name, safe='')}"
    return types.ResourceLink(uri=uri, name=name, mime_type=media_type_of(name), size=file.bytes)


async def read(context: Context, uri: str) -> types.ReadResourceResult:
    context.caller.require(Permission.READ)
    digest = unquote(uri.removeprefix(PREFIX).partition("/")[0])
    blob = await find_artifact(context.services.storage.blobs, context.caller.project, digest)
    return await read_blob(context, uri, blob)

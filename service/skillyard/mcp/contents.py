"""A file's bytes as the contents of a resource."""

import asyncio
from base64 import b64encode
from contextlib import suppress

import mcp_types as types

from skillyard.api.downloads import BINARY
from skillyard.api.media_types import media_type_of
from skillyard.errors import TooLarge
from skillyard.mcp.context import Context
from skillyard.storage.digests import Blob

MAX_BYTES = 16 << 20


async def read_blob(context: Context, uri: str, blob: Blob) -> types.ReadResourceResult:
    if blob.size > MAX_BYTES:
        raise TooLarge(
            f"This file is over the {MAX_BYTES >> 20} MiB that a resource may have. Use it in a container. To download "
            "it, get a link from get_file.",
            code="resource_too_large",
        )
    content = await context.services.storage.blobs.read(context.caller.project, blob.digest)
    return await asyncio.to_thread(contents_of, uri, content)


def contents_of(uri: str, content: bytes) -> types.ReadResourceResult:
    """Only UTF-8 is sent as text, since a client encodes the text again to check its digest."""
    kind = media_type_of(uri)
    if b"\0" not in content:
        with suppress(UnicodeDecodeError):
            text_kind = "text/plain" if kind == BINARY else kind
            text = types.TextResourceContents(uri=uri, mime_type=text_kind, text=content.decode())
            return types.ReadResourceResult(contents=[text])
    blob = types.BlobResourceContents(uri=uri, mime_type=kind, blob=b64encode(content).decode())
    return types.ReadResourceResult(contents=[blob])

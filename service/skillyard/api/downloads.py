"""Downloads of untrusted content. Each is an attachment, so a browser never renders it as a page of ours."""

import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from urllib.parse import quote

from litestar.background_tasks import BackgroundTask
from litestar.response import Stream

from skillyard.api.failures import RangeNotSatisfiable
from skillyard.api.handlers import Request
from skillyard.storage.blobs import Blobs
from skillyard.storage.digests import Blob, hex_of

BINARY = "application/octet-stream"

_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})")


async def attachment(
    content: bytes | AsyncGenerator[bytes],
    filename: str,
    *,
    media_type: str = BINARY,
    size: int | None = None,
    status: int = 200,
    headers: Mapping[str, str] = {},
) -> Stream:
    """A failure before the first chunk is an ordinary error reply; a later one cuts the connection."""
    chunks = _single_chunk(content) if isinstance(content, bytes) else content
    if isinstance(content, bytes) and size is None:
        size = len(content)
    first = await anext(chunks, b"")

    async def body() -> AsyncGenerator[bytes]:
        async with aclosing(chunks):
            yield first
            async for chunk in chunks:
                yield chunk

    async def close() -> None:
        await chunks.aclose()

    headers = {
        "content-type": media_type,
        "content-disposition": content_disposition(filename),
        "x-content-type-options": "nosniff",
        "content-security-policy": "sandbox; default-src 'none'",
        **({} if size is None else {"content-length": str(size)}),
        **headers,
    }
    return Stream(body(), status_code=status, headers=headers, background=BackgroundTask(close))


async def blob_attachment(
    request: Request,
    blobs: Blobs,
    blob: Blob,
    filename: str | None = None,
    *,
    immutable: bool = False,
    project: str | None = None,
    media_type: str = BINARY,
) -> Stream:
    """A blob of `project`, or the caller's, with ETag, Range and HEAD. `immutable` is for URLs that name the digest."""
    project, etag = project or request.auth.project, f'"{blob.digest}"'
    filename = filename or hex_of(blob.digest)
    headers = {
        "content-type": media_type,
        "etag": etag,
        "accept-ranges": "bytes",
        "cache-control": "private, max-age=31536000, immutable" if immutable else "private, no-cache",
    }
    if etag in request.headers.get("if-none-match", ""):
        return await attachment(b"", filename, status=304, headers=headers)
    if request.method == "HEAD":
        return await attachment(b"", filename, size=blob.size, headers=headers)

    wanted = request.headers.get("range", "") if request.headers.get("if-range", etag) == etag else ""
    span = byte_range(wanted, blob.size)
    if span is None:
        return await attachment(blobs.stream(project, blob.digest), filename, size=blob.size, headers=headers)
    headers["content-range"] = f"bytes {span.start}-{span.stop - 1}/{blob.size}"
    if span.stop == blob.size:  # This may complete a resumed download, so the whole blob is verified.
        chunks = blobs.stream(project, blob.digest, span.start)
    else:
        chunks = blobs.stream_part(project, blob.digest, span.start, len(span))
    return await attachment(chunks, filename, size=len(span), status=206, headers=headers)


def byte_range(header: str, size: int) -> range | None:
    """None means the whole blob: HTTP lets a server ignore a range that it does not understand."""
    match = _RANGE.fullmatch(header.strip())
    if match is None:
        return None
    first, last = match.groups()
    if not (first or last) or (first and last and int(last) < int(first)):
        return None
    if first:
        span = range(int(first), min(size, int(last) + 1) if last else size)
    else:
        span = range(max(0, size - int(last)), size)
    if not span:
        raise RangeNotSatisfiable(f"The range lies outside the blob's {size} bytes.", code="invalid_range")
    return span


def content_disposition(filename: str) -> str:
    name = filename.rpartition("/")[2] or "download"
    plain = re.sub(r'[^ -~]|["\\%]', "_", name)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='', errors='replace')}"


async def _single_chunk(content: bytes) -> AsyncGenerator[bytes]:
    yield content

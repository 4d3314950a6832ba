"""The routes that need no key, because their URL holds a token: links to artifacts, and feeds of skills.

The log, the metrics and the traces record a route's template and not its path, so they never see a token.
"""

from litestar import Router, route
from litestar.datastructures import MutableScopeHeaders
from litestar.params import FromPath
from litestar.response import Stream
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from skillyard.api.downloads import attachment, blob_attachment
from skillyard.api.handlers import Request, Wired
from skillyard.api.media_types import media_type_of
from skillyard.feeds import service as feeds
from skillyard.feeds.index import DiscoveryIndex
from skillyard.files import links

_LINK = links.PATH + "/{token:str}/{name:str}"
_FEED = feeds.PATH + "/{token:str}/.well-known/agent-skills"
_HEADERS = {
    # Any page may read these, since no cookie or other ambient credential has a say in them.
    "access-control-allow-origin": "*",
    "access-control-allow-headers": "*",
    "access-control-expose-headers": "*",
    "cache-control": "private, no-cache",
    "referrer-policy": "no-referrer",
    "x-robots-tag": "noindex",
}


def base_url(request: Request, configured: str | None) -> str:
    """What these URLs start with: SKILLYARD_PUBLIC_URL, or else the address that this request was sent to."""
    return (configured or str(request.base_url)).rstrip("/")


@route(_LINK, http_method=["GET", "HEAD"])
async def follow_link(token: FromPath[str], request: Request, services: Wired) -> Stream:
    linked = await services.links.follow(token)
    return await blob_attachment(
        request,
        services.storage.blobs,
        linked.blob,
        linked.filename,
        project=linked.project,
        media_type=media_type_of(linked.filename),
    )


@route(f"{_FEED}/index.json", http_method=["GET", "HEAD"])
async def feed_index(token: FromPath[str], services: Wired) -> DiscoveryIndex:
    return await services.feeds.index(token)


@route(_FEED + "/{skill:str}/{filename:str}", http_method=["GET", "HEAD"])
async def feed_download(token: FromPath[str], skill: FromPath[str], filename: FromPath[str], services: Wired) -> Stream:
    size, chunks = await services.feeds.download(token, skill, filename)
    return await attachment(chunks, filename, media_type=media_type_of(filename), size=size)


def _readable_anywhere(app: ASGIApp) -> ASGIApp:
    """Errors and preflight replies get the headers too, so that a page can tell why a link has stopped working."""

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableScopeHeaders.from_message(message).update(_HEADERS)
            await send(message)

        await app(scope, receive, send_with_headers)

    return with_headers


router = Router("/", route_handlers=[follow_link, feed_index, feed_download], middleware=[_readable_anywhere])

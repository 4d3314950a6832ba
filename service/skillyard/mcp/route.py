"""The HTTP route. It is the only module here that loads before the first request, since `mcp` is slow to import."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from litestar import post
from litestar.datastructures import Headers
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromQuery
from litestar.types import ASGIApp, Receive, Scope, Send

from skillyard.api.admission import BearerAuth
from skillyard.api.handlers import Permission, Request
from skillyard.api.public import base_url
from skillyard.api.services import Services
from skillyard.errors import Forbidden, InvalidRequest, TooLarge
from skillyard.mcp.context import MAX_REQUEST_BYTES, Context
from skillyard.skills.labels import check_label

if TYPE_CHECKING:
    from skillyard.mcp.server import McpServer


def mcp_route(services: Services) -> HTTPRouteHandler:
    auth, loading = BearerAuth(services.admission), asyncio.Lock()
    server: McpServer | None = None

    # Every key may connect. Each tool and resource then checks the scope that it needs.
    @post(
        "/mcp",
        needs=Permission.READ_SKILLS,
        middleware=[lambda app: _own_origin_only(auth(app), services.public_url)],
        include_in_schema=False,
    )
    async def serve_mcp(request: Request, label: FromQuery[str | None] = None) -> ASGIApp:
        nonlocal server
        _check_request(request, label)
        async with loading:
            server = server or await asyncio.to_thread(_load, services)
        context = Context(services, request.auth, label, base_url(request, services.public_url))
        return partial(server.serve, context)

    return serve_mcp


def _load(services: Services) -> "McpServer":
    from skillyard.mcp.server import McpServer

    return McpServer(services)


def _check_request(request: Request, label: str | None) -> None:
    if set(request.query_params) - {"label"}:
        raise InvalidRequest("The URL of /mcp takes only the parameter `label`.", code="invalid_request")
    if label is not None:
        check_label(label)
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise TooLarge(
            f"An MCP request may have {MAX_REQUEST_BYTES >> 20} MiB. Upload a larger file to POST /v1/files, and give "
            "write_file its `file_id`.",
            code="request_too_large",
        )


def _own_origin_only(app: ASGIApp, public_url: str | None) -> ASGIApp:
    """The Host header cannot tell our origin, since after DNS rebinding it names the other site too."""
    own = "/".join(public_url.lower().split("/")[:3]) if public_url else None

    async def check_origin(scope: Scope, receive: Receive, send: Send) -> None:
        if any(origin.lower() != own for origin in Headers.from_scope(scope).getall("origin", [])):
            raise Forbidden(
                "/mcp does not answer web pages, except from the origin of SKILLYARD_PUBLIC_URL. Connect from a "
                "program that sends no Origin header.",
                code="cross_site_request",
            )
        await app(scope, receive, send)

    return check_origin

"""The console's routes, put together."""

from pathlib import Path
from typing import Any

from litestar import Response, Router, get
from litestar.exceptions import NotFoundException
from litestar.params import FromPath
from litestar.types import ControllerRouterHandler

from skillyard.api.failures import no_such_route, render
from skillyard.api.handlers import Request
from skillyard.api.services import Services
from skillyard.console import auth
from skillyard.console.pages import blobs, containers, evals, runs, sessions, settings, sign_in, skills, webhooks
from skillyard.console.rendering import Page, failure, redirect, url
from skillyard.errors import NotFound
from skillyard.storage.digests import digest_of

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@get("/")
async def root(request: Request) -> Page:
    """Someone who opens the server's address in a browser is looking for the console."""
    if "text/html" not in request.headers.get("accept", ""):
        raise no_such_route("/")
    return redirect(request, url("skills"))


def not_found(request: Request, exception: NotFoundException) -> Response[Any]:
    """For the whole application, since a router's own handlers never see a request that matches no route."""
    if request.scope["path"].startswith("/console/"):
        return failure(request, _no_such_page())
    return render(request, exception)


def _no_such_page() -> NotFound:
    return NotFound("There is no such page.", code="unknown_route")


def site(services: Services) -> Router:
    assets = {path.name: path.read_bytes() for path in Path(__file__).with_name("static").iterdir()}

    @get("/static/{name:str}")
    async def asset(name: FromPath[str], request: Request) -> Page:
        if name not in assets:
            raise _no_such_page()
        headers = {"etag": f'"{digest_of(assets[name])}"', "cache-control": "no-cache"}
        if request.headers.get("if-none-match") == headers["etag"]:
            return Response(b"", status_code=304, headers=headers)
        return Response(assets[name], media_type=_MEDIA_TYPES[Path(name).suffix], headers=headers)

    @get("/")
    async def home(request: Request) -> Page:
        return redirect(request, url("skills"))

    async def admit(request: Request) -> None:
        await auth.require_sign_in(services, request)

    signed_in = [
        *skills.routes,
        *evals.routes,
        *containers.routes,
        *sessions.routes,
        *runs.routes,
        *blobs.routes,
        *settings.routes,
        *webhooks.routes,
        sign_in.sign_out,
    ]
    inside = Router("/", route_handlers=signed_in, before_request=admit)
    routes: list[ControllerRouterHandler] = [home, asset, sign_in.sign_in_page, sign_in.sign_in, inside]
    return Router("/console", route_handlers=routes, exception_handlers={Exception: failure, 500: failure})

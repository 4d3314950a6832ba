"""Admission of HTTP requests, before any of the body is read."""

from litestar.datastructures import Headers
from litestar.enums import ScopeType
from litestar.middleware import ASGIMiddleware
from litestar.types import ASGIApp, Receive, Scope, Send

from skillyard.errors import InvalidRequest, Unauthenticated
from skillyard.projects.admission import Admission
from skillyard.projects.callers import Permission

_WRITING = (Permission.RUN, Permission.PUBLISH)
# These store nothing, so they work for a project that is over its quota.
_FREEING = ("/cancel", "/prune")


class BearerAuth(ASGIMiddleware):
    scopes = (ScopeType.HTTP,)

    def __init__(self, admission: Admission) -> None:
        self._admission = admission

    async def handle(self, scope: Scope, receive: Receive, send: Send, next_app: ASGIApp) -> None:
        scheme, _, secret = Headers.from_scope(scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Unauthenticated("Send an API key as `Authorization: Bearer <key>`.", code="missing_api_key")
        scope["auth"] = await self._admission.authenticate(secret.strip())
        stores = scope.get("method") == "POST" and _needs(scope) in _WRITING and not scope["path"].endswith(_FREEING)
        await admit(self._admission, scope, stores=stores)
        await next_app(scope, receive, send)


async def admit(admission: Admission, scope: Scope, *, stores: bool) -> None:
    """Check an authenticated request to the API or the console against what its handler `needs`."""
    await admission.admit(scope["auth"], _needs(scope), stores=stores)
    if "\0" in scope["path"] or b"%00" in scope["query_string"]:
        raise InvalidRequest("The URL holds a NUL character.", code="invalid_request")


def _needs(scope: Scope) -> Permission:
    needs: Permission = scope["route_handler"].opt.get("needs", Permission.ADMIN)
    return needs

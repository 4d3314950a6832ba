"""The door to /v1: key, scope and quotas, all judged before a byte of the body is read."""

from litestar.datastructures import Headers
from litestar.enums import ScopeType
from litestar.middleware import ASGIMiddleware
from litestar.types import ASGIApp, Receive, Scope, Send

from skillyard.errors import InvalidRequest, Unauthenticated
from skillyard.projects.callers import Permission
from skillyard.projects.keys import Keys
from skillyard.projects.quotas import Quotas

_WRITING = (Permission.RUN, Permission.PUBLISH)


class Admission(ASGIMiddleware):
    scopes = (ScopeType.HTTP,)

    def __init__(self, keys: Keys, quotas: Quotas) -> None:
        self._keys = keys
        self._quotas = quotas

    async def handle(self, scope: Scope, receive: Receive, send: Send, next_app: ASGIApp) -> None:
        scheme, _, secret = Headers.from_scope(scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Unauthenticated("Send an API key as `Authorization: Bearer <key>`.", code="missing_api_key")
        scope["auth"] = caller = await self._keys.authenticate(secret.strip())
        needs = scope["route_handler"].opt.get("needs", Permission.ADMIN)
        caller.require(needs)
        self._quotas.count_request(caller.project)
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise InvalidRequest("The URL holds a NUL character.", code="invalid_request")
        if scope.get("method") == "POST" and needs in _WRITING and not scope["path"].endswith("/cancel"):
            await self._quotas.require_room(caller.project)
        await next_app(scope, receive, send)

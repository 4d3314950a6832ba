"""A repeated POST gets the first one's reply if this process still has it, and a 409 otherwise.

Replies are kept in memory only: they may hold command output, which must not outlive an erase.
"""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field

from litestar import Request as LitestarRequest
from litestar.enums import ScopeType
from litestar.middleware import ASGIMiddleware
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from skillyard.api.handlers import Request
from skillyard.errors import Conflict, InvalidRequest, Unavailable
from skillyard.journal.events import canonical_json
from skillyard.projects.attempts import Attempts
from skillyard.storage.digests import digest_of

MAX_KEY_LENGTH = 255
_HEADERS = {b"idempotency-key", b"x-stainless-retry-count"}
_REPLY_BYTES = 1 << 20
_KEPT_BYTES = 32 << 20
_OVERHEAD_BYTES = 2048


@dataclass
class _Reply:
    project: str
    request_digest: str
    messages: list[Message] = field(default_factory=list)
    size: int = _OVERHEAD_BYTES
    whole: bool = False
    had_no_effect: bool = False

    def add(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            # A 500 was not foreseen, so nobody knows what had been done by then.
            refused = message["status"] >= 400 and message["status"] != 500
            self.had_no_effect = refused and (b"x-should-retry", b"false") not in message["headers"]
        elif message["type"] == "http.response.body":
            self.size += len(message["body"])
            self.whole = self.size <= _REPLY_BYTES and not message.get("more_body")
        if self.size <= _REPLY_BYTES:
            self.messages.append(message)


class Retries(ASGIMiddleware):
    scopes = (ScopeType.HTTP,)

    def __init__(self, attempts: Attempts) -> None:
        self._attempts = attempts
        self._under_way: dict[str, asyncio.Event] = {}
        self._replies: OrderedDict[str, _Reply] = OrderedDict()
        self._kept_bytes = 0

    async def handle(self, scope: Scope, receive: Receive, send: Send, next_app: ASGIApp) -> None:
        if scope.get("method") != "DELETE" and _HEADERS.isdisjoint(name for name, _ in scope["headers"]):
            return await next_app(scope, receive, send)
        request: Request = LitestarRequest(scope, receive)
        options = request.route_handler.opt
        if request.method == "DELETE":
            for id in [id for id, reply in self._replies.items() if reply.project == request.auth.project]:
                self._drop(id)
        if request.method != "POST" or options.get("own_retries"):
            return await next_app(scope, receive, send)
        key = request.headers.get("idempotency-key")
        count = request.headers.get("x-stainless-retry-count") if options.get("runs_commands") else None
        if not key and count is None:
            return await next_app(scope, receive, send)
        if key and len(key) > MAX_KEY_LENGTH:
            raise InvalidRequest(f"Idempotency-Key is over {MAX_KEY_LENGTH} characters.", code="invalid_request")

        # An upload is not compared: it may be huge, and a client picks a new boundary each time.
        # A JSON body is cached on the scope, where the handler finds it.
        body = await request.body() if request.content_type[0] == "application/json" else b""
        digest = digest_of(canonical_json([scope["path"], scope["query_string"], digest_of(body)]))
        id = digest_of(canonical_json([request.auth.project, key] if key else [request.auth.key_id, None, digest]))
        # An SDK's first attempt is no repeat: its caller means to do the same thing again.
        may_be_repeat = bool(key) or count != "0"
        while may_be_repeat and (under_way := self._under_way.get(id)):
            await under_way.wait()
        earlier = await self._attempts.begin(id, digest)
        if may_be_repeat and earlier is not None:
            return await self._repeat(id, earlier == digest, send)
        return await self._carry_out(id, _Reply(request.auth.project, digest), request, send, next_app)

    async def _carry_out(self, id: str, reply: _Reply, request: Request, send: Send, next_app: ASGIApp) -> None:
        async def record(message: Message) -> None:
            reply.add(message)
            if reply.had_no_effect and message["type"] == "http.response.start":
                with suppress(Unavailable):
                    await self._attempts.forget(id)
            await send(message)

        self._drop(id)
        self._under_way[id] = done = asyncio.Event()
        try:
            await next_app(request.scope, request.receive, record)
        finally:
            if reply.whole and not reply.had_no_effect:
                self._keep(id, reply)
            if self._under_way.get(id) is done:
                del self._under_way[id]
            done.set()

    async def _repeat(self, id: str, same_request: bool, send: Send) -> None:
        if not same_request:
            raise Conflict(
                "This Idempotency-Key was used for another request.", code="idempotency_key_reused", retry=False
            )
        if under_way := self._under_way.get(id):
            await under_way.wait()
        if id not in self._replies:
            raise Conflict(
                "This request has been started before, and its reply is not at hand. It was not carried out again.",
                code="already_started",
                retry=False,
            )
        for message in self._replies[id].messages:
            await send(message)

    def _keep(self, id: str, reply: _Reply) -> None:
        self._drop(id)
        self._replies[id] = reply
        self._kept_bytes += reply.size
        while self._kept_bytes > _KEPT_BYTES:
            self._drop(next(iter(self._replies)))

    def _drop(self, id: str) -> None:
        if reply := self._replies.pop(id, None):
            self._kept_bytes -= reply.size

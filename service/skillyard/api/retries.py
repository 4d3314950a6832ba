"""A repeated POST gets the first one's reply if this process still has it, and a 409 otherwise."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field

from litestar import Request as LitestarRequest
from litestar.enums import ScopeType
from litestar.middleware import ASGIMiddleware
from litestar.types import ASGIApp, Message, Receive, Scope, Send

from skillyard.api.handlers import Request
from skillyard.errors import Conflict, InvalidRequest, Unavailable
from skillyard.journal.events import canonical_json
from skillyard.projects.erasures import Mark
from skillyard.projects.retries import MAX_KEY_LENGTH, Attempts, ResultCache, key_reused
from skillyard.storage.digests import digest_of

_HEADERS = {b"idempotency-key", b"x-stainless-retry-count"}
_MAX_REPLY_BYTES = 1 << 20
_OVERHEAD_BYTES = 2048
_CONTAINER_ID = re.compile(rb"cntr_[0-9a-f]{32}")
_MAX_CONTAINERS = 100


@dataclass
class _Reply:
    messages: list[Message] = field(default_factory=list)
    size: int = _OVERHEAD_BYTES
    complete: bool = False
    had_no_effect: bool = False

    def add(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            # A 500 is an unexpected failure, so the request may have had effects.
            refused = message["status"] >= 400 and message["status"] != 500
            self.had_no_effect = refused and (b"x-should-retry", b"false") not in message["headers"]
        elif message["type"] == "http.response.body":
            self.size += len(message["body"])
            self.complete = self.size <= _MAX_REPLY_BYTES and not message.get("more_body")
        if self.size <= _MAX_REPLY_BYTES:
            self.messages.append(message)

    def containers(self, path: str) -> list[str]:
        """Those that the URL and the reply name. A command's output can name any number, so the list is cut."""
        bodies = (message["body"] for message in self.messages if message["type"] == "http.response.body")
        named = dict.fromkeys(_CONTAINER_ID.findall(b" ".join([path.encode(errors="replace"), *bodies])))
        return [id.decode() for id in named][:_MAX_CONTAINERS]


class Retries(ASGIMiddleware):
    scopes = (ScopeType.HTTP,)

    def __init__(self, attempts: Attempts, replies: ResultCache[list[Message]]) -> None:
        self._attempts = attempts
        self._in_progress: dict[str, asyncio.Event] = {}
        self._replies = replies

    async def handle(self, scope: Scope, receive: Receive, send: Send, next_app: ASGIApp) -> None:
        if _HEADERS.isdisjoint(name for name, _ in scope["headers"]):
            return await next_app(scope, receive, send)
        request: Request = LitestarRequest(scope, receive)
        options = request.route_handler.opt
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
        # An SDK's first attempt is not a repeat: its caller means to do the same thing again.
        may_be_repeat = bool(key) or count != "0"
        while may_be_repeat and (in_progress := self._in_progress.get(id)):
            await in_progress.wait()
        mark, earlier = await self._attempts.begin(
            request.auth.project, id, digest, flush=not options.get("flushes_intent")
        )
        if not may_be_repeat or earlier is None:
            return await self._carry_out(id, mark, request, send, next_app)
        if earlier != digest:
            raise key_reused()
        return await self._replay(request.auth.project, id, send)

    async def _carry_out(self, id: str, mark: Mark, request: Request, send: Send, next_app: ASGIApp) -> None:
        project, reply = request.auth.project, _Reply()

        async def record(message: Message) -> None:
            reply.add(message)
            if reply.had_no_effect and message["type"] == "http.response.start":
                with suppress(Unavailable):
                    await self._attempts.forget(id)
            await send(message)

        self._replies.discard(project, id)
        self._in_progress[id] = done = asyncio.Event()
        try:
            await next_app(request.scope, request.receive, record)
        finally:
            if reply.complete and not reply.had_no_effect:
                self._replies.put(mark, id, reply.messages, reply.size, reply.containers(request.scope["path"]))
            if self._in_progress.get(id) is done:
                del self._in_progress[id]
            done.set()

    async def _replay(self, project: str, id: str, send: Send) -> None:
        if in_progress := self._in_progress.get(id):
            await in_progress.wait()
        if (messages := await self._replies.get(project, id)) is None:
            raise Conflict(
                "This request has been started before, and its reply is not at hand. It was not carried out again.",
                code="already_started",
                retry=False,
            )
        for message in messages:
            await send(message)

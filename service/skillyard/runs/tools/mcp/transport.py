"""Carries the MCP client's HTTP requests under the rules that bind a container: names, addresses and company proxy."""

import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import h11
import httpx2

from skillyard.sizes import format_size
from skillyard.workspaces.network.rules import EgressRules
from skillyard.workspaces.network.urls import admit
from skillyard_workers.egress.decisions import Decision, Failed, Stopped
from skillyard_workers.egress.peer import Peer, values, without
from skillyard_workers.egress.policy import Secret
from skillyard_workers.egress.scrubbing import Scrubber

HOPS: ContextVar[list[Decision]] = ContextVar("hops")
"""Gets a decision for each request of one listing or call. The client sends a request in its caller's context."""

_HEADERS = [(b"Accept-Encoding", b"identity"), (b"Connection", b"close")]


class EgressTransport(httpx2.AsyncBaseTransport):
    """Each request, a redirected one too, is judged and gets a connection of its own."""

    def __init__(self, rules: EgressRules, secrets: Sequence[Secret], max_bytes: int) -> None:
        self._rules = rules
        self._secrets = secrets
        self._max_bytes = max_bytes

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and "last-event-id" not in request.headers:
            # This would open a stream for the server's own messages, which a run has no use for.
            return httpx2.Response(405)
        hops = HOPS.get()
        hops.append(hop := Decision(time=time.time(), method=request.method, host=request.url.host))
        with _recording_failure(hop):
            address = admit(str(request.url), self._rules)
            hop.port = address.origin.port
            link = await self._rules.dialer.open(address.origin, hop)
            try:
                server, content = Peer(link.stream, h11.CLIENT), await request.aread()
                headers = without(request.headers.raw, b"host", b"accept-encoding", b"connection") + _HEADERS
                await server.send(
                    link.request(request.method.encode(), address.origin.host, address.target.encode(), headers)
                )
                await server.send_body(content)
                await server.send(h11.EndOfMessage())
                hop.bytes_sent = len(content)
                head = await server.final_reply()
                hop.status = head.status_code
                if set(values(list(head.headers), b"content-encoding")) - {b"identity"}:
                    raise Failed("unreadable_encoding", "The server compressed its reply, which it was asked not to.")
            except BaseException:
                await link.stream.aclose()
                raise
        body = _Body(server, hops, hop, Scrubber(self._secrets), self._max_bytes)
        return httpx2.Response(head.status_code, headers=list(head.headers), stream=body)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, server: Peer, hops: list[Decision], hop: Decision, scrubber: Scrubber, max_bytes: int) -> None:
        self._server = server
        self._hops = hops
        self._hop = hop
        self._scrubber = scrubber
        self._max_bytes = max_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _recording_failure(self._hop):
            while isinstance(event := await self._server.receive(), h11.Data):
                self._hop.bytes_received += len(event.data)
                if sum(hop.bytes_received for hop in self._hops) > self._max_bytes:
                    limit = format_size(self._max_bytes)
                    raise Failed("bad_reply", f"The reply is over {limit} (SKILLYARD_MCP_MAX_REPLY_BYTES).")
                yield self._scrubber.feed(bytes(event.data))
            yield self._scrubber.flush()

    async def aclose(self) -> None:
        await self._server.stream.aclose()


@contextmanager
def _recording_failure(hop: Decision) -> Iterator[None]:
    """The client reports only that a request failed, so the cause is kept in the decision."""
    try:
        yield
    except (Stopped, OSError, h11.ProtocolError) as error:
        cut_off = Failed("bad_reply", f"The reply from {hop.host} was cut off, or is not HTTP.")
        hop.end_with(error if isinstance(error, Stopped) else cut_off)
        raise httpx2.NetworkError(hop.message or "") from None

"""Fetches a page under the rules that bind a container: the same names, addresses, ports and company proxy."""

import asyncio
import time
import zlib
from dataclasses import dataclass
from urllib.parse import urljoin

import h11

from skillyard.runs.tools.search.filters import Filters
from skillyard.workspaces.network.rules import EgressRules
from skillyard.workspaces.network.urls import Address
from skillyard_workers.egress.decisions import Decision, Failed, Refused, Stopped
from skillyard_workers.egress.dialer import Link
from skillyard_workers.egress.peer import Peer
from skillyard_workers.egress.policy import Policy, judge
from skillyard_workers.egress.scrubbing import Inflater

MAX_REDIRECTS = 5

_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = [
    (b"User-Agent", b"Skillyard"),
    (b"Accept", b"text/html, text/*;q=0.9, application/json;q=0.8, */*;q=0.1"),
    (b"Accept-Encoding", b"gzip"),
    (b"Connection", b"close"),
]


@dataclass(frozen=True)
class Download:
    url: str
    status: int
    content_type: str
    content: bytes
    truncated: bool


class Fetcher:
    def __init__(self, rules: EgressRules, timeout: float, max_bytes: int) -> None:
        self._outside = rules
        self._timeout = timeout
        self._max_bytes = max_bytes

    async def fetch(self, url: str, filters: Filters, hops: list[Decision]) -> Download:
        """Raises `Stopped`. Either way, `hops` gets a decision for each address that was tried."""
        try:
            try:
                async with asyncio.timeout(self._timeout):
                    return await self._follow(url, filters, hops)
            except TimeoutError:
                raise Failed("unreachable", f"The page did not arrive within {self._timeout:g} seconds.") from None
            except (OSError, h11.ProtocolError, zlib.error, ValueError):
                raise Failed("bad_reply", f"The reply from {hops[-1].host} was cut off, or is not HTTP.") from None
        except Stopped as stop:
            hops[-1].end_with(stop)
            raise

    async def _follow(self, url: str, filters: Filters, hops: list[Decision]) -> Download:
        for _ in range(1 + MAX_REDIRECTS):
            hops.append(hop := Decision(time=time.time(), method="GET"))
            address = Address.parse(url)
            hop.host, hop.port, hop.path = address.origin.host, address.origin.port, address.target.partition("?")[0]
            self._admit(address, filters)
            link = await self._outside.dialer.open(address.origin, hop)
            try:
                server, head = await _ask(link, address)
                hop.status, headers = head.status_code, dict(head.headers)
                if head.status_code in _REDIRECTS and b"location" in headers:
                    url = urljoin(str(address), headers[b"location"].decode(errors="replace"))
                    continue
                content = await self._body(server, headers.get(b"content-encoding", b"identity").lower(), hop)
            finally:
                await link.stream.aclose()
            kind = headers.get(b"content-type", b"").decode("latin-1")
            return Download(str(address), hop.status, kind, content[: self._max_bytes], len(content) > self._max_bytes)
        raise Failed("bad_reply", f"The page redirects more than {MAX_REDIRECTS} times.")

    def _admit(self, address: Address, filters: Filters) -> None:
        host = address.origin.host
        if filters.objection(host):
            raise Refused("domain_not_allowed", f"The request's domain filters exclude {host}.")
        if not address.on_its_usual_port:
            raise Refused("port_not_allowed", "Pages are opened with HTTP on port 80 and HTTPS on port 443.")
        if refusal := judge(Policy(self._outside.allowed), address.origin):
            raise refusal

    async def _body(self, server: Peer, coding: bytes, hop: Decision) -> bytes:
        """Stops soon after the limit."""
        inflater = None if coding == b"identity" else Inflater()
        content = bytearray()
        while isinstance(event := await server.receive(), h11.Data):
            hop.bytes_received += len(event.data)
            for piece in inflater.feed(bytes(event.data)) if inflater else (event.data,):
                content += piece
                if len(content) > self._max_bytes:
                    return bytes(content)
        if inflater:
            inflater.finish()
        return bytes(content)


async def _ask(link: Link, address: Address) -> tuple[Peer, h11.Response]:
    server = Peer(link.stream, h11.CLIENT)
    await server.send(link.request(b"GET", address.origin.host, address.target.encode(), _HEADERS))
    await server.send(h11.EndOfMessage())
    return server, await server.final_reply()

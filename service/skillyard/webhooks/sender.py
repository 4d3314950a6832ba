"""Sends one signed event, under the rules that bind a container: the same names, addresses and company proxy."""

import asyncio
import time
from collections.abc import Sequence

import h11
import msgspec
from msgspec import Struct

from skillyard.webhooks.records import WebhookEvent
from skillyard.webhooks.signing import signed_headers
from skillyard.workspaces.network.rules import EgressRules
from skillyard.workspaces.network.urls import Address, admit
from skillyard_workers.egress.decisions import Decision, Failed, Refused
from skillyard_workers.egress.peer import Headers, Peer

_HEADERS = [(b"User-Agent", b"Skillyard"), (b"Content-Type", b"application/json"), (b"Connection", b"close")]


class Destination(Struct, frozen=True):
    url: str
    secrets: Sequence[str]


class Sender:
    """Both methods raise the egress proxy's `Stopped`, whose message never quotes the receiver."""

    def __init__(self, rules: EgressRules, timeout: float) -> None:
        self._rules = rules
        self._timeout = timeout

    def admit(self, url: str) -> Address:
        """All that can be judged without DNS."""
        address = admit(url, self._rules)
        if address.scheme != "https" and address.origin not in self._rules.dialer.mapped:
            raise Refused("invalid_request", "Use https://. Only a name that the operator mapped may use http://.")
        return address

    async def send(self, destination: Destination, event: WebhookEvent) -> int:
        """The reply's status. Its body is not read, and a redirect is not followed."""
        address, body = self.admit(destination.url), msgspec.json.encode(event)
        headers = signed_headers(destination.secrets, event.id, int(time.time()), body)
        try:
            async with asyncio.timeout(self._timeout):
                return await self._post(address, headers, body)
        except TimeoutError:
            raise Failed("unreachable", f"The endpoint did not answer within {self._timeout:g} seconds.") from None
        except (OSError, h11.ProtocolError):
            raise Failed("bad_reply", "The endpoint's reply was cut off, or is not HTTP.") from None

    async def _post(self, address: Address, signed: Headers, body: bytes) -> int:
        headers = [*_HEADERS, *signed, (b"Content-Length", b"%d" % len(body))]
        link = await self._rules.dialer.open(address.origin, Decision(time=time.time()))
        try:
            server = Peer(link.stream, h11.CLIENT)
            await server.send(link.request(b"POST", address.origin.host, address.target.encode(), headers))
            await server.send(h11.Data(data=body))
            await server.send(h11.EndOfMessage())
            return (await server.final_reply()).status_code
        finally:
            await link.stream.aclose()

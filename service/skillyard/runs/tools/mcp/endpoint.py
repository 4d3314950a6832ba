"""Where an MCP server is, and the credentials that it is sent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl

import msgspec

from skillyard.errors import InvalidRequest
from skillyard.projects.cipher import Cipher
from skillyard.runs.store.leases import RunLease
from skillyard.runs.wire.mcp_options import McpTool
from skillyard.workspaces.network.rules import EgressRules
from skillyard.workspaces.network.urls import Address, admit
from skillyard_workers.egress.decisions import Refused
from skillyard_workers.egress.hosts import Pattern
from skillyard_workers.egress.policy import Secret

_OUR_HEADERS = ("host", "connection", "content-length", "transfer-encoding", "accept-encoding", "upgrade", "expect")
_NAMES_A_SECRET = re.compile("auth|cookie|credential|key|password|secret|token", re.IGNORECASE)
_MIN_SECRET = 8


@dataclass(frozen=True)
class Endpoint:
    address: Address = field(repr=False)
    headers: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, server: McpTool, rules: EgressRules) -> Self:
        """Refuses what can be refused without a DNS look-up."""
        if server.server_url is None:
            raise InvalidRequest("An `mcp` tool needs a `server_url`.", code="missing_field", param="tools.server_url")
        try:
            if re.match("[^/]*//[^/?#]*@", server.server_url):
                raise Refused("invalid_request", "Put the login in `headers`, not in the URL.")
            return cls(admit(server.server_url, rules), _headers(server))
        except Refused as refusal:
            advice = " SKILLYARD_EGRESS_HOSTS can give an address a name." if refusal.reason == "invalid_host" else ""
            raise InvalidRequest(
                f"The MCP server {server.server_label!r} cannot be used. {refusal.message}{advice}",
                code="mcp_server_not_allowed",
                param="tools.server_url",
            ) from None

    @property
    def secrets(self) -> list[Secret]:
        """What to mask in replies. Other headers hold words such as `true`, and masking those would damage results."""
        given = [*self.headers.items(), *parse_qsl(self.address.target.partition("?")[2])]
        values = ((name, value.rpartition(" ")[2]) for name, value in given if _NAMES_A_SECRET.search(name))
        domain = Pattern(self.address.origin.host)
        return [Secret(domain, name, value) for name, value in values if len(value) >= _MIN_SECRET]


def _headers(server: McpTool) -> dict[str, str]:
    headers = {name.lower(): value.strip() for name, value in (server.headers or {}).items()}
    if server.authorization and "authorization" in headers:
        raise InvalidRequest(
            "Give `authorization` or an Authorization header, not both.",
            code="conflicting_fields",
            param="tools.authorization",
        )
    if server.authorization:
        headers["authorization"] = f"Bearer {server.authorization.strip().removeprefix('Bearer ')}".rstrip()
    for name, value in headers.items():
        if name in _OUR_HEADERS or not ((name + value).isascii() and value.isprintable()):
            problem = "cannot be set" if name in _OUR_HEADERS else "must be one line of printable ASCII"
            raise InvalidRequest(f"The header {name!r} {problem}.", code="invalid_value", param="tools.headers")
    return headers


def encrypt_servers(servers: Sequence[McpTool], cipher: Cipher, run_id: str) -> str | None:
    """For a background run's lease. Its log has the servers without their credentials."""
    return cipher.encrypt(msgspec.json.encode(servers).decode(), "run", run_id) if servers else None


def decrypt_servers(lease: RunLease, cipher: Cipher) -> list[McpTool]:
    return msgspec.json.decode(cipher.decrypt(lease.credentials or "", "run", lease.id), type=list[McpTool])

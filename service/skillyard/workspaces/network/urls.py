"""URLs that the server itself requests on a caller's behalf."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, urlsplit

from skillyard.workspaces.network.rules import EgressRules
from skillyard_workers.egress.decisions import Refused
from skillyard_workers.egress.policy import HTTP, HTTPS, Origin, Policy, judge, parse_origin

MAX_URL_LENGTH = 4000

_PORTS = {"http": HTTP, "https": HTTPS}


@dataclass(frozen=True)
class Address:
    """A URL, read once, so that the check and the request mean the same host."""

    scheme: str
    origin: Origin
    target: str

    @classmethod
    def parse(cls, url: str) -> Self:
        try:
            parts = urlsplit(url.strip())
            target = quote(parts.path + ("?" + parts.query if parts.query else ""), safe="%/?:@!$&'()*+,;=[]")
        except ValueError:
            parts = None
        if not parts or parts.scheme not in _PORTS or len(url) > MAX_URL_LENGTH:
            raise Refused(
                "invalid_request", f"A URL starts with http:// or https://, and has up to {MAX_URL_LENGTH} characters."
            )
        return cls(parts.scheme, parse_origin(parts.netloc, _PORTS[parts.scheme]), "/" + target.removeprefix("/"))

    @property
    def on_its_usual_port(self) -> bool:
        return self.origin.port == _PORTS[self.scheme]

    def __str__(self) -> str:
        port = "" if self.on_its_usual_port else f":{self.origin.port}"
        return f"{self.scheme}://{self.origin.host}{port}{self.target}"


def admit(url: str, rules: EgressRules) -> Address:
    """Raises `Refused` if the operator's rules forbid the URL's name or port."""
    address = Address.parse(url)
    if not address.on_its_usual_port:
        message = "It must use HTTP on port 80 or HTTPS on port 443. SKILLYARD_EGRESS_HOSTS can map those to another."
        raise Refused("port_not_allowed", message)
    if refusal := judge(Policy(rules.allowed), address.origin):
        raise refusal
    return address

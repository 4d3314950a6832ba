"""Which addresses a request lets the model see and open."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from skillyard.projects.secrets import parse_domain
from skillyard.sessions.events import HitFilter, SearchHit
from skillyard.workspaces.network.urls import Address
from skillyard_workers.egress.decisions import Refused
from skillyard_workers.egress.hosts import Hostname, Pattern, any_covers


class Filters:
    """As in OpenAI's tool, a domain includes its subdomains, and an empty list is no filter."""

    def __init__(self, allowed: Iterable[str] = (), blocked: Iterable[str] = ()) -> None:
        self.allowed = [parse_domain(text, "tools.filters.allowed_domains") for text in allowed]
        self._blocked = [parse_domain(text, "tools.filters.blocked_domains") for text in blocked]

    def objection(self, host: Hostname) -> HitFilter | None:
        if any_covers(_with_subdomains(self._blocked), host):
            return "blocked_domain"
        if self.allowed and not any_covers(_with_subdomains(self.allowed), host):
            return "domain_not_allowed"
        return None

    def admits(self, url: str | None) -> bool:
        """Text that names no source could be from anywhere, so it passes only if there are no filters."""
        if url is None:
            return not (self.allowed or self._blocked)
        try:
            return not self.objection(Address.parse(url).origin.host)
        except Refused:
            return False

    def sift(self, hits: Iterable[SearchHit], limit: int) -> Iterator[SearchHit]:
        """Every hit, with the reason on those that are left out."""
        kept: set[Address] = set()
        for hit in hits:
            reason: HitFilter | None
            try:
                address = Address.parse(hit.url)
            except Refused:
                reason = "invalid_url"
            else:
                crowded_out: HitFilter | None = (
                    "duplicate" if address in kept else "over_limit" if len(kept) >= limit else None
                )
                if not (reason := self.objection(address.origin.host) or crowded_out):
                    kept.add(address)
            yield replace(hit, filtered=reason)


def _with_subdomains(domains: Iterable[Pattern]) -> Iterator[Pattern]:
    for domain in domains:
        yield from (domain, Pattern(f"*.{domain}"))

"""What one request brings with it. Nothing is kept between requests, so any replica can answer the next."""

from dataclasses import dataclass

from skillyard.api.services import Services
from skillyard.projects.callers import Caller
from skillyard.skills.library import Library

MAX_REQUEST_BYTES = 8 << 20


@dataclass(frozen=True)
class Context:
    services: Services
    caller: Caller
    label: str | None
    """Only the skills with this label are served, each at its labelled version."""
    base_url: str

    async def library(self) -> Library:
        return await self.services.skills.libraries.pin(self.caller.project, self.label)

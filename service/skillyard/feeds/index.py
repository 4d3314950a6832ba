"""The Agent Skills discovery index, version 0.2.0 (github.com/cloudflare/agent-skills-discovery-rfc)."""

from typing import Literal

from msgspec import Struct, field

from skillyard.notices import Notice

MAX_DESCRIPTION = 1024

Kind = Literal["skill-md", "archive"]


class IndexEntry(Struct, frozen=True, kw_only=True):
    """`url` is relative to the index, and `digest` is that of the bytes at `url`."""

    name: str
    type: Kind
    description: str
    url: str
    digest: str


class DiscoveryIndex(Struct, frozen=True, kw_only=True):
    """`warnings` is our addition, and names the skills that are left out. Clients ignore unknown fields."""

    schema: str = field(name="$schema", default="https://schemas.agentskills.io/discovery/0.2.0/schema.json")
    skills: list[IndexEntry]
    warnings: list[Notice]

"""Per-project limits that are checked as a request arrives, so that work already under way is never lost."""

import asyncio
import time
from collections import defaultdict
from typing import Annotated

from msgspec import Meta, Struct

from skillyard.errors import RateLimited
from skillyard.projects.settings import ProjectSettings
from skillyard.sizes import format_size
from skillyard.storage.blobs import Blobs

# Measuring adds up every loose blob. The result is cached for this multiple of its duration, within the bounds.
_CACHE_FACTOR = 20
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1, 30


class StoredBytes(Struct, frozen=True, kw_only=True):
    used: Annotated[int, Meta(description="Bytes as they are stored. The figure can be up to 30 seconds old.")]
    limit: Annotated[int | None, Meta(description="Null if the server sets none.")]


class Quotas:
    def __init__(self, blobs: Blobs, settings: ProjectSettings) -> None:
        self._blobs = blobs
        self._settings = settings
        self._buckets: dict[tuple[str, bool], tuple[float, float]] = {}
        self._usage: dict[str, tuple[float, int]] = {}
        self._measuring: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def count_request(self, project: str, *, to_feed: bool = False) -> None:
        """A token bucket that holds a minute's requests.

        A project's feeds share a second one. They need no key, so their readers must not use up the keys' requests.
        """
        limit = self._settings.project_requests_per_minute
        if not limit:
            return
        now = time.monotonic()
        then, tokens = self._buckets.get((project, to_feed), (now, limit))
        tokens = min(limit, tokens + (now - then) * limit / 60)
        if tokens < 1:
            whose = "This project's feeds are over their" if to_feed else f"Project {project} is over its"
            raise RateLimited(
                f"{whose} limit of {limit} requests a minute.",
                code="rate_limit_exceeded",
                retry_after=(1 - tokens) * 60 / limit,
            )
        self._buckets[project, to_feed] = now, tokens - 1

    async def check_storage(self, project: str) -> None:
        limit = self._settings.project_max_bytes
        if not limit:
            return
        if (used := await self._used(project, limit)) >= limit:
            raise RateLimited(
                f"Project {project} stores {format_size(used)}, and its limit is {format_size(limit)}. "
                "To make room, delete a container's files (`skillyard containers delete-files -r`, or DELETE "
                "/containers/{id}/files?path=), and then prune its history, which still holds them (`skillyard "
                "containers prune`, or POST /containers/{id}/prune). Or delete whole containers, sessions, uploads or "
                "skills. All of these work over the limit.",
                code="insufficient_quota",
                retry=False,
            )

    async def stored(self, project: str) -> StoredBytes:
        """The figure that `check_storage` goes by."""
        limit = self._settings.project_max_bytes
        return StoredBytes(used=await self._used(project, limit), limit=limit or None)

    def recount(self, project: str) -> None:
        """Measure again at the next request, since space has been freed."""
        self._usage.pop(project, None)

    async def _used(self, project: str, limit: int) -> int:
        """While one request is measuring, others wait for its result only if the last one was over the limit."""
        measuring = self._measuring[project]
        if measuring.locked() and project in self._usage and (used := self._usage[project][1]) < limit:
            return used
        async with measuring:
            valid_until, used = self._usage.get(project, (float("-inf"), 0))
            if (began := time.monotonic()) > valid_until:
                used = await self._blobs.stored_bytes(project)
                ended = time.monotonic()
                seconds = min(max(_SHORTEST_SECONDS, _CACHE_FACTOR * (ended - began)), _LONGEST_SECONDS)
                self._usage[project] = ended + seconds, used
            return used

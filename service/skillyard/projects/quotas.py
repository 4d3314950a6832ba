"""Per-project limits that are judged as a request arrives, so that work already under way is never lost."""

import time

from skillyard.errors import RateLimited
from skillyard.projects.settings import ProjectSettings
from skillyard.storage.blobs import Blobs

_USAGE_SECONDS = 1.0


class Quotas:
    def __init__(self, blobs: Blobs, settings: ProjectSettings) -> None:
        self._blobs = blobs
        self._settings = settings
        self._buckets: dict[str, tuple[float, float]] = {}
        self._usage: dict[str, tuple[float, int]] = {}

    def count_request(self, project: str) -> None:
        """A token bucket that holds a minute's requests."""
        limit = self._settings.project_requests_per_minute
        if not limit:
            return
        now = time.monotonic()
        then, tokens = self._buckets.get(project, (now, limit))
        tokens = min(limit, tokens + (now - then) * limit / 60)
        if tokens < 1:
            raise RateLimited(
                f"Project {project} is over its limit of {limit} requests a minute.",
                code="rate_limit_exceeded",
                retry_after=(1 - tokens) * 60 / limit,
            )
        self._buckets[project] = now, tokens - 1

    async def require_room(self, project: str) -> None:
        limit = self._settings.project_max_bytes
        if not limit:
            return
        then, used = self._usage.get(project, (float("-inf"), 0))
        if time.monotonic() - then > _USAGE_SECONDS:
            used = await self._blobs.stored_bytes(project)
            self._usage[project] = time.monotonic(), used
        if used >= limit:
            raise RateLimited(
                f"Project {project} stores {used:,} bytes, and its limit is {limit:,}. Delete what it no longer "
                "needs; the room comes back at the next garbage collection.",
                code="insufficient_quota",
                retry=False,
            )

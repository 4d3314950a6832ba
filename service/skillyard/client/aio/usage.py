from collections.abc import Sequence
from datetime import date

from skillyard.client.aio.transport import AsyncResource
from skillyard.client.types.usage import UsageReport


class AsyncUsage(AsyncResource):
    async def get(
        self, *, group_by: str | Sequence[str] = (), since: date | str | None = None, until: date | str | None = None
    ) -> UsageReport:
        """The project's totals by any of `day`, `key` and `model`. Days are in UTC, and `until` is included."""
        groups = group_by if isinstance(group_by, str) else ",".join(group_by)
        return await self._http.get(UsageReport, "/usage", group_by=groups or None, since=since, until=until)

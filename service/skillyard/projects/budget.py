"""The tokens that a project may use in a day."""

import time
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from skillyard.errors import RateLimited
from skillyard.projects.settings import ProjectSettings
from skillyard.projects.usage import UsageReports, today


class DailyBudget(Struct, frozen=True, kw_only=True):
    """Input and output tokens together. `used` can pass `limit`, since a model call under way is never cut off."""

    limit: int
    used: int
    renews_at: int


class Budgets:
    def __init__(self, usage: UsageReports, settings: ProjectSettings) -> None:
        self.limit = settings.project_max_tokens_per_day
        self._usage = usage

    async def of(self, project: str) -> DailyBudget | None:
        """None if there is no limit. It is read from the catalog each time, so all replicas agree on it."""
        if not self.limit:
            return None
        day = today()
        used = sum(row.input_tokens + row.output_tokens for row in await self._usage.rows(project, since=day))
        midnight = datetime(day.year, day.month, day.day, tzinfo=UTC) + timedelta(days=1)
        return DailyBudget(limit=self.limit, used=used, renews_at=int(midnight.timestamp()))

    async def check(self, project: str) -> None:
        if (budget := await self.of(project)) is None or budget.used < budget.limit:
            return
        renews = datetime.fromtimestamp(budget.renews_at, UTC)
        raise RateLimited(
            f"Project {project} has used {budget.used:,} tokens today, and its budget is {budget.limit:,} "
            f"(SKILLYARD_PROJECT_MAX_TOKENS_PER_DAY). It renews at {renews:%Y-%m-%d %H:%M} UTC.",
            code="token_budget_exceeded",
            retry=False,  # The SDKs would otherwise try again within seconds.
            retry_after=max(budget.renews_at - time.time(), 1),
        )

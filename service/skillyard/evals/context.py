"""What the trials of one evaluation share while this process holds its lease."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import sqlalchemy as sa

from skillyard.errors import NotFound, RateLimited
from skillyard.evals.settings import EvalSettings
from skillyard.evals.state import StoredEvaluation
from skillyard.projects.callers import Caller
from skillyard.projects.keys import Keys
from skillyard.projects.quotas import Quotas
from skillyard.projects.retries import Attempt
from skillyard.runs.service import Runs
from skillyard.runs.wire.request import ResponseRequest
from skillyard.runs.wire.response import Response
from skillyard.storage.leases import Lease
from skillyard.workspaces.service import NewContainer
from skillyard.workspaces.workspace import Workspace

T = TypeVar("T")

RETRY_SECONDS = 0.25


@dataclass(frozen=True, kw_only=True)
class EvalDependencies:
    runs: Runs
    keys: Keys
    quotas: Quotas
    settings: EvalSettings


@dataclass
class EvalContext:
    deps: EvalDependencies
    evaluation: StoredEvaluation
    lease: Lease
    containers: set[str] = field(default_factory=set)
    _creating: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def write(self, work: Callable[[sa.Connection], T], *, flush: bool = True) -> T:
        """Fails if another process has taken the evaluation over."""

        def fenced(db: sa.Connection) -> T:
            self.lease.renew(db)
            return work(db)

        return await self.deps.runs.deps.storage.catalog.write(fenced, flush=flush)

    async def caller(self) -> Caller:
        """Raises if the key that started the evaluation has been revoked."""
        return await self.deps.keys.caller(self.evaluation.key_id)

    async def respond(self, request: ResponseRequest, once_as: str | None = None) -> Response:
        """With `once_as`, a second call gives the first one's response, in any process."""
        caller = await self.caller()
        attempt = Attempt.of(caller, b"evaluation", once_as)
        response = await self.deps.runs.respond(caller, request, attempt, sends_webhooks=False)
        require_budget(response)
        return response

    async def create_container(self, new: NewContainer) -> Workspace:
        """At the project's limit, this is worth another try if one of our own trials will free a container."""
        async with self._creating:
            ours = bool(self.containers)
            try:
                workspace = await self.deps.runs.deps.workspaces.create(self.evaluation.project, new)
            except RateLimited as error:
                error.retry = ours
                raise
            self.containers.add(workspace.id)
            return workspace

    async def delete_container(self, container_id: str) -> None:
        with suppress(NotFound):
            await self.deps.runs.deps.workspaces.delete(self.evaluation.project, container_id, purge=False)
        self.containers.discard(container_id)


def require_budget(response: Response) -> None:
    """Work that the project's budget cut short says nothing about the skill, so it must not be graded."""
    for warning in response.warnings:
        if warning.code == "token_budget_exceeded":
            raise RateLimited(warning.message, code="token_budget_exceeded")


async def when_there_is_room(work: Callable[[], Awaitable[T]]) -> T:
    """Waits while the project is at its limit of running responses, or of containers."""
    while True:
        try:
            return await work()
        except RateLimited as error:
            if error.code != "too_many_runs" and not (error.code == "container_quota_exceeded" and error.retry):
                raise
        await asyncio.sleep(RETRY_SECONDS)

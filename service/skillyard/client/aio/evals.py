import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from skillyard.client.aio.skills import AsyncSkills
from skillyard.client.aio.transport import AsyncResource, notify
from skillyard.client.disk import path_of
from skillyard.client.types.base import Deleted, Json
from skillyard.client.types.evals import Evaluation
from skillyard.client.wire import given, route
from skillyard.errors import Unavailable

_POLL_SECONDS = 0.5


class AsyncEvals(AsyncResource):
    """`skill` is a name or an id."""

    async def start(
        self,
        skill: str | Path,
        version: str | int = "latest",
        *,
        model: str | None = None,
        judge_model: str | None = None,
        baseline: str | int | None = None,
        trials: int | None = None,
        cases: Sequence[Json] | None = None,
    ) -> Evaluation:
        """Start evaluating a version, or with a `Path` a local skill, which is not published by this.

        `baseline` is a version, `default` or `none`. `cases` take the place of the skill's own.
        """
        request = given(model=model, judge_model=judge_model, baseline=baseline, trials=trials, evals=cases)
        if isinstance(skill, Path):
            from skillyard.client.packages import inline_source

            name, source = await asyncio.to_thread(inline_source, path_of(skill))
            return await self._http.post(Evaluation, route("skills", name, "evals"), request | {"source": source})
        found = await AsyncSkills(self._http).get(skill)
        return await self._http.post(Evaluation, route("skills", found.id, "versions", version, "evals"), request)

    async def wait(
        self,
        evaluation: Evaluation,
        *,
        on_progress: Callable[[Evaluation], object] | None = None,
        max_outage: float = 120,
    ) -> Evaluation:
        """The evaluation once it has finished, in whatever way.

        An evaluation outlives a restart of the server, so the server may be unavailable for `max_outage` seconds.
        """
        answered_at = time.monotonic()
        while True:
            try:
                evaluation = await self.get(evaluation.skill_id or evaluation.name, evaluation.id)
            except Unavailable:
                if time.monotonic() - answered_at >= max_outage:
                    raise
            else:
                answered_at = time.monotonic()
                await notify(on_progress, evaluation)
                if evaluation.finished_at:
                    return evaluation
            await asyncio.sleep(_POLL_SECONDS)

    async def get(self, skill: str, id: str) -> Evaluation:
        return await self._http.get(Evaluation, route("skills", skill, "evals", id))

    def list(self, skill: str) -> AsyncIterator[Evaluation]:
        """Newest first, without their cases."""
        return self._http.pages(Evaluation, route("skills", skill, "evals"))

    async def cancel(self, skill: str, id: str) -> Evaluation:
        return await self._http.post(Evaluation, route("skills", skill, "evals", id, "cancel"))

    async def delete(self, skill: str, id: str) -> Deleted:
        """Stop it, and erase it with its trials' sessions."""
        return await self._http.delete(Deleted, route("skills", skill, "evals", id))

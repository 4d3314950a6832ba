# Generated from ../aio/evals.py by `./run client`. Do not edit.
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from skillyard.client.disk import path_of
from skillyard.client.sync.skills import Skills
from skillyard.client.sync.transport import Resource, notify
from skillyard.client.types.base import Deleted, Json
from skillyard.client.types.evals import Evaluation
from skillyard.client.wire import given, route
from skillyard.errors import Unavailable

_POLL_SECONDS = 0.5


class Evals(Resource):
    """`skill` is a name or an id."""

    def start(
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

            name, source = operator.call(inline_source, path_of(skill))
            return self._http.post(Evaluation, route("skills", name, "evals"), request | {"source": source})
        found = Skills(self._http).get(skill)
        return self._http.post(Evaluation, route("skills", found.id, "versions", version, "evals"), request)

    def wait(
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
                evaluation = self.get(evaluation.skill_id or evaluation.name, evaluation.id)
            except Unavailable:
                if time.monotonic() - answered_at >= max_outage:
                    raise
            else:
                answered_at = time.monotonic()
                notify(on_progress, evaluation)
                if evaluation.finished_at:
                    return evaluation
            time.sleep(_POLL_SECONDS)

    def get(self, skill: str, id: str) -> Evaluation:
        return self._http.get(Evaluation, route("skills", skill, "evals", id))

    def list(self, skill: str) -> Iterator[Evaluation]:
        """Newest first, without their cases."""
        return self._http.pages(Evaluation, route("skills", skill, "evals"))

    def cancel(self, skill: str, id: str) -> Evaluation:
        return self._http.post(Evaluation, route("skills", skill, "evals", id, "cancel"))

    def delete(self, skill: str, id: str) -> Deleted:
        """Stop it, and erase it with its trials' sessions."""
        return self._http.delete(Deleted, route("skills", skill, "evals", id))

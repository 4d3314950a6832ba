"""Carrying evaluations out. Each is leased to one process, and any other takes it over when that lease lapses."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import sqlalchemy as sa
import structlog
from msgspec.structs import replace

from skillyard.errors import NotFound, SkillyardError, Unavailable
from skillyard.evals import queries
from skillyard.evals.context import EvalContext, EvalDependencies
from skillyard.evals.planning import Package
from skillyard.evals.records import EvalError
from skillyard.evals.results import too_few_graded
from skillyard.evals.state import StoredEvaluation, StoredTrial
from skillyard.evals.trial import TrialRun
from skillyard.fairness import FairSemaphore, work_for
from skillyard.skills.cases import Case
from skillyard.storage import leases
from skillyard.storage.leases import Lease

log = structlog.get_logger()

_WATCH_SECONDS = 0.5
_MAX_EPOCH = 40
"""An evaluation that keeps killing its server, or waits on an outage without end, fails in the end."""


class EvalScheduler:
    def __init__(self, deps: EvalDependencies) -> None:
        self._deps = deps
        self._storage = deps.runs.deps.storage
        self._slots = FairSemaphore(deps.settings.max_running_trials)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def take_over(self) -> None:
        """Start the unfinished evaluations that no process holds."""

        def read(db: sa.Connection) -> list[StoredEvaluation]:
            return [one for one in queries.unfinished(db) if not leases.is_held(db, one.id)]

        for evaluation in await self._storage.catalog.read(read):
            if evaluation.id in self._tasks or self._deps.runs.scheduler.draining:
                continue
            if lease := await self._storage.catalog.write(partial(leases.claim, name=evaluation.id)):
                self.launch(evaluation, lease)

    def launch(self, evaluation: StoredEvaluation, lease: Lease) -> None:
        task = self._tasks[evaluation.id] = asyncio.create_task(self._hold(EvalContext(self._deps, evaluation, lease)))
        task.add_done_callback(lambda _: self._tasks.pop(evaluation.id, None))

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _hold(self, context: EvalContext) -> None:
        """After an outage the lease is left to expire, so that the next attempt waits a while."""
        work_for(context.evaluation.project)
        try:
            if await self._supervise(context):
                await self._finish(context)
        except SkillyardError as error:
            log.warning("evaluation suspended", evaluation=context.evaluation.id, code=error.code)
        finally:
            if self._deps.runs.scheduler.draining or _is_cancelled():
                with suppress(SkillyardError):
                    await self._storage.catalog.write(context.lease.release)

    async def _supervise(self, context: EvalContext) -> bool:
        """Run the trials until the evaluation has a conclusion. False if this server is stopping first."""
        evaluation = context.evaluation
        work = asyncio.create_task(self._conclude(context))
        try:
            while not work.done():
                now = await context.write(lambda db: queries.find(db, evaluation.project, evaluation.id), flush=False)
                if (now.status != "in_progress" or self._deps.runs.scheduler.draining) and not work.cancelling():
                    work.cancel()
                await asyncio.wait([work], timeout=_WATCH_SECONDS)
        finally:
            work.cancel()
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()
        return not (work.cancelled() and self._deps.runs.scheduler.draining)

    async def _conclude(self, context: EvalContext) -> None:
        id, error = context.evaluation.id, None
        try:
            if context.evaluation.status == "in_progress":
                await self._run_trials(context)
        except Unavailable:
            raise
        except SkillyardError as failure:
            error = EvalError(code=failure.code, message=failure.message)
        except Exception:
            log.exception("evaluation failed unexpectedly", evaluation=id)
            error = EvalError(code="internal_error", message="The server failed. Its log has the cause.")
        if error:
            await context.write(lambda db: queries.conclude(db, id, "failed", error))
        else:
            await context.write(partial(_conclude_from_trials, id))

    async def _run_trials(self, context: EvalContext) -> None:
        evaluation = context.evaluation
        if context.lease.epoch > _MAX_EPOCH:
            raise SkillyardError("The evaluation was interrupted too many times.", code="too_many_interruptions")
        cases, trials = await self._storage.catalog.read(
            lambda db: (queries.cases_of(db, evaluation.id), queries.trials_of(db, evaluation.id))
        )
        context.containers.update(one.state.container_id for one in trials if one.state.container_id)
        for one in trials:
            if one.state.container_id and not one.state.pending:
                await context.delete_container(one.state.container_id)
        package = await Package.open(self._storage, evaluation.project, evaluation.plan.candidate.digest)
        # Those that have a container go first, since the others may be waiting for it.
        queue = iter(sorted((one for one in trials if one.state.pending), key=lambda one: not one.state.container_id))
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self._deps.settings.max_running_trials):
                    workers.create_task(self._work(context, package, cases, queue))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _work(
        self, context: EvalContext, package: Package, cases: Sequence[Case], queue: Iterator[StoredTrial]
    ) -> None:
        for trial in queue:
            async with self._slots.slot():
                await TrialRun(context, package, cases[trial.state.case], trial).run()

    async def _finish(self, context: EvalContext) -> None:
        """Stop what a cancelled or failed evaluation left running."""
        evaluation = context.evaluation
        stopped = []
        for state in await self._storage.catalog.read(lambda db: queries.states_of(db, evaluation.id)):
            if state.pending and state.response_id:
                with suppress(NotFound):
                    await self._deps.runs.halt(evaluation.project, state.response_id)
            if state.container_id:
                await context.delete_container(state.container_id)
            if state.pending:
                stopped.append(replace(state, status="cancelled", container_id=None))

        def write(db: sa.Connection) -> None:
            for state in stopped:
                queries.save_trial(db, evaluation.id, state)
            queries.finish(db, evaluation)

        await context.write(write)


def _conclude_from_trials(id: str, db: sa.Connection) -> None:
    error = too_few_graded(queries.cases_of(db, id), queries.states_of(db, id))
    queries.conclude(db, id, "failed" if error else "completed", error)


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())

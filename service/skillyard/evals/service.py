"""Starting, reading, cancelling and deleting evaluations."""

import asyncio
import time
from contextlib import suppress

import sqlalchemy as sa

from skillyard.errors import Conflict, NotFound, RateLimited
from skillyard.evals import queries, results
from skillyard.evals.context import EvalDependencies
from skillyard.evals.planning import make_plan, plan_trials, resolve_baseline
from skillyard.evals.records import DeletedEvaluation, EvalRequest, Evaluation, PackageEvalRequest
from skillyard.evals.scheduler import EvalScheduler
from skillyard.evals.state import StoredEvaluation
from skillyard.ids import new_id
from skillyard.paging import Page, PageRequest
from skillyard.portability.erasure import Eraser
from skillyard.projects.callers import Caller
from skillyard.projects.erasures import OVERLAP_SECONDS
from skillyard.skills.edits import hold_skills
from skillyard.skills.paths import printable
from skillyard.skills.records import Selector, Skill
from skillyard.skills.references import InlineSkill, ResolvedSkill, SkillReference
from skillyard.storage import leases
from skillyard.storage.catalog import serialize
from skillyard.storage.leases import Lease
from skillyard.storage.pins import Pins

_POLL_SECONDS = 0.1


class Evaluations:
    """Wherever a method takes `skill`, that is an id or a name. The name need not have been published."""

    def __init__(self, deps: EvalDependencies, eraser: Eraser) -> None:
        self.scheduler = EvalScheduler(deps)
        self._deps = deps.runs.deps
        self._catalog = self._deps.storage.catalog
        self._limit = deps.settings.project_max_evals
        self._eraser = eraser
        self._swept_until = 0.0

    async def start(self, caller: Caller, skill: str, version: Selector, request: EvalRequest) -> Evaluation:
        found = await self._deps.skills.get(caller.project, skill)
        async with self._deps.storage.blobs.pinned(caller.project) as pins:
            reference = SkillReference(skill_id=found.id, version=version)
            (candidate,) = await self._deps.skills.resolve(caller.project, pins, [reference])
            return await self._start(caller, pins, found, candidate, request)

    async def start_with_package(self, caller: Caller, skill: str, request: PackageEvalRequest) -> Evaluation:
        """The registry does not change, so no run outside the evaluation can get this package."""
        found = await self._published(caller.project, skill)
        async with self._deps.storage.blobs.pinned(caller.project) as pins:
            inline = InlineSkill(name="", description="", source=request.source)
            (candidate,) = await self._deps.skills.resolve(caller.project, pins, [inline])
            if found is None and candidate.name != skill:
                raise NotFound(
                    f"There is no skill '{printable(skill)}', and the package is named '{candidate.name}'. Put "
                    "a published skill's id or name, or the package's own name, in the path.",
                    code="skill_not_found",
                    param="source",
                )
            return await self._start(caller, pins, found, candidate, request)

    async def get(self, project: str, skill: str, id: str) -> Evaluation:
        stored = await self._find(project, skill, id)
        return await self._catalog.read(
            lambda db: results.in_full(stored, queries.cases_of(db, id), queries.trials_of(db, id))
        )

    async def page(self, project: str, skill: str, request: PageRequest) -> Page[Evaluation]:
        found = await self._published(project, skill)
        skill_id, name = (found.id, found.name) if found else (None, skill)

        def read(db: sa.Connection) -> list[Evaluation]:
            listed = queries.page(db, project, skill_id, name, request)
            return [results.summary(one, queries.states_of(db, one.id)) for one in listed]

        if not (listed := await self._catalog.read(read)) and request.after is None:
            await self._deps.skills.get(project, skill)
        return Page.of(listed, request)

    async def cancel(self, project: str, skill: str, id: str) -> Evaluation:
        await self._stop(await self._find(project, skill, id))
        return await self.get(project, skill, id)

    async def delete(self, project: str, skill: str, id: str) -> DeletedEvaluation:
        await self._erase(await self._find(project, skill, id))
        return DeletedEvaluation(id=id)

    async def sweep(self) -> None:
        """Erase the evaluations of deleted skills and versions, since they hold the text of their cases."""
        began = time.time()
        orphans = await self._catalog.read(lambda db: queries.orphaned(db, self._swept_until - OVERLAP_SECONDS))
        for stored in orphans:
            with suppress(NotFound, Conflict):  # Another replica was quicker, or a trial's session is in use.
                await self._erase(stored)
        if not orphans:
            self._swept_until = began

    async def _start(
        self, caller: Caller, pins: Pins, skill: Skill | None, candidate: ResolvedSkill, request: EvalRequest
    ) -> Evaluation:
        project = caller.project
        await self._deps.budgets.check(project)
        baseline = await resolve_baseline(self._deps, pins, skill, candidate, request.baseline)
        plan, cases = await make_plan(self._deps, pins, candidate, baseline, request)
        planned = plan_trials(plan, cases)
        stored = StoredEvaluation(
            id=new_id("eval"),
            project=project,
            key_id=caller.key_id,
            skill_id=skill.id if skill else None,
            skill_name=skill.name if skill else candidate.name,
            status="in_progress",
            plan=plan,
            created_at=int(time.time()),
        )

        def write(db: sa.Connection) -> Lease | None:
            hold_skills(db, project, stored.id, filter(None, (candidate, baseline)))
            serialize(db, f"evals:{project}")
            if queries.count_unfinished(db, project) >= self._limit:
                raise RateLimited(
                    f"This project has {self._limit} evaluations running, which is its limit "
                    "(SKILLYARD_PROJECT_MAX_EVALS). Try again when one has finished.",
                    code="too_many_evals",
                    retry=False,
                )
            queries.add(db, stored, cases, planned)
            pins.release(db)
            return leases.claim(db, stored.id)

        if lease := await self._catalog.write(write):
            self.scheduler.launch(stored, lease)
        return results.summary(stored, planned)

    async def _published(self, project: str, skill: str) -> Skill | None:
        with suppress(NotFound):
            return await self._deps.skills.get(project, skill)
        return None

    async def _find(self, project: str, skill: str, id: str) -> StoredEvaluation:
        found = await self._published(project, skill)
        stored = await self._catalog.read(lambda db: queries.find(db, project, id))
        if stored.skill_id:
            belongs = found is not None and found.id == stored.skill_id
        else:
            belongs = stored.skill_name == (found.name if found else skill)
        if not belongs:
            raise queries.no_such_evaluation(id)
        return stored

    async def _stop(self, stored: StoredEvaluation) -> None:
        """Cancel it unless it has ended, and wait until whichever process holds it has stopped its runs."""
        await self._catalog.write(lambda db: queries.conclude(db, stored.id, "cancelled"))
        while not (await self._catalog.read(lambda db: queries.find(db, stored.project, stored.id))).finished_at:
            await asyncio.sleep(_POLL_SECONDS)

    async def _erase(self, stored: StoredEvaluation) -> None:
        """The responses go first, so that after a crash the evaluation is still there to be deleted again."""
        await self._stop(stored)
        states = await self._catalog.read(lambda db: queries.states_of(db, stored.id))
        for response_id in filter(None, (state.response_id for state in states)):
            with suppress(NotFound):
                await self._eraser.erase_response(stored.project, response_id, purge=False)
        await self._catalog.write(lambda db: queries.remove(db, stored))
        await self._deps.workspaces.purge(stored.project)

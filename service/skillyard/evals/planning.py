"""From a request to a plan: the two sides, the cases, and the order of the trials."""

import asyncio
from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa
from msgspec.structs import replace

from skillyard.errors import InvalidRequest
from skillyard.evals.records import EvalRequest, SideName
from skillyard.evals.state import Plan, Subject, TrialState
from skillyard.runs.dependencies import Dependencies
from skillyard.skills.cases import Case, CaseReader
from skillyard.skills.queries import version_id
from skillyard.skills.records import Skill
from skillyard.skills.references import ResolvedSkill, SkillReference
from skillyard.storage.pins import Pins
from skillyard.storage.storage import Storage
from skillyard.storage.trees import Entry
from skillyard.workspaces.builds import queries as builds

MAX_TRIALS = 2000
NO_SKILL = "none"

_SIDES: tuple[SideName, ...] = ("candidate", "baseline")


class Package:
    """The files of a stored skill. Its tree must be pinned or held."""

    def __init__(self, storage: Storage, project: str, entries: dict[str, Entry]) -> None:
        self.entries = entries
        self.cases = CaseReader(
            {path: entry.size for path, entry in entries.items() if entry.kind == "file"},
            {path: entry.target for path, entry in entries.items() if entry.kind == "link"},
            lambda path: storage.blobs.read_blocking(project, entries[path].digest),
        )

    @classmethod
    async def open(cls, storage: Storage, project: str, digest: str) -> "Package":
        return cls(storage, project, await storage.trees.walk(project, digest))


async def resolve_baseline(
    deps: Dependencies, pins: Pins, skill: Skill | None, candidate: ResolvedSkill, wanted: str | int | None
) -> ResolvedSkill | None:
    if wanted == NO_SKILL or (wanted is None and (skill is None or candidate.version == skill.default_version)):
        return None
    reference = SkillReference(skill_id=skill.id if skill else candidate.name, version=wanted)
    (baseline,) = await deps.skills.resolve(pins.project, pins, [reference])
    return baseline


async def make_plan(
    deps: Dependencies, pins: Pins, candidate: ResolvedSkill, baseline: ResolvedSkill | None, request: EvalRequest
) -> tuple[Plan, list[Case]]:
    """Both sides run the candidate's cases."""
    reader = (await Package.open(deps.storage, pins.project, candidate.digest)).cases
    read = partial(reader.from_request, request.evals) if request.evals else reader.from_package
    if not (cases := await asyncio.to_thread(read)):
        raise InvalidRequest(
            f"'{candidate.name}' has no cases. Add evals/evals.json to the skill, or send `evals`.",
            code="no_evals",
            param="evals",
        )
    model = deps.models.resolve(request.model).name
    plan = Plan(
        model=model,
        judge_model=deps.models.resolve(request.judge_model or model).name,
        trials=request.trials,
        candidate=await _subject(deps.storage, pins, candidate),
        baseline=await _subject(deps.storage, pins, baseline) if baseline else None,
        warnings=reader.warnings,
    )
    return plan, cases


def plan_trials(plan: Plan, cases: Sequence[Case]) -> list[TrialState]:
    """The sides take turns, so that a change in the upstream meets both. With no skill, nothing can be triggered."""
    order = [
        (number, at, side)
        for number in range(1, plan.trials + 1)
        for at, case in enumerate(cases)
        for side in _SIDES
        if plan.subject(side) or not case.only_triggers
    ]
    if len(order) > MAX_TRIALS:
        raise InvalidRequest(
            f"That makes {len(order):,} trials, and an evaluation has at most {MAX_TRIALS:,}. Ask for fewer.",
            code="too_many_trials",
            param="trials",
        )
    return [TrialState(position=at, case=case, side=side, number=n) for at, (n, case, side) in enumerate(order)]


async def _subject(storage: Storage, pins: Pins, skill: ResolvedSkill) -> Subject:
    package = await Package.open(storage, pins.project, skill.digest)
    hidden = package.cases.hidden() & package.entries.keys()
    outermost = [path for path in hidden if not any(path.startswith(f"{other}/") for other in hidden)]
    digest = await storage.trees.update(pins, skill.digest, dict.fromkeys(outermost))
    return Subject(
        version=skill.version,
        digest=skill.digest,
        # It has other files than the version, so it must not count as that version, for builds or in usage.
        attached=replace(skill, skill_id=None, version=None, digest=digest, warnings=()),
        lock_digest=await storage.catalog.read(partial(_lock_digest, pins.project, skill)),
    )


def _lock_digest(project: str, skill: ResolvedSkill, db: sa.Connection) -> str | None:
    subjects = [version_id(skill.skill_id, skill.version)] if skill.skill_id and skill.version else []
    return next((one.lock_digest for one in builds.find(db, project, subjects) if one.digest), None)

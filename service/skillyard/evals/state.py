"""What is stored of an evaluation. These structs are kept as JSON, so a new field needs a default."""

from msgspec import Struct

from skillyard.evals.records import EvalError, SideName, Status, TrialStatus
from skillyard.notices import Notice
from skillyard.skills.references import ResolvedSkill


class Subject(Struct, frozen=True, kw_only=True):
    """One side's skill. `attached` is what its trials get: the package `digest` without its cases."""

    version: str | None
    digest: str
    attached: ResolvedSkill
    lock_digest: str | None
    """That of the version's build, so that the trials have the dependencies that its ordinary runs have."""


class Plan(Struct, frozen=True, kw_only=True):
    model: str
    judge_model: str
    trials: int
    candidate: Subject
    baseline: Subject | None
    warnings: list[Notice]

    def subject(self, side: SideName) -> Subject | None:
        return self.candidate if side == "candidate" else self.baseline


class StoredEvaluation(Struct, frozen=True, kw_only=True):
    id: str
    project: str
    key_id: str
    skill_id: str | None
    skill_name: str
    status: Status
    plan: Plan
    error: EvalError | None = None
    created_at: int
    finished_at: int | None = None


class TrialState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each step of a trial adds to this, so that another process can go on from it. It quotes nothing of the run."""

    position: int
    case: int
    side: SideName
    number: int
    status: TrialStatus = "queued"
    container_id: str | None = None
    """The agent's container, and later the judge's, until it is deleted."""
    response_id: str | None = None
    opened: bool | None = None
    tokens: int | None = None
    seconds: float | None = None
    checks: list[bool] | None = None
    """Set once the run has ended and been checked."""
    triggered_as_wanted: bool | None = None
    assertions: list[bool] = []
    error: EvalError | None = None

    @property
    def pending(self) -> bool:
        return self.status in ("queued", "in_progress")

    @property
    def graded(self) -> bool:
        return self.status in ("passed", "failed")


class Evidence(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The texts that may quote a trial's run. They are erased with its response."""

    checks: list[str] = []
    assertions: list[str] = []
    error: str | None = None


class StoredTrial(Struct, frozen=True):
    """`session_id` is None before the run has started, and after it has been erased."""

    state: TrialState
    session_id: str | None
    evidence: Evidence

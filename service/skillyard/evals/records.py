"""Evaluations as the API takes and shows them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from skillyard.notices import Notice
from skillyard.skills.cases import MAX_CASES, WrittenCase
from skillyard.skills.references import InlineSource

Status = Literal["in_progress", "completed", "failed", "cancelled"]
TrialStatus = Literal["queued", "in_progress", "passed", "failed", "error", "cancelled"]
Verdict = Literal["better", "worse", "unclear"]
SideName = Literal["candidate", "baseline"]

ModelName = Annotated[str, Meta(min_length=1, max_length=256)]


class EvalRequest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    model: Annotated[ModelName | None, Meta(description="The agent under test. Default: the server's model.")] = None
    judge_model: Annotated[ModelName | None, Meta(description="Grades the assertions. Default: `model`.")] = None
    baseline: Annotated[
        str | int | None,
        Meta(
            description="A version, `default`, or `none` for no skill. Left out, it is the default version, or no "
            "skill if that version is the candidate or there is none."
        ),
    ] = None
    trials: Annotated[int, Meta(ge=1, le=20, description="How often each case runs on each side.")] = 3
    evals: Annotated[
        Annotated[list[WrittenCase], Meta(min_length=1, max_length=MAX_CASES)] | None,
        Meta(description="Cases to run in place of the candidate's own."),
    ] = None


class PackageEvalRequest(EvalRequest, frozen=True, kw_only=True):
    source: Annotated[InlineSource, Meta(description="The candidate, as a zip. It never enters the registry.")]


class EvalError(Struct, frozen=True, kw_only=True):
    code: str
    message: str


class Grade(Struct, frozen=True, kw_only=True):
    """An `assertion` is graded by the judge, and so is `model_labelled`. `evidence` is null once it is erased."""

    kind: Literal["check", "trigger", "assertion"]
    text: str
    passed: bool
    evidence: str | None
    model_labelled: bool


class Trial(Struct, frozen=True, kw_only=True):
    """One run of one case. It has `passed` if all of its grades have. An `erased` one keeps only its figures."""

    number: int
    status: TrialStatus
    session_id: str | None
    response_id: str | None
    erased: bool
    opened: bool | None
    tokens: int | None
    seconds: float | None
    grades: list[Grade]
    error: EvalError | None


class CaseResult(Struct, frozen=True, kw_only=True):
    id: int | str
    name: str | None
    prompt: str
    expected_output: str | None
    candidate: list[Trial]
    baseline: list[Trial]

    @property
    def title(self) -> str:
        return f"{self.id}. {self.name or ' '.join(self.prompt.split())}"


class Side(Struct, frozen=True, kw_only=True):
    """The rates and means are over the trials that passed or failed, and null if there are none.

    `version` is null for a package that came with the request. With no skill, `digest` is null too.
    """

    version: str | None
    digest: str | None
    passed: int
    failed: int
    errors: int
    pass_rate: float | None
    opened_rate: float | None
    tokens: Annotated[float | None, Meta(description="The mean of a trial's input and output tokens.")]
    seconds: Annotated[float | None, Meta(description="The mean time in a trial's model calls and commands.")]

    @property
    def title(self) -> str:
        return f"version {self.version}" if self.version else "unpublished" if self.digest else "no skill"


class Difference(Struct, frozen=True, kw_only=True):
    """The candidate's pass rate less the baseline's, over the `pairs` of trials that were graded on both sides."""

    estimate: float
    low: float
    high: float
    confidence: float
    method: Literal["miettinen_nurminen"] = "miettinen_nurminen"
    pairs: int


class Progress(Struct, frozen=True, kw_only=True):
    done: int
    total: int


class Evaluation(Struct, frozen=True, kw_only=True):
    """`verdict` is null unless it has completed. `cases` is filled in only where one evaluation is asked for."""

    id: str
    object: Literal["skill.evaluation"] = "skill.evaluation"
    created_at: int
    finished_at: int | None
    created_by: str
    skill_id: str | None
    name: str
    status: Status
    error: EvalError | None
    model: str
    judge_model: str
    trials: int
    progress: Progress
    candidate: Side
    baseline: Side
    verdict: Verdict | None
    difference: Difference | None
    explanation: Annotated[str | None, Meta(description="The reason for the verdict, in a sentence.")]
    cases: list[CaseResult]
    warnings: list[Notice]


class DeletedEvaluation(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["skill.evaluation.deleted"] = "skill.evaluation.deleted"
    deleted: bool = True

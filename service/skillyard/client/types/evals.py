from skillyard.client.types.base import Notice, Record


class EvalError(Record, kw_only=True):
    code: str
    message: str


class Grade(Record, kw_only=True):
    """`kind` is `check`, `trigger` or `assertion`. `evidence` is None once the trial's session has been erased."""

    kind: str
    text: str
    passed: bool
    evidence: str | None
    model_labelled: bool


class Trial(Record, kw_only=True):
    """`status` is `queued`, `in_progress`, `passed`, `failed`, `error` or `cancelled`."""

    number: int
    status: str
    session_id: str | None
    response_id: str | None
    opened: bool | None
    tokens: int | None
    seconds: float | None
    grades: list[Grade]
    error: EvalError | None

    @property
    def graded(self) -> bool:
        return self.status in ("passed", "failed")


class Case(Record, kw_only=True):
    id: int | str
    name: str | None
    prompt: str
    candidate: list[Trial]
    baseline: list[Trial]


class Side(Record, kw_only=True):
    """`tokens` and `seconds` are means. `version` is None for a local folder, and `digest` too for no skill."""

    version: str | None
    digest: str | None
    passed: int
    failed: int
    errors: int
    pass_rate: float | None
    opened_rate: float | None
    tokens: float | None
    seconds: float | None


class Difference(Record, kw_only=True):
    """The candidate's pass rate less the baseline's, with its interval."""

    estimate: float
    low: float
    high: float
    confidence: float
    pairs: int


class Progress(Record, kw_only=True):
    done: int
    total: int


class Evaluation(Record, kw_only=True):
    """`status` ends as `completed`, with a `verdict`, or as `failed` or `cancelled`. A list leaves `cases` empty."""

    id: str
    created_at: int
    finished_at: int | None
    skill_id: str | None
    name: str
    status: str
    error: EvalError | None
    model: str
    judge_model: str
    trials: int
    progress: Progress
    candidate: Side
    baseline: Side
    verdict: str | None
    difference: Difference | None
    explanation: str | None
    cases: list[Case]
    warnings: list[Notice]

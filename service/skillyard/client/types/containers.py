from skillyard.client.types.base import Notice, Record
from skillyard.client.types.files import Artifact


class Packages(Record, kw_only=True):
    python: list[str] = []
    npm: list[str] = []


class ContainerInfo(Record, kw_only=True):
    """`status` is `running`, `sleeping` or `expired`. `warnings` are about the request that created it."""

    id: str
    name: str
    status: str
    created_at: int
    last_active_at: int
    expires_at: int | None = None
    memory_limit: str | None = None
    image: str | None = None
    packages: Packages | None = None
    session_id: str | None = None
    warnings: list[Notice] = []


class AttachedSkill(Record, kw_only=True):
    """`skill_id` and `version` are None for a skill that is not in the registry."""

    skill_id: str | None
    version: str | None
    name: str
    description: str
    digest: str
    path: str
    from_library: bool = False


class AttachedLibrary(Record, kw_only=True):
    digest: str
    skill_count: int


class Loaded(Record, kw_only=True):
    """A container's skills. `context` is the catalogue to show to a model."""

    skills: list[AttachedSkill]
    context: str
    library: AttachedLibrary | None = None
    warnings: list[Notice] = []


class Snapshot(Record, kw_only=True):
    id: str
    digest: str
    attributes: str | None = None
    created_at: int


class Pruned(Record, kw_only=True):
    id: str
    pruned_captures: int
    kept_captures: int
    freed_bytes: int
    warnings: list[Notice] = []


class CommandOutcome(Record, kw_only=True):
    type: str
    exit_code: int | None = None


class CommandOutput(Record, kw_only=True):
    """If a stream's text was cut, its digest names an artifact that holds all of it."""

    stdout: str
    stderr: str
    outcome: CommandOutcome
    ending: str | None = None
    stdout_digest: str | None = None
    stderr_digest: str | None = None


class ExecResult(Record, kw_only=True):
    """`output` has an entry for each command. `status` is `completed`, `yielded` or `interrupted`."""

    status: str
    output: list[CommandOutput]
    artifacts: list[Artifact]
    removed: list[str]
    snapshot: str
    duration_ms: int
    warnings: list[Notice] = []

    @property
    def stdout(self) -> str:
        return "".join(each.stdout for each in self.output)

    @property
    def stderr(self) -> str:
        return "".join(each.stderr for each in self.output)

    @property
    def exit_code(self) -> int | None:
        """That of the first command that did not succeed, or else 0. None if that command did not exit."""
        return next((each.outcome.exit_code for each in self.output if each.outcome.exit_code != 0), 0)

    @property
    def failure(self) -> CommandOutput | None:
        """The first command that ended badly. One that goes on as a job, or waits behind one, has not ended."""
        ended = (each for each in self.output if self.status != "yielded" or each.ending not in ("running", "not_run"))
        return next((each for each in ended if each.outcome.exit_code != 0), None)

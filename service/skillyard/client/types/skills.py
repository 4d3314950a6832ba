from typing import Literal

from msgspec import field

from skillyard.client.types.base import Deleted, Json, Notice, Record


class Dependencies(Record, kw_only=True):
    python: list[str] = []
    npm: list[str] = []
    programs: list[str] = []
    unknown: list[str] = []


class Skill(Record, kw_only=True):
    """All but the id, the time, the version numbers, the labels and the source describe the default version."""

    id: str
    created_at: int
    name: str
    description: str
    default_version: str
    latest_version: str
    labels: dict[str, str] = {}
    source: str | None = None
    digest: str
    dependencies: Dependencies = field(default_factory=Dependencies)
    warnings: list[Notice] = []


class UploadedSkill(Skill, kw_only=True):
    unchanged: bool


class Version(Record, kw_only=True):
    id: str
    created_at: int
    skill_id: str
    version: str
    name: str
    description: str
    digest: str
    bytes: int
    file_count: int
    created_by: str | None = None
    source: str | None = None
    revision: str | None = None
    note: str | None = None
    dependencies: Dependencies = field(default_factory=Dependencies)
    warnings: list[Notice] = []


class DeletedVersion(Deleted, kw_only=True):
    version: str


class DeletedLabel(Deleted, kw_only=True):
    version: str


class HistoryEntry(Record, kw_only=True):
    """One change to a skill. `created_by` is a key's id."""

    id: str
    created_at: int
    created_by: str | None
    key_name: str | None
    action: str
    version: str | None
    previous_version: str | None
    label: str | None
    source: str | None
    revision: str | None
    note: str | None


class VersionUsage(Record, kw_only=True):
    """`attached` and `opened` count runs."""

    version: str
    attached: int
    opened: int
    commands: int
    failed_commands: int


class SkillFile(Record, kw_only=True):
    """A file, or a link: that has a `target` and no digest."""

    path: str
    bytes: int
    digest: str | None
    executable: bool
    target: str | None


class Change(Record, kw_only=True):
    """`patch` is a unified diff, or None for a file that is not text or is too large."""

    path: str
    status: str
    before: SkillFile | None
    after: SkillFile | None
    patch: str | None


class Diff(Record, kw_only=True):
    skill_id: str
    from_: str | None = field(name="from")
    to: str
    files: list[Change]


class LockedPackage(Record, kw_only=True):
    name: str
    version: str


class NpmLock(Record, kw_only=True):
    package_json: Json
    package_lock: Json


class Lock(Record, kw_only=True):
    python: list[LockedPackage] = []
    npm: NpmLock | None = None


class Build(Record, kw_only=True):
    """A `ready` build has an `error` if some of its packages could not be installed."""

    status: str
    lock: Lock | None = None
    digest: str | None = None
    bytes: int | None = None
    log_digest: str | None = None
    error: str | None = None


class Outcome(Record, kw_only=True):
    """What publishing did with one skill. It is `valid` once it has been checked, until it is sent."""

    path: str
    status: Literal["valid", "created", "updated", "unchanged", "skipped", "collision", "failed"]
    name: str | None = None
    digest: str | None = None
    skill_id: str | None = None
    version: str | None = None
    default_version: str | None = None
    promoted: bool = False
    dependencies: Dependencies = field(default_factory=Dependencies)
    warnings: list[Notice] = []
    message: str | None = None
    build: Build | None = None

    @property
    def failed(self) -> bool:
        return self.status in ("collision", "failed") or bool(self.build and self.build.error)

    def to_dict(self) -> Json:
        return super().to_dict() | {"build": self.build and self.build.to_dict()}

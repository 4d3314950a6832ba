"""What the rest of the service is told about containers. Times are Unix seconds."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from skillyard.notices import Notice
from skillyard.workspaces.network.policy import PolicyView
from skillyard_workers.runtimes.protocol import Enforcement

Status = Literal["running", "sleeping", "expired"]
MemoryLimit = Literal["1g", "4g", "16g", "64g"]
Source = Literal["user", "assistant"]

MEMORY_BYTES: dict[MemoryLimit, int] = {"1g": 1 << 30, "4g": 4 << 30, "16g": 16 << 30, "64g": 64 << 30}


Requirements = Annotated[list[Annotated[str, Meta(min_length=1, max_length=512)]], Meta(max_length=500)]


class Packages(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    python: Annotated[Requirements, Meta(description="PEP 508 requirements, such as `pillow>=10`.")] = []
    npm: Annotated[Requirements, Meta(description="`name` or `name@range`.")] = []


class AttachedBuild(Struct, frozen=True, kw_only=True):
    """A loaded build. `GET /artifacts` serves its lock and its log."""

    digest: str
    lock_digest: str
    log_digest: str


class AttachedPackages(Struct, frozen=True, kw_only=True):
    """The packages of a whole container. `build` is null if none of them could be installed."""

    requested: Packages
    build: AttachedBuild | None = None


class AttachedSkill(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`skill_id` and `version` are null for a skill that is not in the registry."""

    skill_id: str | None
    version: str | None
    name: str
    description: str
    digest: str
    path: str
    build: AttachedBuild | None = None
    from_library: bool = False


class AttachedLibrary(Struct, frozen=True, kw_only=True):
    """`digest` names the tree that holds its skills. Those that have been used are also among the attached skills."""

    digest: str
    skill_count: int


class Loaded(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The outcome of the load step: `context` is the catalogue, and `digest` the hash of its text."""

    skills: list[AttachedSkill]
    context: str
    digest: str
    warnings: list[Notice]
    packages: AttachedPackages | None = None
    library: AttachedLibrary | None = None
    over_budget: Annotated[bool, Meta(description="The catalogue leaves out or shortens skills to fit.")] = False


def trees_of(skills: Iterable[AttachedSkill], library: AttachedLibrary | None) -> set[str]:
    return {skill.digest for skill in skills} | ({library.digest} if library else set())


def locks_of(skills: Iterable[AttachedSkill], packages: AttachedPackages | None) -> set[str]:
    builds = [*(skill.build for skill in skills), packages.build if packages else None]
    return {build.lock_digest for build in builds if build}


class ContainerLimits(Struct, frozen=True, kw_only=True):
    """The limits that applied when the container last started."""

    memory_bytes: int
    processes: int
    cpus: float
    disk_bytes: int
    command_seconds: int
    output_bytes: int
    enforced_by: Enforcement


class Container(Struct, frozen=True, kw_only=True):
    id: str
    project: str
    name: str
    status: Status
    created_at: int
    last_active_at: int
    expires_at: int | None
    expires_after_minutes: int | None
    session_id: str | None
    memory_limit: MemoryLimit | None
    image: str | None
    image_digest: str | None
    forked_from: str | None
    limits: ContainerLimits
    network_policy: PolicyView
    packages: Packages | None


class ContainerFile(Struct, frozen=True, kw_only=True):
    """One version of a file. Its id and digest keep naming these bytes after the path is overwritten."""

    id: str
    object: Literal["container.file"] = "container.file"
    container_id: str
    path: str
    digest: str
    bytes: int
    source: Source
    created_at: int


class Artifact(Struct, frozen=True, kw_only=True):
    path: str
    digest: str
    bytes: int
    container_id: str
    file_id: str


class Snapshot(Struct, frozen=True, kw_only=True):
    """`digest` names a tree with the folders `data` (/mnt/data) and `home` ($HOME).

    `attributes` names the tree of their modes, time stamps and hard links, and is null if none are stored.
    """

    id: str
    object: Literal["container.snapshot"] = "container.snapshot"
    digest: str
    attributes: str | None = None
    created_at: int

    @property
    def trees(self) -> set[str]:
        return {self.digest, self.attributes} if self.attributes else {self.digest}


class Upload(Struct, frozen=True, kw_only=True):
    """A stored blob to put at /mnt/data/<name>. The caller keeps it pinned or held until `place` returns."""

    name: str
    digest: str
    size: int
    file_id: str | None = None
    executable: bool = False


class Placed(Struct, frozen=True, kw_only=True):
    """`skipped`: this file id had been placed before. `replaced`: it took the place of another file."""

    file: ContainerFile
    file_id: str | None
    outcome: Literal["added", "replaced", "skipped"]
    contents: list[ContainerFile] = []
    """For a folder, the listed files that it added or changed."""

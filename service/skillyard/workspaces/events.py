"""The bodies of the events in a container's log. docs/workspaces.md lists their types."""

from typing import Literal, Self

from msgspec import Struct

from skillyard.workspaces.calls import ShellResult
from skillyard.workspaces.network.policy import PolicyView
from skillyard.workspaces.records import AttachedLibrary, AttachedPackages, AttachedSkill, ContainerLimits
from skillyard.workspaces.state import State

SleepReason = Literal["idle", "evicted", "shutdown"]


class Started(Struct, frozen=True, kw_only=True):
    snapshot: str
    image: str | None
    image_digest: str | None
    limits: ContainerLimits | None
    network_policy: PolicyView

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(
            snapshot=state.snapshot,
            image=state.image,
            image_digest=state.image_digest,
            limits=state.limits,
            network_policy=state.network.view(),
        )


class Slept(Struct, frozen=True, kw_only=True):
    reason: SleepReason
    snapshot: str


class ExecFinished(Struct, frozen=True, kw_only=True):
    id: str
    result: ShellResult


class PathDeleted(Struct, frozen=True, kw_only=True):
    path: str


class SkillsLoaded(Struct, frozen=True, kw_only=True, omit_defaults=True):
    skills: list[AttachedSkill]
    digest: str
    packages: AttachedPackages | None = None
    library: AttachedLibrary | None = None


class NetworkChanged(Struct, frozen=True, kw_only=True):
    network_policy: PolicyView

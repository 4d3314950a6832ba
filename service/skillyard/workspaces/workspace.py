"""A handle on one container, usable from any replica."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from skillyard.workspaces.calls import Emit, ShellCall, ShellResult
from skillyard.workspaces.operation import Operation
from skillyard.workspaces.records import Container, ContainerFile, Loaded, Placed, Snapshot, Upload

T = TypeVar("T")


class Workspace:
    id: str
    project: str
    container: Container
    """As it was when the handle was made."""

    async def perform(self, operation: Operation[T], emit: Emit | None = None) -> T:
        raise NotImplementedError

    def awake(self) -> AbstractAsyncContextManager[None]:
        """Keeps the container from sleeping until the block ends."""
        raise NotImplementedError

    async def shell(self, call: ShellCall, emit: Emit | None = None) -> ShellResult:
        """Cancelling the task ends the commands; what they wrote is still captured."""
        raise NotImplementedError

    async def place(self, uploads: Sequence[Upload]) -> list[Placed]:
        raise NotImplementedError

    async def load(self, skills: Sequence[Any], *, budget: int | None = None) -> Loaded:
        """The load step. It replaces the attached set."""
        raise NotImplementedError

    async def loaded(self) -> Loaded:
        raise NotImplementedError

    async def set_network(self, policy: Any) -> None:
        raise NotImplementedError

    async def snapshot(self) -> Snapshot:
        """Captures /mnt/data and $HOME."""
        raise NotImplementedError

    async def files(self) -> list[ContainerFile]:
        """The current files, as last captured."""
        raise NotImplementedError

    async def snapshots(self) -> list[Snapshot]:
        raise NotImplementedError

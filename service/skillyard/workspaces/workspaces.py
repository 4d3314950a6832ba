"""Making, finding and deleting containers."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from skillyard.workspaces.records import Container, MemoryLimit, Upload
from skillyard.workspaces.workspace import Workspace


class NewContainer(Struct, frozen=True, kw_only=True):
    """`session_id`: the stored session that it is erased with. `transient`: made by an unstored run, so it expires."""

    name: str
    session_id: str | None = None
    transient: bool = False
    expires_after_minutes: int | None = None
    memory_limit: MemoryLimit | None = None
    image: str | None = None
    snapshot: str | None = None
    skills: Sequence[Any] = ()
    uploads: Sequence[Upload] = ()
    network_policy: Any = None


class Workspaces:
    async def create(self, project: str, new: NewContainer) -> Workspace:
        raise NotImplementedError

    async def open(self, project: str, container_id: str) -> Workspace:
        """Raises NotFound (`container_not_found`) or InvalidRequest (`container_expired`)."""
        raise NotImplementedError

    async def of_session(self, project: str, session_id: str) -> list[Container]:
        raise NotImplementedError

    async def adopt(self, project: str, container_id: str, session_id: str) -> None:
        """Gives a transient container to a stored session. Any other container keeps its owner."""
        raise NotImplementedError

    async def delete(self, project: str, container_id: str, *, purge: bool = True) -> None:
        """Without `purge` the bytes stay until the caller collects and scrubs."""
        raise NotImplementedError

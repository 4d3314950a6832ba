"""The one way to act on a container, whichever replica holds it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, TypeVar

from msgspec import Struct

from skillyard.workspaces.calls import Emit

if TYPE_CHECKING:
    from skillyard.workspaces.resident import Resident

T = TypeVar("T")


class Operation(Struct, Generic[T], frozen=True):
    """Subclass `Operation[Result]`, and hand an instance to `Workspace.perform`.

    `apply` runs on the replica that holds the container, which is awake and stays so meanwhile. The fields and the
    result may cross the network, so they are small and typed; bulk data travels as the digest of a pinned blob.
    Errors of the `SkillyardError` family and cancellation cross with them.
    """

    async def apply(self, resident: Resident, emit: Emit) -> T:
        raise NotImplementedError

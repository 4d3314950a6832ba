"""The smaller operations on a running container."""

import asyncio
import time
from contextlib import suppress

import sqlalchemy as sa
from msgspec.structs import replace

from skillyard.ids import new_id
from skillyard.journal import logs
from skillyard.storage import refs
from skillyard.workspaces import events
from skillyard.workspaces.calls import Emit
from skillyard.workspaces.capture import DATA, HOME
from skillyard.workspaces.live import LiveContainer
from skillyard.workspaces.network.policy import SealedPolicy
from skillyard.workspaces.operations.base import Repeatable
from skillyard.workspaces.records import Snapshot
from skillyard.workspaces.schema import snapshots
from skillyard_workers.cancellation import uninterrupted


class SetNetwork(Repeatable[None], frozen=True):
    policy: SealedPolicy

    async def apply(self, live: LiveContainer, emit: Emit) -> None:
        if self.policy != live.state.network:
            await uninterrupted(self._set(live))

    async def _set(self, live: LiveContainer) -> None:
        async with live.lock:
            commit = live.begin()
            commit.state["network"] = self.policy
            commit.log("network.changed", events.NetworkChanged(network_policy=self.policy.view()))
            await live.commit(commit)
            try:
                await live.gateway.apply(self.policy)
            except Exception:
                await live.guest.aclose()  # It must not go on under the earlier policy.
                raise


class TakeSnapshot(Repeatable[Snapshot | None], frozen=True):
    wakes = False
    response_id: str | None = None

    async def apply(self, live: LiveContainer, emit: Emit) -> Snapshot:
        live.touch()
        return await uninterrupted(self._take(live))

    async def _take(self, live: LiveContainer) -> Snapshot:
        async with live.saving(DATA, HOME) as (commit, _):
            snapshot = new_snapshot(commit.snapshot, commit.attributes)
            commit.also(lambda db: record_snapshot(db, live.project, live.id, snapshot, self.response_id))
        return snapshot


def new_snapshot(digest: str, attributes: str | None) -> Snapshot:
    return Snapshot(id=new_id("snap"), digest=digest, attributes=attributes, created_at=int(time.time()))


def record_snapshot(
    db: sa.Connection, project: str, container_id: str, snapshot: Snapshot, response_id: str | None
) -> None:
    row = {
        "container_id": container_id,
        "id": snapshot.id,
        "digest": snapshot.digest,
        "attributes": snapshot.attributes,
        "response_id": response_id,
    }
    db.execute(sa.insert(snapshots), row | {"created_at": snapshot.created_at})
    refs.set_attributes(db, project, container_id, snapshot.digest, snapshot.attributes)
    logs.record(db, project, container_id, "snapshot.created", snapshot)


class Refresh(Repeatable[None], frozen=True):
    """Captures what background processes have written."""

    wakes = False
    home: bool = False

    async def apply(self, live: LiveContainer, emit: Emit) -> None:
        await live.capture(*((DATA, HOME) if self.home else (DATA,)))


class ListJobs(Repeatable[list[int] | None], frozen=True):
    wakes = False

    async def apply(self, live: LiveContainer, emit: Emit) -> list[int]:
        return (await live.guest.activity()).jobs if live.has_jobs else []


class Adopted(Repeatable[None], frozen=True):
    """Tells the holding replica that a stored session now owns the container."""

    wakes = False
    session_id: str

    async def apply(self, live: LiveContainer, emit: Emit) -> None:
        live.state = replace(live.state, session_id=self.session_id, lifetime=None)


class Stay(Repeatable[None], frozen=True):
    """Wakes the container, and keeps it busy for a while."""

    seconds: float

    async def apply(self, live: LiveContainer, emit: Emit) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(live.guest.wait_lost(), self.seconds)

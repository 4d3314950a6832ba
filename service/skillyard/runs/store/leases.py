"""Which process runs which response. Each write of a run checks its lease's epoch, so a stalled owner is fenced out."""

import time
from collections.abc import Collection
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from skillyard.errors import Conflict, RateLimited
from skillyard.projects.retries import KEY_SECONDS, Attempt, key_reused
from skillyard.runs.settings import RunSettings
from skillyard.runs.store.schema import leases
from skillyard.storage.catalog import Catalog, serialize
from skillyard.storage.prepared import Prepared

# The SDKs back off for at most 8 s, and obey a Retry-After of at most 120 s.
_RETRY_SECONDS = 300
_TAKEN_AT_ONCE = 20
_UNFINISHED = leases.c.finished_at.is_(None)
_HELD = sa.update(leases).where(leases.c.id == sa.bindparam("run"), leases.c.epoch == sa.bindparam("held"))
_FENCE = Prepared(_HELD)


class RunLease(Struct, frozen=True, kw_only=True):
    """`acted`: the run has called tools, or its caller was promised that it would happen once."""

    id: str
    project: str
    epoch: int
    background: bool
    key_id: str | None = None
    sends_webhooks: bool = True
    stored_as: str | None = None
    acted: bool = False
    cancelled: bool = False
    finished_at: float | None = None
    credentials: str | None = None
    """Encrypted: what a background run needs in order to resume, and its log must not hold. It ends with the run."""

    def fence(self, db: sa.Connection, **changes: Any) -> None:
        if not _FENCE.run(db, {"run": self.id, "held": self.epoch, "epoch": self.epoch, **changes}):
            raise self.lost()

    def lost(self) -> Conflict:
        return Conflict(f"The response {self.id} was deleted, or another server took it over.", code="run_lost")

    def finish(self, db: sa.Connection) -> None:
        self.fence(db, held_until=None, finished_at=time.time(), credentials=None)


class RunLeases:
    def __init__(self, catalog: Catalog, settings: RunSettings) -> None:
        self._catalog = catalog
        self._limit = settings.project_max_runs
        self._lease = settings.run_lease_seconds

    async def admit(self, new: RunLease, attempt: Attempt) -> RunLease:
        """Take the lease, unless the attempt repeats an earlier one, whose lease is then returned."""

        def write(db: sa.Connection) -> RunLease:
            serialize(db, f"runs:{new.project}")
            if earlier := _repeated(db, attempt):
                return earlier
            mine = (leases.c.held_until >= 0) & (leases.c.project == new.project)
            if db.execute(sa.select(sa.func.count()).where(mine)).scalar_one() >= self._limit:
                raise RateLimited(
                    f"This project has {self._limit} responses running, which is its limit "
                    "(SKILLYARD_PROJECT_MAX_RUNS). Try again when one has finished.",
                    code="too_many_runs",
                    retry_after=1,
                )
            known_by = {"fingerprint": attempt.fingerprint, "idempotency_key": attempt.idempotency_key}
            held = {"held_until": time.time() + self._lease}
            db.execute(sa.insert(leases), msgspec.structs.asdict(new) | known_by | held)
            return new

        return await self._catalog.write(write)

    async def withdraw(self, lease: RunLease) -> None:
        """Forget a request that came to nothing."""
        await self._catalog.execute(sa.delete(leases).where(leases.c.id == lease.id, leases.c.stored_as.is_(None)))

    async def renew(self, held: Collection[RunLease]) -> None:
        if held:
            until = time.time() + self._lease
            rows = [{"run": lease.id, "held": lease.epoch, "held_until": until} for lease in held]
            await self._catalog.write(lambda db: db.execute(_HELD.where(_UNFINISHED), rows))

    async def hand_over(self, lease: RunLease) -> None:
        await self._catalog.write(lambda db: lease.fence(db, held_until=0, epoch=lease.epoch + 1))

    async def current(self, ids: Collection[str]) -> dict[str, RunLease]:
        return {
            row.id: _lease_of(row) for row in await self._catalog.rows(sa.select(leases).where(leases.c.id.in_(ids)))
        }

    async def ask_to_cancel(self, id: str) -> None:
        await self._catalog.execute(sa.update(leases).where(leases.c.id == id, _UNFINISHED).values(cancelled=True))

    async def take_over(self, ours: Collection[str]) -> list[RunLease]:
        """Claim runs whose owners have fallen silent. `ours` are alive, however late their renewal is."""
        lapsed = leases.c.held_until < time.time()
        rows = await self._catalog.rows(sa.select(leases.c.id).where(lapsed).limit(len(ours) + _TAKEN_AT_ONCE))
        found = [row.id for row in rows if row.id not in ours][:_TAKEN_AT_ONCE]
        if not found:
            return []
        statement = (
            sa.update(leases)
            .where(lapsed, leases.c.id.in_(found))
            .values(epoch=leases.c.epoch + 1, held_until=time.time() + self._lease)
            .returning(leases)
        )
        return await self._catalog.write(lambda db: [_lease_of(row) for row in db.execute(statement)])

    async def lapse_all(self) -> None:
        await self._catalog.execute(sa.update(leases).where(leases.c.held_until > 0).values(held_until=0))

    async def sweep(self) -> None:
        now = time.time()
        keyless = leases.c.idempotency_key.is_(None)
        old = (leases.c.finished_at < now - KEY_SECONDS) | (keyless & (leases.c.finished_at < now - _RETRY_SECONDS))
        await self._catalog.execute(sa.delete(leases).where(old))


def _repeated(db: sa.Connection, attempt: Attempt) -> RunLease | None:
    """An earlier attempt counts while it runs, and afterwards if it did something."""
    query = sa.select(leases).where(_UNFINISHED | leases.c.acted).order_by(leases.c.id.desc()).limit(1)
    if attempt.idempotency_key:
        row = db.execute(query.where(leases.c.idempotency_key == attempt.idempotency_key)).first()
        if row and row.fingerprint != attempt.fingerprint:
            raise key_reused()
    elif attempt.retry:
        recent = _UNFINISHED | (leases.c.finished_at > time.time() - _RETRY_SECONDS)
        row = db.execute(query.where(leases.c.fingerprint == attempt.fingerprint, recent)).first()
    else:
        return None
    return None if row is None else _lease_of(row)


def _lease_of(row: sa.Row[*tuple[Any, ...]]) -> RunLease:
    return msgspec.convert(row, RunLease, from_attributes=True)

"""Garbage collection that is safe beside live writers.

1. Under the project's lease, drop the pins that have been released. Their refs, if any, are committed.
2. Read the refs, and mark all that they reach.
3. Condemn (flag for deletion) each blob that is neither marked nor pinned. Whatever a later ref holds was reachable
   from an earlier one or pinned since step 1, and no pin has been dropped since.
4. Delete the condemned. A writer that wants one of them waits until it is gone, and then stores it again.
"""

import time
from collections.abc import Iterator, Sequence
from functools import partial

import sqlalchemy as sa

from skillyard.storage import leases, refs
from skillyard.storage.blobs import Blobs
from skillyard.storage.catalog import Catalog, serialize
from skillyard.storage.digests import Blob
from skillyard.storage.pins import collection_lease
from skillyard.storage.schema import blobs, pins
from skillyard.storage.trees import Trees

_BATCH = 500


async def collect(catalog: Catalog, stored: Blobs, trees: Trees, project: str, dry_run: bool) -> list[Blob]:
    """Stops at a damaged tree, before deleting anything: what is below that tree cannot be known."""
    async with leases.holding(catalog, collection_lease(project)) as lease:
        await catalog.write(partial(_drop_released_pins, project, lease))
        held_trees, held_blobs = await catalog.read(lambda db: refs.roots(db, project))
        below = await trees.closure(project, held_trees)
        unmarked = await catalog.read(partial(_unmarked, project, below, held_blobs))
        if dry_run:
            return unmarked

        removed: list[Blob] = []
        for batch in _batches(unmarked):
            removed += await catalog.write(partial(_condemn, project, lease, batch))
        digests = [blob.digest for blob in removed]
        await stored.remove(project, lease, digests)
        trees.forget(project, digests)
        return removed


def _drop_released_pins(project: str, lease: leases.Lease, db: sa.Connection) -> None:
    lease.renew(db)
    db.execute(sa.delete(pins).where(pins.c.project == project, pins.c.expires_at < time.time()))


def _unmarked(project: str, below: set[str], held: set[str], db: sa.Connection) -> list[Blob]:
    spared = held | _pinned(db, project)
    stored = db.execute(sa.select(blobs.c.digest, blobs.c.size).where(blobs.c.project == project))
    return [Blob(digest, size) for digest, size in stored if digest not in below and digest not in spared]


def _condemn(project: str, lease: leases.Lease, batch: Sequence[Blob], db: sa.Connection) -> list[Blob]:
    serialize(db, lease.name)
    lease.renew(db)
    pinned = _pinned(db, project)
    condemned = [blob for blob in batch if blob.digest not in pinned]
    db.execute(sa.update(blobs).where(_rows_of(project, [blob.digest for blob in condemned])).values(condemned=True))
    return condemned


def _pinned(db: sa.Connection, project: str) -> set[str]:
    return set(db.scalars(sa.select(pins.c.digest).where(pins.c.project == project)))


def _rows_of(project: str, digests: list[str]) -> sa.ColumnElement[bool]:
    return (blobs.c.project == project) & blobs.c.digest.in_(digests)


def _batches(items: Sequence[Blob]) -> Iterator[Sequence[Blob]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))

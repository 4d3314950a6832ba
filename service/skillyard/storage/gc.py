"""Garbage collection that costs what has changed, and is safe beside live writers.

Every blob has a holder (a ref, a pin or an edge) or is a candidate. A ref that is released becomes a released pin.

1. Under the project's index lease, turn the released pins into candidates. Their refs, if any, are committed.
2. Index the new refs. Whatever a later ref holds was reachable from one of these or pinned since step 1, and no pin
   is dropped until the next pass. So what has no holder from here on is garbage, unless a writer pins it again.
3. Examine the candidates. A tree with no holder loses its edges, which makes candidates of its children.
4. Under the collection lease too, condemn (flag for deletion) each candidate that still has no holder.
5. Delete the condemned. A writer that wants one of them waits until it is gone, and then stores it again.

The server takes the first three steps every few seconds, so that an erase finds little else to do.
"""

import time
from collections.abc import Iterable, Sequence
from functools import partial

import sqlalchemy as sa

from skillyard.storage import leases
from skillyard.storage.blobs import Blobs
from skillyard.storage.catalog import Catalog, insert, serialize
from skillyard.storage.digests import Blob
from skillyard.storage.edges import BATCH, Indexer, batches, index_lease
from skillyard.storage.pins import collection_lease
from skillyard.storage.prepared import Prepared
from skillyard.storage.schema import REF_WAITS, blobs, candidates, edges, pins, refs
from skillyard.storage.trees import Trees

_TREES_PER_COMMIT = 64


def is_held(table: sa.FromClause, *, as_tree: bool = False) -> sa.ColumnElement[bool]:
    """Whether the digest in a row of `table` has a holder. One statement, since a ref can turn into a pin."""
    project, digest = table.c.project, table.c.digest
    ref = sa.exists().where(refs.c.project == project, refs.c.digest == digest)
    edge = sa.exists().where(edges.c.project == project, edges.c.child == digest)
    if as_tree:
        ref, edge = ref.where(refs.c.is_tree), edge.where(edges.c.is_tree)
    return edge | ref | sa.exists().where(pins.c.project == project, pins.c.digest == digest)


_PROJECT = sa.bindparam("of", type_=sa.Text)
_DIGESTS = sa.bindparam("digests", type_=sa.Text, expanding=True)
_ITS_BLOB = (blobs.c.project == candidates.c.project) & (blobs.c.digest == candidates.c.digest)
_RELEASED = sa.select(pins.c.writer, pins.c.digest).where(
    pins.c.project == _PROJECT, pins.c.expires_at < sa.bindparam("now")
)
_DROP_PINS = Prepared(
    sa.delete(pins).where(sa.tuple_(pins.c.writer, pins.c.digest).in_(_RELEASED.limit(BATCH))).returning(pins.c.digest)
)
_ADD_CANDIDATE = Prepared(
    lambda db: insert(db, candidates).on_conflict_do_update(candidates.primary_key, set_={"unused": sa.false()})
)
_UNEXAMINED = Prepared(
    sa.select(
        candidates.c.digest,
        (~is_held(candidates) & sa.exists().where(_ITS_BLOB)).label("unused"),
        (
            sa.exists().where(edges.c.project == candidates.c.project, edges.c.parent == candidates.c.digest)
            & ~is_held(candidates, as_tree=True)
        ).label("is_dead_tree"),
    )
    .where(candidates.c.project == _PROJECT, candidates.c.unused == sa.false())
    .limit(BATCH)
)
_DROP_EDGES = Prepared(
    sa.delete(edges).where(edges.c.project == _PROJECT, edges.c.parent.in_(_DIGESTS)).returning(edges.c.child)
)
_ONE = (candidates.c.project == _PROJECT) & (candidates.c.digest == sa.bindparam("one"))
_MARK_UNUSED = Prepared(sa.update(candidates).where(_ONE).values(unused=sa.true()))
_DROP_CANDIDATE = Prepared(sa.delete(candidates).where(_ONE))
_UNUSED = Prepared(
    sa.select(candidates.c.digest).where(candidates.c.project == _PROJECT, candidates.c.unused == sa.true())
)
_GARBAGE = Prepared(
    sa.select(blobs.c.digest, blobs.c.size).where(
        blobs.c.project == _PROJECT, blobs.c.digest.in_(_DIGESTS), ~is_held(blobs)
    )
)
_CONDEMN = Prepared(
    sa.update(blobs)
    .where(blobs.c.project == _PROJECT, blobs.c.digest == sa.bindparam("one"))
    .values(condemned=sa.true())
)


def changed_projects(db: sa.Connection) -> set[str]:
    """The projects for which the first three steps have work."""
    query = sa.union(
        sa.select(pins.c.project).where(pins.c.expires_at < time.time()),
        sa.select(refs.c.project).where(REF_WAITS),
        sa.select(candidates.c.project).where(candidates.c.unused == sa.false()),
    )
    return set(db.scalars(query))


async def update_index(catalog: Catalog, trees: Trees, project: str) -> None:
    async with leases.holding(catalog, index_lease(project)) as lease:
        await _find_garbage(catalog, trees, project, lease)


async def collect(catalog: Catalog, stored: Blobs, trees: Trees, project: str, dry_run: bool) -> list[Blob]:
    """Stops at a damaged tree that is not indexed yet, before deleting anything: what is below it cannot be known."""
    async with (
        leases.holding(catalog, collection_lease(project)) as collecting,
        leases.holding(catalog, index_lease(project)) as indexing,
    ):
        await _find_garbage(catalog, trees, project, indexing)
        unused = [row.digest for row in await catalog.read(lambda db: _UNUSED.all(db, {"of": project}))]
        garbage: list[Blob] = []
        for batch in batches(unused):
            if dry_run:
                garbage += await catalog.read(partial(_garbage_among, project, batch))
            else:
                garbage += await catalog.write(partial(_condemn, project, collecting, indexing, batch))
        if not dry_run:
            digests = [blob.digest for blob in garbage]
            await stored.remove(project, collecting, digests)
            trees.forget(project, digests)
            for batch in batches(unused):
                await catalog.write(partial(_drop_candidates, project, indexing, batch), flush=False)
            await stored.packs(project).sweep(collecting)
        return garbage


async def reset_index(catalog: Catalog, project: str) -> None:
    """Empty the index, so that the next pass builds it again from the refs and the trees."""

    def reset(db: sa.Connection) -> None:
        lease.renew(db)
        for table in (edges, candidates):
            db.execute(sa.delete(table).where(table.c.project == project))
        db.execute(sa.update(refs).where(refs.c.project == project).values(is_indexed=False))
        every_blob = sa.select(blobs.c.project, blobs.c.digest, sa.false()).where(blobs.c.project == project)
        db.execute(sa.insert(candidates).from_select(["project", "digest", "unused"], every_blob))

    async with leases.holding(catalog, index_lease(project)) as lease:
        await catalog.write(reset)


async def _find_garbage(catalog: Catalog, trees: Trees, project: str, lease: leases.Lease) -> None:
    """Nothing here is flushed: a crash that undoes a step leaves it to be done again, and step 4 flushes them all."""
    while await catalog.write(partial(_drop_released_pins, project, lease), flush=False) == BATCH:
        pass
    await Indexer(catalog, trees, project, lease).index_refs()
    while await catalog.write(partial(_examine, project, lease), flush=False):
        pass


def _drop_released_pins(project: str, lease: leases.Lease, db: sa.Connection) -> int:
    lease.renew(db)
    dropped = _DROP_PINS.all(db, {"of": project, "now": time.time()})
    _add_candidates(db, project, (pin.digest for pin in dropped))
    return len(dropped)


def _examine(project: str, lease: leases.Lease, db: sa.Connection) -> bool:
    """Examine some candidates, and say whether there were any."""
    lease.renew(db)
    rows = _UNEXAMINED.all(db, {"of": project})
    dead = [row.digest for row in rows if row.is_dead_tree]
    dead, postponed = dead[:_TREES_PER_COMMIT], set(dead[_TREES_PER_COMMIT:])
    rows = [row for row in rows if row.digest not in postponed]
    _MARK_UNUSED.run_each(db, [{"of": project, "one": row.digest} for row in rows if row.unused])
    _DROP_CANDIDATE.run_each(db, [{"of": project, "one": row.digest} for row in rows if not row.unused])
    if dead:
        _add_candidates(db, project, (edge.child for edge in _DROP_EDGES.all(db, {"of": project, "digests": dead})))
    return bool(rows)


def _add_candidates(db: sa.Connection, project: str, digests: Iterable[str]) -> None:
    _ADD_CANDIDATE.run_each(db, [{"project": project, "digest": digest, "unused": False} for digest in set(digests)])


def _garbage_among(project: str, digests: list[str], db: sa.Connection) -> list[Blob]:
    return [Blob(row.digest, row.size) for row in _GARBAGE.all(db, {"of": project, "digests": digests})]


def _condemn(
    project: str, collecting: leases.Lease, indexing: leases.Lease, digests: list[str], db: sa.Connection
) -> list[Blob]:
    serialize(db, collecting.name)
    collecting.renew(db)
    indexing.renew(db)
    garbage = _garbage_among(project, digests, db)
    _CONDEMN.run_each(db, [{"of": project, "one": blob.digest} for blob in garbage])
    return garbage


def _drop_candidates(project: str, lease: leases.Lease, digests: Sequence[str], db: sa.Connection) -> None:
    """Each of these has been deleted, or has a holder again."""
    lease.renew(db)
    _DROP_CANDIDATE.run_each(db, [{"of": project, "one": digest} for digest in digests])

"""A container's earlier captures, and forgetting them. The next garbage collection deletes their blobs."""

import math
import time
from collections.abc import Sequence
from typing import Annotated, Literal

import sqlalchemy as sa
from msgspec import Meta, Struct

from skillyard.journal import logs
from skillyard.notices import Notice
from skillyard.projects import erasures
from skillyard.storage import refs, schema
from skillyard.storage.edges import batches
from skillyard.storage.prepared import insert_missing
from skillyard.workspaces.capture import BLANK
from skillyard.workspaces.schema import history, snapshots
from skillyard.workspaces.state import find, usable

PRUNABLE = "prunable"
"""Stands for a snapshot's response if none took it, and yet it is to be pruned with its capture."""

_Capture = tuple[str, str | None]
"""The digests of a snapshot and of its attributes."""

_HOLDERS_NAMED = 5
_ADD = insert_missing(history)


class Pruned(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["container.pruned"] = "container.pruned"
    pruned_captures: int
    kept_captures: Annotated[int, Meta(description="The current one included.")]
    freed_bytes: Annotated[int, Meta(description="By how much the project's stored bytes fell meanwhile.")] = 0
    warnings: list[Notice] = []


class HistoryPruned(Struct, frozen=True, kw_only=True):
    """The body of the event `container.pruned`."""

    reason: Literal["request", "age"]
    pruned_captures: int
    kept_captures: int


def add(db: sa.Connection, container_id: str, snapshot: str, attributes: str | None) -> None:
    """Note that a newer capture has replaced this one."""
    if snapshot != BLANK:
        row = {"container_id": container_id, "snapshot": snapshot, "attributes": attributes}
        _ADD.run(db, row | {"replaced_at": time.time()})


def with_captures_before(moment: float) -> sa.Select[str]:
    return sa.select(history.c.container_id).where(history.c.replaced_at < moment)


def prune(
    db: sa.Connection,
    project: str,
    container_id: str,
    running: sa.Select[str],
    *,
    keep: int = 1,
    before: float = math.inf,
) -> Pruned:
    """Forget the captures that are not among the newest `keep`, and that were replaced `before` that time.

    `running` selects the ids of the unfinished responses. Such a response may yet add any capture since its first
    snapshot to its session, so those stay.
    """
    state = usable(find(db, project, container_id, lock=True))
    own_history, own_snapshots = history.c.container_id == container_id, snapshots.c.container_id == container_id
    earlier = db.execute(sa.select(history).where(own_history).order_by(history.c.replaced_at)).all()
    in_use = snapshots.c.response_id.in_(running)
    in_use_since = db.scalar(sa.select(sa.func.min(snapshots.c.created_at)).where(own_snapshots, in_use))
    cutoff = min(before, in_use_since or math.inf, _oldest_kept([row.replaced_at for row in earlier], keep))
    old = [(row.snapshot, row.attributes) for row in earlier if row.replaced_at < cutoff]
    kept = [*((row.snapshot, row.attributes) for row in earlier[len(old) :]), (state.snapshot, state.attributes)]
    warnings = []
    if old:
        db.execute(sa.delete(history).where(own_history, history.c.replaced_at <= earlier[len(old) - 1].replaced_at))
        saved = _prune_snapshots(db, container_id, set(old) - set(kept))
        _release(db, project, container_id, old, saved + kept)
        warnings = _still_held(db, project, container_id, dict(old).keys() - dict(kept).keys())
        body = HistoryPruned(
            reason="request" if before == math.inf else "age", pruned_captures=len(old), kept_captures=len(kept)
        )
        logs.record(db, project, container_id, "container.pruned", body)
        # For the whole project: a record for the container would also invalidate all of its later results.
        erasures.record(db, project)
    return Pruned(id=container_id, pruned_captures=len(old), kept_captures=len(kept), warnings=warnings)


def _still_held(db: sa.Connection, project: str, container_id: str, pruned: set[str]) -> list[Notice]:
    """Says why the files of these pruned captures are not freed, if something else holds them."""
    ref = schema.refs.c
    query = sa.select(ref.owner).distinct().where(ref.project == project, ref.is_tree)
    owners = {owner for batch in batches(pruned) for owner in db.scalars(query.where(ref.digest.in_(batch)))}
    if not owners:
        return []
    names = sorted("this container's snapshots" if owner == container_id else owner for owner in owners)
    more = f" and {len(names) - _HOLDERS_NAMED:,} more" if len(names) > _HOLDERS_NAMED else ""
    message = (
        f"Pruned captures are still held by {', '.join(names[:_HOLDERS_NAMED])}{more}, so their files were not freed. "
        "To free them, erase the sessions or containers that hold them."
    )
    return [Notice(code="captures_still_held", message=message)]


def _oldest_kept(times: Sequence[float], keep: int) -> float:
    """When the oldest of the newest `keep` captures was replaced. The current one has not been."""
    return [*times, math.inf][-keep:][0]


def _prune_snapshots(db: sa.Connection, container_id: str, forgotten: set[_Capture]) -> list[_Capture]:
    """Delete the prunable snapshots of these captures, and return the container's other snapshots."""
    own = snapshots.c.container_id == container_id
    kept = []
    for row in db.execute(sa.select(snapshots).where(own).order_by(snapshots.c.id)).all():
        if row.response_id and (row.digest, row.attributes) in forgotten:
            db.execute(sa.delete(snapshots).where(own, snapshots.c.id == row.id))
        else:
            kept.append((row.digest, row.attributes))
    return kept


def _release(db: sa.Connection, project: str, container_id: str, old: list[_Capture], kept: list[_Capture]) -> None:
    """Only the captures' own trees are released: the container also holds skills, builds and full output."""
    refs.release_trees(db, project, container_id, _trees_of(old) - _trees_of(kept))
    # Captures with the same content can differ in their attributes, and a fork must find some that are still held.
    newest = dict(kept)
    for snapshot in newest.keys() & dict(old).keys():
        refs.set_attributes(db, project, container_id, snapshot, newest[snapshot])


def _trees_of(captures: list[_Capture]) -> set[str]:
    return {tree for capture in captures for tree in capture if tree}

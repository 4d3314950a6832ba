"""Removing a container's records. The next garbage collection deletes its blobs."""

from collections.abc import Collection

import sqlalchemy as sa

from skillyard.journal import logs
from skillyard.projects import erasures
from skillyard.storage import refs
from skillyard.workspaces import schema
from skillyard.workspaces.calls import ShellResult
from skillyard.workspaces.capture import BLANK
from skillyard.workspaces.catalogue import compose
from skillyard.workspaces.events import ExecFinished
from skillyard.workspaces.network.policy import NO_NETWORK
from skillyard.workspaces.schema import calls, containers
from skillyard.workspaces.state import State, columns, find, unpack


def erase(project: str, container_id: str, db: sa.Connection) -> State:
    state = find(db, project, container_id, lock=True)
    _erase_contents(db, state)
    db.execute(sa.delete(containers).where(containers.c.id == container_id))
    return state


def forget_calls(project: str, container_id: str, call_ids: Collection[str], db: sa.Connection) -> None:
    """The ids stay, so that the calls are still never run again."""
    find(db, project, container_id, lock=True)
    own = calls.c.container_id == container_id
    forgotten: set[str] = set()
    kept: set[str] = set()
    for call_id, result in db.execute(sa.select(calls.c.id, calls.c.result).where(own, calls.c.result.is_not(None))):
        (forgotten if call_id in call_ids else kept).update(unpack(result, ShellResult).output_digests)
    db.execute(sa.update(calls).where(own, calls.c.id.in_(call_ids)).values(result=None))
    if forgotten - kept:
        for event in logs.read(db, project, container_id, types=["exec.finished"]):
            kept |= event.read(ExecFinished).result.output_digests
        kept.update(ref.digest for ref in refs.find(db, project, owner=container_id) if ref.is_tree)
        refs.release(db, project, container_id, forgotten - kept)


def expire(container_id: str, due: sa.ColumnElement[bool], db: sa.Connection) -> State | None:
    """Leaves a tombstone, unless the container is no longer `due`."""
    this = containers.c.id == container_id
    row = db.execute(sa.select(containers).where(this, due).with_for_update()).first()
    if row is None:
        return None
    state = State.of(row)
    _erase_contents(db, state)
    emptied = {
        "snapshot": BLANK,
        "attributes": None,
        "forked_from": None,
        "skills": compose([]),
        "network": NO_NETWORK,
        "holder": None,
    }
    db.execute(
        sa.update(containers).where(this).values(columns(emptied) | {"lifetime": None, "expired_at": state.expires_at})
    )
    return state


def _erase_contents(db: sa.Connection, state: State) -> None:
    for table in (schema.files, schema.snapshots, schema.history, schema.calls):
        db.execute(sa.delete(table).where(table.c.container_id == state.id))
    logs.delete(db, state.project, state.id)
    erasures.record(db, state.project, state.id)
    refs.release(db, state.project, state.id)

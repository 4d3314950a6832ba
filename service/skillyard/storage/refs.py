"""Roots: the blobs and trees that an owner (a skill version, a container, a session) keeps alive.

Hold only what is pinned, or what some ref still holds. Anything else may be collected at any moment.
"""

import secrets
import time
from collections.abc import Collection, Iterable

import sqlalchemy as sa
from msgspec import Struct

from skillyard.storage.prepared import Prepared, insert_missing
from skillyard.storage.schema import pins, refs

_BATCH = 500

_HOLD = insert_missing(refs)
_PIN = insert_missing(pins)
_TREE = (
    sa.select(refs.c.digest)
    .where(refs.c.project == sa.bindparam("of"), refs.c.digest == sa.bindparam("tree"), refs.c.is_tree)
    .limit(1)
)
_HELD = Prepared(_TREE)
_HELD_UNTIL_COMMIT = Prepared(_TREE.with_for_update(read=True))
_SET_ATTRIBUTES = Prepared(
    sa.update(refs).where(
        refs.c.project == sa.bindparam("of"),
        refs.c.owner == sa.bindparam("by"),
        refs.c.digest == sa.bindparam("tree"),
        refs.c.is_tree,
    )
)


class Ref(Struct, frozen=True):
    owner: str
    digest: str
    is_tree: bool


def hold(db: sa.Connection, project: str, owner: str, *, trees: Iterable[str] = (), blobs: Iterable[str] = ()) -> None:
    """Add to what `owner` holds. A tree holds everything below it."""
    rows = [
        {"project": project, "owner": owner, "digest": digest, "is_tree": is_tree}
        for is_tree, digests in ((True, trees), (False, blobs))
        for digest in set(digests)
    ]
    _HOLD.run_each(db, rows)


def hold_snapshot(db: sa.Connection, project: str, owner: str, snapshot: str, attributes: str | None) -> None:
    hold(db, project, owner, trees=[snapshot, attributes] if attributes else [snapshot])
    set_attributes(db, project, owner, snapshot, attributes)


def set_attributes(db: sa.Connection, project: str, owner: str, snapshot: str, attributes: str | None) -> None:
    """Note that these two trees, both held by `owner`, belong together."""
    if attributes:
        values = {"attributes": attributes, "attributes_at": time.time()}
        _SET_ATTRIBUTES.run(db, {"of": project, "by": owner, "tree": snapshot} | values)


def latest_attributes(db: sa.Connection, project: str, snapshot: str) -> str | None:
    """The attributes that any holder of this snapshot last noted for it."""
    query = sa.select(refs.c.attributes).where(
        refs.c.project == project, refs.c.digest == snapshot, refs.c.is_tree, refs.c.attributes.is_not(None)
    )
    found: str | None = db.scalar(query.order_by(refs.c.attributes_at.desc()).limit(1))
    return found


def release(db: sa.Connection, project: str, owner: str, digests: Iterable[str] | None = None) -> None:
    """Release these digests, or all that `owner` holds."""
    own = (refs.c.project == project) & (refs.c.owner == owner)
    release_where(db, own if digests is None else own & refs.c.digest.in_(list(digests)))


def release_trees(db: sa.Connection, project: str, owner: str, trees: Collection[str]) -> None:
    """Release these as trees, and as the attributes of any snapshot that `owner` goes on holding."""
    own, listed = (refs.c.project == project) & (refs.c.owner == owner) & refs.c.is_tree, list(trees)
    for start in range(0, len(listed), _BATCH):
        batch = listed[start : start + _BATCH]
        release_where(db, own & refs.c.digest.in_(batch))
        db.execute(sa.update(refs).where(own, refs.c.attributes.in_(batch)).values(attributes=None))


def release_where(db: sa.Connection, condition: sa.ColumnElement[bool]) -> None:
    """The only way to delete refs. Each leaves a released pin, from which the next collection starts."""
    released = db.execute(sa.delete(refs).where(condition).returning(refs.c.project, refs.c.digest))
    token = secrets.token_hex(16)
    rows = [{"project": project, "digest": digest, "writer": f"{project}:{token}"} for project, digest in released]
    _PIN.run_each(db, [row | {"expires_at": 0} for row in rows])


def is_held(db: sa.Connection, project: str, tree: str, *, lock: bool = False) -> bool:
    """Whether anyone holds this tree. With `lock`, that stays so until the transaction ends."""
    return (_HELD_UNTIL_COMMIT if lock else _HELD).first(db, {"of": project, "tree": tree}) is not None


def find(db: sa.Connection, project: str, *, owner: str | None = None, digest: str | None = None) -> list[Ref]:
    query = sa.select(refs.c.owner, refs.c.digest, refs.c.is_tree).where(refs.c.project == project)
    if owner is not None:
        query = query.where(refs.c.owner == owner)
    if digest is not None:
        query = query.where(refs.c.digest == digest)
    return [Ref(*row) for row in db.execute(query)]

"""Verifies the index that collection works from (`edges.py`) against the refs and the trees."""

import asyncio
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from skillyard.errors import Damaged
from skillyard.storage import edges, gc, leases, schema
from skillyard.storage.storage import Storage
from skillyard.storage.tree_format import Children

_REMEDY = "Run `skillyard gc --reindex`."
_WRONG = f"The collection index is wrong about what this tree names, so a collection could delete that. {_REMEDY}"
_FORGOTTEN = f"Nothing holds it, and the collection index does not list it, so it would never be deleted. {_REMEDY}"


async def check_index(storage: Storage, project: str) -> dict[str, str]:
    """A message for each digest that the index is wrong about."""
    faults = dict.fromkeys(await storage.catalog.read(partial(_forgotten, project)), _FORGOTTEN)
    if suspects := await asyncio.to_thread(_wrongly_indexed, storage, project):
        # A collector may have removed them meanwhile. Its lease delays erasing, so only this second look takes it.
        async with leases.holding(storage.catalog, edges.index_lease(project)):
            for tree, children in suspects.items():
                if await storage.catalog.read(partial(_is_held_and_wrong, project, tree, children)):
                    faults[tree] = _WRONG
    return faults


def _forgotten(project: str, db: sa.Connection) -> set[str]:
    """The blobs, and the nodes with edges, that are neither held nor candidates."""
    parents = sa.select(schema.edges.c.project, schema.edges.c.parent.label("digest")).distinct().subquery()
    candidates, found = schema.candidates.c, set[str]()
    for table, as_tree in ((schema.blobs, False), (parents, True)):
        listed = sa.exists().where(candidates.project == project, candidates.digest == table.c.digest)
        unheld = ~gc.is_held(table, as_tree=as_tree)
        found.update(db.scalars(sa.select(table.c.digest).where(table.c.project == project, unheld, ~listed)))
    return found


def _wrongly_indexed(storage: Storage, project: str) -> dict[str, Children]:
    seen: set[str] = storage.catalog.transact(lambda db: set(db.scalars(_indexed_roots(project))), writes=False)
    pending, wrong = list(seen), {}
    while pending:
        tree = pending.pop()
        with suppress(Damaged):  # The check of the blobs names it.
            children = storage.trees.children_blocking(project, tree)
            if not storage.catalog.transact(partial(_agrees, project, tree, children), writes=False):
                wrong[tree] = children
            pending += (folders := set(children[0]) - seen)
            seen |= folders
    return wrong


def _is_held_and_wrong(project: str, tree: str, children: Children, db: sa.Connection) -> bool:
    edge = schema.edges.c
    is_root = _indexed_roots(project).where(schema.refs.c.digest == tree).exists()
    is_named = sa.exists().where(edge.project == project, edge.child == tree, edge.is_tree)
    return bool(db.scalar(sa.select(is_root | is_named))) and not _agrees(project, tree, children, db)


def _indexed_roots(project: str) -> sa.Select[str]:
    ref = schema.refs.c
    return sa.select(ref.digest).where(ref.project == project, ref.is_tree, ref.is_indexed)


def _agrees(project: str, tree: str, children: Children, db: sa.Connection) -> bool:
    expected = edges.nodes_of(tree, children)
    found: edges.Nodes = {}
    for batch in edges.batches(expected):
        found |= edges.children_of(db, project, batch)
    return all(set(found.get(node, ())) == set(named) for node, named in expected.items())

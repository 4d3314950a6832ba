"""The index of what each held tree names, by which the holders of a blob are found without reading any tree.

A tree's edges are written after those of all trees below it, so a tree that has edges is indexed whole. Only the
holder of a project's `index_lease` changes them.

A large folder's children are split into groups by the digits of their digests. A group is a node like a tree, named by
the hash of its children, so a new version of the folder shares all groups but those on the way to what changed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

import sqlalchemy as sa

from skillyard.fairness import batch_size
from skillyard.storage.catalog import Catalog
from skillyard.storage.digests import digest_of, hex_of
from skillyard.storage.leases import Lease
from skillyard.storage.prepared import Prepared, insert_missing
from skillyard.storage.schema import REF_WAITS, candidates, edges, refs
from skillyard.storage.tree_format import Children
from skillyard.storage.trees import Trees

T = TypeVar("T")
Child = tuple[str, bool]
"""A digest, and whether it is named as a tree or a group. A file's bytes may happen to be a tree's."""
Nodes = dict[str, list[Child]]

BATCH = 500
_MAX_CHILDREN = 64
_EDGES_PER_COMMIT = 2500
_GROUP = "group:"

_PROJECT = sa.bindparam("of", type_=sa.Text)
_DIGESTS = sa.bindparam("digests", type_=sa.Text, expanding=True)
_ADD = insert_missing(edges)
_ADD_CANDIDATE = insert_missing(candidates)
# In the order of the index, so that a large backlog writes few pages in each commit.
_WAITING = Prepared(
    sa.select(refs.c.owner, refs.c.digest)
    .where(refs.c.project == _PROJECT, REF_WAITS)
    .order_by(refs.c.digest)
    .limit(BATCH)
)
_MARK_INDEXED = Prepared(
    sa.update(refs)
    .where(refs.c.project == _PROJECT, refs.c.owner == sa.bindparam("by"), refs.c.digest == sa.bindparam("tree"))
    .where(refs.c.is_tree)
    .values(is_indexed=sa.true())
)
_CHILDREN = Prepared(sa.select(edges).where(edges.c.project == _PROJECT, edges.c.parent.in_(_DIGESTS)))
_PARENTS = Prepared(
    sa.select(edges.c.parent).where(edges.c.project == _PROJECT, edges.c.parent.in_(_DIGESTS)).distinct()
)


def index_lease(project: str) -> str:
    return f"index:{project}"


def batches(items: Collection[T], size: int = BATCH) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


def nodes_of(tree: str, children: Children) -> Nodes:
    """The tree's groups, each after its own, and last the tree."""
    nodes: Nodes = {}

    def grouped(members: list[Child], digit: int) -> list[Child]:
        if len(members) <= _MAX_CHILDREN:
            return members
        by_digit = defaultdict(list)
        for member in members:
            by_digit[member[0][digit]].append(member)
        groups = []
        for part in by_digit.values():
            inner = grouped(part, digit + 1)
            name = _GROUP + hex_of(digest_of("".join(f"{digest} {is_tree:d}\n" for digest, is_tree in inner).encode()))
            nodes[name] = inner
            groups.append((name, True))
        return groups

    folders, files = children
    members = sorted([*((folder, True) for folder in folders), *((file, False) for file in files)])
    nodes[tree] = grouped(members, len("sha256:"))
    return nodes


def is_group(node: str) -> bool:
    return node.startswith(_GROUP)


def children_of(db: sa.Connection, project: str, parents: Collection[str]) -> Nodes:
    """For those of these nodes that have edges."""
    found: Nodes = defaultdict(list)
    for row in _CHILDREN.all(db, {"of": project, "digests": list(parents)}):
        found[row.parent].append((row.child, bool(row.is_tree)))
    return found


class Indexer:
    def __init__(self, catalog: Catalog, trees: Trees, project: str, lease: Lease) -> None:
        self._catalog = catalog
        self._trees = trees
        self._project = project
        self._lease = lease

    async def index_refs(self) -> None:
        """Afterwards, all refs that existed at one moment during the call are indexed. Raises `Damaged`."""
        while True:
            waiting = await self._catalog.read(lambda db: _WAITING.all(db, {"of": self._project}))
            if waiting:
                await self._index({ref.digest for ref in waiting})
                rows = [{"of": self._project, "by": ref.owner, "tree": ref.digest} for ref in waiting]
                await self._catalog.write(partial(self._mark_indexed, rows), flush=False)
            if len(waiting) < BATCH:
                return

    async def _index(self, trees: Collection[str]) -> None:
        for batch in batches(trees):
            nodes: Nodes = {}
            await self._trees.scan(self._project, await self._unindexed(batch), partial(_add_nodes, nodes))
            new = {name: nodes[name] for name in await self._unindexed(nodes) if nodes[name]}
            below = {child for named in new.values() for child, is_tree in named if is_tree and not is_group(child)}
            await self._index(below)
            widest = max(map(len, new.values()), default=1)
            for part in batches(new.items(), max(1, batch_size(_EDGES_PER_COMMIT) // widest)):
                await self._catalog.write(partial(self._write, part), flush=False)

    async def _unindexed(self, nodes: Collection[str]) -> list[str]:
        def read(batch: list[str], db: sa.Connection) -> list[str]:
            indexed = {row.parent for row in _PARENTS.all(db, {"of": self._project, "digests": batch})}
            return [node for node in batch if node not in indexed]

        return [node for batch in batches(nodes) for node in await self._catalog.read(partial(read, batch))]

    def _write(self, nodes: Sequence[tuple[str, list[Child]]], db: sa.Connection) -> None:
        self._lease.renew(db)
        rows = [
            {"project": self._project, "parent": parent, "child": child, "is_tree": is_tree}
            for parent, children in nodes
            for child, is_tree in children
        ]
        _ADD.run_each(db, rows)
        # Nothing names a group until its tree is written, and a crash may come first.
        groups = [{"project": self._project, "digest": name, "unused": False} for name, _ in nodes if is_group(name)]
        _ADD_CANDIDATE.run_each(db, groups)

    def _mark_indexed(self, rows: Sequence[dict[str, str]], db: sa.Connection) -> None:
        self._lease.renew(db)
        _MARK_INDEXED.run_each(db, rows)


def _add_nodes(nodes: Nodes, tree: str, children: Children) -> None:
    nodes.update(nodes_of(tree, children))

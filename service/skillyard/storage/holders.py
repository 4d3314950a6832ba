"""Who needs a blob: the owners that are found by following the index upwards."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from skillyard.storage.catalog import Catalog
from skillyard.storage.edges import batches
from skillyard.storage.prepared import Prepared
from skillyard.storage.schema import edges, refs

_PAGE = 1000

_PROJECT = sa.bindparam("of", type_=sa.Text)
_DIGESTS = sa.bindparam("digests", type_=sa.Text, expanding=True)
# Nothing needs `is_indexed`. Without it the primary key has every column, and SQLite reads all of the project's refs.
_HOLDERS = sa.union_all(
    sa.select(refs.c.digest, refs.c.is_tree, refs.c.owner, sa.null().label("parent"), refs.c.is_indexed).where(
        refs.c.project == _PROJECT, refs.c.digest.in_(_DIGESTS)
    ),
    sa.select(edges.c.child, edges.c.is_tree, sa.null(), edges.c.parent, sa.true()).where(
        edges.c.project == _PROJECT, edges.c.child.in_(_DIGESTS)
    ),
)
_FIRST_HOLDERS = Prepared(sa.select(_HOLDERS.subquery()).limit(_PAGE))
_ALL_HOLDERS = Prepared(sa.select(_HOLDERS.subquery()))


async def find(catalog: Catalog, project: str, digests: Collection[str], limit: int) -> dict[str, list[str]]:
    """For each of these blobs that is needed, up to `limit` of the owners that need it."""
    search, found = _Search(project, limit), {}
    for batch in batches(digests):
        found.update(await catalog.read(partial(search.owners_of_each, batch)))
    return found


class _Search:
    def __init__(self, project: str, limit: int) -> None:
        self._project = project
        self._limit = limit
        self._owners_of_trees: dict[str, set[str]] = {}

    def owners_of_each(self, digests: list[str], db: sa.Connection) -> dict[str, list[str]]:
        rows = self._first_page(db, digests)
        if len(rows) == _PAGE and len(digests) > 1:  # Some have so many holders that they must be read one by one.
            return self.owners_of_each(digests[::2], db) | self.owners_of_each(digests[1::2], db)
        by_digest = defaultdict(list)
        for row in rows:
            by_digest[row.digest].append(row)
        found = {digest: self._owners(db, digest, first, as_tree=False) for digest, first in by_digest.items()}
        return {digest: sorted(owners)[: self._limit] for digest, owners in found.items() if owners}

    def _owners(self, db: sa.Connection, digest: str, first: Sequence[Any], *, as_tree: bool) -> set[str]:
        """With `as_tree`, those who hold the same bytes as a file do not count: they hold nothing below them."""
        owners: set[str] = set()
        for row in self._holders(db, digest, first):
            if as_tree and not row.is_tree:
                continue
            if row.parent and row.parent not in self._owners_of_trees:
                above = self._first_page(db, [row.parent])
                self._owners_of_trees[row.parent] = self._owners(db, row.parent, above, as_tree=True)
            owners |= self._owners_of_trees[row.parent] if row.parent else {row.owner}
            if len(owners) >= self._limit:
                break
        return owners

    def _first_page(self, db: sa.Connection, digests: list[str]) -> Sequence[Any]:
        return _FIRST_HOLDERS.all(db, {"of": self._project, "digests": digests})

    def _holders(self, db: sa.Connection, digest: str, first: Sequence[Any]) -> Iterator[Any]:
        """The first page nearly always has enough owners. If it does not, all holders are read."""
        yield from first
        if len(first) == _PAGE:
            yield from _ALL_HOLDERS.all(db, {"of": self._project, "digests": [digest]})

"""The catalog's record that something was erased, which every replica checks its cached results against.

Whatever removes users' content calls `record` in the same transaction. A row holds ids and a count, and no content.
"""

import time
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from skillyard.projects.schema import erasures
from skillyard.storage.catalog import Catalog, insert
from skillyard.storage.prepared import Prepared

WHOLE_PROJECT = ""
# Twice as long as any result is cached.
_KEPT_SECONDS = 48 * 3600
OVERLAP_SECONDS = 60
"""How far back a sweep must look. An erasure's time is taken before it commits, and by another replica's clock."""

_COUNTS = Prepared(
    sa.select(erasures.c.number).where(
        erasures.c.project == sa.bindparam("of"), erasures.c.subject.in_(sa.bindparam("subjects", expanding=True))
    )
)


def record(db: sa.Connection, project: str, container_id: str | None = None) -> None:
    """Invalidate the project's cached results, since any of them may quote what is being erased.

    Containers expire all the time, so erasing one invalidates only the results that name it.
    """
    now = time.time()
    db.execute(
        insert(db, erasures)
        .values(project=project, subject=container_id or WHOLE_PROJECT, number=1, erased_at=now)
        .on_conflict_do_update(
            index_elements=[erasures.c.project, erasures.c.subject],
            set_={"number": erasures.c.number + 1, "erased_at": now},
        )
    )


def projects_since(since: float) -> sa.Select[*tuple[Any, ...]]:
    """Those that have erased more than a container since then."""
    return sa.select(erasures.c.project).where(erasures.c.erased_at >= since, erasures.c.subject == WHOLE_PROJECT)


class Mark(Struct, frozen=True):
    """How many project-wide erasures there had been at a moment."""

    project: str
    count: int
    time: float


def mark_in(db: sa.Connection, project: str) -> Mark:
    now = time.time()
    return Mark(project, _count(db, project, ()), now)


def _count(db: sa.Connection, project: str, containers: Collection[str]) -> int:
    return sum(row[0] for row in _COUNTS.all(db, {"of": project, "subjects": [WHOLE_PROJECT, *containers]}))


class Erasures:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def mark(self, project: str) -> Mark:
        return await self._catalog.read(lambda db: mark_in(db, project))

    async def any_since(self, mark: Mark, containers: Collection[str]) -> bool:
        """Whether there has been a project-wide erasure since `mark`, or one of these containers is erased."""
        return await self._catalog.read(lambda db: _count(db, mark.project, containers)) != mark.count

    async def recent(self, since: float) -> dict[tuple[str, str], int]:
        """The count of each project and subject that has had an erasure since then."""
        rows = await self._catalog.rows(sa.select(erasures).where(erasures.c.erased_at >= since))
        return {(row.project, row.subject): row.number for row in rows}

    async def expire(self) -> None:
        """A project's own count stays, because it must never repeat."""
        old = erasures.c.erased_at < time.time() - _KEPT_SECONDS
        await self._catalog.execute(sa.delete(erasures).where(old, erasures.c.subject != WHOLE_PROJECT))

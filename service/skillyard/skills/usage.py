"""How much each version is used.

A count is added in the transaction that records what it counts: a shell call's result, or the end of a run. So it
costs no commit of its own, and neither a retry nor a resumed run can add it twice.
"""

from collections.abc import Sequence

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from skillyard.paging import Page, PageRequest
from skillyard.skills import queries
from skillyard.skills.records import VersionUsage
from skillyard.skills.schema import usage, versions
from skillyard.storage.catalog import accumulate, insert
from skillyard.storage.prepared import Prepared

_COUNTS = ("attached", "opened", "commands", "failed_commands")


class Use(Struct, frozen=True, order=True):
    """What to add to a version's counts."""

    skill_id: str
    number: int
    attached: int = 0
    opened: int = 0
    commands: int = 0
    failed_commands: int = 0


def add(db: sa.Connection, project: str, uses: Sequence[Use]) -> None:
    """A version that has been deleted is passed over. Rows are locked in one order, so that runs cannot deadlock."""
    _ADD.run_each(db, [{f"of_{name}": n for name, n in asdict(use).items()} | {"of": project} for use in sorted(uses)])


def page(db: sa.Connection, project: str, skill: str, request: PageRequest) -> Page[VersionUsage]:
    found = queries.find_skill(db, project, skill)
    query = (
        sa.select(versions.c.number, *(usage.c[name] for name in _COUNTS))
        .outerjoin(usage, sa.and_(*(key == versions.c[key.name] for key in usage.primary_key)))
        .where(versions.c.project == project, versions.c.skill_id == found.id)
    )
    counted = [
        VersionUsage(
            id=queries.version_id(found.id, row.number),
            version=str(row.number),
            attached=row.attached or 0,
            opened=row.opened or 0,
            commands=row.commands or 0,
            failed_commands=row.failed_commands or 0,
        )
        for row in db.execute(queries.narrow_versions(query, found, request))
    ]
    return Page.of(counted, request)


def _upsert(db: sa.Connection) -> sa.Insert:
    living = sa.select(
        *versions.primary_key, *(sa.bindparam(f"of_{name}", type_=sa.Integer) for name in _COUNTS)
    ).where(
        versions.c.project == sa.bindparam("of"),
        versions.c.skill_id == sa.bindparam("of_skill_id"),
        versions.c.number == sa.bindparam("of_number"),
    )
    return accumulate(insert(db, usage).from_select([*usage.primary_key, *_COUNTS], living), _COUNTS)


_ADD = Prepared(_upsert)

"""What each project uses: responses, tokens and commands, by day, key and model.

A count is added in the transaction that records what it counts: a run's events, or a shell call's result. So neither a
retry nor a resumed run can add it twice. The rows name no session or container, so erasing one leaves them as they are.
"""

import random
from collections.abc import Collection
from datetime import UTC, date, datetime
from typing import Annotated, Literal, get_args

import msgspec
import sqlalchemy as sa
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from skillyard.errors import InvalidRequest
from skillyard.projects.schema import api_keys, usage
from skillyard.storage.catalog import Catalog, accumulate, insert
from skillyard.storage.prepared import Prepared

Dimension = Literal["day", "key", "model"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
MAX_ROWS = 10_000

_MAX_MODEL_NAME = 256
# PostgreSQL locks a row until its transaction is on disk. With one row, a key's commands would commit one at a time.
_SHARDS = 16
_COLUMNS = {"day": usage.c.day, "key": usage.c.key_id, "model": usage.c.model}


class Account(Struct, frozen=True):
    """What, within a project, some use is counted for. A command that no run made has no model."""

    key_id: str | None
    model: str | None = None


class Counts(Struct, frozen=True, kw_only=True):
    responses: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    commands: int = 0


class UsageRow(Struct, frozen=True, kw_only=True):
    """It has `day`, `key` and `model` only if the report is grouped by them."""

    day: Annotated[str, Meta(description="A date in UTC.")] | UnsetType = UNSET
    key: Annotated[str | None, Meta(description="The API key's id.")] | UnsetType = UNSET
    key_name: str | UnsetType | None = UNSET
    model: Annotated[str | None, Meta(description="Null for commands that no run made.")] | UnsetType = UNSET
    responses: int
    input_tokens: int
    output_tokens: int
    commands: int


def today() -> date:
    return datetime.now(UTC).date()


def add(db: sa.Connection, project: str, account: Account, counts: Counts) -> None:
    """Call this last in a transaction. The row is shared, so no other lock may be waited for while it is held."""
    if counts == Counts():
        return
    row = {
        "project": project,
        "day": today().isoformat(),
        "key_id": account.key_id or "",
        "model": (account.model or "")[:_MAX_MODEL_NAME].replace("\0", ""),
        "shard": random.randrange(_SHARDS),
    }
    _ADD.run(db, row | asdict(counts))


class UsageReports:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def rows(
        self, project: str, group_by: Collection[Dimension] = (), since: date | None = None, until: date | None = None
    ) -> list[UsageRow]:
        """`since` and `until` are both included. A group with no use has no row."""
        if since and until and since > until:
            raise InvalidRequest(f"`since` ({since}) is after `until` ({until}).", code="invalid_value", param="since")
        groups = [_COLUMNS[name].label(name) for name in DIMENSIONS if name in group_by]
        if "key" in group_by:
            groups.append(api_keys.c.name.label("key_name"))
        sums = [sa.cast(sa.func.sum(usage.c[name]), sa.BigInteger).label(name) for name in Counts.__struct_fields__]
        query = (
            sa.select(*groups, *sums)
            .select_from(usage.outerjoin(api_keys, api_keys.c.id == usage.c.key_id))
            .where(usage.c.project == project, usage.c.day.between(str(since or date.min), str(until or date.max)))
            .group_by(usage.c.project, *groups)
            .order_by(*groups)
        )
        found = await self._catalog.rows(query.limit(MAX_ROWS + 1))
        if len(found) > MAX_ROWS:
            raise InvalidRequest(
                f"This report has over {MAX_ROWS:,} rows. Ask for fewer days, or group by less.",
                code="report_too_large",
            )
        named = [{name: None if value == "" else value for name, value in row._asdict().items()} for row in found]
        return msgspec.convert(named, list[UsageRow])

    async def projects(self) -> list[str]:
        """Those that have used anything."""
        rows = await self._catalog.rows(sa.select(usage.c.project).distinct().order_by(usage.c.project))
        return [row.project for row in rows]


_ADD = Prepared(lambda db: accumulate(insert(db, usage), Counts.__struct_fields__))

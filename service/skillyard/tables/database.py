"""A container's workspace.db, reached only through the guest. What comes back is bounded and validated."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from skillyard.errors import Conflict, InvalidRequest, NotFound, SkillyardError, TooLarge
from skillyard.fairness import in_turns
from skillyard.notices import Notice
from skillyard.tables.inside.metadata import META_TABLE
from skillyard.tables.programs import DATABASE_PROGRAM
from skillyard.tables.records import DeletedTable, IfExists, Query, Row, Rows, StoredTable, Table, TableList
from skillyard.workspaces.capture import UNCAPTURED_PREFIX
from skillyard_workers.channel.guest import Guest
from skillyard_workers.channel.messages import Pipe

T = TypeVar("T")

DEFAULT_MAX_ROWS = 1000
MAX_LISTED_TABLES = 2000
_LISTING_BYTES = 16 << 20
_LISTING_SECONDS = 60
_GRACE_MS = 3000


class _Failure(Struct):
    cause: str
    detail: str = ""


class _Answer(Struct, Generic[T]):
    result: T | None = None
    failure: _Failure | None = None


class _Stored(Struct):
    tables: list[StoredTable]


class _Batches(Struct):
    columns: list[str]
    batches: list[Raw]
    truncated: bool
    warnings: list[Notice]


_decode_rows = msgspec.json.Decoder(list[Row]).decode


class Database:
    def __init__(self, guest: Guest) -> None:
        self._guest = guest

    async def tables(self) -> list[Table]:
        request = {"max_tables": MAX_LISTED_TABLES, "count": True}
        return (await self._call("list", request, _Answer[TableList], _LISTING_SECONDS * 1000, _LISTING_BYTES)).tables

    async def stored_tables(self) -> list[StoredTable]:
        """As an import needs them. Their rows are not counted."""
        request = {"max_tables": MAX_LISTED_TABLES, "count": False}
        return (await self._call("list", request, _Answer[_Stored], _LISTING_SECONDS * 1000, _LISTING_BYTES)).tables

    async def drop(self, name: str, seconds: int) -> DeletedTable:
        return await self._call("drop", {"name": name}, _Answer[DeletedTable], seconds * 1000, _LISTING_BYTES)

    async def query(self, query: Query, seconds: int, max_bytes: int) -> Rows:
        timeout_ms = min(query.timeout_ms or seconds * 1000, seconds * 1000)
        request = {
            "sql": query.sql,
            "params": query.params,
            "max_rows": DEFAULT_MAX_ROWS if query.max_rows is None else query.max_rows,
            "max_bytes": max_bytes,
            "timeout_ms": timeout_ms,
        }
        found = await self._call("query", request, _Answer[_Batches], timeout_ms + _GRACE_MS, 2 * max_bytes + (4 << 20))
        try:
            rows = [row async for batch in in_turns(found.batches) for row in _decode_rows(batch)]
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise _error(_Failure("unknown")) from error
        return Rows(columns=found.columns, rows=rows, truncated=found.truncated, warnings=found.warnings)

    async def merge(
        self, staging: Path | None, tables: Sequence[Table], if_exists: IfExists, drop_source: str | None, seconds: int
    ) -> list[Table]:
        """Returns the tables as they now are. Their rows are counted only after an append."""
        size = staging.stat().st_size if staging else 0
        names = [table.name for table in tables]
        request = {"tables": names, "if_exists": if_exists, "drop_source": drop_source, "bytes": size}
        request["staging_prefix"] = UNCAPTURED_PREFIX
        return (await self._call("merge", request, _Answer[TableList], seconds * 1000, _LISTING_BYTES, staging)).tables

    async def _call(
        self,
        verb: str,
        request: object,
        type: type[_Answer[T]],
        timeout_ms: int,
        max_bytes: int,
        attachment: Path | None = None,
    ) -> T:
        output = bytearray()

        async def collect(pipe: Pipe, data: bytes) -> None:
            if pipe == "stdout":
                output.extend(data)

        async def feed() -> AsyncIterator[bytes]:
            yield msgspec.json.encode(request) + b"\n"
            if attachment:
                with attachment.open("rb") as file:
                    while chunk := await asyncio.to_thread(file.read, 1 << 20):
                        yield chunk

        exit = await self._guest.run_python(
            DATABASE_PROGRAM, [verb], on_output=collect, stdin=feed(), timeout_ms=timeout_ms, max_output_bytes=max_bytes
        )
        if exit.outcome == "timeout":
            raise _error(_Failure("timeout"))
        try:
            answer = msgspec.json.decode(output, type=type)
        except (msgspec.DecodeError, UnicodeDecodeError):
            answer = type()
        if answer.result is None:
            raise _error(answer.failure or _Failure(exit.cause or "unknown"))
        return answer.result


def already_exists(name: str) -> Conflict:
    return Conflict(
        f"The table {name!r} exists. Set `if_exists` to `replace` or `append`, or choose another `name`.",
        code="table_exists",
        param="if_exists",
        retry=False,
    )


def _error(failure: _Failure) -> SkillyardError:
    detail = failure.detail[:500]
    match failure.cause:
        case "exists":
            return already_exists(detail)
        case "missing":
            return NotFound(f"The container has no table {detail!r}.", code="table_not_found")
        case "mismatch":
            return InvalidRequest(f"Cannot append: {detail}. Nothing was imported.", code="table_mismatch")
        case "sql":
            return InvalidRequest(f"The query failed: {detail}", code="query_invalid", param="sql")
        case "not_read_only":
            return InvalidRequest(
                "A query can only read. To change the database, run sqlite3 through exec.",
                code="query_not_read_only",
                param="sql",
            )
        case "timeout":
            return InvalidRequest(
                "The database did not answer in time. Narrow the query, add an index, or run it through exec.",
                code="query_timeout",
            )
        case "locked":
            return Conflict(
                "A command is writing to workspace.db. Try again when it has ended.", code="database_locked"
            )
        case "full" | "disk":
            return TooLarge("The container's disk is full. The database is as it was.", code="database_full")
        case "memory" | "output" | "processes":
            return TooLarge(f"The database ran into the container's limit on {failure.cause}.", code="query_too_large")
        case "damaged":
            return Conflict(
                f"/mnt/data/workspace.db cannot be used: {detail}. Mend it or delete it.",
                code="database_damaged",
                retry=False,
            )
    return Conflict(
        "The database gave no answer that makes sense. Check that the image's Python has the sqlite3 module, "
        f"and that no command has spoiled the table {META_TABLE}.",
        code="database_unreadable",
        retry=False,
    )

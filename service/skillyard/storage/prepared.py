"""Precompiled SQL statements, for the queries that every shell command needs.

SQLAlchemy takes several times as long to run a small statement as SQLite does, so on SQLite these are compiled once
and then go straight to the driver. On PostgreSQL the round trip outweighs that, and they run as any other.
"""

import re
import sqlite3
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from skillyard.storage.catalog import driver, insert

Values = Mapping[str, object]
Statement = sa.Select[*tuple[Any, ...]] | sa.Insert | sa.Update | sa.Delete

_SQLITE = sqlite.dialect(paramstyle="named")
_LIST = re.compile(r"__\[POSTCOMPILE_(\w+)\]")


class Prepared:
    """A list among the values is for an `IN`. No other value is converted, so a boolean may come back as a number."""

    def __init__(self, statement: Statement | Callable[[sa.Connection], Statement]) -> None:
        self._statement = statement if callable(statement) else lambda _: statement
        self._compiled: dict[tuple[str, ...], tuple[str, Values]] = {}

    def first(self, db: sa.Connection, values: Values) -> Sequence[Any] | None:
        if db.dialect.name != "sqlite":
            return db.execute(self._statement(db), values).first()
        row: Sequence[Any] | None = self._on_sqlite(db, values).fetchone()
        return row

    def all(self, db: sa.Connection, values: Values) -> Sequence[Any]:
        """The rows have their columns as attributes."""
        if db.dialect.name != "sqlite":
            return db.execute(self._statement(db), values).all()
        cursor = self._on_sqlite(db, values)
        return list(map(_row_maker(cursor.description), cursor))

    def run(self, db: sa.Connection, values: Values) -> int:
        """Counts the rows that it changed."""
        if db.dialect.name != "sqlite":
            return db.execute(self._statement(db), values, execution_options={"preserve_rowcount": True}).rowcount
        return self._on_sqlite(db, values).rowcount

    def run_each(self, db: sa.Connection, rows: Sequence[Values]) -> None:
        """All rows have the same keys."""
        if rows and db.dialect.name != "sqlite":
            db.execute(self._statement(db), rows)
        elif rows:
            text, constants = self._compile(db, rows[0])
            driver(db).executemany(text, [{**constants, **row} for row in rows] if constants else rows)

    def _on_sqlite(self, db: sa.Connection, values: Values) -> sqlite3.Cursor:
        text, constants = self._compile(db, values)
        lists = {name: msgspec.json.encode(value).decode() for name, value in values.items() if isinstance(value, list)}
        return driver(db).execute(text, {**constants, **values, **lists})

    def _compile(self, db: sa.Connection, values: Values) -> tuple[str, Values]:
        """The keys decide which columns an INSERT or an UPDATE sets."""
        if (keys := tuple(values)) not in self._compiled:
            compiled = self._statement(db).compile(dialect=_SQLITE, column_keys=list(keys))
            assert isinstance(compiled, sa.sql.compiler.SQLCompiler)
            constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
            self._compiled[keys] = _LIST.sub(r"SELECT value FROM json_each(:\1)", compiled.string), constants
        return self._compiled[keys]


@cache
def _row_maker(description: tuple[tuple[Any, ...], ...]) -> Callable[[Sequence[Any]], Any]:
    return namedtuple("Row", [name for name, *_ in description])._make  # type: ignore[attr-defined,no-any-return]


def insert_missing(table: sa.Table) -> Prepared:
    """An INSERT that skips the rows which are there already."""
    return Prepared(lambda db: insert(db, table).on_conflict_do_nothing())

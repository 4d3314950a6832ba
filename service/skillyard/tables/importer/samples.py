"""The first rows of staged tables, to show what an import would store."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing

from skillyard.tables.inside.schema import quote
from skillyard.tables.records import Binary, Row, Table

MAX_CELL, MAX_CELLS = 300, 20_000


def read_samples(database: str, tables: Sequence[Table], rows: int) -> dict[str, list[Row]]:
    """With many tables or columns there are fewer rows. Long text is cut, and a BLOB is given as an empty one."""
    rows = min(rows, MAX_CELLS // sum(len(table.columns) for table in tables))
    with closing(sqlite3.connect(database)) as db:
        db.text_factory = lambda text: text.decode(errors="replace")[:MAX_CELL]
        return {table.name: _first_rows(db, table, rows) for table in tables}


def _first_rows(db: sqlite3.Connection, table: Table, rows: int) -> list[Row]:
    columns = ", ".join(quote(column.name) for column in table.columns)
    found = db.execute(f"SELECT {columns} FROM {quote(table.name)} LIMIT ?", (rows,))
    return [tuple(Binary("") if isinstance(cell, bytes) else cell for cell in row) for row in found]

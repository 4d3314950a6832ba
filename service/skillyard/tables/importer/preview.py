"""Reads the top of each sheet of a file with the importer's readers, and prints it as JSON.

This is a program for `run_parser`. It reads an `Input`.
"""

import sys
from collections import defaultdict
from itertools import islice
from pathlib import Path

import msgspec

from skillyard.notices import Notice
from skillyard.tables.importer.grid import Grid, as_text
from skillyard.tables.importer.messages import Cell, Input, Sheet, Sheets, Unread
from skillyard.tables.importer.readers.formats import binary_format, read_grids
from skillyard.tables.importer.readers.lost_cells import column_letters, position_of
from skillyard.tables.records import ImportOptions

MAX_SHEETS, MAX_ROWS, MAX_COLUMNS, MAX_CELL = 100, 100, 40, 300
MAX_ROWS_IN_ALL = 1200


def main() -> None:
    given = msgspec.json.decode(sys.stdin.buffer.read(), type=Input)
    format = binary_format(Path(given.path), given.name)
    if format == "sqlite":
        return
    notices: list[Notice] = []
    grids = list(read_grids(Path(given.path), given.name, format, ImportOptions(), notices))
    if len(grids) > MAX_SHEETS:
        message = f"Only the first {MAX_SHEETS} of its {len(grids):,} sheets are shown."
        notices.append(Notice(code="sheet_skipped", message=message))
    shown = grids[:MAX_SHEETS]
    sheets = [_sheet(grid, min(MAX_ROWS, MAX_ROWS_IN_ALL // len(shown)), lettered=bool(format)) for grid in shown]
    if not format:  # What a workbook's grid warns of is marked in its cells.
        notices += [notice for grid in shown for notice in grid.notices]
    sys.stdout.buffer.write(msgspec.json.encode(Sheets(sheets, notices)))


def _sheet(grid: Grid, max_rows: int, *, lettered: bool) -> Sheet:
    cells = _cells(grid, max_rows + 1)
    lines = sorted(cells)[:max_rows]
    used = {column for line in lines for column in cells[line]} | set(range(len(grid.header or ())))
    left, right = min(used, default=0) if lettered else 0, max(used, default=-1) + 1
    columns = range(left, min(right, left + MAX_COLUMNS))
    header = [column_letters(column) for column in columns] if lettered else (grid.header or [])[:MAX_COLUMNS]
    return Sheet(
        name=(grid.detected.sheet or "")[:MAX_CELL],
        header=[name[:MAX_CELL] for name in header],
        rows={line: [cells[line].get(column, "") for column in columns] for line in lines},
        cut=len(cells) > max_rows or right > columns.stop,
    )


def _cells(grid: Grid, rows: int) -> dict[int, dict[int, Cell]]:
    """The first rows that are not empty, by line and then by column."""
    numbered = (each for batch in grid.batches() for each in batch.numbered())
    filled = ((line, row) for line, row in numbered if any(cell not in (None, "") for cell in row))
    cells: dict[int, dict[int, Cell]] = defaultdict(dict)
    for line, row in islice(filled, rows):
        cells[line] = {grid.left + at: _shown(cell) for at, cell in enumerate(row[: MAX_COLUMNS + 1])}
    for reference, reason in grid.unread.items():
        if position := position_of(reference):
            cells[position[0] + 1][position[1]] = Unread(reason)
    return cells


def _shown(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else as_text(cell)[:MAX_CELL]

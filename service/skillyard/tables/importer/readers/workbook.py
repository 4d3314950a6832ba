"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from skillyard.errors import InvalidRequest
from skillyard.notices import Notice
from skillyard.tables.importer.columns.numbers import EXACT_IN_FLOAT
from skillyard.tables.importer.grid import Batch, Grid, Merge, Row, batched, listed, quoted
from skillyard.tables.importer.names import choose_part
from skillyard.tables.importer.readers.lost_cells import LostCells, find_lost_cells
from skillyard.tables.records import Detected, ImportOptions

WorkbookFormat = Literal["xlsx", "xlsb", "xls", "ods"]


def read_workbook(
    path: Path, name: str, format: WorkbookFormat, options: ImportOptions, notices: list[Notice]
) -> Iterator[Grid]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            hidden = {sheet.name for sheet in book.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible}
            titles = choose_part(name, book.sheet_names, options.sheet)
            shown = [title for title in book.sheet_names if title not in hidden]
            skipped = [] if options.sheet else [f"{quoted(title)} (hidden)" for title in titles if title in hidden]
            charts = {sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.ChartSheet}
            chosen = titles if options.sheet else shown
            # calamine fails on the chart sheets of an XLSB, and finds those of other formats empty.
            sheets = {
                title: book.get_sheet_by_name(title) for title in chosen if title not in charts or format != "xlsb"
            }
    except PasswordError:
        raise InvalidRequest(f"{name} is locked with a password. Save it without one.", code="table_locked") from None
    except CalamineError as error:
        raise InvalidRequest(
            f"{name} cannot be read as a workbook ({error}). Open it and save it again.", code="table_malformed"
        ) from None
    skipped += [f"{quoted(title)} (empty)" for title in chosen if title not in sheets or sheets[title].start is None]
    sheets = {title: sheet for title, sheet in sheets.items() if sheet.start is not None}
    if skipped:
        notices.append(Notice(code="sheet_skipped", path=name, message=f"{name}: skipped sheets {listed(skipped)}."))
    several = len(book.sheet_names if options.sheet else sheets) > 1
    lost = find_lost_cells(path, format, list(sheets))
    for title, sheet in sheets.items():
        detected = Detected(file=name, format=format, sheet=title)
        grid = Grid(detected, partial(_batches, sheet), part=title if several else None)
        missed = lost.get(title, LostCells())
        _report(grid, missed)
        _, left = sheet.start or (0, 0)  # calamine's rows start at the first column that holds something.
        grid.left = left
        grid.unread.update(dict.fromkeys(missed.errors, "error"))
        grid.unread.update(dict.fromkeys(missed.uncalculated, "uncalculated"))
        grid.merges = [
            Merge(range(top + 1, bottom + 2), range(first - left, last + 1 - left))
            for (top, first), (bottom, last) in sheet.merged_cell_ranges or missed.merged
        ]
        yield grid


def _batches(sheet: CalamineSheet) -> Iterator[Batch]:
    return batched(enumerate(map(_plain, sheet.iter_rows()), 1))


def _plain(row: Row) -> Row:
    """Workbooks know only floating-point numbers, and calamine gives an empty cell as empty text."""
    return [
        int(cell)
        if type(cell) is float and cell.is_integer() and abs(cell) <= EXACT_IN_FLOAT
        else (None if cell == "" else cell)
        for cell in row
    ]


def _report(grid: Grid, lost: LostCells) -> None:
    if lost.uncalculated:
        grid.warn(
            f"{grid.where}: the formulas in {listed(lost.uncalculated)} have no saved result, and are NULL. "
            "Open the workbook in a spreadsheet program and save it, so that they are calculated.",
            code="formula_not_calculated",
            caution="formulas with no saved result are NULL",
        )
    if lost.errors:
        grid.warn(
            f"{grid.where}: the cells {listed(lost.errors)} hold errors such as #DIV/0! or #N/A, and are NULL.",
            code="cell_error",
            caution="cells that held spreadsheet errors are NULL",
        )

"""Rows as a file holds them, before anything is known of headers or types."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

from skillyard.notices import Notice
from skillyard.tables.records import Detected

BATCH_ROWS = 2000

Row = list[Any]
"""Text files give only `str`. Other formats add None, numbers, booleans, dates, times, durations and `Json`."""


class Json(str):
    """An array or an object, as JSON text."""


class Cells:
    """One column of a batch. Most work is done on `joined`, which is many times quicker than cell by cell."""

    def __init__(self, values: Sequence[Any], lines: Sequence[int]) -> None:
        self.values, self.lines = values, lines
        self.texts: Sequence[str] = values
        """The values, with empty text for each that is not text."""
        try:
            self.joined = "\n".join(values) + "\n"
        except TypeError:
            self.texts = [value if isinstance(value, str) else "" for value in values]
            self.joined = "\n".join(self.texts) + "\n"
        self._matches: dict[re.Pattern[str], bool] = {}

    @property
    def has_text(self) -> bool:
        return len(self.joined) > len(self.values)

    @cached_property
    def full(self) -> bool:
        """True only if every cell holds text."""
        return self.joined[0] != "\n" and "\n\n" not in self.joined

    @cached_property
    def one_line_each(self) -> bool:
        return self.joined.count("\n") == len(self.values)

    @cached_property
    def _to_match(self) -> str:
        """Where values repeat, as dates do, it is quicker to match each one once."""
        head = self.texts[:100]
        return "\n".join(set(self.texts)) + "\n" if len(set(head)) < 0.95 * len(head) else self.joined

    def match(self, column: re.Pattern[str]) -> bool:
        """Whether a pattern for a whole column, with a newline after every cell, matches."""
        if column not in self._matches:
            self._matches[column] = bool(column.fullmatch(self._to_match)) and self.one_line_each
        return self._matches[column]

    @cached_property
    def distinct(self) -> list[tuple[str, int]]:
        """Each text that is not blank, with the first line that has it, in the order of the file."""
        first_seen = dict(zip(reversed(self.texts), reversed(self.lines), strict=True))
        return sorted(((text, line) for text, line in first_seen.items() if text.strip()), key=lambda at: at[1])


class Batch:
    """`lines` holds the line, sheet row or record number at which each row starts."""

    def __init__(self, rows: list[Row], lines: Sequence[int]) -> None:
        self._rows, self.lines = rows, lines

    @staticmethod
    def of(numbered: Sequence[tuple[int, Row]]) -> "Batch":
        return Batch([row for _, row in numbered], [line for line, _ in numbered])

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, at: int) -> Row:
        return self._rows[at]

    def numbered(self) -> Iterator[tuple[int, Row]]:
        return zip(self.lines, map(self.row, range(len(self))), strict=True)

    def has_width(self, width: int) -> bool:
        return set(map(len, self._rows)) == {width}

    @cached_property
    def columns(self) -> list[Cells]:
        """Only for rows of one width."""
        return [Cells(values, self.lines) for values in zip(*self._rows, strict=True)]


class ColumnBatch(Batch):
    """A batch that was read by column. Most are also written so, and their rows are never made."""

    def __init__(self, columns: list[list[str]], lines: Sequence[int]) -> None:
        self.lines = lines
        self.columns = [Cells(values, lines) for values in columns]

    def row(self, at: int) -> Row:
        return [cells.values[at] for cells in self.columns]

    def has_width(self, width: int) -> bool:
        return len(self.columns) == width


Batches = Callable[[], Iterator[Batch]]
"""Starts again from the top each time that it is called."""

Reason = Literal["title", "header", "total", "footnote"]
UnreadReason = Literal["error", "uncalculated"]


class Merge(NamedTuple):
    """The lines and the positions in a row that one merged cell covers."""

    lines: range
    positions: range


class Caution(NamedTuple):
    """A warning that is kept with the table. Models are shown `summary`, so it must not quote the data."""

    code: str
    summary: str
    message: str
    column: str | None


@dataclass
class Grid:
    """One table to be, and what has been found out about it."""

    detected: Detected
    batches: Batches
    part: str | None = None
    """What tells it from the file's other tables, if there are any."""
    header: list[str] | None = None
    """Set where the format names its columns, so that no row is a header."""
    notices: list[Notice] = field(default_factory=list)
    cautions: list[Caution] = field(default_factory=list)
    merges: list[Merge] = field(default_factory=list)
    left: int = 0
    """The sheet's column, from 0, at which each row starts."""
    unread: dict[str, UnreadReason] = field(default_factory=dict)
    """The cells that are given as empty though they are not, by references such as `B7`."""
    set_aside: dict[int, tuple[Reason, Row]] = field(default_factory=dict)
    """The rows that are not data, by line."""

    @property
    def where(self) -> str:
        return f"{self.detected.file}, {self.detected.sheet}" if self.detected.sheet else self.detected.file

    @property
    def line_word(self) -> str:
        return {"csv": "line", "json": "record", "jsonl": "line"}.get(self.detected.format, "row")

    def at(self, line: int) -> str:
        return f"{self.where}, {self.line_word} {line}"

    def warn(self, message: str, *, code: str, caution: str | None = None, column: str | None = None) -> None:
        """With a `caution`, queries that read the column, or else the table, repeat the warning."""
        notice = Notice(code=code, path=self.detected.file, message=message)
        if notice not in self.notices:
            self.notices.append(notice)
            if caution:
                self.cautions.append(Caution(code, caution, message, column))


def batched(numbered: Iterable[tuple[int, Row]]) -> Iterator[Batch]:
    remaining = iter(numbered)
    while some := list(islice(remaining, BATCH_ROWS)):
        yield Batch.of(some)


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def filled(row: Row) -> list[str]:
    """The text of the cells that are not blank."""
    return [as_text(cell).strip() for cell in row if not is_blank(cell)]


def as_text(cell: object) -> str:
    match cell:
        case None:
            return ""
        case bool():
            return "true" if cell else "false"
        case datetime() | date() | time():
            return cell.isoformat()
        case timedelta():
            minutes, rest = divmod(abs(cell), timedelta(minutes=1))
            seconds = f"{rest.seconds:02}.{rest.microseconds:06}".removesuffix(".000000")
            return f"{'-' if cell < timedelta() else ''}{minutes // 60:02}:{minutes % 60:02}:{seconds}"
    return str(cell)


def quoted(cell: object) -> str:
    """A value or a name, short enough for a message."""
    text = as_text(cell)
    return repr(text if len(text) <= 40 else text[:40] + "…")


def listed(items: Sequence[str], most: int = 10) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")

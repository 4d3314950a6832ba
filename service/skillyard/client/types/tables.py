from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from skillyard.client.types.base import Notice, Record

Parameter = str | int | float | bool | None


class ImportOptions(TypedDict, total=False):
    """Whatever is left out is detected. docs/tables.md explains each."""

    name: str
    if_exists: Literal["fail", "replace", "append"]
    sheet: str
    header_row: int
    header_rows: int
    convert: Literal["auto", "lossless"]
    totals: Literal["separate", "keep"]
    encoding: str
    delimiter: str
    quote: Literal['"', "'", "none"]
    decimal: Literal[".", ","]
    date_order: Literal["dmy", "mdy", "ymd"]
    null_values: list[str]
    types: Mapping[str, Literal["text", "integer", "real", "date"]]
    primary_key: list[str]
    indexes: Sequence[str | list[str]]
    description: str
    descriptions: Mapping[str, str]


class Column(Record, kw_only=True):
    name: str
    type: str
    description: str | None = None
    format: str | None = None
    unit: str | None = None


class Table(Record, kw_only=True):
    """`rows` is None for a view."""

    name: str
    rows: int | None
    columns: list[Column]
    description: str | None = None
    cautions: list[str] = []


class TableList(Record, kw_only=True):
    tables: list[Table]
    warnings: list[Notice] = []


class Detected(Record, kw_only=True):
    """How one table was read."""

    table: str
    file: str
    format: str
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    header_rows: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    rows_read: int = 0


class ImportedTables(TableList, kw_only=True):
    detected: list[Detected]


class DroppedTable(Record, kw_only=True):
    name: str


class Rows(Record, kw_only=True):
    """A cell is text, a number, None, or `{"base64": ...}` for a blob. `truncated` says that more rows matched."""

    columns: list[str]
    rows: list[list[Any]]
    truncated: bool
    warnings: list[Notice] = []

    def dicts(self) -> list[dict[str, Any]]:
        """Each row by its column names."""
        if len(set(self.columns)) < len(self.columns):
            raise ValueError(f"Two of the columns {self.columns} have the same name. Rename one with AS.")
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


class Csv(Record, kw_only=True):
    content: bytes
    truncated: bool
    warnings: list[Notice]

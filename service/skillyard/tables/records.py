"""The request and response types of table imports and queries."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from skillyard.notices import Notice

ColumnType = Literal["text", "integer", "real", "date"]
Convert = Literal["auto", "lossless"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
IfExists = Literal["fail", "replace", "append"]
ValueFormat = Literal["date", "datetime", "boolean", "json"]

Name = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Description = Annotated[str, Meta(max_length=2000)]


class ImportOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Whatever is left out is detected. Columns are named as in the reply, in any letter case."""

    name: Annotated[Name, Meta(description="The table's name; with several sheets, the start of each name.")] | None = (
        None
    )
    if_exists: IfExists = "fail"
    sheet: Annotated[str, Meta(description="Only this sheet, SQLite table or JSON key.")] | None = None
    header_row: Annotated[int, Meta(ge=0, le=10_000, description="Counted from 1; 0 means no header.")] | None = None
    header_rows: Annotated[int, Meta(ge=1, le=20, description="How many rows make the header.")] | None = None
    convert: Annotated[Convert, Meta(description="`lossless` converts a column only if no cell changes.")] = "auto"
    totals: (
        Annotated[Literal["separate", "keep"], Meta(description="Default: `separate`, or `keep` with `lossless`.")]
        | None
    ) = None
    encoding: str | None = None
    delimiter: Annotated[str, Meta(description="One character, or `tab`.")] | None = None
    quote: Literal['"', "'", "none"] = '"'
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    null_values: Annotated[list[str], Meta(description="Texts that mean no value, such as `n/a`.")] = []
    types: dict[str, ColumnType] = {}
    primary_key: list[str] = []
    indexes: Annotated[list[str | list[str]], Meta(description="Each a column, or a list of columns.")] = []
    description: Description | None = None
    descriptions: Annotated[dict[str, Description], Meta(description="What each column means.")] = {}


class Column(Struct, frozen=True, kw_only=True):
    """`type` is the one declared to SQLite. `format` tells how to read it: dates are ISO text, booleans 0 or 1."""

    name: str
    type: str
    description: str | None = None
    format: ValueFormat | None = None
    unit: Annotated[str, Meta(description="Such as `$` or `%`. `12%` is stored as 12.")] | None = None


class Table(Struct, frozen=True, kw_only=True):
    """`rows` is null for a view. `cautions` repeat the import's warnings that bear on queries, and hold no data."""

    name: str
    rows: int | None
    columns: list[Column]
    description: str | None = None
    source: str | None = None
    cautions: list[str] = []
    originals: Annotated[str, Meta(description="The table that holds the file's text of changed cells.")] | None = None
    rows_set_aside: Annotated[int, Meta(description="Titles, totals and footnotes, kept in `_skillyard_rows`.")] = 0


class StoredTable(Table, frozen=True, kw_only=True):
    """With what an append needs to read its file as the earlier ones were read."""

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None


class DeletedTable(Struct, frozen=True, kw_only=True):
    name: str
    object: Literal["table.deleted"] = "table.deleted"
    deleted: bool = True


class Detected(Struct, kw_only=True):
    """How one table was read. A null does not apply to the file."""

    table: str = ""
    file: str
    format: Literal["csv", "xlsx", "xlsb", "xls", "ods", "json", "jsonl", "sqlite"]
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    header_rows: int | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    rows_read: int = 0


class TableList(Struct, frozen=True, kw_only=True):
    tables: list[Table]
    warnings: list[Notice] = []


class Imported(TableList, frozen=True, kw_only=True):
    detected: list[Detected]


class Source(Struct, frozen=True, kw_only=True):
    """A stored blob to import. The caller keeps it pinned or held until the import returns."""

    name: str
    digest: str


Parameter = str | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float | bool | None


class Query(Struct, frozen=True, kw_only=True):
    sql: Annotated[str, Meta(min_length=1, max_length=1_000_000)]
    params: list[Parameter] | dict[str, Parameter] | None = None
    max_rows: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None
    timeout_ms: Annotated[int, Meta(ge=1, le=86_400_000)] | None = None


class Binary(Struct, frozen=True):
    base64: str


# Unlike lists, a million tuples are left alone by the garbage collector.
Row = tuple[str | int | float | Binary | None, ...]


class ImportPreview(Struct, frozen=True, kw_only=True):
    """What an import would make. `samples` has each table's first rows, and `existing` the names that are in use."""

    imported: Imported
    samples: dict[str, list[Row]]
    existing: list[str]


class Rows(Struct, frozen=True, kw_only=True):
    """`truncated`: more rows matched than `max_rows` or the limit on bytes let through."""

    columns: list[str]
    rows: list[Row]
    truncated: bool
    warnings: Annotated[list[Notice], Meta(description="Cautions about the columns that the statement read.")] = []

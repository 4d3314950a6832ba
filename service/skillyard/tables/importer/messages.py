"""The messages between the server and the importer process."""

from msgspec import Struct

from skillyard.notices import Notice
from skillyard.tables.importer.grid import UnreadReason
from skillyard.tables.records import Imported, ImportOptions, Row, StoredTable

OUT_OF_MEMORY, OUT_OF_SPACE = 3, 4
"""Exit statuses, for failures that may leave the importer unable to answer."""


class Input(Struct, frozen=True):
    path: str
    name: str
    source: str
    """Recorded as the `source` of its tables."""


class StagingRequest(Struct, frozen=True, kw_only=True):
    inputs: list[Input]
    options: ImportOptions
    database: str
    """The staging database to make."""
    existing: dict[str, StoredTable] = {}
    """Tables to be appended to, by name in lower case. They decide how the new values are read."""
    taken: list[str] = []
    """Names that the new tables must stay clear of, in lower case."""
    sample_rows: int = 0
    """How many rows of each table to send back."""


class Refusal(Struct, frozen=True, kw_only=True, tag=True):
    message: str
    code: str
    param: str | None = None


class Staged(Struct, frozen=True, tag=True):
    imported: Imported
    samples: dict[str, list[Row]]


Answer = Staged | Refusal


class Unread(Struct, frozen=True):
    reason: UnreadReason


Cell = str | Unread


class Sheet(Struct, frozen=True, kw_only=True):
    """The top of one sheet, for a preview. `rows` are those that are not empty, by their number in the file."""

    name: str
    header: list[str]
    rows: dict[int, list[Cell]]
    cut: bool


class Sheets(Struct, frozen=True):
    sheets: list[Sheet]
    warnings: list[Notice]

"""What the importer is asked, and what it answers."""

from msgspec import Struct

from skillyard.workspaces.tables.records import Column, Imported, ImportOptions


class Input(Struct, frozen=True):
    path: str
    name: str
    source: str
    """What its tables will say that they came from."""


class Job(Struct, frozen=True, kw_only=True):
    inputs: list[Input]
    options: ImportOptions
    database: str
    """The staging database to make."""
    existing: dict[str, list[Column]] = {}
    """Tables to be appended to, by name in lower case. Their columns decide how the new values are read."""
    taken: list[str] = []
    """Names that the new tables must stay clear of, in lower case."""


class Refusal(Struct, frozen=True, kw_only=True):
    message: str
    code: str
    param: str | None = None


class Answer(Struct, frozen=True, kw_only=True):
    imported: Imported | None = None
    refusal: Refusal | None = None

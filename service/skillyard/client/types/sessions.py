from typing import Literal

from skillyard.client.types.base import Deleted, Json, Notice, Record
from skillyard.client.types.containers import AttachedSkill
from skillyard.client.types.responses import Usage

ExportFormat = Literal["archive", "responses", "chat", "anthropic", "atif", "markdown"]


class Session(Record, kw_only=True):
    """`status` and `model` are those of its latest response. `usage` adds up every branch."""

    id: str
    key_id: str
    created_at: int
    updated_at: int
    expires_at: int | None
    head: str | None
    metadata: dict[str, str] = {}
    status: str | None = None
    title: str | None = None
    model: str | None = None
    usage: Usage | None = None


class SessionInFull(Session, kw_only=True):
    last_response_id: str | None


class ImportedSession(Record, kw_only=True):
    """A session that was not stored has no ids but its container's, and `input` holds its items."""

    id: str | None = None
    last_response_id: str | None = None
    container_id: str | None
    input: list[Json] = []
    warnings: list[Notice] = []


class Origin(Record, kw_only=True):
    """One writing of a file, with the step, the commands and the skill versions behind it."""

    digest: str
    path: str
    bytes: int
    session_id: str | None
    response_id: str | None
    time: str
    model: str | None
    step: int
    commands: list[str]
    skills: list[AttachedSkill]


class Copy(Record, kw_only=True):
    """Something that the server holds of a session. A `reason` says why an erase leaves it."""

    kind: str
    id: str
    reason: str | None = None
    held_by: list[str] = []


class Receipt(Deleted, kw_only=True):
    deleted_at: int
    erased: list[Copy]
    kept: list[Copy]

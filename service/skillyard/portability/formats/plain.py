"""The exports that are one document."""

from typing import Literal

import msgspec

from skillyard.models.protocols import anthropic, chat, responses
from skillyard.portability.formats.atif import trajectory
from skillyard.portability.formats.markdown import transcript
from skillyard.portability.record import Record
from skillyard.sessions.history import History

PlainFormat = Literal["responses", "chat", "anthropic", "atif", "markdown"]
Format = Literal["archive", "responses", "chat", "anthropic", "atif", "markdown"]

_CONVERSATIONS = {"responses": responses.conversation, "chat": chat.conversation, "anthropic": anthropic.conversation}


def render(record: Record, format: PlainFormat) -> bytes:
    """JSON is on one line, so that the exports of many sessions, end to end, are a JSON Lines file."""
    if format == "markdown":
        return transcript(record).encode()
    document = trajectory(record) if format == "atif" else _CONVERSATIONS[format](History(record.facts()).prompt())
    return msgspec.json.encode(document) + b"\n"

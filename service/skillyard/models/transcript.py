"""A history in one protocol's JSON. Every step sends all of it, so what has been written is kept for the next."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Raw, Struct

from skillyard.models.history import ANY_ID, Pairing, Placed, pair, readable
from skillyard.models.prompt import Message, ToolCall

_KEPT = 32
"""The agents of a run share a model, and each has a history of its own."""


class Dialect(Struct, frozen=True):
    """`write` gives the protocol's messages. `one_system`: it has no place for instructions among them."""

    write: Callable[[list[Placed]], Iterable[dict[str, Any]]]
    ids: re.Pattern[str] = ANY_ID
    one_system: bool = True


class _Beginning(Struct, frozen=True):
    """Messages that end with the last result of their calls, and their JSON without the list's brackets."""

    issuer: str | None
    messages: tuple[Message, ...] = ()
    pairing: Pairing = Pairing()
    json: bytes = b""


class Transcripts:
    """Serves one protocol."""

    def __init__(self) -> None:
        self._known: deque[_Beginning] = deque(maxlen=_KEPT)

    def write(self, dialect: Dialect, messages: tuple[Message, ...], issuer: str | None) -> list[Any]:
        """The protocol's messages. Those that were written before come first, all in one `Raw`."""
        known = self._take(messages, issuer)
        placed, pairing = _after(known, dialect, messages)
        if known.messages and not _begins_with_call(placed):  # Anything else might join the message before it.
            known = _Beginning(issuer)
            placed, pairing = _after(known, dialect, messages)
        written = [*([Raw(known.json)] if known.json else []), *dialect.write(placed)]
        if pairing.closed:
            self._known.append(_Beginning(issuer, messages, pairing, msgspec.json.encode(written)[1:-1]))
        return written

    def _take(self, messages: tuple[Message, ...], issuer: str | None) -> _Beginning:
        for at, known in enumerate(self._known):
            if known.issuer == issuer and messages[: len(known.messages)] == known.messages:
                del self._known[at]
                return known
        return _Beginning(issuer)


def _after(known: _Beginning, dialect: Dialect, messages: tuple[Message, ...]) -> tuple[list[Placed], Pairing]:
    parts = readable(messages[len(known.messages) :], known.issuer, one_system=dialect.one_system)
    return pair(parts, dialect.ids, known.pairing)


def _begins_with_call(placed: list[Placed]) -> bool:
    turn = takewhile(lambda each: each[0] == "assistant", placed)
    return any(isinstance(part, ToolCall) for _, part in turn)

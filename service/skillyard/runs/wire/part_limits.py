"""Counting a request's content parts before it is decoded, which for a million parts would take hundreds of MiB."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from skillyard.errors import InvalidRequest

MAX_ITEMS = 50_000
MAX_PARTS_IN_ITEM = 10_000
MAX_PARTS_IN_REQUEST = 200_000


class _Object(Struct, gc=False):
    """Any object. Its fields are skipped."""


_NoArray = _Object | str | float | bool | None
_Parts = list[_NoArray] | _NoArray


class _Item(Struct, gc=False):
    content: _Parts = None
    output: _Parts = None
    summary: _Parts = None

    def count(self) -> int:
        return sum(len(parts) for parts in (self.content, self.output, self.summary) if isinstance(parts, list))


class _Request(Struct):
    input: Annotated[list[_Item], Meta(max_length=MAX_ITEMS)] | _NoArray = None
    items: Annotated[list[_Item], Meta(max_length=MAX_ITEMS)] | _NoArray = None


def check_parts(body: bytes) -> None:
    """Raises msgspec's errors for a body that is no request."""
    if len(body) <= MAX_PARTS_IN_ITEM:
        return
    request = msgspec.json.decode(body, type=_Request)
    for name, items in (("input", request.input), ("items", request.items)):
        counts = [item.count() for item in items] if isinstance(items, list) else []
        if (most := max(counts, default=0)) > MAX_PARTS_IN_ITEM:
            raise _too_many(f"{name}[{counts.index(most)}]", most, f"An item can have {MAX_PARTS_IN_ITEM:,}")
        if sum(counts) > MAX_PARTS_IN_REQUEST:
            raise _too_many(name, sum(counts), f"A request can have {MAX_PARTS_IN_REQUEST:,}")


def _too_many(path: str, count: int, limit: str) -> InvalidRequest:
    return InvalidRequest(
        f"`{path}` has {count:,} content parts. {limit}. Join texts that follow each other.",
        code="too_many_parts",
        param=path,
    )

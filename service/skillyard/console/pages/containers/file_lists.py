"""Searching and sorting a list of files: a container's, or the project's uploads."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Struct

from skillyard.paging import Page, PageRequest

Sort = Literal["newest", "oldest", "name", "largest"]


class Listed(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    digest: str
    bytes: int
    created_at: int
    origin: str = ""


class View(Struct, frozen=True):
    """Which part of a list a page shows."""

    search: str = ""
    sort: Sort = "newest"
    after: str | None = None


_KEYS: dict[Sort, tuple[Callable[[Listed], Any], bool]] = {
    "newest": (lambda file: (file.created_at, file.id), True),
    "oldest": (lambda file: (file.created_at, file.id), False),
    "name": (lambda file: file.name.casefold(), False),
    "largest": (lambda file: file.bytes, True),
}


async def arrange(files: Iterable[Listed], view: View) -> Page[Listed]:
    """A file matches if its name has every word of the search. `files` is read in a thread."""

    def cut() -> Page[Listed]:
        words, (key, reverse) = view.search.casefold().split(), _KEYS[view.sort]
        matching = (file for file in files if all(word in file.name.casefold() for word in words))
        wanted = PageRequest(after=view.after, limit=100, order="asc")
        return Page.cut_from(sorted(matching, key=key, reverse=reverse), wanted)

    return await asyncio.to_thread(cut)

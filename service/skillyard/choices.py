"""msgspec refuses a value that is not one of a `Literal`'s, and does not say which are. This finds them."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from msgspec import inspect

_REFUSAL = re.compile(r"Invalid enum value (.*?)(?: - at `\$([^`]*)`)?", re.DOTALL)
_type_info = cache(inspect.type_info)


def list_choices(complaint: str, kind: Any, path: str | None = None) -> str:
    """A sentence to put after msgspec's `complaint` about a `kind`, or nothing if it is about something else.

    `path` is the field's, for a complaint that has lost it.
    """
    if not (refusal := _REFUSAL.fullmatch(complaint)):
        return ""
    names = re.findall(r"[^.]+", re.sub(r"\[.*?]", "", path or refusal[2] or ""))
    # Several members of a union may have such a field, and the path does not tell which was meant.
    found = list(_choices(_type_info(kind), names))
    widest = max(found, key=len, default=())
    if not widest or refusal[1] in map(repr, widest) or not all(set(each) <= set(widest) for each in found):
        return ""
    return f" Use one of: {', '.join(map(str, widest))}."


def _choices(declared: inspect.Type, names: Sequence[str]) -> Iterator[tuple[object, ...]]:
    members = list(_members(declared))
    if not names:
        yield tuple(value for one in members if isinstance(one, inspect.LiteralType) for value in one.values)
        return
    for struct in members:
        for field in struct.fields if isinstance(struct, inspect.StructType) else ():
            if field.encode_name == names[0]:
                yield from _choices(field.type, names[1:])


def _members(declared: inspect.Type) -> Iterator[inspect.Type]:
    """What a value can be, or the items of one."""
    match declared:
        case inspect.UnionType(types=types):
            for member in types:
                yield from _members(member)
        case inspect.Metadata(type=inner) | inspect.CollectionType(item_type=inner):
            yield from _members(inner)
        case _:
            yield declared

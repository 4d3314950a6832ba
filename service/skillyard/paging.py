"""Lists, a page at a time, in OpenAI's shape."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from msgspec import Struct

from skillyard.errors import InvalidRequest

if TYPE_CHECKING:
    import sqlalchemy as sa

T = TypeVar("T")
Query = TypeVar("Query", bound="sa.Select[*tuple[Any, ...]]")
Order = Literal["asc", "desc"]


class PageRequest(Struct, frozen=True, kw_only=True):
    after: str | None = None
    limit: int = 20
    order: Order = "desc"

    def narrow(self, query: Query, id_column: "sa.ColumnElement[str]") -> Query:
        """Select this page and one more row. The cursor needs no row, so a caller can delete as it pages."""
        if self.after is not None:
            query = query.where(id_column > self.after if self.order == "asc" else id_column < self.after)
        return query.order_by(id_column if self.order == "asc" else id_column.desc()).limit(self.limit + 1)


class Page(Struct, Generic[T], kw_only=True):
    object: Literal["list"] = "list"
    data: list[T]
    first_id: str | None
    last_id: str | None
    has_more: bool

    @classmethod
    def of(cls, found: Sequence[T], request: PageRequest) -> "Page[T]":
        """`found` starts at the page's first item, and goes past its last if there are more. Each has an `id`."""
        data = list(found[: request.limit])
        first, last = (_id(data[0]), _id(data[-1])) if data else (None, None)
        return cls(data=data, first_id=first, last_id=last, has_more=len(found) > request.limit)

    @classmethod
    def cut_from(cls, everything: Sequence[T], request: PageRequest) -> "Page[T]":
        """Page through a list that is in memory, oldest first."""
        ordered = everything if request.order == "asc" else everything[::-1]
        if request.after is not None:
            position = next((index for index, item in enumerate(ordered) if _id(item) == request.after), None)
            if position is None:
                raise unknown_cursor(request.after)
            ordered = ordered[position + 1 :]
        return cls.of(ordered, request)


def unknown_cursor(after: str) -> InvalidRequest:
    return InvalidRequest(f"`after` names {after!r}, which is not in this list.", code="unknown_cursor", param="after")


def _id(item: Any) -> str:
    return str(item["id"] if isinstance(item, dict) else item.id)

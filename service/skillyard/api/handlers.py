"""What a handler can ask for.

Besides these parameters, a handler's decorator takes:

    needs=Permission.X     required: what the caller's key must allow
    runs_commands=True     an SDK's automatic retry of this request must not be carried out again
    own_retries=True       the operation deals with `Idempotency-Key` and retries itself
"""

from typing import Annotated, Any, TypeAlias, TypeVar

from litestar import Request as LitestarRequest
from litestar.di import NamedDependency
from litestar.params import FromQuery, QueryParameter, SkipValidation

from skillyard.paging import Order, PageRequest
from skillyard.projects import callers
from skillyard.projects.callers import Permission

__all__ = ["Caller", "Paging", "Part", "Permission", "Request"]

T = TypeVar("T")

Part: TypeAlias = NamedDependency[SkipValidation[T]]
"""An object that the server has built, found by the parameter's name: `skills: Part[Skills]`."""

Request: TypeAlias = LitestarRequest[Any, callers.Caller, Any]
Caller: TypeAlias = Part[callers.Caller]
Paging: TypeAlias = Part[PageRequest]
"""`after`, `limit` (0 to 100, default 20) and `order` (default `desc`), for a parameter named `paging`."""


async def provide_caller(request: Request) -> callers.Caller:
    return request.auth


async def provide_paging(
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=0, le=100)] = 20,
    order: FromQuery[Order] = "desc",
) -> PageRequest:
    return PageRequest(after=after, limit=limit, order=order)

"""What a handler can ask for.

Besides these parameters, a handler's decorator takes:

    needs=Permission.X     required: what the caller's key must allow
    runs_commands=True     an SDK's automatic retry of this request must not be carried out again
    flushes_intent=True    it flushes the catalog before any effect that would outlast a crash of the machine
    own_retries=True       the operation deals with `Idempotency-Key` and retries itself

Input that a handler does not declare, as a parameter or in `body=`, gets the warning `unknown_field` (`warnings.py`).
"""

from typing import Annotated, Any, TypeAlias, TypeVar

from litestar import Request as LitestarRequest
from litestar.di import NamedDependency, Provide
from litestar.params import FromQuery, QueryParameter, SkipValidation

from skillyard.api.services import Services
from skillyard.paging import Order, PageRequest
from skillyard.projects import callers
from skillyard.projects.callers import Permission

__all__ = ["Caller", "Paging", "Permission", "Request", "Wired", "providers"]

T = TypeVar("T")

_Provided: TypeAlias = NamedDependency[SkipValidation[T]]

Request: TypeAlias = LitestarRequest[Any, callers.Caller, Any]
Wired: TypeAlias = _Provided[Services]
"""The server's objects, for a parameter named `services`."""
Caller: TypeAlias = _Provided[callers.Caller]
"""Who is asking, for a parameter named `caller`."""
Paging: TypeAlias = _Provided[PageRequest]
"""`after`, `limit` (0 to 100, default 20) and `order` (default `desc`), for a parameter named `paging`."""


def providers(services: Services) -> dict[str, Provide]:
    async def provide_services() -> Services:
        return services

    return {
        "services": Provide(provide_services, use_cache=True),
        "caller": Provide(_caller),
        "paging": Provide(_paging),
    }


async def _caller(request: Request) -> callers.Caller:
    return request.auth


async def _paging(
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=0, le=100)] = 20,
    order: FromQuery[Order] = "desc",
) -> PageRequest:
    return PageRequest(after=after, limit=limit, order=order)

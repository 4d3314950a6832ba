from datetime import date
from typing import Annotated, Literal

from litestar import Router, get
from litestar.params import QueryParameter
from msgspec import Struct

from skillyard.api.handlers import Caller, Permission, Wired
from skillyard.errors import InvalidRequest
from skillyard.projects.budget import DailyBudget
from skillyard.projects.quotas import StoredBytes
from skillyard.projects.usage import DIMENSIONS, Dimension, UsageRow


class UsageReport(Struct, kw_only=True):
    """`budget` and `storage` are as of now, whatever days the rows cover. `budget` is null if the server sets none."""

    object: Literal["list"] = "list"
    data: list[UsageRow]
    budget: DailyBudget | None
    storage: StoredBytes


@get("/", operation_id="getUsage", needs=Permission.READ)
async def get_usage(
    services: Wired,
    caller: Caller,
    group_by: Annotated[
        list[str] | None,
        QueryParameter(description="Any of `day`, `key` and `model`, repeated or with commas. Default: one total."),
    ] = None,
    since: Annotated[date | None, QueryParameter(description="The first day, as YYYY-MM-DD in UTC.")] = None,
    until: Annotated[date | None, QueryParameter(description="The last day, which is included.")] = None,
) -> UsageReport:
    """Add up the project's responses, tokens and commands, and say how much it stores.

    Unstored, failed and erased runs count too.
    """
    rows = await services.usage.rows(caller.project, _dimensions(group_by or []), since, until)
    budget, stored = await services.budgets.of(caller.project), await services.quotas.stored(caller.project)
    return UsageReport(data=rows, budget=budget, storage=stored)


def _dimensions(group_by: list[str]) -> list[Dimension]:
    names = {name.strip() for value in group_by for name in value.split(",")} - {""}
    if unknown := names.difference(DIMENSIONS):
        raise InvalidRequest(
            f"`group_by` takes day, key and model, not {min(unknown)[:100]!r}.", code="invalid_value", param="group_by"
        )
    return [name for name in DIMENSIONS if name in names]


router = Router("/usage", tags=["Usage"], route_handlers=[get_usage])

"""Which container gives up its running slot when a project needs one and none is free."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

Use = Literal["idle", "jobs", "operations"]
_LEAST_DISTURBED_FIRST = ("idle", "jobs", "operations")


class Occupant(Struct, frozen=True):
    id: str
    project: str
    use: Use
    last_active_at: float


def choose(project: str, occupants: Iterable[Occupant], held: Mapping[str, int], limit: int) -> Occupant | None:
    """`held` counts each project's slots. None if `project` has to wait."""
    own = held.get(project, 0)

    def may_take(occupant: Occupant) -> bool:
        theirs = held[occupant.project]
        match occupant.use:
            case "idle":
                return occupant.project == project or 2 * own < limit
            case "jobs":
                # With a smaller difference, the two projects would take the slot from each other in turn.
                return theirs >= own + 2
            case "operations":
                return own == 0 and theirs >= 2

    return min(
        filter(may_take, occupants),
        key=lambda each: (_LEAST_DISTURBED_FIRST.index(each.use), -held[each.project], each.last_active_at),
        default=None,
    )

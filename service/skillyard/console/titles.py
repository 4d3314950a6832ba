"""Names for things that a page has only the ids of."""

from collections.abc import Iterable
from contextlib import suppress

from skillyard.api.services import Services
from skillyard.errors import NotFound


async def session_titles(services: Services, project: str, ids: Iterable[str]) -> dict[str, str]:
    """By id. A session that is gone, or has no message yet, is left out."""
    titles = {}
    for id in set(ids):
        with suppress(NotFound):
            if title := (await services.sessions.heading(project, id)).title:
                titles[id] = title
    return titles


async def skill_name(services: Services, project: str, reference: str) -> str:
    """The reference itself if the registry does not know it, as with a digest or a deleted skill."""
    try:
        return (await services.skills.get(project, reference)).name
    except NotFound:
        return reference

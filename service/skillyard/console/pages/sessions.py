import asyncio
from datetime import date
from typing import Annotated, Any, Literal

from litestar import Response, get, post
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response import Stream
from msgspec import structs

from skillyard.api.downloads import attachment
from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.routes.sessions import Search
from skillyard.api.services import Services
from skillyard.api.uploads import body_chunks
from skillyard.console import reading
from skillyard.console.branches import branches_of
from skillyard.console.deleted import deleted_containers, deleted_skills
from skillyard.console.pages import erasing
from skillyard.console.pages.runs import recent_uploads
from skillyard.console.rendering import Page, page, redirect, url
from skillyard.console.titles import skill_name
from skillyard.errors import InvalidRequest
from skillyard.paging import PageRequest
from skillyard.portability.formats.plain import Format
from skillyard.portability.inventory import sizes_of
from skillyard.portability.timeline import steps_of
from skillyard.sessions.events import Status, branch
from skillyard.sessions.records import SessionFilter

_READ, _RUN = Permission.READ, Permission.RUN
_SESSION = "/sessions/{session_id:str}"
_STATUSES = ("in_progress", "completed", "incomplete", "failed", "cancelled")

_DAY_SECONDS = 24 * 3600

Position = Annotated[int | None, QueryParameter(ge=0)]


@get("/sessions", needs=_READ)
async def sessions_page(
    request: Request,
    services: Wired,
    skill: FromQuery[str | None] = None,
    artifact: FromQuery[str | None] = None,
    status: FromQuery[Status | Literal[""]] = "",
    search: Search = None,
    since: FromQuery[str] = "",
    until: FromQuery[str] = "",
    offset: Annotated[int, QueryParameter(ge=-1440, le=1440)] = 0,
    after: FromQuery[str | None] = None,
) -> Page:
    """`since` and `until` are days, in a time zone that is `offset` minutes ahead of UTC."""
    project = request.auth.project
    wanted = SessionFilter(
        skill=skill,
        artifact=artifact,
        status=status or None,
        search=search or None,
        since=_midnight(since, offset) if since else None,
        until=_midnight(until, offset) + _DAY_SECONDS - 1 if until else None,
    )
    found = await services.sessions.find(project, wanted, PageRequest(after=after, limit=30))
    headings = await services.sessions.headings(project, found.data)
    days = {"since": since, "until": until, "offset": offset or None}
    context = {"found": found, "headings": headings, "wanted": wanted, "days": days, "after": after}
    narrowed = await skill_name(services, project, skill) if skill else artifact
    return await page(request, "sessions/list.html", statuses=_STATUSES, narrowed=narrowed, **context)


def _midnight(day: str, offset: int) -> int:
    try:
        return (date.fromisoformat(day) - date(1970, 1, 1)).days * _DAY_SECONDS - offset * 60
    except ValueError:
        raise InvalidRequest("Give a date such as 2025-01-31.", code="invalid_request") from None


@get(_SESSION, needs=_READ)
async def session_page(
    session_id: FromPath[str],
    request: Request,
    services: Wired,
    response: FromQuery[str | None] = None,
    start: Position = None,
) -> Page:
    project = request.auth.project
    context = await _timeline(services, project, session_id, response, start)
    totals = await asyncio.to_thread(reading.totals, context["record"])
    return await page(
        request,
        "sessions/session.html",
        totals=totals,
        size=reading.WINDOW,
        response=response,
        files=await recent_uploads(services, project),
        deleted_skills=await deleted_skills(services, project, totals.skills.values()),
        deleted_containers=await deleted_containers(services, project, totals.containers),
        **context,
    )


@get(f"{_SESSION}/news", needs=_READ)
async def session_news(
    session_id: FromPath[str],
    request: Request,
    services: Wired,
    response: FromQuery[str],
    start: Position = 0,
    seen: Position = None,
) -> Page:
    """The timeline from `start`; or nothing, at little cost, while the log still has `seen` events."""
    project = request.auth.project
    running = (await services.sessions.response(project, response)).running
    if running and seen == await services.sessions.count_events(project, session_id):
        return Response(b"", status_code=204)
    return await page(
        request, "sessions/entries.html", **await _timeline(services, project, session_id, response, start)
    )


async def _timeline(
    services: Services, project: str, session_id: str, response_id: str | None, start: int | None
) -> dict[str, Any]:
    """Of the newest branch that holds this response, or else of the one where the session stands."""
    # Statuses are read first: if one says that its run is over, the log that is read next is whole.
    heading = await services.sessions.heading(project, session_id)
    responses = await services.sessions.responses(project, session_id)
    whole = await services.exports.record(project, session_id)
    # An earlier version of a file that an archive left out may be here anyway, as part of the last snapshot.
    present = await sizes_of(services.storage, project, whole.omitted)
    whole = structs.replace(whole, omitted=whole.omitted.difference(present))
    branches = await asyncio.to_thread(branches_of, whole.events, responses)
    chosen = next((one for one in branches if one.holds(response_id)), None)
    head, latest = (chosen.head, chosen.latest) if chosen else (whole.head, heading.latest)
    record = whole.up_to(head) if head else whole
    return {
        "heading": heading,
        "branches": branches,
        "latest": latest,
        "live": latest is not None and latest.running,
        "record": record,
        "window": await asyncio.to_thread(reading.window, record, start),
        "seen": len(whole.events),
    }


@get(_SESSION + "/steps/{step:int}", needs=_READ)
async def step_page(
    session_id: FromPath[str], step: FromPath[int], request: Request, services: Wired, at: FromQuery[str | None] = None
) -> Page:
    """`at` is an event on the branch that is meant."""
    heading = await services.sessions.heading(request.auth.project, session_id)
    record = await services.exports.record(request.auth.project, session_id)
    if at and all(event.id != at for event in branch(record.events, record.head)):
        record = record.up_to(at)
    prompt = await asyncio.to_thread(record.prompt_at, step)
    last = steps_of(record.events)[record.head] if record.head else 0
    return await page(request, "sessions/step.html", heading=heading, prompt=prompt, step=step, last=last, at=at)


@get(f"{_SESSION}/export", needs=_READ)
async def export_session(
    session_id: FromPath[str], request: Request, services: Wired, format: FromQuery[Format] = "archive"
) -> Stream:
    if format == "archive":
        return await attachment(services.exports.archive(request.auth.project, session_id, None), f"{session_id}.tar")
    document = await services.exports.document(request.auth.project, session_id, format, None)
    return await attachment(document, f"{session_id}.{'md' if format == 'markdown' else f'{format}.json'}")


@post("/sessions/import", needs=_RUN)
async def import_session(request: Request, services: Wired) -> Page:
    imported = await services.imports.restore(
        request.auth, body_chunks(request, services.imports.max_bytes), store=True
    )
    if imported.warnings:
        return await page(request, "sessions/imported.html", imported=imported)
    return redirect(request, url("sessions", imported.id))


routes = [sessions_page, session_page, session_news, step_page, export_session, import_session, *erasing.routes]

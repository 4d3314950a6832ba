"""Erasing a session: what will go and what will stay, and the receipt."""

import asyncio
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from litestar import get, post
from litestar.params import FromPath

from skillyard.api.handlers import Permission, Request, Wired
from skillyard.api.services import Services
from skillyard.console.forms import read_fields
from skillyard.console.rendering import Page, page
from skillyard.console.titles import session_titles
from skillyard.errors import NotFound
from skillyard.paging import PageRequest
from skillyard.portability.erasure import Copy
from skillyard.sessions.records import SessionFilter
from skillyard.sessions.workspaces import RecordedWorkspaces

_SESSION = "/sessions/{session_id:str}"
_OTHERS_NAMED = 20


@get(f"{_SESSION}/erase", needs=Permission.RUN)
async def erase_page(session_id: FromPath[str], request: Request, services: Wired) -> Page:
    project = request.auth.project
    heading = await services.sessions.heading(project, session_id)
    copies = await services.eraser.copies(project, session_id)
    has_uploads = any(copy.reason == "not_asked" for copy in copies)
    sharing = await _sessions_sharing(services, project, session_id, copies)
    return await page(
        request,
        "sessions/erase.html",
        heading=heading,
        copies=copies,
        with_files=await services.eraser.copies(project, session_id, files=True) if has_uploads else None,
        sharing=sharing,
        names=await _names(services, project, copies, sharing),
    )


@post(f"{_SESSION}/erase", status_code=200, needs=Permission.RUN, stores=False)
async def erase_session(session_id: FromPath[str], request: Request, services: Wired) -> Page:
    project, files = request.auth.project, "files" in await read_fields(request)
    names = await _names(services, project, await services.eraser.copies(project, session_id))
    receipt = await services.eraser.erase_session(project, session_id, files=files)
    download = "data:application/json;base64," + b64encode(msgspec.json.encode(receipt)).decode()
    return await page(request, "sessions/receipt.html", receipt=receipt, names=names, download=download)


@get(f"{_SESSION}/receipt", needs=Permission.READ)
async def receipt_page(session_id: FromPath[str], request: Request) -> Page:
    """The tab that erased the session fills this page from its own history."""
    return await page(request, "sessions/receipt.html", receipt=None)


async def _sessions_sharing(services: Services, project: str, session_id: str, copies: Sequence[Copy]) -> list[str]:
    """The other sessions that go on in a container that would be erased."""
    sharing: dict[str, None] = {}
    for container in (copy.id for copy in copies if copy.kind == "container" and not copy.reason):
        found = await services.sessions.find(
            project, SessionFilter(container=container), PageRequest(limit=_OTHERS_NAMED)
        )
        for other in (session.id for session in found.data if session.id != session_id):
            # An imported session names the container that it was exported from, and has one of its own.
            log = await services.sessions.events(project, other)
            state = (await asyncio.to_thread(RecordedWorkspaces, log)).of(container)
            if state and state.container_id == container and not state.foreign:
                sharing[other] = None
    return list(sharing)


async def _names(
    services: Services, project: str, copies: Sequence[Copy], sessions: Sequence[str] = ()
) -> dict[str, str]:
    """By id, for the files and containers, and for the sessions that need them."""
    names = {}
    for copy in copies:
        with suppress(NotFound):
            if copy.kind == "file":
                names[copy.id] = (await services.files.get(project, copy.id)).filename
            elif copy.kind == "container":
                names[copy.id] = (await services.workspaces.get(project, copy.id)).name
    holders = [id for copy in copies if copy.kind != "blob" for id in copy.held_by]
    return names | await session_titles(services, project, [*sessions, *holders])


routes = [erase_page, erase_session, receipt_page]

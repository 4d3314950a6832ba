from typing import Annotated

from litestar import Router, delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from litestar.response import Stream
from msgspec import Meta, Struct, structs

from skillyard.api.downloads import attachment
from skillyard.api.handlers import Caller, Paging, Permission, Request, Wired
from skillyard.api.spec import raw_body
from skillyard.api.uploads import body_chunks
from skillyard.journal.events import Event
from skillyard.paging import Page, PageRequest
from skillyard.portability.audit import Origin
from skillyard.portability.erasure import Copy, Receipt
from skillyard.portability.formats.plain import Format
from skillyard.portability.imports import Imported
from skillyard.runs.wire.response import ResponseUsage
from skillyard.sessions.events import Status
from skillyard.sessions.headings import Heading
from skillyard.sessions.records import Session, SessionFilter, StoredResponse

TAR = "application/x-tar"
MARKDOWN = "text/markdown"
JSON = "application/json"

Time = Annotated[int | None, QueryParameter(ge=0, le=2**53, description="Unix seconds; bounds `created_at`.")]
Search = Annotated[
    str | None, QueryParameter(max_length=256, description="Words that the user's messages must hold, in any case.")
]
Head = Annotated[str | None, QueryParameter(description="An event's id: export only the branch that ends there.")]
WithHistory = Annotated[
    bool, QueryParameter(description="If false, an archive has the whole log, and only the files needed to go on.")
]


class SessionSummary(Session, frozen=True, kw_only=True):
    """A session stands at `head`, the end of the turn that began last. `status` and `model` are that response's.

    `title` is the start of the first user message. `usage` adds up the model calls of every branch.
    """

    status: Status | None
    title: str | None
    model: str | None
    usage: ResponseUsage


class SessionInFull(SessionSummary, frozen=True, kw_only=True):
    """To go on with the session, give `last_response_id` as a `previous_response_id`."""

    last_response_id: str | None
    responses: list[StoredResponse]


def _summary(heading: Heading) -> SessionSummary:
    return SessionSummary(
        **structs.asdict(structs.replace(heading.session, head=heading.head)),
        status=heading.status,
        title=heading.title,
        model=heading.model,
        usage=ResponseUsage.of(heading.usage),
    )


class Retain(Struct, forbid_unknown_fields=True):
    retention_seconds: Annotated[int, Meta(ge=1, le=2**32)] | None


@get("/", operation_id="listSessions", needs=Permission.READ)
async def list_sessions(
    services: Wired,
    caller: Caller,
    paging: Paging,
    artifact: Annotated[str | None, QueryParameter(description="The digest of a file that a command wrote.")] = None,
    skill: Annotated[str | None, QueryParameter(description="A skill's id, name or digest.")] = None,
    container: FromQuery[str | None] = None,
    key: Annotated[str | None, QueryParameter(description="The id of the key that began the session.")] = None,
    since: Time = None,
    until: Time = None,
    status: Annotated[Status | None, QueryParameter(description="The status of the latest response.")] = None,
    search: Search = None,
) -> Page[SessionSummary]:
    """List stored sessions and conversations."""
    wanted = SessionFilter(
        artifact=artifact,
        skill=skill,
        container=container,
        key_id=key,
        since=since,
        until=until,
        status=status,
        search=search,
    )
    found = await services.sessions.find(caller.project, wanted, paging)
    rows = [_summary(heading) for heading in await services.sessions.headings(caller.project, found.data)]
    return Page(data=rows, first_id=found.first_id, last_id=found.last_id, has_more=found.has_more)


@get("/{session_id:str}", operation_id="getSession", needs=Permission.READ)
async def get_session(session_id: FromPath[str], services: Wired, caller: Caller) -> SessionInFull:
    """Describe a session and its responses."""
    heading = await services.sessions.heading(caller.project, session_id)
    return SessionInFull(
        **structs.asdict(_summary(heading)),
        last_response_id=heading.latest.id if heading.latest else None,
        responses=await services.sessions.responses(caller.project, session_id),
    )


@post("/{session_id:str}", operation_id="retainSession", status_code=200, needs=Permission.RUN)
async def retain_session(
    session_id: FromPath[str], data: JSONBody[Retain], services: Wired, caller: Caller
) -> SessionSummary:
    """Have a session erased this long after its last change, or with null, never."""
    await services.sessions.retain(caller.project, session_id, data.retention_seconds)
    return _summary(await services.sessions.heading(caller.project, session_id))


@get("/{session_id:str}/events", operation_id="listSessionEvents", needs=Permission.READ)
async def list_events(session_id: FromPath[str], services: Wired, caller: Caller, paging: Paging) -> Page[Event]:
    """List all that the model saw and did, on every branch."""
    return await services.sessions.page_of_events(caller.project, session_id, paging)


@get("/{session_id:str}/artifacts", operation_id="listSessionArtifacts", needs=Permission.READ)
async def list_artifacts(
    session_id: FromPath[str], services: Wired, caller: Caller, paging: Paging, digest: FromQuery[str | None] = None
) -> Page[Origin]:
    """List each writing of a file, with the step, the commands and the skill versions behind it."""
    return Page.cut_from(await services.exports.origins(caller.project, session_id, digest), paging)


@get(
    "/{session_id:str}/export",
    operation_id="exportSession",
    needs=Permission.READ,
    media_type=TAR,
    replies=raw_body(MARKDOWN) | {JSON: {"schema": {"type": "object"}}},
)
async def export_session(
    session_id: FromPath[str],
    services: Wired,
    caller: Caller,
    format: FromQuery[Format] = "archive",
    head: Head = None,
    history: WithHistory = True,
) -> Stream:
    """Download a session: as a self-contained archive, as a transcript, or in another provider's terms."""
    if format == "archive":
        return await attachment(
            services.exports.archive(caller.project, session_id, head, history=history),
            f"{session_id}.tar",
            media_type=TAR,
        )
    ending, media_type = ("md", MARKDOWN) if format == "markdown" else (f"{format}.json", JSON)
    document = await services.exports.document(caller.project, session_id, format, head)
    return await attachment(document, f"{session_id}.{ending}", media_type=media_type)


@post(
    "/import",
    operation_id="importSession",
    status_code=200,
    needs=Permission.RUN,
    body=raw_body(TAR) | raw_body("application/octet-stream"),
)
async def import_session(request: Request, services: Wired, caller: Caller, store: FromQuery[bool] = True) -> Imported:
    """Verify an archive and go on from it. With `store=false`, only its workspace and skills are restored."""
    return await services.imports.restore(caller, body_chunks(request, services.imports.max_bytes), store=store)


@get("/{session_id:str}/copies", operation_id="listSessionCopies", needs=Permission.READ)
async def list_copies(session_id: FromPath[str], services: Wired, caller: Caller) -> Page[Copy]:
    """List, on one page, all that the server holds of a session, and what an erase would leave."""
    copies = await services.eraser.copies(caller.project, session_id)
    return Page.of(copies, PageRequest(limit=len(copies)))


@delete("/{session_id:str}", operation_id="eraseSession", status_code=200, needs=Permission.RUN)
async def erase_session(
    session_id: FromPath[str],
    services: Wired,
    caller: Caller,
    with_files: Annotated[bool, QueryParameter(name="files")] = False,
) -> Receipt:
    """Erase a session at once. `files=true` also erases the uploaded files that no other session uses."""
    return await services.eraser.erase_session(caller.project, session_id, files=with_files)


router = Router(
    "/sessions",
    tags=["Sessions"],
    route_handlers=[
        list_sessions,
        get_session,
        retain_session,
        list_events,
        list_artifacts,
        export_session,
        import_session,
        list_copies,
        erase_session,
    ],
)

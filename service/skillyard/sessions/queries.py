"""Reading and writing a session inside the caller's transaction."""

import time
from collections.abc import Collection, Iterator, Sequence

import msgspec
import sqlalchemy as sa

from skillyard.errors import Conflict, NotFound
from skillyard.journal import logs
from skillyard.journal.events import Event
from skillyard.sessions import events
from skillyard.sessions.events import Body, Fact, Status, branch
from skillyard.sessions.items import InputFile, InputImage, Message
from skillyard.sessions.records import Session, StoredResponse
from skillyard.sessions.schema import mentions, responses, sessions
from skillyard.storage import refs
from skillyard.storage.catalog import serialize
from skillyard.storage.prepared import Prepared, insert_missing

HOW_TO_STORE = (
    "Responses are not stored unless you ask: send `store: true`, use a key that was made with "
    "`skillyard keys create --store-default`, or start the server with SKILLYARD_STORE_DEFAULT=true."
)

_READ_AHEAD = 256
_RUNNING = responses.c.status.in_(("queued", "in_progress"))
_ADVANCE = Prepared(sa.update(responses).where(responses.c.id == sa.bindparam("response")))
_MENTION = insert_missing(mentions)


def create(
    db: sa.Connection,
    project: str,
    id: str,
    key_id: str,
    retention_seconds: int | None,
    *,
    metadata: dict[str, str] | None = None,
    imported: bool = False,
) -> None:
    now = int(time.time())
    row = {
        "id": id,
        "ordinal": ordinal(id),
        "project": project,
        "key_id": key_id,
        "created_at": now,
        "updated_at": now,
        "retention_seconds": retention_seconds,
        "expires_at": None if retention_seconds is None else now + retention_seconds,
        "imported": imported,
        "metadata": msgspec.json.encode(metadata or {}),
    }
    db.execute(sa.insert(sessions), row)


def ordinal(id: str) -> str:
    return id.partition("_")[2]


def session(db: sa.Connection, project: str, id: str) -> Session:
    row = db.execute(sa.select(sessions).where(sessions.c.project == project, sessions.c.id == id)).first()
    if row is None:
        raise NotFound(f"No session has the id {id!r}.", code="session_not_found")
    return Session.of(row)


def conversation(db: sa.Connection, project: str, id: str) -> Session:
    row = db.execute(sa.select(sessions).where(sessions.c.project == project, sessions.c.id == id)).first()
    if row is None or not Session.of(row).is_conversation:
        raise NotFound(f"No conversation has the id {id!r}.", code="conversation_not_found")
    return Session.of(row)


def lock(db: sa.Connection, project: str, id: str) -> Session:
    """Keep the session's other writers out until the transaction ends."""
    serialize(db, f"log:{id}")
    return session(db, project, id)


def lock_idle(db: sa.Connection, project: str, id: str) -> Session:
    found = lock(db, project, id)
    require_idle(db, id)
    return found


def require_idle(db: sa.Connection, id: str) -> None:
    if running := db.scalar(sa.select(responses.c.id).where(responses.c.session_id == id, _RUNNING).limit(1)):
        raise Conflict(
            f"The response {running} is still running in {id}. Wait for it, or cancel it.", code="conversation_locked"
        )


def set_metadata(db: sa.Connection, id: str, metadata: dict[str, str]) -> None:
    db.execute(sa.update(sessions).where(sessions.c.id == id).values(metadata=msgspec.json.encode(metadata)))


def touch(db: sa.Connection, id: str, head: str | None = None) -> None:
    """Restart the retention period; with `head`, make that the event to continue from."""
    now = int(time.time())
    values = {"updated_at": now, "expires_at": sessions.c.retention_seconds + now} | ({"head": head} if head else {})
    db.execute(sa.update(sessions).where(sessions.c.id == id).values(values))


def append(db: sa.Connection, project: str, id: str, sealed: Sequence[Event], bodies: Sequence[Body]) -> None:
    logs.append(db, project, id, sealed)
    index(db, project, id, bodies)


def index(db: sa.Connection, project: str, id: str, bodies: Sequence[Body]) -> None:
    """Add refs to these events' blobs and trees, and make the session findable by what they mention."""
    blobs, trees = events.held_by(bodies)
    refs.hold(db, project, id, trees=trees, blobs=blobs)
    for body in bodies:
        if isinstance(body, events.WorkspaceOpened | events.ShellRan | events.WorkspaceClosed) and body.snapshot:
            refs.set_attributes(db, project, id, body.snapshot, body.attributes if body.attributes in trees else None)
    found = {mention for body in bodies for mention in _mentions(body)}
    rows = [{"kind": kind, "value": value, "session_id": id} for kind, value in found if _indexable(value)]
    _MENTION.run_each(db, rows)


def _indexable(value: str | None) -> bool:
    return value is not None and len(value) <= 256 and "\0" not in value


def _mentions(body: Body) -> Iterator[tuple[str, str | None]]:
    if item := events.item_of(body):
        yield "item", item.id
        if isinstance(item, Message):
            yield from (("file", part.file_id) for part in item.content if isinstance(part, InputFile | InputImage))
    if isinstance(body, events.ShellRan | events.WorkspaceClosed):
        yield from (("artifact", artifact.digest) for artifact in body.artifacts)
    if isinstance(body, events.WorkspaceOpened | events.SessionImported):
        yield "container", body.container_id
    if isinstance(body, events.WorkspaceOpened):
        yield from (("file", file.file_id) for file in body.files)
    if isinstance(body, events.WorkspaceOpened | events.WorkspaceClosed):
        for skill in body.skills:
            yield from (("skill", value) for value in (skill.skill_id, skill.name, skill.digest))


def response(db: sa.Connection, project: str, id: str) -> StoredResponse | None:
    row = db.execute(sa.select(responses).where(responses.c.project == project, responses.c.id == id)).first()
    return None if row is None else StoredResponse.of(row)


def require_response(db: sa.Connection, project: str, id: str) -> StoredResponse:
    if (stored := response(db, project, id)) is None:
        raise NotFound(f"No stored response has the id {id!r}. {HOW_TO_STORE}", code="response_not_found")
    return stored


def remove_response(db: sa.Connection, id: str) -> None:
    db.execute(sa.delete(responses).where(responses.c.id == id))


def responses_of(db: sa.Connection, id: str) -> list[StoredResponse]:
    query = sa.select(responses).where(responses.c.session_id == id).order_by(responses.c.id)
    return [StoredResponse.of(row) for row in db.execute(query)]


def add_response(db: sa.Connection, project: str, stored: StoredResponse) -> None:
    db.execute(sa.insert(responses), msgspec.structs.asdict(stored) | {"project": project})


def advance(db: sa.Connection, id: str, response_id: str, head: str, status: Status) -> None:
    """A response that fails or is cancelled stays a side branch: its session does not continue from it."""
    _ADVANCE.run(db, {"response": response_id, "head": head, "status": status})
    if status != "in_progress":
        touch(db, id, head if status in ("completed", "incomplete") else None)


def history(db: sa.Connection, project: str, id: str, head: str | None) -> list[Fact]:
    return [Fact.of(event) for event in branch(logs.read(db, project, id), head)]


def events_of(db: sa.Connection, project: str, stored: StoredResponse) -> list[Event]:
    """Reads only the part of the log that holds the response, however long the session is."""
    first = logs.get(db, project, stored.session_id, stored.first_event)
    span = page = [first] if first else []
    while page and all(event.id != stored.head for event in page):
        page = logs.read(db, project, stored.session_id, after=page[-1].id, limit=_READ_AHEAD)
        span = span + page
    return branch(span, stored.head)


def erase(db: sa.Connection, project: str, id: str, event_ids: Collection[str]) -> None:
    """Replace the events with tombstones, and release the refs that no other event needs."""
    logs.erase_bodies(db, project, id, event_ids)
    refs.release(db, project, id)
    db.execute(sa.delete(mentions).where(mentions.c.session_id == id))
    bodies = (Fact.of(event).body for event in logs.read(db, project, id))
    index(db, project, id, [body for body in bodies if body is not None])


def remove(db: sa.Connection, project: str, id: str) -> int:
    """Delete the session's rows, refs and log, and count its events. A run in it stops at its next write."""
    lock(db, project, id)
    db.execute(sa.delete(sessions).where(sessions.c.id == id))
    refs.release(db, project, id)
    return logs.delete(db, project, id)

# Generated from ../aio/sessions.py by `./run client`. Do not edit.
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from pathlib import Path

from skillyard.client import disk
from skillyard.client.disk import StrPath
from skillyard.client.sync.transport import Resource
from skillyard.client.types.base import Event
from skillyard.client.types.sessions import (
    Copy,
    ExportFormat,
    ImportedSession,
    Origin,
    Receipt,
    Session,
    SessionInFull,
)
from skillyard.client.wire import Upload, route
from skillyard.errors import InvalidRequest


class Sessions(Resource):
    def list(
        self,
        *,
        status: str | None = None,
        search: str | None = None,
        artifact: str | None = None,
        skill: str | None = None,
        container: str | None = None,
        key: str | None = None,
        since: int | None = None,
        until: int | None = None,
    ) -> Iterator[Session]:
        """The stored sessions that match every filter, newest first. `since` and `until` are Unix seconds."""
        return self._http.pages(
            Session,
            "/sessions",
            status=status,
            search=search,
            artifact=artifact,
            skill=skill,
            container=container,
            key=key,
            since=since,
            until=until,
        )

    def get(self, session_id: str) -> SessionInFull:
        return self._http.get(SessionInFull, route("sessions", session_id))

    def events(self, session_id: str) -> Iterator[Event]:
        """All that the model saw and did, on every branch, oldest first."""
        return self._http.pages(Event, route("sessions", session_id, "events"), order="asc")

    def artifacts(self, session_id: str, *, digest: str | None = None) -> Iterator[Origin]:
        """Each writing of a file, oldest first."""
        return self._http.pages(Origin, route("sessions", session_id, "artifacts"), order="asc", digest=digest)

    def export(
        self,
        session_id: str,
        target: StrPath,
        *,
        format: ExportFormat = "archive",
        head: str | None = None,
        history: bool = True,
    ) -> Path:
        """Save a session as the file `target`. With `head`, only the branch that ends at that event.

        Without `history`, an archive has the whole log, and only the files needed to go on.
        """
        if disk.is_folder(target):
            message = f"{target} names a folder. Give a file's name, such as session.tar."
            raise InvalidRequest(message, code="invalid_filename")
        return self._http.save(
            self.stream_export(session_id, format=format, head=head, history=history), disk.path_of(target)
        )

    def stream_export(
        self, session_id: str, *, format: ExportFormat = "archive", head: str | None = None, history: bool = True
    ) -> Generator[bytes]:
        return self._http.chunks(route("sessions", session_id, "export"), format=format, head=head, history=history)

    def import_(self, archive: StrPath | Callable[[], Iterable[bytes]], *, store: bool = True) -> ImportedSession:
        """Have the server verify an archive, and go on from it. Without `store`, only its container is restored.

        `archive` is a tar file's path, or a function that yields its bytes.
        """
        if not callable(archive):
            if disk.path_of(archive).is_dir():
                message = f"{archive} is a folder. Make a tar file of it with `skillyard sessions export`."
                raise InvalidRequest(message, code="invalid_archive")
            archive = partial(disk.chunks_of, disk.path_of(archive))
        upload = Upload({"content-type": "application/x-tar"}, archive)
        return self._http.post(ImportedSession, "/sessions/import", upload, store=store)

    def retain(self, session_id: str, seconds: int | None) -> Session:
        """Have it erased this long after its last change, or with None, never."""
        return self._http.post(Session, route("sessions", session_id), {"retention_seconds": seconds})

    def copies(self, session_id: str) -> Iterator[Copy]:
        """All that the server holds of it, and what an erase would leave."""
        return self._http.pages(Copy, route("sessions", session_id, "copies"), limit=None)

    def delete(self, session_id: str, *, files: bool = False) -> Receipt:
        """Erase it at once. `files` also erases the uploads that no other session uses."""
        return self._http.delete(Receipt, route("sessions", session_id), files=files)

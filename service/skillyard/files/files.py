"""Files: a name and a purpose for a blob."""

import time
from collections.abc import AsyncIterable
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from msgspec import Struct

from skillyard.errors import InvalidRequest, NotFound
from skillyard.files.schema import files
from skillyard.files.settings import FileSettings
from skillyard.ids import new_id
from skillyard.paging import Page, PageRequest
from skillyard.projects import erasures
from skillyard.storage import refs
from skillyard.storage.storage import Storage

Purpose = Literal["assistants", "batch", "fine-tune", "vision", "user_data", "evals"]

MAX_NAME_BYTES = 1024


class File(Struct, frozen=True, kw_only=True):
    id: str
    object: Literal["file"] = "file"
    bytes: int
    created_at: int
    expires_at: int | None
    filename: str
    purpose: Purpose
    status: Literal["processed"] = "processed"
    digest: str
    executable: bool


class Files:
    def __init__(self, storage: Storage, settings: FileSettings) -> None:
        self.max_bytes = settings.max_file_bytes
        self._storage = storage
        self._catalog = storage.catalog

    async def create(
        self,
        project: str,
        filename: str,
        content: bytes | Path | AsyncIterable[bytes],
        purpose: Purpose = "user_data",
        lifetime: int | None = None,
        *,
        executable: bool = False,
    ) -> File:
        if not 0 < len(filename.encode()) <= MAX_NAME_BYTES or "\0" in filename:
            raise InvalidRequest(
                f"A file needs a name of 1 to {MAX_NAME_BYTES} bytes, with no NUL.",
                code="invalid_filename",
                param="file",
            )
        async with self._storage.blobs.pinned(project) as pins:
            blob = await pins.put(content)
            now = int(time.time())
            statement = sa.insert(files).values(
                project=project,
                id=new_id("file"),
                filename=filename,
                purpose=purpose,
                digest=blob.digest,
                size=blob.size,
                created_at=now,
                expires_at=lifetime and now + lifetime,
                executable=executable,
            )

            def commit(db: sa.Connection) -> File:
                file = _file(db.execute(statement.returning(files)).one())
                refs.hold(db, project, file.id, blobs=[file.digest])
                pins.release(db)
                return file

            return await self._catalog.write(commit)

    async def get(self, project: str, file_id: str) -> File:
        row = await self._catalog.row(_unexpired(project).where(files.c.id == file_id))
        if row is None:
            raise NotFound(f"There is no file {file_id!r}.", code="file_not_found")
        return _file(row)

    async def page(self, project: str, request: PageRequest, purpose: str | None = None) -> Page[File]:
        query = _unexpired(project) if purpose is None else _unexpired(project).where(files.c.purpose == purpose)
        return Page.of([_file(row) for row in await self._catalog.rows(request.narrow(query, files.c.id))], request)

    async def delete(self, project: str, file_id: str) -> None:
        """Containers and sessions that were given the file keep their copy."""
        await self.get(project, file_id)
        await self._catalog.write(lambda db: remove(db, project, file_id))

    async def expire(self) -> None:
        query = sa.select(files.c.project, files.c.id).where(files.c.expires_at <= time.time()).limit(1000)
        if due := await self._catalog.rows(query):
            await self._catalog.write(lambda db: [remove(db, project, file_id) for project, file_id in due])


def remove(db: sa.Connection, project: str, file_id: str) -> bool:
    refs.release(db, project, file_id)
    erasures.record(db, project)
    return db.execute(sa.delete(files).where(files.c.project == project, files.c.id == file_id)).rowcount > 0


def _unexpired(project: str) -> sa.Select[*tuple[Any, ...]]:
    unexpired = files.c.expires_at.is_(None) | (files.c.expires_at > time.time())
    return sa.select(files).where(files.c.project == project, unexpired)


def _file(row: sa.Row[*tuple[Any, ...]]) -> File:
    return File(
        id=row.id,
        bytes=row.size,
        created_at=row.created_at,
        expires_at=row.expires_at,
        filename=row.filename,
        purpose=row.purpose,
        digest=row.digest,
        executable=bool(row.executable),
    )

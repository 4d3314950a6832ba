import asyncio

import sqlalchemy as sa
import structlog
from filelock import FileLock, Timeout

from skillyard.errors import Conflict, Damaged
from skillyard.files.files import Files
from skillyard.files.settings import FileSettings
from skillyard.server.assembly import Parts
from skillyard.storage.settings import StorageSettings
from skillyard.storage.storage import Storage, open_storage

log = structlog.get_logger()


async def assemble(parts: Parts) -> None:
    settings = parts.settings[StorageSettings]
    storage = parts.add("storage", parts.stack.enter_context(open_storage(settings)))
    if storage.catalog.embedded:
        _claim_data_folder(parts, storage)
    parts.probe("catalog", lambda: storage.catalog.row(sa.select(1)))
    parts.probe("blobs", lambda: asyncio.to_thread(storage.blobs.store.ping))

    async def collect_garbage() -> None:
        for project in await storage.projects():
            try:
                if removed := await storage.collect(project):
                    log.info("collected", project=project, blobs=len(removed), bytes=sum(b.size for b in removed))
            except Damaged as error:
                log.error("collection stopped", project=project, reason=error.message)

    parts.every(settings.gc_interval_seconds, collect_garbage)
    parts.every(60, parts.add("files", Files(storage, parts.settings[FileSettings])).expire)


def _claim_data_folder(parts: Parts, storage: Storage) -> None:
    """With SQLite there is one server, so whatever an earlier one left behind can be taken over at once."""
    try:
        parts.stack.enter_context(FileLock(storage.data_dir / "server.lock", timeout=2))
    except Timeout:
        raise Conflict(
            f"Another server is using {storage.data_dir}. Stop it, or give this one its own --data-dir. "
            "Several replicas need PostgreSQL and S3.",
            code="data_folder_in_use",
        ) from None

"""Table operations, which run on the replica that holds the container."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from skillyard.errors import InvalidRequest, TooLarge
from skillyard.fairness import FairSemaphore
from skillyard.storage.folder import disk_errors
from skillyard.tables.database import Database
from skillyard.tables.importer.messages import Input, Staged, StagingRequest
from skillyard.tables.importing import run_importer
from skillyard.tables.inside.schema import DATABASE
from skillyard.tables.records import DeletedTable, Imported, ImportOptions, ImportPreview, Query, Rows, Source, Table
from skillyard.tables.settings import TableSettings
from skillyard.workspaces.calls import Emit
from skillyard.workspaces.live import LiveContainer
from skillyard.workspaces.operations.base import Operation, Repeatable
from skillyard_workers.cancellation import uninterrupted

_SAMPLE_ROWS = 10


class ListTables(Repeatable[list[Table]], frozen=True):
    async def apply(self, live: LiveContainer, emit: Emit) -> list[Table]:
        return await Database(live.guest).tables()


class RunQuery(Repeatable[Rows], frozen=True):
    query: Query
    settings: TableSettings

    async def apply(self, live: LiveContainer, emit: Emit) -> Rows:
        return await Database(live.guest).query(
            self.query, self.settings.table_query_seconds, self.settings.table_query_bytes
        )


class DropTable(Operation[DeletedTable], frozen=True):
    name: str
    settings: TableSettings

    async def apply(self, live: LiveContainer, emit: Emit) -> DeletedTable:
        # Once the guest may have committed, the capture must follow.
        return await uninterrupted(self._drop(live))

    async def _drop(self, live: LiveContainer) -> DeletedTable:
        async with live.edit(DATABASE) as edit:
            dropped = await Database(live.guest).drop(self.name, self.settings.table_import_seconds)
            edit.log("tables.dropped", {"name": dropped.name})
        return dropped


class ImportTables(Operation[Imported], frozen=True):
    """With `path`, the one source is the file at that path, and replaces the tables of an earlier file there."""

    sources: list[Source]
    options: ImportOptions
    settings: TableSettings
    path: str | None = None

    async def apply(self, live: LiveContainer, emit: Emit) -> Imported:
        appending = self.options.if_exists == "append"
        present = await Database(live.guest).stored_tables() if appending or self.path else []
        async with _scratch(live) as folder:
            request = StagingRequest(
                inputs=await _fetch(live, self.sources, folder, self.path),
                options=self.options,
                database=str(folder / "staging.db"),
                existing={table.name.lower(): table for table in present if appending},
                taken=[table.name.lower() for table in present if self.path and table.source != self.path],
            )
            try:
                staged = (await _stage(request, self.settings)).imported
            except (InvalidRequest, TooLarge):
                if self.path and any(table.source == self.path for table in present):
                    await uninterrupted(self._merge(live, None, Imported(tables=[], detected=[])))
                raise
            # Once the guest may have committed, the capture must follow, or a crash would undo what was seen.
            return await uninterrupted(self._merge(live, Path(request.database), staged))

    async def _merge(self, live: LiveContainer, staging: Path | None, staged: Imported) -> Imported:
        if_exists = self.options.if_exists
        async with live.edit(DATABASE) as edit:
            tables = await Database(live.guest).merge(
                staging, staged.tables, if_exists, self.path, self.settings.table_import_seconds
            )
            imported = replace(staged, tables=tables) if if_exists == "append" else staged
            made = [{"name": table.name, "rows": table.rows} for table in staged.tables]
            edit.log("tables.imported", {"files": self.sources, "if_exists": if_exists, "tables": made})
        return imported


class PreviewImport(Repeatable[ImportPreview], frozen=True):
    sources: list[Source]
    options: ImportOptions
    settings: TableSettings

    async def apply(self, live: LiveContainer, emit: Emit) -> ImportPreview:
        present = {table.name.lower(): table for table in await Database(live.guest).stored_tables()}
        async with _scratch(live) as folder:
            request = StagingRequest(
                inputs=await _fetch(live, self.sources, folder),
                options=self.options,
                database=str(folder / "staging.db"),
                existing=present if self.options.if_exists == "append" else {},
                sample_rows=_SAMPLE_ROWS,
            )
            staged = await _stage(request, self.settings)
        existing = [table.name for table in staged.imported.tables if table.name.lower() in present]
        return ImportPreview(imported=staged.imported, samples=staged.samples, existing=existing)


async def _fetch(live: LiveContainer, sources: list[Source], folder: Path, origin: str | None = None) -> list[Input]:
    """Copies the sources into `folder`. Their tables will record `origin`, or else the source's name."""
    inputs = []
    for number, source in enumerate(sources):
        with disk_errors(), (path := folder / str(number)).open("wb") as file:
            async for chunk in live.storage.blobs.stream(live.project, source.digest):
                await asyncio.to_thread(file.write, chunk)
        inputs.append(Input(str(path), source.name, origin or source.name))
    return inputs


async def _stage(request: StagingRequest, settings: TableSettings) -> Staged:
    async with _import_slots(asyncio.get_running_loop(), settings.table_import_concurrency).slot():
        return await run_importer(request, settings)


@cache
def _import_slots(loop: asyncio.AbstractEventLoop, concurrency: int) -> FairSemaphore:
    return FairSemaphore(concurrency)


@asynccontextmanager
async def _scratch(live: LiveContainer) -> AsyncIterator[Path]:
    with disk_errors():
        folder = Path(tempfile.mkdtemp(prefix="import-", dir=live.storage.scratch))
    try:
        yield folder
    finally:
        with suppress(OSError):
            await asyncio.to_thread(shutil.rmtree, folder)

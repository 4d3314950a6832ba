"""Import, list and query the tables of any workspace."""

import asyncio
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from skillyard.errors import Conflict, InvalidRequest, TooLarge
from skillyard.notices import Notice
from skillyard.tables.inside.schema import DATABASE
from skillyard.tables.map import render_map
from skillyard.tables.operations import DropTable, ImportTables, ListTables, PreviewImport, RunQuery
from skillyard.tables.records import DeletedTable, Imported, ImportOptions, ImportPreview, Query, Rows, Source, Table
from skillyard.tables.settings import TableSettings
from skillyard.workspaces.listing import shallow_first
from skillyard.workspaces.records import Placed
from skillyard.workspaces.workspace import Workspace
from skillyard_workers.guest.layout import DATA

_TABULAR = {".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".json", ".jsonl", ".ndjson"}
_TABULAR |= {".db", ".sqlite", ".sqlite3"}
_DATABASE_PATH = f"{DATA}/{DATABASE}"
_NOT_IMPORTED = "table_not_imported"
# A repository can hold thousands of JSON files, and each import starts a process.
_MAX_FROM_FOLDER = 50


class Tables:
    def __init__(self, settings: TableSettings) -> None:
        self.settings = settings

    async def import_files(self, workspace: Workspace, sources: Sequence[Source], options: ImportOptions) -> Imported:
        """All of the files' tables, or none."""
        return await workspace.perform(ImportTables(list(sources), options, self.settings))

    async def preview(self, workspace: Workspace, sources: Sequence[Source], options: ImportOptions) -> ImportPreview:
        """Reads the files as `import_files` would, and changes nothing."""
        return await workspace.perform(PreviewImport(list(sources), options, self.settings))

    async def import_placed(self, workspace: Workspace, placed: Sequence[Placed]) -> list[Notice]:
        """Imports the tabular ones among a run's files. One that cannot be imported gives a notice, not an error."""
        notices = []
        for entry in placed:
            files = entry.contents if entry.file.path.endswith("/") else [entry.file]
            due = [file for file in files if entry.outcome != "skipped" and is_tabular(file.path)]
            due.sort(key=lambda file: shallow_first(file.path))
            for file in due[:_MAX_FROM_FOLDER]:
                notices += await self._import_file(workspace, file.path, file.digest)
            if len(due) > _MAX_FROM_FOLDER:
                message = f"Only the {_MAX_FROM_FOLDER} shallowest of its {len(due)} table files were imported."
                notices.append(Notice(code=_NOT_IMPORTED, path=entry.file.path, message=message))
        return notices

    async def _import_file(self, workspace: Workspace, path: str, digest: str) -> list[Notice]:
        source = Source(name=PurePosixPath(path).name, digest=digest)
        try:
            imported = await workspace.perform(ImportTables([source], ImportOptions(), self.settings, path))
        except (InvalidRequest, TooLarge, Conflict) as error:
            return [Notice(code=_NOT_IMPORTED, path=path, message=error.message)]
        return [replace(notice, path=path) for notice in imported.warnings]

    async def describe(self, workspace: Workspace) -> list[Table]:
        """Every table and view, whether an import or a command made it."""
        return await workspace.perform(ListTables())

    async def drop(self, workspace: Workspace, name: str) -> DeletedTable:
        """A table or a view, with its originals and cautions."""
        return await workspace.perform(DropTable(name, self.settings))

    async def query(self, workspace: Workspace, query: Query) -> Rows:
        return await workspace.perform(RunQuery(query, self.settings))

    async def map(self, workspace: Workspace, notices: Sequence[Notice] = (), *, budget: int | None = None) -> str:
        """The files and tables, for a model, in at most `budget` characters. Empty for an empty workspace."""
        files = await workspace.files()
        if not files:
            return ""
        problems = {notice.path: notice.message for notice in notices if notice.code == _NOT_IMPORTED and notice.path}
        tables = []
        if any(file.path == _DATABASE_PATH for file in files):
            try:
                tables = await self.describe(workspace)
            except (InvalidRequest, TooLarge, Conflict) as error:
                problems[_DATABASE_PATH] = error.message
        return await asyncio.to_thread(
            render_map, files, tables, problems, budget or self.settings.workspace_map_characters
        )


def is_tabular(path: str) -> bool:
    return PurePosixPath(path).suffix.lower() in _TABULAR and path != _DATABASE_PATH

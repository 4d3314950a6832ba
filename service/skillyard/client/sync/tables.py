# Generated from ../aio/tables.py by `./run client`. Do not edit.
import operator
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Unpack

import msgspec

from skillyard.client.disk import StrPath, path_of
from skillyard.client.sync.transport import Resource, Transport
from skillyard.client.types.base import Json, Notice
from skillyard.client.types.tables import (
    Csv,
    DroppedTable,
    ImportedTables,
    ImportOptions,
    Parameter,
    Rows,
    Table,
    TableList,
)
from skillyard.client.wire import FilePart, form, given, milliseconds, route

Parameters = Sequence[Parameter] | Mapping[str, Parameter]


class Tables(Resource):
    """The database of one container."""

    def __init__(self, http: Transport, container_path: str) -> None:
        super().__init__(http)
        self._path = container_path

    def import_(self, *files: StrPath | FilePart, **options: Unpack[ImportOptions]) -> ImportedTables:
        """Import spreadsheets, JSON or SQLite files, all or nothing. Each is a path, or a name and its content."""
        with ExitStack() as stack:
            parts = []
            for file in files:
                if not isinstance(file, tuple):
                    file = path_of(file).name, stack.enter_context(path_of(file).open("rb"))
                parts.append(file)
            upload = operator.call(form, "file", parts, options)
            return self._http.post(ImportedTables, f"{self._path}/tables", upload)

    def query(
        self, sql: str, params: Parameters | None = None, *, max_rows: int | None = None, timeout: float | None = None
    ) -> Rows:
        """Run one read-only statement. `params` are the values of its `?` or `:name` places."""
        return self._http.post(Rows, f"{self._path}/query", _query(sql, params, max_rows, timeout))

    def query_csv(
        self, sql: str, params: Parameters | None = None, *, max_rows: int | None = None, timeout: float | None = None
    ) -> Csv:
        """The same, as a CSV file that is safe to open in a spreadsheet."""
        body = _query(sql, params, max_rows, timeout)
        reply = self._http.send("POST", f"{self._path}/query", body, {"format": "csv"})
        warnings = msgspec.json.decode(reply.headers.get("x-warnings", "[]"), type=list[Notice])
        return Csv(content=reply.content, truncated=reply.headers["x-truncated"] == "true", warnings=warnings)

    def list(self) -> Sequence[Table]:
        return (self._http.get(TableList, f"{self._path}/tables")).tables

    def drop(self, name: str) -> DroppedTable:
        return self._http.delete(DroppedTable, self._path + route("tables", name))


def _query(sql: str, params: Parameters | None, max_rows: int | None, timeout: float | None) -> Json:
    return given(sql=sql, params=params or None, max_rows=max_rows, timeout_ms=milliseconds(timeout))

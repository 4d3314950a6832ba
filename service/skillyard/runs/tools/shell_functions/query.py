"""`query`: one SQL statement that can only read the workspace's tables."""

from msgspec import Struct

from skillyard.models import prompt
from skillyard.runs.loop.tool import BadCall, arguments_of
from skillyard.runs.tools.shell_arguments import quote
from skillyard.runs.tools.shell_functions.base import Contents, ModelLimits, ShellFunction
from skillyard.sessions.items import FunctionCall, ShellAction
from skillyard.tables.inside.query_command import DEFAULT_BYTES, DEFAULT_SECONDS
from skillyard.tables.inside.schema import DATABASE
from skillyard.tables.settings import TableSettings
from skillyard.workspaces.calls import DEFAULT_TIMEOUT_MS
from skillyard_workers.guest.layout import DATA

_GRACE_MS = 5000


class _Arguments(Struct, frozen=True):
    sql: str = ""
    query: str = ""
    """Models often name the argument after the function."""


class Query(ShellFunction):
    name = "query"

    def __init__(self, settings: TableSettings) -> None:
        self._seconds = settings.table_query_seconds

    def definition(self, contents: Contents, limits: ModelLimits) -> prompt.Tool | None:
        if f"{DATA}/{DATABASE}" not in contents.paths:
            return None
        description = "Run one SQLite SELECT statement on the workspace's tables, and get the rows."
        return self._define(description, sql={"type": "string"})

    def action(self, call: FunctionCall, contents: Contents, limits: ModelLimits) -> ShellAction:
        arguments = arguments_of(call, _Arguments)
        if not (sql := (arguments.sql or arguments.query).strip()):
            raise BadCall('The call has no `sql`. Call it again, like this: {"sql": "SELECT count(*) FROM my_table"}')
        words = ["query-tables"]
        if self._seconds != DEFAULT_SECONDS:
            words += ["--seconds", str(self._seconds)]
        if limits.max_bytes < DEFAULT_BYTES:
            words += ["--max-bytes", str(limits.max_bytes)]
        if sql.startswith("-"):
            words.append("--")  # An SQL comment would be taken for an option.
        timeout_ms = self._seconds * 1000 + _GRACE_MS
        return ShellAction(
            commands=[" ".join([*words, quote(sql)])],
            timeout_ms=timeout_ms if timeout_ms > DEFAULT_TIMEOUT_MS else None,
        )

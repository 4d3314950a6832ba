"""The map of a workspace that a model is given: its files and the shape of its tables, never their data."""

import json
import re
from collections.abc import Mapping, Sequence

from skillyard.tables.inside.originals import SET_ASIDE, table_name
from skillyard.tables.inside.schema import DATABASE
from skillyard.tables.records import Column, Table
from skillyard.workspaces.records import ContainerFile
from skillyard_workers.guest.layout import DATA

_FORMATS = {"date": "ISO date", "datetime": "ISO date and time", "boolean": "0 or 1", "json": "JSON"}
_HOW_TO_QUERY = (
    f"Tables in {DATA}/{DATABASE} (SQLite). Query them instead of reading the files that they came from: "
    'query-tables "SELECT ..."'
)
# It gives no name to copy, because small models then calculate with that table's text.
_ORIGINALS = (
    f"  Converted cells as the file wrote them: put {table_name('')} before the table's name, and join on rowid"
)
# Levels of detail, tried in order: columns shown per table, and characters per description.
_DETAIL = [(2000, 300), (2000, 80), (100, 0), (40, 0), (12, 0), (0, 0)]


def render_map(
    files: Sequence[ContainerFile], tables: Sequence[Table], problems: Mapping[str, str], budget: int
) -> str:
    """`problems` says, by path, why a file gave no tables. The text is never longer than `budget`."""
    if not files and not tables:
        return ""
    by_path = sorted(files, key=lambda file: (file.path not in problems, file.path.count("/"), file.path))
    shown = sorted(by_path, key=lambda file: (file.path not in problems, file.source != "user"))
    file_lines = [_file(file, problems.get(file.path)) for file in shown[: budget // 8]]
    room = budget - len("<workspace>\n</workspace>")
    # Up to a third of the budget is reserved for files. Tables get the rest, and files get what tables do not use.
    for_tables = room - min(room // 3, len(_section(f"Files in {DATA}:", file_lines, len(files), "ls -R", room)))
    table_part = ""
    for columns, characters in _DETAIL if tables else []:
        lines = [_table(table, columns, characters) for table in tables]
        table_part = _section(_HOW_TO_QUERY, lines, len(tables), ".tables", for_tables)
        if table_part.endswith(lines[-1] + "\n"):
            break
    file_part = _section(f"Files in {DATA}:", file_lines, len(files), "ls -R", room - len(table_part))
    if file_part.count("\n") > len(files):
        # Uploads go first only in a list that is cut. A restored container cannot tell them from its other files, and
        # its map should read as the original's did.
        file_lines = [_file(file, problems.get(file.path)) for file in by_path]
        file_part = _section(f"Files in {DATA}:", file_lines, len(files), "ls -R", room - len(table_part))
    return f"<workspace>\n{file_part}{table_part}</workspace>"


def _section(heading: str, lines: list[str], total: int, command: str, room: int) -> str:
    whole = "".join(line + "\n" for line in [heading, *lines])
    if not total or (len(lines) == total and len(whole) <= room):
        return whole if total else ""
    text = heading + "\n"
    room -= len(f"- and {total} more (see {command})\n")
    for line in lines:
        if len(text) + len(line) < room:
            text += line + "\n"
            total -= 1
    return f"{text}- and {total} more (see {command})\n" if len(text) <= room else ""


def _file(file: ContainerFile, problem: str | None) -> str:
    line = f"- {_path(file.path)} ({_size(file.bytes)})"
    return f"{line}, not imported: {_prose(problem, 300)}" if problem else line


def _table(table: Table, columns: int, characters: int) -> str:
    facts = ["view" if table.rows is None else f"{table.rows:,} row{'' if table.rows == 1 else 's'}"]
    if table.source:
        facts.append(f"from {_path(table.source)}")
    lines = [f"- {_identifier(table.name)} ({', '.join(facts)})"]
    if table.description and characters:
        lines[0] += f": {_prose(table.description, characters)}"
    parts = [_column(column, characters) for column in table.columns[:columns]]
    if hidden := len(table.columns) - len(parts):
        parts.append(f"{hidden} {'more ' if parts else ''}columns (see .schema)")
    lines.append("  " + ", ".join(parts))
    if table.cautions and columns:
        lines.append("  Caution: " + _prose("; ".join(table.cautions), max(5 * characters, 160)))
    if table.originals and characters:
        lines.append(_ORIGINALS)
    if table.rows_set_aside and characters:
        lines.append(f"  Titles, totals and notes left out of the table: {table.rows_set_aside:,} in {SET_ASIDE}")
    return "\n".join(lines)


def _column(column: Column, characters: int) -> str:
    notes = [_FORMATS[column.format]] if column.format else []
    if column.unit:
        notes.append(f"in {_prose(column.unit, 20)}")
    if column.description and characters:
        notes.append(_prose(column.description, characters))
    text = f"{_identifier(column.name)} {_prose(column.type, 40)}".rstrip()
    return f"{text} ({'; '.join(notes)})" if notes else text


def _identifier(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else _escape('"' + name.replace('"', '""') + '"')


def _path(path: str) -> str:
    name = path.removeprefix(DATA + "/")
    return name if re.fullmatch(r"[\w./-]+", name) else _escape(json.dumps(name, ensure_ascii=False))


def _prose(text: str, max_length: int) -> str:
    text = " ".join(text.split())
    return _escape(text if len(text) <= max_length else text[: max_length - 1] + "…")


def _escape(text: str) -> str:
    """Names come from files and commands. None may start a line of the map, or close it."""
    printable = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return re.sub(r"<(?=\s*/|\s*workspace)", "&lt;", printable, flags=re.IGNORECASE)


def _size(count: int) -> str:
    for unit, name in ((10**9, "GB"), (10**6, "MB"), (10**3, "KB")):
        if count >= unit:
            return f"{count / unit:.1f} {name}"
    return f"{count} B"

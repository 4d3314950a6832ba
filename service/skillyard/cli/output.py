"""What commands print. Untrusted text is escaped, so it cannot move the cursor or set a title."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.progress import Progress

    from skillyard.client.types.base import Notice

# Controls but tab and line feed, bidirectional overrides, and the surrogates that stand for bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_EXIT_CODES = {404: 3, 401: 4, 403: 4, 429: 5, 502: 5, 503: 5}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Failure(click.ClickException):
    """An expected error: a message and an exit code, with no traceback."""

    def __init__(self, message: str, *, status: int = 400) -> None:
        super().__init__(plain(message))
        self.exit_code = _EXIT_CODES.get(status, 1)  # type: ignore[misc]


def plain(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str = "", *, err: bool = False, nl: bool = True, fg: str | None = None, dim: bool | None = None) -> None:
    click.secho(plain(text), err=err, nl=nl, fg=fg, dim=dim)


def warn(text: str) -> None:
    """Once for each command: a warning can come in a reply's header and in its body, and with every page."""
    context = click.get_current_context(silent=True)
    shown = context.meta.setdefault("skillyard.warnings", set()) if context else set()
    if text not in shown:
        shown.add(text)
        say(f"warning: {text}", err=True, fg="yellow")


def warn_of(notices: Iterable["Notice"]) -> None:
    for notice in notices:
        warn(notice.message)


def print_json(value: object) -> None:
    """`value` is made of JSON's types, structs, and the client's records, which are printed as the server sent them."""
    import msgspec

    from skillyard.client.types.base import Record

    def convert(struct: object) -> object:
        return struct.to_dict() if isinstance(struct, Record) else msgspec.to_builtins(struct)

    text = json.dumps(value, indent=2, ensure_ascii=False, default=convert)
    click.echo(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, optional: str | None = None) -> None:
    """One line for each row. On a terminal the last column is cut to fit; ids never are.

    The column with the header `optional` is left out while it is empty.
    """
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console

    cells = [[plain(" ".join(str("" if cell is None else cell).split())) for cell in row] for row in [headers, *rows]]
    if optional and not any(row[headers.index(optional)] for row in cells[1:]):
        cells = [[cell for cell, header in zip(row, headers, strict=True) if header != optional] for row in cells]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    room = max(20, Console().width - sum(widths[:-1]) - 2 * len(widths)) if sys.stdout.isatty() else None
    for number, (*first, last) in enumerate(cells):
        if room is not None and cell_len(last) > room:
            last = set_cell_size(last, room - 1) + "…"
        line = "  ".join([*(set_cell_size(cell, width) for cell, width in zip(first, widths, strict=False)), last])
        click.secho(line.rstrip(), bold=number == 0)


@contextmanager
def progress(*, in_bytes: bool = False) -> Iterator["Progress"]:
    """Bars on standard error, shown only on a terminal. Pass their descriptions through `plain`."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress, TextColumn

    count = DownloadColumn() if in_bytes else MofNCompleteColumn()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), count
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bars:
        yield bars


def when(seconds: float | None) -> str:
    return "" if seconds is None else datetime.fromtimestamp(seconds, UTC).astimezone().strftime("%Y-%m-%d %H:%M")


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)

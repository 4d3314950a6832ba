from __future__ import annotations

import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skillyard.cli.connection import with_client
from skillyard.cli.output import json_option, plain, print_json, print_table, progress, say, warn
from skillyard.errors import InvalidRequest

if TYPE_CHECKING:
    from skillyard import Client
    from skillyard.client.types.tables import Csv, Rows, Table


@click.group("tables")
def command() -> None:
    """Import spreadsheets into a container's database, and query it.

    CONTAINER is an id or a name.
    """


def _pairs(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in given):
        raise click.BadParameter(f"write it as {parameter.metavar}")
    return dict(pair.split("=", 1) for pair in given)


@command.command("import")
@click.argument("container")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--name", help="The table's name. Default: from the file's.")
@click.option("--if-exists", type=click.Choice(["fail", "replace", "append"]), help="Default: fail.")
@click.option("--sheet", help="Only this sheet, SQLite table or JSON key.")
@click.option("--header-row", type=int, help="Counted from 1; 0 means no header.")
@click.option("--header-rows", type=int, help="How many rows make the header.")
@click.option("--convert", type=click.Choice(["auto", "lossless"]), help="`lossless` changes no cell. Default: auto.")
@click.option("--totals", type=click.Choice(["separate", "keep"]), help="Whether to set rows of totals aside.")
@click.option("--encoding", help="Such as utf-8, cp1252 or gb18030.")
@click.option("--delimiter", help="One character, or `tab`.")
@click.option("--quote", type=click.Choice(['"', "'", "none"]), help="What cells are quoted with.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 03/04/2026.")
@click.option("--null", "null_values", multiple=True, help="A text that means no value, such as n/a.")
@click.option(
    "--type", "types", multiple=True, metavar="COLUMN=TYPE", callback=_pairs, help="text, integer, real, date."
)
@click.option("--primary-key", multiple=True, metavar="COLUMN", help="Repeat for a key of several columns.")
@click.option("--index", "indexes", multiple=True, metavar="COLUMN[,COLUMN]", help="Make an index.")
@click.option("--description", help="What the table holds. Models are told.")
@click.option("--describe", "descriptions", multiple=True, metavar="COLUMN=TEXT", callback=_pairs, help="Its meaning.")
@json_option
@with_client
def import_(client: Client, container: str, files: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Import CSV, TSV, XLSX, XLS, ODS, JSON, JSON Lines or SQLite files, all or nothing.

    Whatever the options leave out is detected.
    """
    options["indexes"] = [index.split(",") for index in options["indexes"]]
    chosen = {name: value for name, value in options.items() if value or value == 0}
    tables = client.containers.get(container).tables
    with progress(in_bytes=True) as bars, ExitStack() as stack:
        parts = [
            (path.name, stack.enter_context(bars.open(path, "rb", description=plain(f"Importing {path.name}"))))
            for path in files
        ]
        try:
            imported = tables.import_(*parts, **chosen)
        except InvalidRequest as error:
            error.message = _with_flags(error.message)
            raise
    if as_json:
        print_json(imported)
        return
    for table, detected in zip(imported.tables, imported.detected, strict=True):
        _show(table)
        facts = [f"{key.replace('_', ' ')} {value!r}" for key, value in detected.to_dict().items() if value is not None]
        say(f"read with {', '.join(facts[1:])}\n", dim=True)
    for notice in imported.warnings:
        warn(_with_flags(notice.message))


@command.command("list")
@click.argument("container")
@json_option
@with_client
def list_(client: Client, container: str, as_json: bool) -> None:
    """List a container's tables and their columns."""
    tables = client.containers.get(container).tables.list()
    if as_json:
        print_json(tables)
        return
    for table in tables:
        _show(table)
        say()
    if not tables:
        say("No tables yet. Add some with `skillyard tables import`.", err=True)


@command.command()
@click.argument("container")
@click.argument("name")
@json_option
@with_client
def drop(client: Client, container: str, name: str, as_json: bool) -> None:
    """Drop a table or a view."""
    dropped = client.containers.get(container).tables.drop(name)
    if as_json:
        print_json(dropped)
    else:
        say(f"Dropped {dropped.name}.")


@command.command()
@click.argument("container")
@click.argument("sql")
@click.option("--param", "params", multiple=True, metavar="NAME=TEXT", callback=_pairs, help="The value of :NAME.")
@click.option("--max-rows", type=click.IntRange(0), help="Default: 1000.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@with_client
def query(
    client: Client, container: str, sql: str, params: dict[str, str], max_rows: int | None, as_csv: bool, as_json: bool
) -> None:
    """Run one read-only SQL statement; `-` reads it from standard input."""
    if as_csv and as_json:
        raise click.UsageError("Choose --csv or --json.")
    tables, sql = client.containers.get(container).tables, sys.stdin.read() if sql == "-" else sql
    found: Csv | Rows
    if as_csv:
        found = tables.query_csv(sql, params, max_rows=max_rows)
        click.echo(plain(found.content.decode()) if sys.stdout.isatty() else found.content, nl=False)
    else:
        found = tables.query(sql, params, max_rows=max_rows)
        if as_json:
            print_json(found)
            return
        if found.columns:
            print_table(found.columns, found.rows)
    for notice in found.warnings:
        warn(_with_flags(notice.message))
    if found.truncated:
        warn("More rows matched. Narrow the query, or raise --max-rows.")


def _show(table: Table) -> None:
    size = "view" if table.rows is None else f"{table.rows:,} row{'' if table.rows == 1 else 's'}"
    say(f"{table.name} ({size})" + (f": {table.description}" if table.description else ""), fg="green")
    rows = [[column.name, column.type, column.format, column.unit, column.description] for column in table.columns]
    print_table(["COLUMN", "TYPE", "FORMAT", "UNIT", "DESCRIPTION"], rows, optional="UNIT")
    for caution in table.cautions:
        say(f"Caution: {_with_flags(caution)}", fg="yellow")


def _with_flags(message: str) -> str:
    """The server names an import's options as the API does, in backticks. This names their flags instead."""
    flags = {option.name: option.opts[0] for option in import_.params if isinstance(option, click.Option)}
    return re.sub(r"`(\w+)`", lambda match: flags.get(match[1], match[0]), message)

from __future__ import annotations

from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skillyard.cli.admin import on_storage, settings_options
from skillyard.cli.connection import connect, url_option
from skillyard.cli.output import json_option, print_json, print_table, say, when
from skillyard.sizes import format_size

if TYPE_CHECKING:
    from skillyard.projects.usage import Dimension
    from skillyard.server.configuration import Configuration
    from skillyard.storage.storage import Storage

_DAY = click.DateTime(["%Y-%m-%d"])
_COLUMNS = {"day": ["day"], "key": ["key", "key_name"], "model": ["model"]}
_COUNTS = ["responses", "input_tokens", "output_tokens", "commands"]


@click.command("usage")
@click.option("--by", type=click.Choice(list(_COLUMNS)), multiple=True, help="Group by this. May be repeated.")
@click.option("--since", type=_DAY, help="The first day, in UTC.")
@click.option("--until", type=_DAY, help="The last day, which is included.")
@click.option(
    "--all-projects", is_flag=True, help="Read the installation itself, as `keys` does, and list each project."
)
@json_option
@url_option
@settings_options
def command(
    by: tuple[Dimension, ...],
    since: datetime | None,
    until: datetime | None,
    all_projects: bool,
    as_json: bool,
    url: str | None,
    data_dir: str | None,
    config: Path | None,
) -> None:
    """Add up the project's responses, tokens and commands, and say how much it stores."""
    first, last = since.date() if since else None, until.date() if until else None
    if all_projects:
        from skillyard.server.configuration import load

        report = _of_all_projects(load({"data_dir": data_dir}, file=config), by, first, last)
    elif data_dir:
        raise click.UsageError("--data-dir is for --all-projects. Without that, the command asks the server.")
    else:
        with connect(url) as client:
            report = client.usage.get(group_by=by, since=first, until=last).to_dict()
    if as_json:
        print_json(report)
    else:
        groups = [column for name, columns in _COLUMNS.items() if name in by for column in columns]
        _print_report(report, ["project", *groups] if all_projects else groups)


def _of_all_projects(
    configuration: Configuration, by: tuple[Dimension, ...], since: date | None, until: date | None
) -> dict[str, Any]:
    import msgspec

    from skillyard.projects.quotas import Quotas
    from skillyard.projects.settings import ProjectSettings
    from skillyard.projects.usage import UsageReports

    async def work(storage: Storage) -> dict[str, Any]:
        reports, quotas = UsageReports(storage.catalog), Quotas(storage.blobs, configuration[ProjectSettings])
        rows = [
            {"project": project, **msgspec.to_builtins(row)}
            for project in await reports.projects()
            for row in await reports.rows(project, by, since, until)
        ]
        stored = {project: await quotas.stored(project) for project in await storage.projects()}
        return {"data": rows, "storage_by_project": msgspec.to_builtins(stored)}

    return on_storage(configuration, work)


def _print_report(report: dict[str, Any], groups: list[str]) -> None:
    print_table(
        [column.upper().replace("_", " ") for column in (*groups, *_COUNTS)],
        [[*(row[name] for name in groups), *(f"{row[name]:,}" for name in _COUNTS)] for row in report["data"]],
    )
    if budget := report.get("budget"):
        used, limit, renews = budget["used"], budget["limit"], when(budget["renews_at"])
        say(f"{used:,} of today's {limit:,} tokens are used. The budget renews at {renews}.", err=True)
    if stored := report.get("storage"):
        _print_stored("The project", stored)
    for project, stored in report.get("storage_by_project", {}).items():
        _print_stored(f"Project {project}", stored)


def _print_stored(subject: str, stored: dict[str, Any]) -> None:
    limit = f"its limit is {format_size(stored['limit'])}" if stored["limit"] else "has no limit"
    say(f"{subject} stores {format_size(stored['used'])}, and {limit}.", err=True)

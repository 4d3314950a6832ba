"""`skillyard skills sync`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skillyard.cli.connection import with_client
from skillyard.cli.output import json_option, print_json, say

if TYPE_CHECKING:
    from skillyard import Client

_NOTES = {
    "edited": "It has local edits.",
    "conflict": "Not written, because the folder has local changes. Move the folder away to get this version.",
    "kept": "The server no longer has it. The folder has local edits, so it stays, and is no longer tracked.",
    "skipped": "Not written, because an older skill has the same folder name.",
}


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--label", help="Follow this label, now and in later syncs. `default` goes back to default versions.")
@json_option
@with_client
def sync(client: Client, folder: Path, label: str | None, as_json: bool) -> None:
    """Keep DIR up to date with the project's skills, with one folder for each.

    Local edits are never overwritten or removed. It fails if one stands in the way of an update.
    """
    results = client.skills.sync(folder, label=label)
    counts = Counter(result.status for result in results)
    if as_json:
        print_json({"skills": results, "counts": counts})
    else:
        for result in results:
            if result.status != "unchanged":
                note = _NOTES.get(result.status, "")
                line = f"{result.status:<10}{result.folder}, version {result.version}. {note}"
                say(line.rstrip(), fg="yellow" if note else None)
        say((", ".join(f"{count} {status}" for status, count in counts.most_common()) or "No skills to sync") + ".")
    click.get_current_context().exit("conflict" in counts)

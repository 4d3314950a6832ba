"""The commands of `skillyard skills` for labels, history and usage."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from skillyard.cli import evaluating
from skillyard.cli.connection import with_client
from skillyard.cli.output import json_option, print_json, print_table, say, when

if TYPE_CHECKING:
    from skillyard import Client
    from skillyard.client.types.skills import Skill


@click.command()
@click.argument("skill")
@click.argument("name", metavar="LABEL")
@click.argument("version", required=False)
@click.option("--remove", is_flag=True, help="Remove the label. Its version stays.")
@evaluating.gate_options
@json_option
@with_client
def label(client: Client, skill: str, name: str, version: str | None, remove: bool, as_json: bool, **gate: Any) -> None:
    """Put LABEL, such as prod, on VERSION: the latest unless given.

    A label works wherever a version does: `skillyard run --skill NAME@prod`.
    """
    if remove and (version or any(gate.values())):
        raise click.UsageError("--remove takes only a skill and a label.")
    before = client.skills.get(skill)
    previous = before.labels.get(name)
    if remove:
        removed = client.skills.delete_label(before.id, name)
        result, message = removed.to_dict(), f"Removed {name} from version {removed.version} of {before.name}."
    else:
        version = "latest" if version is None else version
        version = evaluating.gate(client, before.id, version, previous or before.default_version, **gate)
        after = client.skills.label(before.id, name, version)
        was = f"; it was {previous}" if previous not in (None, after.labels[name]) else ""
        result, message = after.to_dict(), f"{name} of {after.name} is version {after.labels[name]}{was}."
    if as_json:
        print_json(result)
    else:
        say(message)


@click.command()
@click.argument("skill")
@click.option("--limit", type=click.IntRange(1), help="Only this many of the newest changes.")
@json_option
@with_client
def history(client: Client, skill: str, limit: int | None, as_json: bool) -> None:
    """Show who uploaded, promoted, labelled or deleted what, newest first. A deleted skill is found by its id."""
    entries = list(islice(client.skills.history(skill), limit))
    if as_json:
        print_json(entries)
    elif entries:
        rows = [
            [
                *(when(each.created_at), each.key_name or each.created_by, each.action.replace("_", " ")),
                f"{each.previous_version} -> {each.version}" if each.previous_version else each.version,
                " ".join(filter(None, [each.label, each.source, each.revision, each.note])),
            ]
            for each in entries
        ]
        print_table(["WHEN", "KEY", "CHANGE", "VERSION", "DETAILS"], rows)
    else:
        say("No changes are on record: the skill was stored before the server kept a history.", err=True)


@click.command()
@click.argument("skill")
@json_option
@with_client
def usage(client: Client, skill: str, as_json: bool) -> None:
    """Count, for each version, the runs that attached it, those that opened it, and its commands."""
    found = client.skills.get(skill)
    counts = list(client.skills.usage(found.id))
    if as_json:
        print_json(counts)
        return
    print_table(
        ["VERSION", "ATTACHED", "OPENED", "COMMANDS", "FAILED"],
        [[marked(found, one.version), one.attached, one.opened, one.commands, one.failed_commands] for one in counts],
    )


def marked(skill: Skill, version: str) -> str:
    """Such as `2 (default, prod)`."""
    names = [name for name, number in {"default": skill.default_version, **skill.labels}.items() if number == version]
    return f"{version} ({', '.join(names)})" if names else version

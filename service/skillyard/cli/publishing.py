"""The commands that check and publish a folder of skills."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skillyard.cli import building
from skillyard.cli.connection import with_client
from skillyard.cli.output import json_option, print_json, progress, say
from skillyard.errors import SkillyardError

if TYPE_CHECKING:
    from skillyard import Client
    from skillyard.client.types.base import Notice
    from skillyard.client.types.skills import Dependencies, Outcome

_COLOURS = {"created": "green", "updated": "green", "collision": "red", "failed": "red"}

_top_argument = click.argument("top", metavar="[DIR]", type=click.Path(exists=True, path_type=Path), default=".")
_strict_option = click.option("--strict", is_flag=True, help="Fail a skill that breaks the Agent Skills specification.")


@click.command()
@_top_argument
@click.option("--promote", is_flag=True, help="Make each skill's published content its default version.")
@click.option("--build", is_flag=True, help="Build each skill's dependencies now, and fail if one cannot be installed.")
@click.option("--dry-run", is_flag=True, help="Report what would happen, and store nothing.")
@click.option("--source", help="Where the skills come from. Default: the git remote, without its credentials.")
@click.option("--revision", help="Default: the git commit.")
@click.option("--note", help="Default: the subject of the last commit that changed the skill.")
@click.option("--force", is_flag=True, help="Take over a skill that was published from another source.")
@_strict_option
@json_option
@with_client
def publish(client: Client, top: Path, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Create or version every skill under DIR, by its name.

    Unchanged skills are left alone, so it is safe to run again. DIR may also be one skill, or one archive.
    """
    from skillyard.client.errors import PublishFailed

    outcomes: list[Outcome] = []
    try:
        with progress() as bars, suppress(PublishFailed):
            bar = bars.add_task("Publishing")

            def advance(latest: Sequence[Outcome]) -> None:
                outcomes[:] = latest
                bars.update(bar, total=len(latest), completed=sum(each.status != "valid" for each in latest))

            client.skills.publish(top, dry_run=dry_run, on_progress=advance, **options)
    except SkillyardError:
        if done := [outcome for outcome in outcomes if outcome.status != "valid"]:
            _report(done, as_json, dry_run=dry_run)
        raise
    _report(outcomes, as_json, dry_run=dry_run)
    click.get_current_context().exit(any(outcome.failed for outcome in outcomes))


@click.command()
@_top_argument
@_strict_option
@json_option
def lint(top: Path, strict: bool, as_json: bool) -> None:
    """Check every skill under DIR as a server with the default limits would, and list what each needs."""
    from skillyard.client.packages import check_skills
    from skillyard.skills.settings import SkillSettings

    outcomes = check_skills(top, strict=strict, limits=SkillSettings())
    _report(outcomes, as_json)
    click.get_current_context().exit(any(outcome.failed for outcome in outcomes))


def _report(outcomes: list[Outcome], as_json: bool, *, dry_run: bool = False) -> None:
    counts = Counter(outcome.status for outcome in outcomes)
    if as_json:
        print_json({"skills": outcomes, "counts": counts, "dry_run": dry_run})
        return
    for outcome in outcomes:
        say(f"{outcome.status:<10}", nl=False, fg=_COLOURS.get(outcome.status))
        if outcome.version is None:
            say(outcome.path)
        else:
            note = "" if outcome.default_version == outcome.version else f" (the default is {outcome.default_version})"
            say(f"{outcome.name}, version {outcome.version}{' (now the default)' if outcome.promoted else note}")
        for line in (outcome.message or "").splitlines():
            say(f"{'':10}{line}")
        if outcome.build and outcome.build.status != "none":
            say(f"{'':10}{building.summary(outcome.build)}")
            if outcome.build.error:
                say(f"{'':10}{outcome.build.error}", fg="red")
        if outcome.status not in ("unchanged", "skipped"):
            say_dependencies(outcome.dependencies, indent=10)
            for warning in outcome.warnings:
                say(f"{'':10}{warning_line(warning)}", fg="yellow")
    summary = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    say(f"{summary}.{' This was a dry run: nothing was stored.' if dry_run else ''}")


def warning_line(notice: Notice) -> str:
    return f"warning: {notice.path}: {notice.message}" if notice.path else f"warning: {notice.message}"


def say_dependencies(dependencies: Dependencies, *, indent: int = 0) -> None:
    for kind, entries in dependencies.to_dict().items():
        if entries and kind == "unknown":
            say(f"{' ' * indent}unknown, so not installed: {', '.join(entries)}", fg="yellow")
        elif entries:
            say(f"{' ' * indent}needs ({kind}): {', '.join(entries)}")

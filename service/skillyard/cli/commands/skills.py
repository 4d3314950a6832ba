from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skillyard.cli import building, evaluating, publishing, releases, syncing
from skillyard.cli.connection import with_client
from skillyard.cli.output import Failure, json_option, print_json, print_table, say, size, warn_of, when

if TYPE_CHECKING:
    from skillyard import Client

_PATCH_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

_version_option = click.option(
    "--version", default="default", help='A number, a label, a digest or "latest". Default: the default one.'
)


@click.group("skills")
def command() -> None:
    """Publish, inspect and fetch skills.

    SKILL is a name or an id.
    """


command.add_command(evaluating.eval_command)
command.add_command(evaluating.evals_command)
command.add_command(publishing.publish)
command.add_command(publishing.lint)
command.add_command(releases.label)
command.add_command(releases.history)
command.add_command(releases.usage)
command.add_command(syncing.sync)


@command.command("build")
@click.argument("skill")
@_version_option
@click.option("--python", metavar="REQUIREMENT", multiple=True, help="Add or correct a package; `!name` removes one.")
@click.option("--npm", metavar="PACKAGE", multiple=True, help="The same for npm.")
@click.option("--rebuild", is_flag=True, help="Resolve again, and replace the lock.")
@json_option
@with_client
def build_(
    client: Client,
    skill: str,
    version: str,
    python: tuple[str, ...],
    npm: tuple[str, ...],
    rebuild: bool,
    as_json: bool,
) -> None:
    """Build a version's dependencies ahead of its first load, and show the locked versions.

    --python and --npm replace the version's earlier corrections. It fails if a package cannot be installed.
    """
    built = client.skills.build(skill, version, python=python or None, npm=npm or None, rebuild=rebuild)
    if as_json:
        print_json(built)
    else:
        for line in (*building.pins(built), f"{skill}: {building.summary(built)}."):
            say(line)
        if built.error:
            say(built.error, fg="red")
            say(f"The log: skillyard artifacts get {built.log_digest}")
    click.get_current_context().exit(bool(built.error))


@command.command("list")
@click.option("--search", help="Only skills with all of these words in their name or description.")
@click.option("--ranked", is_flag=True, help="Match any word of --search, in SKILL.md too, and list the best first.")
@json_option
@with_client
def list_(client: Client, search: str | None, ranked: bool, as_json: bool) -> None:
    """List skills by name."""
    if ranked and not search:
        raise click.UsageError("--ranked needs --search.")
    skills = list(client.skills.list(search=search, ranked=ranked))
    if not ranked:
        skills.sort(key=lambda skill: skill.name)
    if as_json:
        print_json(skills)
    elif skills:
        rows = [
            [
                *(each.name, each.default_version, each.latest_version, each.id),
                *(",".join(f"{label}={version}" for label, version in each.labels.items()), each.description),
            ]
            for each in skills
        ]
        print_table(["NAME", "DEFAULT", "LATEST", "ID", "LABELS", "DESCRIPTION"], rows, optional="LABELS")
    else:
        say("No skill matches." if search else "No skills yet. Add some with `skillyard skills publish DIR`.", err=True)


@command.command()
@click.argument("skill")
@_version_option
@json_option
@with_client
def show(client: Client, skill: str, version: str, as_json: bool) -> None:
    """Show a skill's versions, and one version's files, dependencies and warnings."""
    found = client.skills.get(skill)
    shown = client.skills.version(found.id, version)
    versions, files = list(client.skills.versions(found.id)), list(client.skills.files(found.id, shown.version))
    if as_json:
        print_json(found.to_dict() | {"version": shown, "versions": versions, "files": files})
        return
    say(f"{shown.name}  {found.id}\n{shown.description}\n")
    origin = {"source": shown.source, "revision": shown.revision, "note": shown.note, "key": shown.created_by}
    if known := [f"{name}: {value}\n" for name, value in origin.items() if value]:
        say("".join(known))
    print_table(
        ["VERSION", "CREATED", "FILES", "SIZE", "DIGEST"],
        [
            [
                releases.marked(found, each.version),
                *(when(each.created_at), each.file_count, size(each.bytes), each.digest),
            ]
            for each in versions
        ],
    )
    say()
    print_table(
        ["SIZE", f"FILES OF VERSION {shown.version}"],
        [["link", f"{f.path} -> {f.target}"] if f.target else [size(f.bytes), f.path] for f in files],
    )
    publishing.say_dependencies(shown.dependencies)
    for warning in shown.warnings:
        say(publishing.warning_line(warning), fg="yellow")


@command.command()
@click.argument("skill")
@click.argument("target", type=click.Path(path_type=Path), required=False)
@_version_option
@json_option
@with_client
def pull(client: Client, skill: str, target: Path | None, version: str, as_json: bool) -> None:
    """Download a version and verify its digest.

    TARGET is a new or empty folder, by default of the skill's name, or a file name that ends in .zip.
    """
    from skillyard.skills.names import slug

    target = target or Path(slug(client.skills.version(skill, version).name))
    found = client.skills.pull(skill, target, version=version)
    if as_json:
        print_json(found.to_dict() | {"path": str(target)})
    else:
        say(f"Saved {found.name}, version {found.version}, to {target}.")


@command.command()
@click.argument("skill")
@click.argument("before", metavar="[FROM]", required=False)
@click.argument("to", required=False)
@json_option
@with_client
def diff(client: Client, skill: str, before: str | None, to: str | None, as_json: bool) -> None:
    """Compare two versions.

    TO is the latest unless given, and FROM the one before it. `diff SKILL default` shows what promoting would change.
    """
    found = client.skills.diff(skill, before, to)
    if as_json:
        print_json(found)
        return
    for change in found.files:
        old, new = change.before, change.after
        if old and new and old.executable != new.executable:
            say(f"{change.path}: {'now' if new.executable else 'no longer'} executable")
        elif not change.patch:
            reason = " (not text, or too large to show)" if change.patch is None else ""
            say(f"{change.path}: {change.status}{reason}")
        for line in (change.patch or "").replace("\r\n", "\\r\n").split("\n")[:-1]:
            say(line, fg=_PATCH_COLOURS.get(line[:1]))
    if not found.files:
        say(f"Versions {found.from_} and {found.to} are the same.", err=True)


@command.command()
@click.argument("skill")
@click.argument("version", default="latest")
@evaluating.gate_options
@json_option
@with_client
def promote(client: Client, skill: str, version: str, as_json: bool, **gate: Any) -> None:
    """Make VERSION the default: the latest unless given. An older one is a rollback."""
    before = client.skills.get(skill)
    version = evaluating.gate(client, before.id, version, before.default_version, **gate)
    after = client.skills.promote(before.id, version)
    warn_of(notice for notice in after.warnings if notice.code in ("name_taken", "name_taken_over"))
    if as_json:
        print_json(after)
    else:
        was = "" if before.default_version == after.default_version else f"; it was {before.default_version}"
        say(f"The default of {after.name} is version {after.default_version}{was}.")


@command.command()
@click.argument("skill")
@click.option("--version", help="Delete only this version.")
@click.option("--force", is_flag=True, help="Delete the whole skill although it has labels.")
@json_option
@with_client
def delete(client: Client, skill: str, version: str | None, force: bool, as_json: bool) -> None:
    """Delete a skill with all of its versions. Containers and sessions that use it keep their copy."""
    found = client.skills.get(skill)
    if version is not None and not version.strip("."):
        raise click.BadParameter('Give a number or "latest".', param_hint="--version")
    if version is None and found.labels and not force:
        raise Failure(
            f"{found.name} has labels: {', '.join(found.labels)}. To delete all of its versions, add --force."
        )
    one = client.skills.delete_version(found.id, version) if version else None
    deleted = one or client.skills.delete(found.id)
    if as_json:
        print_json(deleted)
    else:
        say(f"Deleted {found.name}" + (f", version {one.version}." if one else "."))

from typing import TYPE_CHECKING

import click

from skillyard.cli.admin import on_storage, with_settings
from skillyard.cli.output import json_option, print_json, print_table, say, when

if TYPE_CHECKING:
    from skillyard.projects.callers import Scope
    from skillyard.server.configuration import Configuration

_SCOPE = click.Choice(["read", "publish", "run", "admin"])


@click.group("keys")
def command() -> None:
    """Create, list and revoke API keys."""


@command.command()
@click.option("--project", default="default", show_default=True, help="The project, which is made if it is new.")
@click.option("--scope", "scopes", type=_SCOPE, multiple=True, required=True, help="What the key may do.")
@click.argument("more_scopes", type=_SCOPE, nargs=-1, metavar="[SCOPE]...")
@click.option("--name", help="A note on what the key is for.")
@json_option
@with_settings
def create(
    configuration: "Configuration",
    project: str,
    scopes: tuple["Scope", ...],
    more_scopes: tuple["Scope", ...],
    name: str | None,
    as_json: bool,
) -> None:
    """Make a key and print it. It cannot be shown again.

    `--scope publish run` and `--scope publish --scope run` mean the same.
    """
    from msgspec.structs import asdict

    from skillyard.projects.keys import Keys

    key, secret = on_storage(
        configuration, lambda storage: Keys(storage.catalog).create(project, scopes + more_scopes, name), create=True
    )
    if as_json:
        print_json(asdict(key) | {"secret": secret})
    else:
        say(secret)


@command.command("list")
@click.option("--project", help="Only this project's keys.")
@json_option
@with_settings
def list_(configuration: "Configuration", project: str | None, as_json: bool) -> None:
    """List keys, without their secrets."""
    from skillyard.projects.keys import Keys

    keys = on_storage(configuration, lambda storage: Keys(storage.catalog).list(project))
    if as_json:
        print_json(keys)
    else:
        print_table(
            ["ID", "PROJECT", "SCOPES", "CREATED", "REVOKED", "NAME"],
            [[k.id, k.project, ",".join(k.scopes), when(k.created_at), when(k.revoked_at), k.name] for k in keys],
        )


@command.command()
@click.argument("key_id")
@json_option
@with_settings
def revoke(configuration: "Configuration", key_id: str, as_json: bool) -> None:
    """Revoke a key. Every replica refuses it within a second."""
    from skillyard.projects.keys import Keys

    key = on_storage(configuration, lambda storage: Keys(storage.catalog).revoke(key_id))
    if as_json:
        print_json(key)
    else:
        say(f"Revoked {key.id} of project {key.project}.")

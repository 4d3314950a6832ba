from typing import TYPE_CHECKING

import click

from skillyard.cli.admin import on_storage, with_settings
from skillyard.cli.output import Failure, json_option, print_json, print_table, say, when

if TYPE_CHECKING:
    from skillyard.projects.callers import Scope
    from skillyard.projects.keys import Key
    from skillyard.server.configuration import Configuration
    from skillyard.storage.storage import Storage

_SCOPE = click.Choice(["read", "publish", "run", "admin"])


@click.group("keys")
def command() -> None:
    """Create, list and revoke API keys."""


@command.command()
@click.option("--project", default="default", show_default=True, help="The project, which is made if it is new.")
@click.option("--scope", "scopes", type=_SCOPE, multiple=True, required=True, help="What the key may do.")
@click.argument("more_scopes", type=_SCOPE, nargs=-1, metavar="[SCOPE]...")
@click.option("--name", help="A note on what the key is for.")
@click.option(
    "--store-default/--no-store-default",
    default=None,
    help="Whether to store this key's responses when a request leaves `store` out. By default, as the server does.",
)
@json_option
@with_settings
def create(
    configuration: "Configuration",
    project: str,
    scopes: tuple["Scope", ...],
    more_scopes: tuple["Scope", ...],
    name: str | None,
    store_default: bool | None,
    as_json: bool,
) -> None:
    """Make a key and print it. It cannot be shown again.

    `--scope publish run` and `--scope publish --scope run` mean the same.
    """
    from msgspec.structs import asdict

    from skillyard.projects.keys import Keys

    async def work(storage: "Storage") -> "tuple[Key, str]":
        return await Keys(storage.catalog).create(project, scopes + more_scopes, name, store_default=store_default)

    key, secret = on_storage(configuration, work, "create")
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
        headers = ["ID", "PROJECT", "SCOPES", "CREATED", "REVOKED", "NAME", "STORES"]
        print_table(headers, map(_row, keys), optional="STORES")


def _row(key: "Key") -> list[object]:
    stores = {True: "yes", False: "no", None: None}[key.store_default]
    return [key.id, key.project, ",".join(key.scopes), when(key.created_at), when(key.revoked_at), key.name, stores]


@command.command()
@click.argument("key_id")
@json_option
@with_settings
def revoke(configuration: "Configuration", key_id: str, as_json: bool) -> None:
    """Revoke a key, by its id or its name. Every replica refuses it within a second."""
    from skillyard.projects.keys import Keys

    async def work(storage: "Storage") -> "Key":
        keys = Keys(storage.catalog)
        known = await keys.list(None)
        ids = [key.id for key in known if key.id == key_id] or [
            key.id for key in known if key_id and key.name == key_id and key.revoked_at is None
        ]
        if len(ids) > 1:
            raise Failure(f"{len(ids)} keys are named {key_id!r}. Give an id: {', '.join(ids[:5])}.")
        return await keys.revoke(None, ids[0] if ids else key_id)

    key = on_storage(configuration, work, "write")
    if as_json:
        print_json(key)
    else:
        say(f"Revoked {key.id} of project {key.project}.")

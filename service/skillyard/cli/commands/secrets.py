from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from skillyard.cli.connection import with_client
from skillyard.cli.output import Failure, json_option, print_json, print_table, say, when
from skillyard.text import decode_strictly

if TYPE_CHECKING:
    from skillyard import Client

_MAX_INPUT = 1 << 16


@click.group("secrets")
def command() -> None:
    """Define secrets that containers use by name and never see."""


@command.command("set")
@click.argument("name")
@click.option("--domain", "domains", multiple=True, required=True, help="Where it may be sent. Repeat for several.")
@json_option
@with_client
def set_(client: Client, name: str, domains: tuple[str, ...], as_json: bool) -> None:
    """Define or replace a secret.

    The value is asked for, or read from standard input: other users can read a process's arguments.
    """
    value = click.prompt(f"Value of {name}", hide_input=True, err=True) if sys.stdin.isatty() else _piped()
    secret = client.secrets.set(name, value, domains=domains)
    if as_json:
        print_json(secret)
    else:
        say(f"{name} may be sent to {', '.join(secret.domains)}.")


@command.command("list")
@json_option
@with_client
def list_(client: Client, as_json: bool) -> None:
    """List the project's secrets, without their values."""
    secrets = list(client.secrets.list())
    if as_json:
        print_json(secrets)
    else:
        rows = [[secret.id, when(secret.updated_at), ", ".join(secret.domains)] for secret in secrets]
        print_table(["NAME", "UPDATED", "DOMAINS"], rows)


@command.command()
@click.argument("name")
@json_option
@with_client
def delete(client: Client, name: str, as_json: bool) -> None:
    """Delete a secret. Containers that use it lose it with their next request."""
    receipt = client.secrets.delete(name)
    if as_json:
        print_json(receipt)
    else:
        say(f"Deleted {name}.")


def _piped() -> str:
    content = sys.stdin.buffer.read(_MAX_INPUT)
    try:
        return decode_strictly(content)
    except UnicodeError:
        raise Failure("The value is not text. Give it as one line of UTF-8.") from None

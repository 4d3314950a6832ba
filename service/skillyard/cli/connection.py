"""Gives commands a client."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING

import click

from skillyard.cli.output import warn
from skillyard.errors import InvalidRequest
from skillyard.startup import lasting_imports

if TYPE_CHECKING:
    from skillyard import Client

url_option = click.option(
    "--url", envvar="SKILLYARD_URL", show_envvar=True, help="The server. Default: http://127.0.0.1:8420."
)


def connect(url: str | None) -> Client:
    """There is no flag for the key, since other users can read a process's arguments."""
    with lasting_imports():
        from skillyard import Client

    try:
        return Client(url, on_warning=lambda notice: warn(notice.message))
    except InvalidRequest as error:
        raise click.UsageError(error.message) from None


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--url`, and a `Client` as its first argument."""

    @url_option
    @wraps(command)
    def connected(url: str | None, **arguments: object) -> None:
        with connect(url) as client:
            command(client, **arguments)

    return connected

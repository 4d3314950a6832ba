from __future__ import annotations

from typing import TYPE_CHECKING

import click

from skillyard.cli.connection import with_client
from skillyard.cli.output import json_option, print_json, print_table, say, when

if TYPE_CHECKING:
    from skillyard import Client


@click.group("feeds")
def command() -> None:
    """Make URLs from which `npx skills` installs the project's skills."""


@command.command()
@click.option("--label", help="Serve only the versions with this label. Default: every skill's default version.")
@json_option
@with_client
def create(client: Client, label: str | None, as_json: bool) -> None:
    """Make a feed, and print its URL. Anyone who has the URL can read the feed's skills."""
    feed = client.feeds.create(label=label)
    if as_json:
        print_json(feed)
        return
    say(feed.url)
    say(f"This is {feed.id}. Its URL is not shown again. To install from it:", err=True)
    say("  DISABLE_TELEMETRY=1 npx skills add URL", err=True)
    say("Without that variable, `skills` reports the URL to its makers.", err=True)


@command.command("list")
@json_option
@with_client
def list_(client: Client, as_json: bool) -> None:
    """List the project's feeds, without their URLs."""
    feeds = list(client.feeds.list())
    if as_json:
        print_json(feeds)
    else:
        print_table(["ID", "CREATED", "LABEL"], [[feed.id, when(feed.created_at), feed.label] for feed in feeds])


@command.command()
@click.argument("feed_id")
@json_option
@with_client
def revoke(client: Client, feed_id: str, as_json: bool) -> None:
    """Revoke a feed. Its URL stops working at once."""
    receipt = client.feeds.revoke(feed_id)
    if as_json:
        print_json(receipt)
    else:
        say(f"Revoked {feed_id}.")

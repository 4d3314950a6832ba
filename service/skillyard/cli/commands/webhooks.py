from __future__ import annotations

from typing import TYPE_CHECKING

import click

from skillyard.cli.connection import with_client
from skillyard.cli.output import json_option, print_json, print_table, say, when

if TYPE_CHECKING:
    from skillyard import Client
    from skillyard.client.types.webhooks import WebhookEndpoint, WebhookEndpointWithSecret

_id_argument = click.argument("endpoint_id")


@click.group("webhooks")
def command() -> None:
    """Manage the endpoints that are told when a background response ends."""


@command.command()
@click.argument("target", metavar="URL")
@click.option("--name", default="Webhook", help="What to call it in lists.")
@click.option("--event", "events", multiple=True, help="Such as response.failed. Repeat for several. Default: all.")
@json_option
@with_client
def create(client: Client, target: str, name: str, events: tuple[str, ...], as_json: bool) -> None:
    """Add an endpoint, and print its signing secret."""
    from skillyard.client.types.webhooks import EVENT_TYPES

    _show_secret(client.webhooks.create(target, name=name, event_types=events or EVENT_TYPES), as_json)


@command.command("list")
@json_option
@with_client
def list_(client: Client, as_json: bool) -> None:
    """List the endpoints, and how the latest delivery to each went."""
    endpoints = list(client.webhooks.list())
    if as_json:
        print_json(endpoints)
    else:
        rows = [[each.id, each.name, each.url, _latest_delivery(each)] for each in endpoints]
        print_table(["ID", "NAME", "URL", "LATEST DELIVERY"], rows)


@command.command()
@_id_argument
@click.option("--to", "target", metavar="URL", help="Send events here from now on, those that are waiting too.")
@click.option("--name", help="A new name.")
@click.option("--event", "events", multiple=True, help="Replace its event types. Repeat for several.")
@json_option
@with_client
def update(
    client: Client, endpoint_id: str, target: str | None, name: str | None, events: tuple[str, ...], as_json: bool
) -> None:
    """Change an endpoint."""
    endpoint = client.webhooks.update(endpoint_id, url=target, name=name, event_types=events or None)
    if as_json:
        print_json(endpoint)
    else:
        say(f"{endpoint.name}: {endpoint.url} is sent {', '.join(endpoint.event_types)}.")


@command.command()
@_id_argument
@click.option("--keep-old", is_flag=True, help="Also sign with the old secret for 24 hours.")
@json_option
@with_client
def rotate(client: Client, endpoint_id: str, keep_old: bool, as_json: bool) -> None:
    """Give an endpoint a new signing secret, and print it."""
    _show_secret(client.webhooks.rotate_secret(endpoint_id, keep_old=keep_old), as_json)


@command.command()
@_id_argument
@click.option("--event", default="response.completed", show_default=True, help="The sample's type.")
@json_option
@with_client
def test(client: Client, endpoint_id: str, event: str, as_json: bool) -> None:
    """Send a sample event. It fails unless the endpoint answers with a 2xx status."""
    result = client.webhooks.test(endpoint_id, event)
    if as_json:
        print_json(result)
    else:
        say(f"The endpoint answered with status {result.status_code}.")
    click.get_current_context().exit(not 200 <= result.status_code < 300)


@command.command()
@_id_argument
@json_option
@with_client
def delete(client: Client, endpoint_id: str, as_json: bool) -> None:
    """Delete an endpoint, with the events that are waiting for it."""
    receipt = client.webhooks.delete(endpoint_id)
    if as_json:
        print_json(receipt)
    else:
        say(f"Deleted {endpoint_id}.")


def _show_secret(endpoint: WebhookEndpointWithSecret, as_json: bool) -> None:
    if as_json:
        print_json(endpoint)
    else:
        say(endpoint.signing_secret)
        say(f"This is the signing secret of {endpoint.id}. It is not shown again.", err=True)


def _latest_delivery(endpoint: WebhookEndpoint) -> str:
    if endpoint.last_attempt_at is None:
        return "None yet."
    return f"{when(endpoint.last_attempt_at)}: {endpoint.last_error or 'Accepted.'}"

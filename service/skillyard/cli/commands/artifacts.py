from __future__ import annotations

import shutil
import sys
import tempfile
from typing import TYPE_CHECKING

import click

from skillyard.cli.connection import with_client
from skillyard.cli.output import json_option, print_json, say, size, when

if TYPE_CHECKING:
    from skillyard import Client


@click.group("artifacts")
def command() -> None:
    """Download files by their digests, and make links to them."""


@command.command()
@click.argument("digest")
@click.option(
    "-o",
    "--out",
    "--output",
    "out",
    type=click.Path(allow_dash=True),
    help="A file, a folder, or - for standard output. Default: a file named by the digest.",
)
@json_option
@with_client
def get(client: Client, digest: str, out: str | None, as_json: bool) -> None:
    """Download an artifact. Nothing is written unless its hash is DIGEST."""
    from skillyard.client.requests import as_digest

    digest = as_digest(digest)
    if out == "-":
        with tempfile.TemporaryDirectory() as folder, client.artifacts.download(digest, folder).open("rb") as verified:
            shutil.copyfileobj(verified, sys.stdout.buffer)
        return
    target = client.artifacts.download(digest, out or ".")
    if as_json:
        print_json({"digest": digest, "path": str(target), "bytes": target.stat().st_size})
    else:
        say(f"{target} ({size(target.stat().st_size)}, hash verified)")


@command.command()
@click.argument("digest")
@click.option("--filename", help="The download's name, which also gives its content type.")
@click.option("--expires-in", type=int, metavar="SECONDS", help="Up to seven days. Default: an hour.")
@json_option
@with_client
def link(client: Client, digest: str, filename: str | None, expires_in: int | None, as_json: bool) -> None:
    """Print a URL that downloads an artifact with no key."""
    made = client.artifacts.link(digest, filename=filename, expires_in=expires_in)
    if as_json:
        print_json(made)
    else:
        say(made.url)
        say(f"It works until {when(made.expires_at)}.", err=True)

from __future__ import annotations

import shutil
import sys
import tempfile
from typing import TYPE_CHECKING

import click

from skillyard.cli.connection import with_client
from skillyard.cli.output import json_option, print_json, say, size

if TYPE_CHECKING:
    from skillyard import Client


@click.group("artifacts")
def command() -> None:
    """Download files by their digests."""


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

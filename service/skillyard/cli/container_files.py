"""The commands that list and delete a container's files. Unlike `exec`, they work for a project over its quota."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from skillyard.cli.connection import with_client
from skillyard.cli.output import json_option, print_json, print_table, say, size

if TYPE_CHECKING:
    from skillyard import Client


@click.command("list-files")
@click.argument("container")
@click.argument("folder", default="")
@json_option
@with_client
def list_files(client: Client, container: str, folder: str, as_json: bool) -> None:
    """List the files in /mnt/data, or in a FOLDER of it, at any depth, with their sizes."""
    files = sorted(client.containers.get(container).files.list(folder), key=lambda file: file.path)
    if as_json:
        print_json(files)
    else:
        print_table(["SIZE", "PATH"], ([size(file.bytes), file.path] for file in files))


@click.command("delete-files")
@click.argument("container")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--recursive", "-r", is_flag=True, help="Delete whole folders, with their caches. ~/PATH is in $HOME.")
@json_option
@with_client
def delete_files(client: Client, container: str, paths: tuple[str, ...], recursive: bool, as_json: bool) -> None:
    """Delete files from /mnt/data. It works for a project that is over its quota.

    Earlier captures still hold the files, so `prune` afterwards to free their space.
    """
    files = client.containers.get(container).files
    wanted = dict.fromkeys(paths if recursive else [files.get(path).path for path in paths])
    deleted = []
    for path in wanted:
        deleted.append(files.delete_tree(path) if recursive else files.delete(path))
        if not as_json:
            say(f"Deleted {deleted[-1].id if recursive else path}")
    if as_json:
        print_json(deleted)

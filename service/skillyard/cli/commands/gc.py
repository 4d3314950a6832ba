from typing import TYPE_CHECKING

import click

from skillyard.cli.admin import on_storage, with_settings
from skillyard.cli.output import json_option, print_json, say, size

if TYPE_CHECKING:
    from skillyard.server.configuration import Configuration
    from skillyard.storage.digests import Blob
    from skillyard.storage.storage import Storage


@click.command("gc")
@click.option("--dry-run", is_flag=True, help="Count what would be deleted, and delete nothing.")
@click.option("--reindex", is_flag=True, help="First build the collection index again, from the trees.")
@json_option
@with_settings
def command(configuration: "Configuration", dry_run: bool, reindex: bool, as_json: bool) -> None:
    """Delete the blobs that nothing names.

    Safe beside a running server, which also does this by itself.
    """

    async def collect(storage: "Storage") -> list["Blob"]:
        from skillyard.storage.gc import reset_index

        for project in await storage.projects() if reindex else ():
            await reset_index(storage.catalog, project)
        return [
            blob for project in await storage.projects() for blob in await storage.collect(project, dry_run=dry_run)
        ]

    removed = on_storage(configuration, collect)
    total = sum(blob.size for blob in removed)
    if as_json:
        print_json({"blobs": len(removed), "bytes": total, "dry_run": dry_run})
    else:
        say(f"{'Would delete' if dry_run else 'Deleted'} {len(removed):,} blobs, {size(total)}.")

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

    async def collect(storage: "Storage") -> tuple[list["Blob"], int]:
        from skillyard.storage.gc import reset_index

        for project in await storage.projects() if reindex else ():
            await reset_index(storage.catalog, project)
        removed, freed = [], 0
        for project in await storage.projects():
            before = await storage.blobs.stored_bytes(project)
            removed += await storage.collect(project, dry_run=dry_run)
            freed += max(0, before - await storage.blobs.stored_bytes(project))
        return removed, freed

    removed, freed = on_storage(configuration, collect, "read" if dry_run else "write")
    total = sum(blob.size for blob in removed)
    summary = f"{len(removed):,} blobs with {size(total)} of content"
    if as_json:
        print_json(
            {"blobs": len(removed), "bytes": total, "freed_bytes": None if dry_run else freed, "dry_run": dry_run}
        )
    elif dry_run:
        say(f"Would delete {summary}. The space freed will differ, since packs are compressed, shared and rewritten.")
    else:
        say(f"Deleted {summary}. Freed {size(freed)}.")

"""Opens an installation without upgrading it, so that the release that wrote it can go on using it."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

import sqlalchemy as sa

from skillyard.errors import Unavailable
from skillyard.storage import leases, schema
from skillyard.storage.catalog import Catalog
from skillyard.storage.migrations import is_outdated
from skillyard.storage.pins import collection_lease
from skillyard.storage.scratch import scratch_folder
from skillyard.storage.settings import StorageSettings
from skillyard.storage.storage import Storage, catalog_url, open_storage


@asynccontextmanager
async def read_storage(settings: StorageSettings) -> AsyncIterator[Storage]:
    """An earlier release's SQLite catalog is read through an upgraded, temporary copy.

    The blob store is the real one, so the caller must not change it.
    """
    data_dir = settings.data_dir.expanduser().resolve()
    # SQLite has this file only while the catalog is open, so look before opening it.
    in_use = (data_dir / "catalog.db-wal").exists()
    async with AsyncExitStack() as stack:
        original = stack.enter_context(closing(Catalog(catalog_url(settings))))
        if not is_outdated(original):
            yield stack.enter_context(open_storage(settings))
            return
        if not original.embedded:
            raise Unavailable(
                "The catalog in PostgreSQL is from an earlier release, and this command does not upgrade it. Run that "
                "release's command, or stop its servers and upgrade the catalog with `skillyard storage init`.",
                code="catalog_outdated",
            )
        if in_use:  # Its server must not delete blobs that the copy still names.
            for (project,) in await original.rows(sa.select(schema.blobs.c.project).distinct().order_by("project")):
                await stack.enter_async_context(leases.holding(original, collection_lease(project)))
        scratch = stack.enter_context(scratch_folder(data_dir / "scratch"))
        outdated, upgraded = scratch / "outdated.db", scratch / "upgraded.db"
        await asyncio.to_thread(copy_sqlite_catalog, data_dir / "catalog.db", outdated)
        await asyncio.to_thread(copy_sqlite_catalog, outdated, upgraded)
        storage = stack.enter_context(open_storage(settings, catalog_file=upgraded))
        storage.outdated_catalog = outdated
        yield storage


def copy_sqlite_catalog(source: Path, target: Path) -> None:
    """Replace `target` with one moment of `source`, less the leases, which belong to the source's processes."""
    try:
        with closing(sqlite3.connect(source)) as origin, closing(sqlite3.connect(target)) as copy, copy:
            origin.backup(copy)
            copy.execute("DELETE FROM leases")
    except sqlite3.Error as error:
        raise Unavailable(
            f"The catalog could not be copied to {target.parent} ({error}).", code="catalog_unavailable"
        ) from error

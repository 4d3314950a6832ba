import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skillyard.cli.admin import on_storage, with_settings
from skillyard.cli.commands.check import report_check, verify
from skillyard.cli.output import Failure, json_option, print_json, progress, say, warn

if TYPE_CHECKING:
    from skillyard.server.configuration import Configuration
    from skillyard.storage.check import Report
    from skillyard.storage.s3 import BucketStatus
    from skillyard.storage.storage import Storage


@click.group("storage")
def command() -> None:
    """Prepare, back up and move the catalog and the blob store."""


@command.command()
@json_option
@with_settings
def init(configuration: "Configuration", as_json: bool) -> None:
    """Create or upgrade the catalog's tables, and prepare the bucket.

    Makes the bucket if there is none, and proves that it can be written, read and deleted from. Safe to repeat.
    """
    import asyncio

    from skillyard.storage.settings import StorageSettings

    settings = configuration[StorageSettings]
    bucket = _prepare_bucket(settings.blob_url) if settings.blob_url else None
    on_storage(configuration, lambda storage: asyncio.to_thread(storage.blobs.store.ping), "create")
    catalog = "postgresql" if settings.database_url else "sqlite"
    if as_json:
        print_json({"catalog": catalog, "bucket": bucket})
        return
    say(f"The catalog is up to date, in {'PostgreSQL' if settings.database_url else settings.data_dir}.")
    if bucket:
        say(f"Bucket {bucket.bucket} {'was created, and ' if bucket.created else ''}is ready.")


def _prepare_bucket(url: str) -> "BucketStatus":
    from skillyard.storage.s3 import S3Store

    prepared = S3Store(url).prepare()
    for warning in prepared.warnings:
        warn(warning)
    return prepared


@command.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@json_option
@with_settings
def backup(configuration: "Configuration", folder: Path, as_json: bool) -> None:
    """Copy the installation, as it is at one moment, into the new FOLDER, and verify the copy.

    The server may be running. FOLDER is a data folder: serve it, or load it with `storage migrate`. An earlier
    release's installation is copied as it is, so that release can serve the copy.
    """
    from skillyard.projects.cipher import KEY_FILE
    from skillyard.storage import transfer
    from skillyard.storage.folder import write_private
    from skillyard.storage.reading import copy_sqlite_catalog
    from skillyard.storage.settings import StorageSettings
    from skillyard.storage.storage import open_storage

    if folder.exists() and any(folder.iterdir()):
        raise Failure(f"{folder} is not empty. Name a new folder for each back-up.")
    # Written under a temporary name, so that nobody restores a partial back-up.
    temporary = folder.resolve().with_name(f"{folder.resolve().name}.partial-{os.getpid()}")

    async def copy(source: "Storage") -> tuple[int, int, "Report"]:
        with open_storage(StorageSettings(data_dir=temporary)) as target:
            async with transfer.collection_paused(source):
                rows = await transfer.copy_catalog(source, target)
                blobs = await _copy_blobs(source, target, listed_in=target)
            for name in (KEY_FILE, "api-key"):
                if (source.data_dir / name).exists():
                    write_private(temporary / name, (source.data_dir / name).read_bytes())
            report = await verify(target)
        if source.outdated_catalog:
            copy_sqlite_catalog(source.outdated_catalog, temporary / "catalog.db")
        return rows, blobs, report

    try:
        rows, blobs, report = on_storage(configuration, copy)
        temporary.replace(folder)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    if not as_json:
        say(f"Copied {rows:,} rows and {blobs:,} blobs to {folder}.")
    report_check(report, as_json, copied_rows=rows, copied_blobs=blobs)


@command.command()
@json_option
@with_settings
def migrate(configuration: "Configuration", as_json: bool) -> None:
    """Move a data folder's installation to PostgreSQL and S3, and verify it there.

    The targets are SKILLYARD_DATABASE_URL and SKILLYARD_BLOB_URL; either alone moves just that half. Stop the server
    first. The data folder keeps all that it had, and an interrupted move can be run again.
    """
    import asyncio

    from filelock import FileLock, Timeout

    from skillyard.projects.cipher import KEY_FILE
    from skillyard.storage import transfer
    from skillyard.storage.reading import read_storage
    from skillyard.storage.settings import StorageSettings
    from skillyard.storage.storage import open_storage

    settings = configuration[StorageSettings]
    if not (settings.database_url or settings.blob_url):
        raise Failure("Say where to move to: set SKILLYARD_DATABASE_URL, SKILLYARD_BLOB_URL or both.")
    if not (settings.data_dir / "catalog.db").exists():
        raise Failure(f"{settings.data_dir} is not a Skillyard data folder. Name one with --data-dir.", status=404)

    async def move() -> tuple[int, int, "Report"]:
        async with read_storage(StorageSettings(data_dir=settings.data_dir)) as source:
            with open_storage(settings) as target:
                if settings.database_url:
                    await transfer.require_empty_target(source, target)
                blobs = await _copy_blobs(source, target, listed_in=source) if settings.blob_url else 0
                rows = await transfer.copy_catalog(source, target) if settings.database_url else 0
                return rows, blobs, await verify(target)

    try:
        with FileLock(settings.data_dir / "server.lock", blocking=False):
            if settings.blob_url:
                _prepare_bucket(settings.blob_url)
            rows, blobs, report = asyncio.run(move())
    except Timeout:
        raise Failure(f"A server is using {settings.data_dir}. Stop it first.") from None
    if not as_json:
        say(f"Copied {rows:,} rows and {blobs:,} blobs.")
    report_check(report, as_json, copied_rows=rows, copied_blobs=blobs)
    if settings.database_url and (key := settings.data_dir / KEY_FILE).exists():
        say(f"Start the servers with these settings, and with SKILLYARD_SECRET_KEY set to the text in {key}.", err=True)


async def _copy_blobs(source: "Storage", target: "Storage", *, listed_in: "Storage") -> int:
    from skillyard.storage.transfer import copy_blobs

    with progress() as bars:
        bar = bars.add_task("Copying blobs", total=None)
        return await copy_blobs(source, target, listed_in, lambda: bars.advance(bar))

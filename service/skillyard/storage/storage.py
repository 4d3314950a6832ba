"""The catalog, blobs and trees of one installation."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from skillyard.errors import Damaged, Unavailable
from skillyard.fairness import work_for
from skillyard.storage import gc, holders, refs, schema
from skillyard.storage.blobs import Blobs
from skillyard.storage.blobstore import BlobStore
from skillyard.storage.catalog import Catalog
from skillyard.storage.digests import Blob
from skillyard.storage.folder import FolderStore, disk_errors
from skillyard.storage.migrations import migrate
from skillyard.storage.pins import release_crashed
from skillyard.storage.scratch import remove_abandoned, scratch_folder
from skillyard.storage.settings import StorageSettings
from skillyard.storage.trees import Trees


class Storage:
    def __init__(self, catalog: Catalog, store: BlobStore, data_dir: Path, scratch: Path) -> None:
        self.catalog = catalog
        self.blobs = Blobs(catalog, store, scratch.name)
        self.trees = Trees(self.blobs)
        self.data_dir = data_dir
        self.scratch = scratch
        """For temporary files. It belongs to this process, and is removed after it, even after a crash."""
        self.outdated_catalog: Path | None = None
        """If `catalog` is an upgraded copy, a SQLite file with the same moment as the earlier release wrote it."""
        self._gc_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._next_pass: dict[str, asyncio.Task[list[Blob]]] = {}
        self._passes: set[asyncio.Task[list[Blob]]] = set()
        self._damaged: set[str] = set()

    async def projects(self) -> list[str]:
        """The projects that have blobs or refs, or what a writer left unfinished."""
        tables = (schema.blobs, schema.refs, schema.packs, schema.chunk_lists)
        query = sa.union(*(sa.select(table.c.project) for table in tables))
        return sorted(row.project for row in await self.catalog.rows(query))

    async def collect(self, project: str, *, dry_run: bool = False) -> list[Blob]:
        """Delete the project's unreferenced blobs now, and return them.

        Callers that arrive during a pass share the next.
        """
        if dry_run:
            return await gc.collect(self.catalog, self.blobs, self.trees, project, dry_run=True)
        if project not in self._next_pass:
            self._next_pass[project] = task = asyncio.create_task(self._collect_locked(project))
            self._passes.add(task)
            task.add_done_callback(self._passes.discard)
        return await asyncio.shield(self._next_pass[project])

    async def stop_collecting(self) -> None:
        """Ends the passes that have outlived their callers, before the catalog closes. A later pass does the rest."""
        for task in self._passes:
            task.cancel()
        await asyncio.gather(*self._passes, return_exceptions=True)
        self._next_pass.clear()

    async def _collect_locked(self, project: str) -> list[Blob]:
        work_for(project)
        async with self._gc_locks[project]:
            del self._next_pass[project]
            removed = await gc.collect(self.catalog, self.blobs, self.trees, project, dry_run=False)
            self._damaged.discard(project)
            return removed

    async def reachable(self, project: str, roots: Iterable[refs.Ref]) -> set[str]:
        roots = list(roots)
        below = await self.trees.closure(project, {ref.digest for ref in roots if ref.is_tree})
        return below | {ref.digest for ref in roots}

    async def holders(self, project: str, digests: Collection[str], limit: int = 100) -> dict[str, list[str]]:
        """For each of these digests that is still needed, up to `limit` of the owners that need it."""
        with suppress(Damaged):  # Collection reports it. The owners that are not indexed yet are then left out.
            await gc.update_index(self.catalog, self.trees, project)
        return await holders.find(self.catalog, project, digests, limit)

    async def update_index(self) -> None:
        """Keep every project's index up to date, so that an erase need not.

        A project with a damaged tree is left to its collections, which report that, until one of them succeeds.
        """
        for project in await self.catalog.read(gc.changed_projects) - self._damaged:
            work_for(project)
            try:
                await gc.update_index(self.catalog, self.trees, project)
            except Damaged:
                self._damaged.add(project)


def catalog_url(settings: StorageSettings) -> str:
    return settings.database_url or f"sqlite:///{settings.data_dir.expanduser().resolve() / 'catalog.db'}"


@contextmanager
def open_storage(settings: StorageSettings, *, catalog_file: Path | None = None) -> Iterator[Storage]:
    """Open an installation, making it or migrating it first where that is needed.

    A `catalog_file` is used in place of the installation's own catalog.
    """
    data_dir = settings.data_dir.expanduser().resolve()
    with disk_errors():
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with scratch_folder(data_dir / "scratch") as scratch:
        catalog = Catalog(f"sqlite:///{catalog_file}" if catalog_file else catalog_url(settings))
        try:
            migrate(catalog)
            with suppress(Unavailable):  # A full disk must not stop the start, and pins expire anyway.
                remove_abandoned(
                    scratch.parent, lambda process: catalog.transact(partial(release_crashed, process), writes=True)
                )
            yield Storage(catalog, _open_store(settings, data_dir, scratch), data_dir, scratch)
        finally:
            catalog.close()


def _open_store(settings: StorageSettings, data_dir: Path, scratch: Path) -> BlobStore:
    if settings.blob_url:
        from skillyard.storage.s3 import S3Store  # boto3 takes a while to import.

        return S3Store(settings.blob_url)
    return FolderStore(data_dir / "blobs", scratch)

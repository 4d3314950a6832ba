"""Copies an installation from one catalog and blob store to another. Both back-up and move use this."""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from skillyard.errors import Conflict, Damaged, InvalidRequest
from skillyard.storage import leases, schema
from skillyard.storage.blobstore import READ_BYTES, holds
from skillyard.storage.check import PARALLEL_READS
from skillyard.storage.digests import describe
from skillyard.storage.folder import disk_errors
from skillyard.storage.packs.store import packs_of
from skillyard.storage.pins import collection_lease
from skillyard.storage.storage import Storage

T = TypeVar("T")
_Pairs = list[tuple[sa.Table, sa.Table]]

_ROWS_AT_ONCE = 200
_BLOBS_AT_ONCE = 1000
# The target has its own `alembic_version`. Leases belong to the processes that run on the source.
_NOT_COPIED = {"alembic_version", "leases"}


@asynccontextmanager
async def collection_paused(storage: Storage) -> AsyncIterator[None]:
    """No blob is deleted while this lasts, so all that a snapshot of the catalog names can still be copied."""
    async with AsyncExitStack() as stack:
        for project in await storage.projects():
            await stack.enter_async_context(leases.holding(storage.catalog, collection_lease(project)))
        yield


async def copy_blobs(source: Storage, target: Storage, listed_in: Storage, on_blob: Callable[[], object]) -> int:
    """Copies the loose blobs and the packs, and counts them. One that is whole in the target already is skipped."""

    def copy(folder: str, digest: str, is_pack: bool) -> bool:
        reader = None if holds(target.blobs.store, folder, digest) else source.blobs.store.open(folder, digest)
        if reader is None:
            return False
        spool = target.scratch / secrets.token_hex(16)
        try:
            with disk_errors():
                with closing(reader), spool.open("wb") as file:
                    while chunk := reader.read(READ_BYTES):
                        file.write(chunk)
                whole = describe(spool).digest == digest
            # A damaged object stays behind, and the check that follows names it. But a pack's other chunks are
            # worth having, so it goes to a folder as it is. S3 would refuse it for its checksum.
            if wanted := whole or (is_pack and not target.blobs.store.remote):
                target.blobs.store.put(folder, digest, spool)
            return wanted
        finally:
            spool.unlink(missing_ok=True)

    blobs, packs = schema.blobs.c, schema.packs.c
    loose = await listed_in.catalog.rows(sa.select(blobs.project, blobs.digest).where(~blobs.condemned, blobs.loose))
    packed = await listed_in.catalog.rows(sa.select(packs.project, packs.digest))
    listed = [(project, digest, False) for project, digest in loose]
    listed += [(packs_of(project), digest, True) for project, digest in packed]

    def copy_all() -> int:
        copied = 0
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            for start in range(0, len(listed), _BLOBS_AT_ONCE):
                for done in pool.map(lambda row: copy(*row), listed[start : start + _BLOBS_AT_ONCE]):
                    copied += done
                    on_blob()
        return copied

    return await asyncio.to_thread(copy_all)


async def copy_catalog(source: Storage, target: Storage) -> int:
    """One snapshot, written in one transaction that commits only if every table reads back the same. Counts rows."""

    def copy(origin: sa.Connection, destination: sa.Connection, pairs: _Pairs) -> int:
        if _copied_already(origin, destination, pairs):
            return 0
        return sum(_copy_table(origin, old, destination, new) for old, new in pairs)

    return await _with_both(source, target, copy)


async def require_empty_target(source: Storage, target: Storage) -> None:
    """Fails as `copy_catalog` would, for a caller that wants to know before it copies the blobs."""
    await _with_both(source, target, _copied_already)


async def _with_both(source: Storage, target: Storage, work: Callable[[sa.Connection, sa.Connection, _Pairs], T]) -> T:
    def run(origin: sa.Connection, destination: sa.Connection) -> T:
        if not source.catalog.embedded:
            origin.execute(sa.text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        for db in (origin, destination):
            if db.dialect.name == "postgresql":  # Each waits while the other works.
                db.execute(sa.text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        old, new = _tables(origin), _tables(destination)
        # SQLite's tables are ours alone; a PostgreSQL database may hold others.
        ours = [name for name in (old if source.catalog.embedded else new) if name not in _NOT_COPIED]
        return work(origin, destination, [(old[name], new[name]) for name in ours])

    return await target.catalog.write(
        lambda destination: source.catalog.transact(lambda origin: run(origin, destination), writes=False)
    )


def _copied_already(origin: sa.Connection, destination: sa.Connection, pairs: _Pairs) -> bool:
    if not any(destination.execute(sa.select(new).limit(1)).first() for _, new in pairs):
        return False
    if any(_table_hash(origin, old) != _table_hash(destination, new) for old, new in pairs):
        raise Conflict("The target database already holds other data. Name an empty one.", code="target_not_empty")
    return True


def _tables(db: sa.Connection) -> dict[str, sa.Table]:
    """Read from the database, so that this package need not know the others. Parents come before their children."""
    found = sa.MetaData()
    found.reflect(db)
    return {table.name: table for table in found.sorted_tables}


def _copy_table(origin: sa.Connection, old: sa.Table, destination: sa.Connection, new: sa.Table) -> int:
    count = 0
    for rows in _rows(origin, old).mappings().partitions():
        try:
            destination.execute(sa.insert(new), [dict(row) for row in rows])
        except sa.exc.DBAPIError as error:
            reason = str(error.orig).partition("\n")[0]
            raise InvalidRequest(
                f"Table {new.name} could not be copied ({reason}). The target database is still empty.",
                code="transfer_failed",
            ) from error
        count += len(rows)
    if _table_hash(origin, old) != _table_hash(destination, new):
        raise Damaged(f"Table {new.name} did not read back as it was written.", code="transfer_mismatch")
    if (serial := new.autoincrement_column) is not None and destination.dialect.name == "postgresql":
        sequence = sa.func.pg_get_serial_sequence(new.name, serial.name)
        destination.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    return count


def _rows(db: sa.Connection, table: sa.Table) -> sa.Result[*tuple[Any, ...]]:
    columns = sorted(table.c, key=lambda column: column.name)
    return db.execute(sa.select(*columns).execution_options(yield_per=_ROWS_AT_ONCE))


def _table_hash(db: sa.Connection, table: sa.Table) -> int:
    """A sum of hashes, since the two databases sort text differently."""
    encode = msgspec.msgpack.Encoder(order="deterministic").encode
    return sum(int.from_bytes(hashlib.sha256(encode(tuple(row))).digest()) for row in _rows(db, table))

"""The catalog database: SQLite for one server, PostgreSQL for several."""

import asyncio
import hashlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Literal, TypeVar
from weakref import WeakSet

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from skillyard.errors import InvalidRequest, SkillyardError, Unavailable
from skillyard.storage.threads import Threads

T = TypeVar("T")
_Connect = Callable[[], AbstractContextManager[sa.Connection]]

metadata = sa.MetaData(naming_convention={"ix": "ix_%(table_name)s_%(column_0_N_name)s"})

_THREADS = 8
_BUSY_SECONDS = 30
_SCRUB_WAIT_MS = 10
_SQLITE_OUTAGES = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN}
_POSTGRES_DEADLOCK = "40P01"
_AFTER_COMMIT = "after_commit"


class Catalog:
    """Runs blocking transactions off the event loop.

    Work is a function of a `Connection`, so that several packages can write in one transaction. It may be run
    again after a deadlock, so it should change nothing but the database.
    """

    def __init__(self, url: str) -> None:
        self.embedded = url.startswith("sqlite")
        self.engine = _sqlite_engine(url) if self.embedded else _postgres_engine(url)
        self._thread = threading.local()
        self._thread_connections: list[sa.Connection] = []
        self._readers = Threads(_THREADS, "catalog-read")
        # SQLite has one writer at a time. A queue is fairer and quicker than its busy handler's sleeps.
        self._writers = Threads(1 if self.embedded else _THREADS, "catalog-write")

    async def read(self, work: Callable[[sa.Connection], T]) -> T:
        return await self._readers.run(partial(self._run_in_worker, work, False))

    async def write(self, work: Callable[[sa.Connection], T], *, flush: bool = True) -> T:
        """Run `work` in one transaction, which is durable when this returns.

        Without `flush`, a crash of this whole machine may undo it, until a later change has been flushed. That is
        for changes that such a crash makes irrelevant. PostgreSQL can crash separately, so it always flushes.
        """
        return await self._writers.run(partial(self._run_in_worker, work, True, flush))

    async def row(self, query: sa.Executable) -> sa.Row[*tuple[Any, ...]] | None:
        return await self.read(lambda db: db.execute(query).first())

    async def rows(self, query: sa.Executable) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        return await self.read(lambda db: db.execute(query).all())

    async def execute(self, statement: sa.Executable) -> int:
        """Run one writing statement, and count the rows that it changed."""
        return await self.write(lambda db: db.execute(statement).rowcount)

    def transact(self, work: Callable[[sa.Connection], T], writes: bool) -> T:
        """The blocking form of `read` and `write`, for code that is already in a thread."""
        return self._transact(self.engine.connect, work, writes)

    def _run_in_worker(self, work: Callable[[sa.Connection], T], writes: bool, flush: bool = True) -> T:
        connect = partial(self._thread_connection, writes, flush) if self.embedded else self.engine.connect
        return self._transact(connect, work, writes)

    def _thread_connection(self, writes: bool, flush: bool) -> AbstractContextManager[sa.Connection]:
        """Each worker thread keeps its SQLite connection: a pool checkout takes longer than most transactions."""
        local = self._thread
        if not hasattr(local, "db"):
            local.db, local.flushes = self.engine.connect(), True
            self._thread_connections.append(local.db)
            if not writes:  # Every commit empties a reader's cache, so a large one wastes memory.
                driver(local.db).execute("PRAGMA cache_size=-256")
        if local.flushes != flush:
            driver(local.db).execute(f"PRAGMA synchronous={'FULL' if flush else 'NORMAL'}")
            local.flushes = flush
        return nullcontext(local.db)

    def _transact(self, connect: _Connect, work: Callable[[sa.Connection], T], writes: bool) -> T:
        attempts = 3
        while True:
            try:
                with connect() as db:
                    return self._attempt(db, work, writes)
            except (sa.exc.DBAPIError, sqlite3.OperationalError) as error:
                cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
                attempts -= 1
                if attempts and getattr(cause, "sqlstate", None) == _POSTGRES_DEADLOCK:
                    continue
                if translated := self._translate(error, cause):
                    raise translated from error
                raise

    def _attempt(self, db: sa.Connection, work: Callable[[sa.Connection], T], writes: bool) -> T:
        callbacks: list[Callable[[], object]] = []
        db.info[_AFTER_COMMIT] = callbacks
        with _sqlite_transaction(db, writes) if self.embedded else db.begin():
            result = work(db)
        while callbacks:
            callbacks.pop()()
        return result

    def _translate(self, error: Exception, cause: BaseException | None) -> SkillyardError | None:
        if self.embedded:
            outage = getattr(cause, "sqlite_errorcode", 0) & 0xFF in _SQLITE_OUTAGES
        else:
            outage = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
        reason = str(cause).partition("\n")[0]
        if outage:
            return Unavailable(f"The catalog database is unavailable ({reason}).", code="catalog_unavailable")
        if isinstance(error, sa.exc.DataError):
            return InvalidRequest(f"The catalog cannot hold a value in this request ({reason}).", code="invalid_value")
        return None

    async def scrub(self) -> None:
        """Leave no trace of deleted rows in SQLite's files. Free pages are zeroed already; this empties the WAL."""
        deadline, pause = time.monotonic() + _BUSY_SECONDS, 0.01
        while self.embedded and not await self._writers.run(self._try_to_empty_wal):
            if time.monotonic() > deadline:
                raise Unavailable(
                    "Another process is holding the catalog open, so erased rows remain in its write-ahead log.",
                    code="catalog_busy",
                )
            await asyncio.sleep(pause := min(2 * pause, 0.25))

    def _try_to_empty_wal(self) -> bool:
        """Truncating shuts out all writers while it waits for readers, so it waits only briefly."""
        with self.engine.connect() as db:
            connection = driver(db)
            connection.execute(f"PRAGMA busy_timeout={_SCRUB_WAIT_MS}")
            try:
                return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                connection.execute(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")

    def close(self) -> None:
        self._readers.close()
        self._writers.close()
        for db in self._thread_connections:
            db.close()
        self.engine.dispose()


def insert(db: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update` on either database."""
    return sqlite.insert(table) if db.dialect.name == "sqlite" else postgresql.insert(table)


def accumulate(statement: sqlite.Insert | postgresql.Insert, counters: Iterable[str]) -> sa.Insert:
    """Make an `insert` add these columns to those of a row that is there already."""
    sums = {name: statement.table.c[name] + statement.excluded[name] for name in counters}
    return statement.on_conflict_do_update(index_elements=statement.table.primary_key, set_=sums)


def serialize(db: sa.Connection, name: str, *, shared: bool = False) -> None:
    """Take the advisory lock `name` until the transaction ends. SQLite needs none: it has one writer at a time."""
    if db.dialect.name == "postgresql":
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        lock = sa.func.pg_advisory_xact_lock_shared if shared else sa.func.pg_advisory_xact_lock
        db.execute(sa.select(lock(sa.literal(key, sa.BigInteger))))


def after_commit(db: sa.Connection, callback: Callable[[], object]) -> None:
    """Call this if the transaction commits, in its thread."""
    db.info[_AFTER_COMMIT].append(callback)


def driver(db: sa.Connection) -> sqlite3.Connection:
    connection = db.connection.driver_connection
    assert isinstance(connection, sqlite3.Connection)
    return connection


class _SqliteConnection(sqlite3.Connection):
    """Closes a transaction's cursors when it ends.

    A query that was not read to its end keeps its snapshot, even after a rollback. Until Python collected the cursor,
    this connection's later transactions would see old rows.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()

    def cursor(self, *arguments: Any, **options: Any) -> Any:
        self._cursors.add(cursor := super().cursor(*arguments, **options))
        return cursor

    def __exit__(self, *failure: Any) -> Literal[False]:
        while self._cursors:
            self._cursors.pop().close()
        return super().__exit__(*failure)


def _sqlite_transaction(db: sa.Connection, writes: bool) -> sqlite3.Connection:
    """The driver commits, or rolls back after any failure. To SQLAlchemy it all looks like one long transaction."""
    if not db.in_transaction():
        db.begin()
    connection = driver(db)
    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    return connection


def _sqlite_engine(url: str) -> sa.Engine:
    engine = sa.create_engine(
        url,
        connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None, "factory": _SqliteConnection},
        pool_size=_THREADS + 2,
        max_overflow=-1,
        pool_use_lifo=True,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(url: str) -> sa.Engine:
    from skillyard.storage.postgres import postgres_engine  # psycopg takes a while to import.

    return postgres_engine(url, _THREADS)

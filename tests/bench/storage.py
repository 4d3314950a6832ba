"""What a change costs to store, beside restic backing up the same change to the same kind of store."""

import random
import sqlite3
import tempfile
from contextlib import ExitStack, closing, contextmanager
from itertools import count, pairwise
from pathlib import Path

from tests.bench.measuring import Watch, Wire, run, seconds
from tests.bench.results import Result
from tests.rigs import programs
from tests.rigs.minio import Minio
from tests.rigs.service import clean_environment
from tests.rigs.stores import Meter, write_small_files

_ROW_BYTES = 1024


class _Pair:
    """A container and a folder under restic, which are given the same commands."""

    def __init__(self, stack, bench, minio):
        self._minio, self.where = minio, "MinIO" if minio else "a folder"
        self._buckets = [minio.bucket(), minio.bucket()] if minio else []
        settings = {"env": minio.environment, "blob_url": f"s3://{self._buckets[0]}"} if minio else {}
        self.server, wire = stack.enter_context(bench.server(**settings))
        self._container = wire.create()
        self._home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bench.folder)))
        (self._home / "work").mkdir()
        self._environment = clean_environment() | (minio.environment if minio else {})
        self._environment |= {
            "RESTIC_REPOSITORY": f"s3:{minio.endpoint}/{self._buckets[1]}" if minio else str(self._home / "repository"),
            "RESTIC_CACHE_DIR": str(self._home / "cache"),
            "RESTIC_PASSWORD": "bench",
        }
        self._restic = programs.conda("restic")
        self._run(self._restic, "init")

    def ours(self, command):
        with closing(Wire(self.server)) as wire:  # A kept one would time out during restic's longer turns.
            return seconds(wire.exec, self._container, command)

    def theirs(self, command):
        return seconds(self._run, "bash", "-c", command) + seconds(self._run, self._restic, "backup", "--quiet", ".")

    def stored(self):
        """The bytes that each keeps. Ours include the catalog, which holds our index."""
        with closing(sqlite3.connect(self.server.data_dir / "catalog.db", timeout=60)) as db:
            used = "(page_count - freelist_count) * page_size"
            (catalog,) = db.execute(
                f"SELECT {used} FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            ).fetchone()
        if self._minio:
            listings = (self._minio.client().list_objects(bucket, recursive=True) for bucket in self._buckets)
            ours, theirs = (sum(found.size for found in listing) for listing in listings)
        else:
            listings = (self.server.data_dir / "blobs").rglob("*"), (self._home / "repository").rglob("*")
            ours, theirs = (sum(path.stat().st_size for path in listing if path.is_file()) for listing in listings)
        return catalog + ours, theirs

    def _run(self, *command):
        run(*command, cwd=self._home / "work", env=self._environment)


@contextmanager
def _minio(bench):
    minio = Minio(bench.engine)
    with minio.container:
        minio.start()
        yield minio


def _pairs(bench):
    with ExitStack() as stack:
        yield _Pair(stack, bench, None)
    with _minio(bench) as minio, ExitStack() as stack:
        yield _Pair(stack, bench, minio)


def _sql(script):
    return f'python3 -I -S -c \'import sqlite3; sqlite3.connect("data.db").executescript("{script}")\''


def database(bench, scale=1):
    size = bench.size(500) * scale * 10**6
    for pair in _pairs(bench):
        yield from _update_rows(bench, pair, size, 9 if scale == 1 else 5)


def _update_rows(bench, pair, size, rounds):
    rows, text, chance, sizes = size // _ROW_BYTES, "hex(randomblob(490))", random.Random(1), []
    fill = _sql(
        "PRAGMA journal_mode = OFF; CREATE TABLE t (id INTEGER PRIMARY KEY, body); "
        f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows}) "
        f"INSERT INTO t SELECT i, {text} FROM n"
    )

    def update(side):
        sizes.append(pair.stored())
        return side(_sql(f"UPDATE t SET body = {text} WHERE id = {chance.randint(1, rows)}"))

    with Watch(pair.server) as watch:
        first = [pair.ours(fill)], [pair.theirs(fill)]
        us, them = bench.compare(rounds, lambda: update(pair.ours), lambda: update(pair.theirs), warm_up=0)
    sizes = [*sizes[::2], pair.stored()]
    ours, theirs = ([after - before for before, after in pairwise(side)] for side in zip(*sizes, strict=True))
    yield Result(f"Update one row of a {size / 1e6:,.0f} MB SQLite file, on {pair.where}", us, "restic", them, 1)
    yield Result("… bytes stored", ours, "restic", theirs, 1, "size")
    yield Result("… making and storing the file", first[0], "restic", first[1])
    yield watch.growth()
    yield watch.health()


def files(bench, scale=1):
    many = bench.size(2000) * scale
    for pair in _pairs(bench):
        yield from _add_files(bench, pair, many)
    with _minio(bench) as minio, Meter(minio) as meter:
        yield from _count_requests(bench, minio, meter, many, 30 * scale)


def _add_files(bench, pair, many):
    turns = count()

    def add(side):
        return side(write_small_files(f"new{next(turns)}", many))

    with Watch(pair.server) as watch:
        us, them = bench.compare(5, lambda: add(pair.ours), lambda: add(pair.theirs), warm_up=0)
    yield Result(f"Store {many:,} new small files, on {pair.where}", us, "restic", them, 1)
    yield watch.growth()


def _count_requests(bench, minio, meter, many, limit):
    with bench.server(env=meter.environment, blob_url=f"s3://{minio.bucket()}") as (server, wire):

        def after_a_restart(work):
            server.restart()
            with closing(Wire(server)) as again:
                return meter.during(work, again)

        container = wire.create()
        requests = {"capture": meter.during(wire.exec, container, write_small_files("new", many))}
        snapshot = wire.call("POST", f"{container}/snapshots")["digest"]
        renaming = meter.during(wire.exec, container, "mv new renamed")
        requests["wake"] = after_a_restart(lambda again: again.exec(container, "true"))
        requests["fork"] = after_a_restart(lambda again: again.exec(again.create(snapshot=snapshot), "true"))
    for work, made in requests.items():
        yield Result(f"… S3 requests to {work} them", [len(made)], limit=limit, unit="count")
    yield Result("… bytes uploaded when their folder is renamed", [sum(sent for *_, sent in renaming)], unit="size")

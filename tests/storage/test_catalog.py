"""The contract of the catalog database, on SQLite, on PostgreSQL, and through PgBouncer."""

import asyncio
import importlib
import pkgutil

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import skillyard
from skillyard.errors import Unavailable
from skillyard.storage import leases, refs, schema
from skillyard.storage.catalog import Catalog, after_commit, driver, metadata, serialize
from skillyard.storage.migrations import migrate
from skillyard.storage.prepared import Prepared, insert_missing
from tests.rigs.service import skillyard as cli

pytestmark = pytest.mark.anyio


@pytest.fixture
def catalog(any_storage):
    return any_storage.catalog


async def test_the_migrations_build_exactly_the_declared_schema(catalog):
    for module in pkgutil.walk_packages(skillyard.__path__, "skillyard."):
        if module.name.endswith(".schema"):
            importlib.import_module(module.name)
    assert await catalog.read(lambda db: compare_metadata(MigrationContext.configure(db), metadata)) == []


async def test_a_query_that_was_not_read_to_its_end_hides_no_later_change(catalog):
    def add(name):
        return catalog.execute(schema.leases.insert().values(name=name, epoch=1, expires_at=0))

    await add("a"), await add("b")
    names = sa.select(schema.leases.c.name)
    unread = await catalog.read(lambda db: db.execute(names))
    await add("c")
    assert [len(await catalog.rows(names)) for _ in range(20)] == [3] * 20, unread


async def test_a_catalog_from_a_newer_release_is_refused(catalog):
    await catalog.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Unavailable, match="newer Skillyard"):
        migrate(catalog)


def test_a_migration_that_fails_leaves_the_catalog_as_it_was(tmp_path):
    catalog = Catalog(f"sqlite:///{tmp_path}/catalog.db")
    catalog.transact(lambda db: db.execute(sa.text("CREATE TABLE project_secrets (x)")), writes=True)
    with pytest.raises(sa.exc.OperationalError, match="already exists"):
        migrate(catalog)
    assert catalog.transact(lambda db: sa.inspect(db).get_table_names(), writes=False) == ["project_secrets"]
    catalog.close()


async def test_a_failed_transaction_leaves_nothing(catalog):
    def work(db):
        refs.hold(db, "p", "owner", blobs=["sha256:a"])
        raise RuntimeError("halfway")

    with pytest.raises(RuntimeError):
        await catalog.write(work)
    assert await catalog.read(lambda db: refs.find(db, "p")) == []


async def test_only_a_transaction_that_commits_runs_its_callbacks(catalog):
    called = []

    def fail(db):
        after_commit(db, lambda: called.append("failed"))
        raise RuntimeError("halfway")

    with pytest.raises(RuntimeError):
        await catalog.write(fail)
    await catalog.write(lambda db: after_commit(db, lambda: called.append("committed")))
    await catalog.write(lambda db: None)
    assert called == ["committed"]


async def test_prepared_statements_do_what_plain_ones_do(catalog):
    table = schema.leases
    add, change = insert_missing(table), Prepared(sa.update(table).where(table.c.name == sa.bindparam("of")))
    newest = Prepared(sa.select(table).where(table.c.epoch > 0).order_by(table.c.epoch.desc()).limit(1))
    odd = {"name": "'; -- :of ?", "epoch": 2, "expires_at": 0.5}

    def work(db):
        assert newest.first(db, {}) is None
        assert [add.run(db, odd), add.run(db, odd)] == [1, 0]
        add.run_each(db, [odd, odd | {"name": "other", "epoch": 1}])
        assert change.run(db, {"of": odd["name"], "epoch": 3}) == 1
        assert change.run(db, {"of": odd["name"], "expires_at": 1.5}) == 1
        assert change.run(db, {"of": "nobody", "epoch": 9}) == 0

    await catalog.write(work)
    assert tuple(await catalog.read(lambda db: newest.first(db, {}))) == (odd["name"], 3, 1.5)


async def test_a_prepared_query_takes_a_list_of_any_length(catalog):
    table, names = schema.leases, ["a", '"', "é]", "1"]
    among = Prepared(sa.select(table).where(table.c.name.in_(sa.bindparam("names", expanding=True))))
    await catalog.execute(sa.insert(table).values([{"name": name, "epoch": 1, "expires_at": 0} for name in names]))
    for wanted in ([], ["1"], names[1:], ["nobody", "a"]):
        rows = await catalog.read(lambda db, wanted=wanted: among.all(db, {"names": wanted}))
        assert {row.name for row in rows} == set(wanted) - {"nobody"}


async def test_a_write_is_flushed_unless_it_asks_not_to_be(storage):
    def level(db):
        return {1: "later", 2: "at once"}[db.scalar(sa.text("PRAGMA synchronous"))]

    asked = [{}, {"flush": False}, {}]
    assert [await storage.catalog.write(level, **each) for each in asked] == ["at once", "later", "at once"]


async def test_serialized_writers_in_two_processes_lose_no_update(catalog):
    other = Catalog(catalog.engine.url.render_as_string(hide_password=False))
    await catalog.execute(sa.insert(schema.leases).values(name="n", epoch=0, expires_at=0))

    def increment(db):
        serialize(db, "counter")
        db.execute(sa.update(schema.leases).values(epoch=db.scalar(sa.select(schema.leases.c.epoch)) + 1))

    await asyncio.gather(*(each.write(increment) for each in [catalog, other] * 20))
    other.close()
    assert (await catalog.row(sa.select(schema.leases))).epoch == 40


async def test_a_lease_has_one_holder_and_fences_the_one_before(catalog):
    claims = await asyncio.gather(*(catalog.write(lambda db: leases.claim(db, "job")) for _ in range(8)))
    (first,) = filter(None, claims)
    await catalog.execute(sa.update(schema.leases).values(expires_at=1))
    second = await catalog.write(lambda db: leases.claim(db, "job"))
    assert second.epoch == first.epoch + 1
    with pytest.raises(Unavailable, match="took this work over"):
        await catalog.write(first.renew)


async def test_finding_a_trees_holder_does_not_read_through_the_project(storage):
    def work_of_a_look_up(db):
        steps = []
        driver(db).set_progress_handler(lambda: steps.append(1), 1)
        assert refs.is_held(db, "p", "last") and not refs.is_held(db, "p", "a file")
        driver(db).set_progress_handler(None, 0)
        return len(steps)

    await storage.catalog.write(lambda db: refs.hold(db, "p", "z", trees=["last"], blobs=["a file"]))
    await storage.catalog.write(lambda db: refs.hold(db, "p", "a", trees=map(str, range(2000))))
    assert await storage.catalog.read(work_of_a_look_up) < 1000


async def test_scrubbing_leaves_no_deleted_row_in_sqlite_files(storage):
    def traces():
        return [path.name for path in storage.data_dir.glob("catalog.db*") if b"owner-marker" in path.read_bytes()]

    await storage.catalog.write(lambda db: refs.hold(db, "p", "owner-marker", blobs=map(str, range(2000))))
    assert traces()
    await storage.catalog.write(lambda db: refs.release(db, "p", "owner-marker"))
    with storage.catalog.engine.connect() as checking:  # A long reader delays the scrub, and no other writer.
        checking.exec_driver_sql("BEGIN")
        checking.exec_driver_sql("SELECT count(*) FROM refs").all()
        await storage.catalog.write(lambda db: refs.hold(db, "p", "before", blobs=["a"]))
        scrubbing = asyncio.create_task(storage.catalog.scrub())
        await asyncio.sleep(0)
        await storage.catalog.write(lambda db: refs.hold(db, "p", "meanwhile", blobs=["a"]))
        assert not scrubbing.done()
    await scrubbing
    assert traces() == []


@pytest.mark.services
@pytest.mark.parametrize("way", ["postgres", "pgbouncer"])
async def test_replicas_that_start_together_migrate_once(request, way, tmp_path):
    env = {"SKILLYARD_DATABASE_URL": request.getfixturevalue(way).database()}
    starts = [asyncio.to_thread(cli, "keys", "create", "--scope", "read", env=env, cwd=tmp_path) for _ in range(3)]
    assert len({done.stdout for done in await asyncio.gather(*starts)}) == 3

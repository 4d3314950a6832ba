import json

import pytest
import sqlalchemy as sa

from skillyard.journal import logs
from skillyard.journal.check import check_logs
from skillyard.journal.schema import events
from skillyard.storage import refs, schema
from skillyard.storage.check import Report, Use, check
from skillyard.storage.digests import digest_of
from skillyard.storage.trees import Entry
from tests.rigs.service import skillyard

pytestmark = pytest.mark.anyio

FILE = digest_of(b"content")


@pytest.fixture
async def root(storage):
    async with storage.blobs.pinned("p") as pins:
        await pins.put_many([b"content", b"named by nothing"])
        root = await storage.trees.write(pins, {"docs/a.txt": Entry("file", FILE, 7), "empty": Entry("folder")})
        await storage.catalog.write(lambda db: refs.hold(db, "p", "owner", trees=[root]))
    storage.trees.forget("p", await storage.trees.closure("p", [root]))
    return root


def stored(storage, digest):
    return next(storage.data_dir.rglob(digest.removeprefix("sha256:")))


async def faults(storage):
    return [(fault.problem, fault.digest, fault.used_by) for fault in (await check(storage)).faults]


async def test_a_whole_store_is_clean(storage, root):
    report = await check(storage)
    assert (report.faults, report.refs, report.blobs) == ([], 1, 5)


async def test_a_flipped_byte_is_named_with_its_owner_and_path(storage, root):
    stored(storage, FILE).write_bytes(b"contenu")
    assert await faults(storage) == [("altered", FILE, [Use("owner", "docs/a.txt")])]


async def test_a_missing_blob_is_named_with_its_owner_and_path(storage, root):
    stored(storage, FILE).unlink()
    assert await faults(storage) == [("missing", FILE, [Use("owner", "docs/a.txt")])]


async def test_a_damaged_tree_does_not_hide_other_damage(storage, root):
    stored(storage, root).write_bytes(b"junk")
    stored(storage, FILE).write_bytes(b"")
    assert sorted(await faults(storage)) == sorted([("altered", root, [Use("owner", "")]), ("altered", FILE, [])])


async def test_a_ref_that_takes_a_file_for_a_tree_is_a_fault(storage, root):
    await storage.catalog.write(lambda db: refs.hold(db, "p", "confused", trees=[FILE]))
    assert [problem for problem, *_ in await faults(storage)] == ["not_a_tree"]


async def test_a_needed_blob_that_the_catalog_forgot_is_a_fault(storage, root):
    await storage.catalog.execute(sa.delete(schema.blobs).where(schema.blobs.c.digest == FILE))
    assert [problem for problem, *_ in await faults(storage)] == ["unrecorded"]


async def test_what_a_crashed_upload_left_is_no_damage(storage, root):
    stored(storage, digest_of(b"named by nothing")).unlink()
    assert await faults(storage) == []


async def test_a_blob_collected_during_the_check_is_no_damage(storage, root, monkeypatch):
    store, really_open = storage.blobs.store, storage.blobs.store.open

    def collect_first(project, digest, *span):
        if digest == FILE:
            storage.catalog.transact(lambda db: refs.release(db, "p", "owner"), writes=True)
            store.delete("p", [FILE])
        return really_open(project, digest, *span)

    monkeypatch.setattr(store, "open", collect_first)
    assert await faults(storage) == []


async def test_a_changed_event_breaks_its_log(storage):
    await storage.catalog.write(lambda db: [logs.record(db, "p", log, "note", {"n": 1}) for log in "aab"])
    await storage.catalog.execute(sa.update(events).where(events.c.position == 2).values(body=b'{"n":2}'))
    await check_logs(storage.catalog, report := Report())
    assert (report.logs, [(f.problem, f.used_by) for f in report.faults]) == (2, [("broken_log", [Use("a", "")])])


async def test_the_command_names_the_damage_and_fails(storage, root):
    assert json.loads(skillyard("check", "--data-dir", storage.data_dir, "--json").stdout)["ok"]
    stored(storage, FILE).unlink()
    done = skillyard("check", "--data-dir", storage.data_dir, check=False)
    assert done.returncode == 1
    assert f"missing {FILE} in project p" in done.stdout
    assert "used by owner as docs/a.txt" in done.stdout

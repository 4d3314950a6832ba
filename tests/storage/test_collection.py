import asyncio
import random
import threading
import time
from contextlib import suppress

import pytest
import sqlalchemy as sa

from skillyard.errors import Damaged, Unavailable
from skillyard.storage import edges, gc, holders, leases, refs, schema
from skillyard.storage.check import check
from skillyard.storage.check_index import check_index
from skillyard.storage.digests import digest_of
from skillyard.storage.pins import collection_lease
from skillyard.storage.prepared import Prepared
from skillyard.storage.trees import MAX_DEPTH, Entry

pytestmark = pytest.mark.anyio


@pytest.fixture
def storage(any_storage):
    return any_storage


async def own(storage, owner, files, project="p"):
    async with storage.blobs.pinned(project) as pins:
        blobs = await pins.put_many(list(files.values()))
        entries = {path: Entry("file", blob.digest, blob.size) for path, blob in zip(files, blobs, strict=True)}
        root = await storage.trees.write(pins, entries)
        await storage.catalog.write(lambda db: refs.hold(db, project, owner, trees=[root]))
    return root


async def disown(storage, owner):
    await storage.catalog.write(lambda db: refs.release(db, "p", owner))


def stored(storage, project="p"):
    return {blob.digest for blob in storage.blobs.store.list(project)}


def after_indexing(monkeypatch, action):
    """Have something happen in each pass, when it has read the refs and has decided nothing yet."""
    index_refs = edges.Indexer.index_refs

    async def index_and_act(self):
        await index_refs(self)
        await action()

    monkeypatch.setattr(edges.Indexer, "index_refs", index_and_act)


async def test_only_what_nothing_names_is_deleted(storage):
    kept = await own(storage, "kept", {"a/shared": b"shared"})
    await own(storage, "gone", {"shared": b"shared", "own": b"own"})
    await own(storage, "gone", {"own": b"own"}, project="other")
    await disown(storage, "gone")

    predicted = await storage.collect("p", dry_run=True)
    assert digest_of(b"own") in stored(storage)
    assert set(await storage.collect("p")) == set(predicted)
    assert stored(storage) == await storage.trees.closure("p", [kept])
    assert await storage.blobs.size("p", digest_of(b"own")) is None
    assert await storage.blobs.read("other", digest_of(b"own")) == b"own"
    assert await storage.holders("p", {digest_of(b"shared"), digest_of(b"own")}) == {digest_of(b"shared"): ["kept"]}


async def test_a_pass_reads_only_the_trees_that_are_new_since_the_last_even_after_a_restart(storage, monkeypatch):
    old = await own(storage, "old", {"d/f": b"old"})
    await own(storage, "gone", {"d/f": b"old", "e/f": b"gone"})
    await storage.update_index()
    await disown(storage, "gone")
    with monkeypatch.context() as patched:
        patched.setattr(storage.trees, "children_blocking", lambda *_: pytest.fail("read again"))
        assert len(await storage.collect("p")) == 3
    assert stored(storage) == await storage.trees.closure("p", [old])


async def test_callers_that_arrive_during_a_pass_share_the_next_one(storage, monkeypatch):
    await own(storage, "late", {"f": b"released after the pass began"})
    passes, latecomers = [], []

    async def others_arrive():
        passes.append(None)
        if len(passes) == 1:
            await disown(storage, "late")
            latecomers.extend(asyncio.create_task(storage.collect("p")) for _ in range(5))

    after_indexing(monkeypatch, others_arrive)
    assert await storage.collect("p") == []
    await asyncio.gather(*latecomers)
    assert (len(passes), stored(storage)) == (2, set())


async def test_a_tree_that_is_replaced_during_a_pass_keeps_the_files_that_its_successor_shares(storage, monkeypatch):
    base = await own(storage, "owner", {"kept": b"never pinned again", "changed": b"before"})

    async def edit():
        async with storage.blobs.pinned("p") as pins:
            root = await storage.trees.update(pins, base, {"changed": None})
            await storage.catalog.write(lambda db: refs.hold(db, "p", "successor", trees=[root]))
        await disown(storage, "owner")

    with monkeypatch.context() as patched:
        after_indexing(patched, edit)
        assert await storage.collect("p") == []
    assert {blob.digest for blob in await storage.collect("p")} == {base, digest_of(b"before")}


async def test_a_file_with_the_bytes_of_a_tree_does_not_keep_what_that_tree_names(storage):
    root = await own(storage, "tree", {"f": b"below"})
    await own(storage, "file", {"copy": await storage.blobs.read("p", root)})
    assert await storage.holders("p", {root, digest_of(b"below")}) == {
        root: ["file", "tree"],
        digest_of(b"below"): ["tree"],
    }
    await disown(storage, "tree")
    assert [blob.digest for blob in await storage.collect("p")] == [digest_of(b"below")]


async def test_a_new_version_of_a_large_folder_adds_few_rows_to_the_index(storage):
    async def version(owner, last):
        entries = {str(n): Entry("file", digest_of(b"%d" % n)) for n in (*range(5000), last)}
        async with storage.blobs.pinned("p") as pins:
            root = await storage.trees.write(pins, entries)
            await storage.catalog.write(lambda db: refs.hold(db, "p", owner, trees=[root]))
        await storage.update_index()
        return (await storage.catalog.row(sa.select(sa.func.count()).select_from(schema.edges)))[0]

    first = await version("first", -1)
    assert await version("second", -2) - first < 150
    assert await storage.holders("p", {digest_of(b"7"), digest_of(b"-2")}) == {
        digest_of(b"7"): ["first", "second"],
        digest_of(b"-2"): ["second"],
    }


async def test_a_holder_is_found_behind_any_number_of_trees_of_another_owner(storage, monkeypatch):
    monkeypatch.setattr(holders, "_PAGE", 3)
    monkeypatch.setattr(holders, "_FIRST_HOLDERS", Prepared(sa.select(holders._HOLDERS.subquery()).limit(3)))
    for n, owner in enumerate("aaaaaabc"):
        await own(storage, owner, {"shared": b"shared", str(n): b"also shared"})
    wanted = {digest_of(b"shared"), digest_of(b"also shared")}
    assert await storage.holders("p", wanted) == {digest: ["a", "b", "c"] for digest in wanted}
    assert [len(owners) for owners in (await storage.holders("p", wanted, 2)).values()] == [2, 2]


async def test_what_stays_is_what_a_full_walk_reaches_however_often_a_pass_is_cut_off(storage, monkeypatch):
    chance, roots, write = random.Random(1), {}, storage.catalog.write
    monkeypatch.setattr(edges, "_MAX_CHILDREN", 2)
    monkeypatch.setattr(edges, "_EDGES_PER_COMMIT", 2)

    async def failing_write(work, *, flush=True):
        if not flush and chance.random() < 0.15:
            raise ConnectionError
        return await write(work, flush=flush)

    for step in range(24):
        owner = chance.choice("abcd")
        await disown(storage, owner)
        roots.pop(owner, None)
        if chance.random() < 0.7:
            paths = {"/".join([*chance.choices("xy", k=chance.randrange(3)), chance.choice("fgh")]) for _ in range(6)}
            roots[owner] = await own(storage, owner, {path: b"%d" % chance.randrange(12) for path in sorted(paths)})
        if chance.random() < 0.1:
            await gc.reset_index(storage.catalog, "p")
        with monkeypatch.context() as patched, suppress(ConnectionError):
            patched.setattr(storage.catalog, "write", failing_write)
            await storage.collect("p")
        if step % 4 == 3:
            assert await check_index(storage, "p") == {}
            await storage.collect("p")
            assert stored(storage) == await storage.trees.closure("p", roots.values())


async def test_a_damaged_index_is_named_and_can_be_built_again(storage):
    root = await own(storage, "owner", {"f": b"below"})
    await storage.update_index()
    await storage.catalog.execute(sa.delete(schema.edges))
    found = {(fault.problem, fault.digest) for fault in (await check(storage)).faults}
    assert found == {("broken_index", root), ("broken_index", digest_of(b"below"))}
    await gc.reset_index(storage.catalog, "p")
    assert await storage.collect("p") == [] and (await check(storage)).faults == []


async def test_holders_are_found_at_any_depth(storage):
    await own(storage, "deep", {"d/" * MAX_DEPTH + "f": b"shared"})
    root = await own(storage, "flat", {"f": b"shared", "g": b"shared"})
    wanted = {digest_of(b"shared"), root}
    assert await storage.holders("p", wanted) == {digest_of(b"shared"): ["deep", "flat"], root: ["flat"]}


async def test_a_pin_protects_a_blob_until_its_block_ends(storage):
    async with storage.blobs.pinned("p") as pins:
        blob = await pins.put(b"uploading")
        assert await storage.collect("p") == []
    assert await storage.collect("p") == [blob]


async def test_pins_last_as_long_as_their_block_and_a_writer_that_lost_one_records_nothing(storage, monkeypatch):
    monkeypatch.setattr("skillyard.storage.pins._RENEW_SECONDS", 0.01)
    expire = sa.update(schema.pins).values(expires_at=1)
    async with storage.blobs.pinned("p") as pins:
        await pins.put(b"the first file of a long capture")
        await storage.catalog.execute(expire)
        async with asyncio.timeout(30):
            while not await storage.catalog.row(sa.select(schema.pins).where(schema.pins.c.expires_at > time.time())):
                pass
        assert await storage.collect("p") == []

    monkeypatch.undo()
    async with storage.blobs.pinned("p") as pins:
        blob = await pins.put(b"its writer was frozen")
        await storage.catalog.execute(expire)
        assert blob in await storage.collect("p")
        await pins.put(b"and then went on")
        with pytest.raises(Unavailable, match="paused for too long"):
            await storage.catalog.write(pins.release)


async def test_an_upload_that_ends_during_a_pass_is_spared(storage, monkeypatch):
    await own(storage, "old", {"f": b"wanted again"})
    await disown(storage, "old")
    after_indexing(monkeypatch, lambda: own(storage, "new", {"f": b"wanted again"}))
    assert await storage.collect("p") == []


async def test_an_upload_of_a_blob_that_is_being_deleted_waits_and_stores_it_again(storage, monkeypatch):
    await own(storage, "old", {"f": b"wanted again"})
    await disown(storage, "old")
    deleting, go_on, delete = threading.Event(), threading.Event(), storage.blobs.store.delete
    monkeypatch.setattr(storage.blobs.store, "delete", lambda *of: (deleting.set(), go_on.wait(30), delete(*of)))

    collection = asyncio.create_task(storage.collect("p"))
    await asyncio.to_thread(deleting.wait, 30)
    upload = asyncio.create_task(own(storage, "new", {"f": b"wanted again"}))
    await asyncio.wait([upload], timeout=0.2)
    assert not upload.done()
    go_on.set()
    await asyncio.gather(collection, upload)
    assert await storage.blobs.read("p", digest_of(b"wanted again")) == b"wanted again"


@pytest.mark.parametrize(("files", "call"), [(1, "delete"), (10, "delete"), (10, "put")])
async def test_a_stopped_pass_keeps_its_lease_until_the_store_has_answered(storage, monkeypatch, files, call):
    await own(storage, "gone", {str(n): b"%d" % n for n in range(files)})
    kept = await own(storage, "kept", {"f": b"9"})
    await storage.update_index()
    await disown(storage, "gone")
    asked, go_on, answer = threading.Event(), threading.Event(), getattr(storage.blobs.store, call)
    monkeypatch.setattr(storage.blobs.store, call, lambda *of: (asked.set(), go_on.wait(30), answer(*of)))

    def is_leased():
        return storage.catalog.read(lambda db: leases.is_held(db, collection_lease("p")))

    caller = asyncio.create_task(storage.collect("p"))
    assert await asyncio.to_thread(asked.wait, 30)
    caller.cancel()
    stopping = asyncio.create_task(storage.stop_collecting())
    await asyncio.wait([stopping], timeout=0.2)
    assert (stopping.done(), await is_leased()) == (False, True)
    go_on.set()
    await stopping
    assert not await is_leased()

    await storage.collect("p")
    assert await storage.blobs.missing("p", [digest_of(b"0"), digest_of(b"9"), kept]) == {digest_of(b"0")}
    assert await storage.blobs.read("p", digest_of(b"9")) == b"9"


async def test_blobs_condemned_by_a_dead_collector_can_be_stored_again(storage):
    await own(storage, "old", {"f": b"x"})
    await storage.catalog.execute(sa.update(schema.blobs).values(condemned=True))
    await own(storage, "new", {"f": b"x"})
    assert await storage.blobs.size("p", digest_of(b"x")) == 1


async def test_collection_beside_busy_writers_loses_nothing(storage):
    async def write(owner):
        choice = random.Random(owner)
        for _ in range(12):
            await disown(storage, owner)
            root = await own(storage, owner, {f"d/{n}": b"%d" % choice.randrange(6) for n in range(2)})
            assert await storage.trees.closure("p", [root]) <= stored(storage)

    writers = asyncio.gather(*(write(f"owner{n}") for n in range(3)))
    removed = 0
    while not writers.done():
        removed += len(await storage.collect("p"))
    await writers
    assert removed > 0


async def test_a_damaged_tree_stops_collection_before_anything_is_deleted(storage, monkeypatch):
    root = await own(storage, "owner", {"f": b"below"})
    storage.blobs.store.delete("p", [root])
    storage.trees.forget("p", [root])
    with pytest.raises(Damaged, match=root):
        await storage.collect("p")
    assert stored(storage) == {digest_of(b"below")}

    await storage.update_index()
    with monkeypatch.context() as patched:
        patched.setattr(storage.trees, "scan", lambda *_: pytest.fail("read again"))
        await storage.update_index()
    await own(storage, "owner", {"f": b"below"})
    await storage.collect("p")
    await own(storage, "later", {"f": b"indexed in the background again"})
    await storage.update_index()
    assert await storage.catalog.read(gc.changed_projects) == set()


async def test_a_stream_that_fails_stores_nothing(storage):
    async def chunks():
        yield bytes(3 << 20)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        async with storage.blobs.pinned("p") as pins:
            await pins.put(chunks())
    assert (stored(storage), list(storage.scratch.iterdir())) == (set(), [])

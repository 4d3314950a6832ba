import asyncio
import random
import threading

import pytest
import sqlalchemy as sa

from skillyard.errors import Damaged
from skillyard.storage import refs, schema
from skillyard.storage.digests import digest_of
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


async def test_a_pass_reads_only_the_trees_that_are_new_since_the_last(storage, monkeypatch):
    old = await own(storage, "old", {"d/f": b"old"})
    storage.trees.forget("p", stored(storage))
    await storage.collect("p")
    monkeypatch.setattr(storage.blobs.store, "open", lambda *_: pytest.fail("read again"))
    await own(storage, "new", {"f": b"new"})
    await disown(storage, "new")
    assert len(await storage.collect("p")) == 2
    assert stored(storage) == await storage.trees.closure("p", [old])


async def test_callers_that_arrive_during_a_pass_share_the_next_one(storage, monkeypatch):
    await own(storage, "late", {"f": b"released after the marking began"})
    mark, passes, latecomers = storage.trees.closure, [], []

    async def mark_as_others_arrive(project, roots):
        passes.append(roots)
        if len(passes) == 1:
            await disown(storage, "late")
            latecomers.extend(asyncio.create_task(storage.collect("p")) for _ in range(5))
        return await mark(project, roots)

    monkeypatch.setattr(storage.trees, "closure", mark_as_others_arrive)
    assert await storage.collect("p") == []
    await asyncio.gather(*latecomers)
    assert (len(passes), stored(storage)) == (2, set())


async def test_an_owner_that_is_erased_while_holders_are_sought_holds_nothing(storage, monkeypatch):
    await own(storage, "a-leaving", {"f": b"shared", "g": b"own"})
    await own(storage, "b-staying", {"f": b"shared"})
    read = storage.catalog.read

    async def read_before_an_erase(work):
        monkeypatch.undo()
        found = await read(work)
        await disown(storage, "a-leaving")
        await storage.collect("p")
        return found

    monkeypatch.setattr(storage.catalog, "read", read_before_an_erase)
    assert await storage.holders("p", {digest_of(b"shared")}) == {digest_of(b"shared"): ["b-staying"]}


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


async def test_an_upload_that_ends_during_marking_is_spared(storage, monkeypatch):
    await own(storage, "old", {"f": b"wanted again"})
    await disown(storage, "old")
    mark = storage.trees.closure

    async def mark_beside_an_upload(project, roots):
        await own(storage, "new", {"f": b"wanted again"})
        return await mark(project, roots)

    monkeypatch.setattr(storage.trees, "closure", mark_beside_an_upload)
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


async def test_a_damaged_tree_stops_collection_before_anything_is_deleted(storage):
    root = await own(storage, "owner", {"f": b"below"})
    storage.blobs.store.delete("p", [root])
    storage.trees.forget("p", [root])
    with pytest.raises(Damaged, match=root):
        await storage.collect("p")
    assert stored(storage) == {digest_of(b"below")}


async def test_a_stream_that_fails_stores_nothing(storage):
    async def chunks():
        yield bytes(3 << 20)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        async with storage.blobs.pinned("p") as pins:
            await pins.put(chunks())
    assert (stored(storage), list(storage.scratch.iterdir())) == (set(), [])

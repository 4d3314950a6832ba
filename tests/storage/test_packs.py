import asyncio
import json
import random
import threading
import time

import pytest
import sqlalchemy as sa
from blake3 import blake3

from skillyard import fairness
from skillyard.errors import Damaged, Unavailable
from skillyard.storage import refs, schema, transfer
from skillyard.storage.check import check
from skillyard.storage.digests import digest_of
from skillyard.storage.packs import index
from skillyard.storage.packs.format import cut
from skillyard.storage.packs.writer import ChunkWriter
from skillyard.storage.pins import Pins
from skillyard.storage.settings import StorageSettings
from skillyard.storage.storage import Storage, open_storage
from tests.rigs.service import skillyard
from tests.rigs.stores import flip_byte, holds, packs_in, place_of

pytestmark = pytest.mark.anyio

MIB = 1 << 20
SECRET = b"the launch code is 0451; "


def noise(size, seed=1):
    return random.Random(seed).randbytes(size)


def notes(count, about=b"nothing"):
    return [b"note %d about %s\n" % (n, about) * 20 for n in range(count)]


async def own(storage, owner, *contents, project="p", mend=True):
    async with storage.blobs.pinned(project, mend=mend) as pins:
        digests = [blob.digest for blob in await pins.put_many(contents)]
        await storage.catalog.write(lambda db: refs.hold(db, project, owner, blobs=digests))
    return digests


async def erase(storage, owner):
    await storage.catalog.write(lambda db: refs.release(db, "p", owner))
    await storage.collect("p")


async def download(storage, digest, start=0):
    return b"".join([piece async for piece in storage.blobs.stream("p", digest, start)])


def in_store(storage, wanted):
    return any(holds(path.read_bytes(), wanted) for path in storage.data_dir.glob("blobs/**/sha256/*/*"))


async def faults(storage):
    return sorted({fault.problem for fault in (await check(storage)).faults})


async def is_empty(storage):
    tables = (schema.packs, schema.chunks, schema.chunk_lists)
    rows = [await storage.catalog.rows(sa.select(table).where(table.c.project == "p")) for table in tables]
    return not any(rows) and not packs_in(storage.data_dir, "p")


async def test_beside_another_project_small_blobs_are_stored_in_smaller_batches(storage, monkeypatch):
    monkeypatch.setattr(fairness, "_activity", fairness._Activity())
    monkeypatch.setattr(fairness, "_SHARED_SECONDS", 300)

    async def packs_for(project):
        fairness.work_for(project)
        await own(storage, "first", b"first", project=project)
        digests = await own(storage, "notes", *notes(1200), project=project)
        assert list(storage.blobs.read_many_blocking(project, digests).values()) == notes(1200)
        return len(packs_in(storage.data_dir, project))

    assert await asyncio.create_task(packs_for("p")) == 1
    assert await asyncio.create_task(packs_for("q")) == 3
    assert await faults(storage) == []


@pytest.mark.parametrize("failing", ["source", "catalog"])
async def test_a_large_blob_that_fails_halfway_leaves_no_bytes_and_no_thread(storage, monkeypatch, failing):
    extend = index.extend_draft

    def extend_or_fail(db, project, draft, page, *rest):
        if failing == "catalog" and page > 80:
            raise Unavailable("It failed.", code="catalog_unavailable")
        return extend(db, project, draft, page, *rest)

    async def content():
        for seed in range(30):
            yield noise(MIB, seed)
        if failing == "source":
            raise Unavailable("It failed.", code="container_interrupted")

    monkeypatch.setattr(index, "extend_draft", extend_or_fail)
    with pytest.raises(Unavailable, match="It failed"):
        async with storage.blobs.pinned("p") as pins:
            await pins.put(content())
    await storage.collect("p")

    assert await is_empty(storage)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("hash", "cut"))]


async def test_a_new_version_of_a_large_blob_costs_what_changed_and_projects_share_nothing(any_storage):
    storage, first = any_storage, noise(10 * MIB)
    second = first[: 3 * MIB] + b"inserted" + first[3 * MIB :]
    await own(storage, "old", first)
    before = await storage.blobs.stored_bytes("p")
    (digest,) = await own(storage, "new", second)
    after = await storage.blobs.stored_bytes("p")
    assert 0 < after - before < MIB
    assert after == sum(path.stat().st_size for path in packs_in(storage.data_dir, "p"))
    await own(storage, "new", second, project="other")
    assert await storage.blobs.stored_bytes("other") > len(second)

    await erase(storage, "old")
    assert await download(storage, digest) == second
    assert await faults(storage) == []
    await erase(storage, "new")
    assert await is_empty(storage)
    assert await storage.blobs.read("other", digest) == second


async def test_measuring_a_project_reads_no_row_of_a_blob(storage):
    """Such rows lie all over the catalog, and requests wait for the figure."""
    await own(storage, "owner", b"loose")
    ran = []
    sa.event.listen(storage.catalog.engine, "before_cursor_execute", lambda *call: ran.append(call[2:4]))
    assert await storage.blobs.stored_bytes("p") == 5
    ((query, values),) = [(query, values) for query, values in ran if "FROM blobs" in query]
    plan = await storage.catalog.read(lambda db: db.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}", values).one())
    assert "COVERING INDEX" in plan.detail


@pytest.mark.slow
async def test_gc_tells_the_content_that_it_deletes_from_the_space_that_it_frees(storage):
    await own(storage, "staying", noise(4 * MIB))
    await own(storage, "leaving", noise(4 * MIB) + SECRET)
    await storage.catalog.write(lambda db: refs.release(db, "p", "leaving"))
    before = await storage.blobs.stored_bytes("p")
    told = json.loads(skillyard("gc", "--json", "--data-dir", storage.data_dir).stdout)
    assert told["bytes"] == 4 * MIB + len(SECRET)
    assert 0 < told["freed_bytes"] == before - await storage.blobs.stored_bytes("p") < MIB


async def test_any_range_of_any_mixture_reads_back_however_it_arrived(storage, monkeypatch):
    monkeypatch.setattr(index, "_PAGE_CHUNKS", 7)
    chance = random.Random(1)
    kinds = [
        lambda size: chance.randbytes(size),
        bytes,
        lambda size: (chance.randbytes(9).hex() * size)[:size].encode(),
    ]
    content = b"".join(chance.choice(kinds)(chance.randrange(MIB)) for _ in range(25))

    async def uneven():
        offset = 0
        while offset < len(content):
            yield content[offset : (offset := offset + chance.choice([0, 1, 70_000, 3 * MIB]))]

    async with storage.blobs.pinned("p") as pins:
        blob = await pins.put(uneven())
        stored = packs_in(storage.data_dir, "p")
        assert await pins.put(content) == blob
    assert packs_in(storage.data_dir, "p") == stored
    assert (blob.digest, await download(storage, blob.digest, 5)) == (digest_of(content), content[5:])
    for start in [0, len(content) - 1, *(chance.randrange(len(content)) for _ in range(40))]:
        length = min(len(content) - start, chance.choice([1, 1000, 2 * MIB]))
        part = b"".join([piece async for piece in storage.blobs.stream_part("p", blob.digest, start, length)])
        assert part == content[start : start + length]


async def test_many_small_blobs_share_one_pack_and_one_read(storage, monkeypatch):
    contents = [b"", *notes(300)]
    digests = await own(storage, "owner", *contents)
    await own(storage, "again", *contents)
    (pack,) = (path for path in storage.data_dir.glob("blobs/**/*") if path.is_file())
    assert pack.stat().st_size < sum(map(len, contents)) / 2
    assert [await storage.blobs.read("p", digest) for digest in digests[:3]] == contents[:3]
    opened, really_open = [], storage.blobs.store.open
    monkeypatch.setattr(storage.blobs.store, "open", lambda *of: opened.append(of) or really_open(*of))
    assert list(storage.blobs.read_many_blocking("p", digests).values()) == contents
    assert len(opened) == 1


async def test_a_pack_is_as_the_format_says(storage):
    contents = [b"hello\n", *(b"%d" % n for n in range(7))]
    digest, *_ = await own(storage, "owner", *contents)
    (pack,) = packs_in(storage.data_dir, "p")
    header, _, body = pack.read_bytes().partition(b"\n")
    assert (header[:17], len(header), body) == (b"skillyard-pack 1 ", 49, b"".join(contents))
    assert digest_of(pack.read_bytes()) == f"sha256:{pack.name}"
    (page,) = await storage.catalog.rows(sa.select(schema.chunk_lists).where(schema.chunk_lists.c.blob == digest))
    assert page.chunks.hex() == blake3(b"hello\n").hexdigest()[:40] == "8e4c7c1b99dbfd50e7a95185fead5ee1448fa904"


async def test_an_erase_takes_its_bytes_out_of_shared_packs_and_rewrites_no_other(any_storage):
    storage, kept = any_storage, notes(20)
    await own(storage, "bystander", *notes(20, b"another pack"))
    (untouched,) = packs_in(storage.data_dir, "p")
    await own(storage, "leaving", *kept, SECRET * 50)
    await own(storage, "leaving", noise(2 * MIB) + SECRET * 9000 + noise(MIB, 2))
    digests = await own(storage, "staying", *kept, noise(2 * MIB))
    assert in_store(storage, SECRET * 50)
    assert not any(SECRET * 50 in path.read_bytes() for path in packs_in(storage.data_dir, "p")), "not compressed"
    await erase(storage, "leaving")
    assert not in_store(storage, SECRET)
    assert untouched.exists()
    assert [await storage.blobs.read("p", digest) for digest in digests] == [*kept, noise(2 * MIB)]
    assert await faults(storage) == []


@pytest.mark.parametrize("step", ["put", "place", "delete", "forget_packs"])
async def test_an_erase_that_dies_at_any_step_loses_nothing_and_the_next_one_finishes_it(storage, monkeypatch, step):
    class Killed(BaseException):
        pass

    def die(*_):
        raise Killed

    await own(storage, "leaving", *notes(10), SECRET, b"erased later")
    await own(storage, "later", b"erased later")
    digests = await own(storage, "staying", *notes(10))
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(index if hasattr(index, step) else storage.blobs.store, step, die)
        await erase(storage, "leaving")
    assert await faults(storage) == []
    await erase(storage, "later")
    assert not in_store(storage, SECRET) and not in_store(storage, b"erased later")
    assert list(storage.blobs.read_many_blocking("p", digests).values()) == notes(10)
    assert len(packs_in(storage.data_dir, "p")) == 1


async def test_a_reader_follows_its_chunks_when_their_pack_is_replaced(storage):
    content = noise(20 * MIB)
    await own(storage, "leaving", content + SECRET)
    (digest,) = await own(storage, "staying", content)
    reading = storage.blobs.stream("p", digest)
    first, before = await anext(reading), packs_in(storage.data_dir, "p")
    await erase(storage, "leaving")
    assert packs_in(storage.data_dir, "p") != before
    assert first + b"".join([piece async for piece in reading]) == content


async def test_an_upload_keeps_the_chunks_that_it_has_met_and_no_others(any_storage):
    storage, content = any_storage, noise(13 * MIB)
    await own(storage, "leaving", content + SECRET)

    async def beside_an_erase():
        for start in range(0, len(content), MIB):
            if start == 9 * MIB:
                await erase(storage, "leaving")
                assert not in_store(storage, SECRET)
            yield content[start : start + MIB]

    async with storage.blobs.pinned("p", mend=False) as pins:
        blob = await pins.put(beside_an_erase())
        assert await download(storage, blob.digest) == content
        assert await faults(storage) == []


async def test_two_writers_of_the_same_chunks_leave_one_copy(any_storage, monkeypatch):
    storage, both, put = any_storage, threading.Barrier(2, timeout=30), any_storage.blobs.store.put
    with monkeypatch.context() as patch:
        patch.setattr(storage.blobs.store, "put", lambda *of: (both.wait(), put(*of)))
        await asyncio.gather(*(own(storage, owner, *notes(10)) for owner in "ab"))
    await erase(storage, "a")
    assert (len(packs_in(storage.data_dir, "p")), await faults(storage)) == (1, [])
    await erase(storage, "b")
    assert await is_empty(storage)


async def test_what_a_failed_or_a_dead_writer_stored_is_collected(storage, monkeypatch):
    async def fail():
        async def cut_off():
            yield noise(9 * MIB)
            yield noise(4 * MIB, 2)
            raise ConnectionError

        with pytest.raises(ConnectionError):
            async with storage.blobs.pinned("p") as pins:
                await pins.put(cut_off())
        assert packs_in(storage.data_dir, "p")

    await fail()
    await storage.collect("p")
    assert await is_empty(storage)

    with monkeypatch.context() as patch:
        patch.setattr(index, "drop_lists", lambda *_: None)
        await fail()
    assert await storage.projects() == ["p"]
    await storage.collect("p")
    assert packs_in(storage.data_dir, "p"), "its writer might be alive"
    await storage.catalog.execute(sa.update(schema.chunk_lists).values(expires_at=time.time() - 1))
    await storage.collect("p")
    assert await is_empty(storage)


def settings_of(storage):
    url = storage.catalog.engine.url.render_as_string(hide_password=False).replace("+psycopg", "")
    return StorageSettings(data_dir=storage.data_dir, database_url=None if "sqlite" in url else url)


async def test_after_a_restart_an_erase_leaves_nothing_of_a_crashed_writer_and_spares_a_live_one(
    any_storage, monkeypatch
):
    storage, met = any_storage, SECRET + noise(2 * MIB)
    await own(storage, "leaving", met, SECRET + b"pinned")
    (folder := storage.scratch.with_name("crashed")).mkdir()
    crashed = Storage(storage.catalog, storage.blobs.store, storage.data_dir, folder)

    async def stop_before_placing(writer, *pieces):
        with monkeypatch.context() as patch:
            patch.setattr(index, "place", lambda *_: None)
            await (chunks := ChunkWriter(writer.blobs.packs("p"), 3600, mend=False, compress_bytes=0)).add(pieces)
            await chunks.flush()

    await Pins(crashed.blobs.packs("p"), mend=False).put(SECRET + b"pinned")
    await stop_before_placing(crashed, cut(met)[0], SECRET + b"in an unfinished pack")
    await stop_before_placing(storage, b"a live writer's chunk")
    async with storage.blobs.pinned("p") as pins:
        await pins.put(b"a live writer's blob")
        with open_storage(settings_of(storage)) as restarted:
            await erase(restarted, "leaving")
        assert not in_store(storage, SECRET) and not folder.exists()
        assert in_store(storage, b"a live writer's chunk") and in_store(storage, b"a live writer's blob")
    assert await faults(storage) == []


async def test_a_writer_that_was_taken_for_dead_fails_instead_of_recording_a_blob(storage, monkeypatch):
    put = storage.blobs.store.put

    def put_slowly(*of):
        storage.catalog.transact(lambda db: db.execute(sa.update(schema.packs).values(retire_at=1)), writes=True)
        asyncio.run_coroutine_threadsafe(storage.collect("p"), loop).result()
        put(*of)

    loop = asyncio.get_running_loop()
    monkeypatch.setattr(storage.blobs.store, "put", put_slowly)
    with pytest.raises(Unavailable, match="took this work over"):
        await own(storage, "owner", *notes(10))
    await storage.collect("p")
    assert await is_empty(storage)


async def test_writers_readers_and_a_collector_on_two_replicas_lose_nothing(any_storage):
    async def write(storage, owner):
        chance = random.Random(owner)
        for _ in range(6):
            await storage.catalog.write(lambda db: refs.release(db, "p", owner))
            large = noise(600_000, chance.randrange(3)) + noise(600_000, chance.randrange(3))
            contents = [large, *chance.sample(notes(60), 20)]
            digests = await own(storage, owner, *contents, mend=chance.random() < 0.5)
            assert await download(storage, digests[0]) == large
            assert list((await asyncio.to_thread(storage.blobs.read_many_blocking, "p", digests)).values()) == contents

    with open_storage(settings_of(any_storage)) as other:
        writers = asyncio.gather(write(any_storage, "a"), write(other, "b"), write(other, "c"))
        while not writers.done():
            await any_storage.collect("p")
        await writers
    assert await faults(any_storage) == []
    for owner in "abc":
        await erase(any_storage, owner)
    assert await is_empty(any_storage)


DAMAGE = {
    "flipped": (lambda pack, start: flip_byte(pack, start + 12), ["altered", "altered_chunk", "altered_pack"]),
    "cut short": (lambda pack, start: pack.write_bytes(pack.read_bytes()[: start + 5]), None),
    "deleted": (lambda pack, _: pack.unlink(), ["missing", "missing_pack"]),
}


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("content", [noise(2 * MIB), noise(MIB).hex().encode()], ids=["plain", "compressed"])
async def test_damage_is_named_and_never_served_and_an_upload_mends_it(storage, content, how):
    (digest,) = await own(storage, "owner", content)
    (pack, start), (damage, expected) = place_of(storage.data_dir, "p", digest, chunk=3), DAMAGE[how]
    damage(pack, start)
    assert await faults(storage) == (expected or DAMAGE["flipped"][1])
    assert {fault.digest for fault in (await check(storage)).faults} == {digest, f"sha256:{pack.name}"}
    served = 0
    with pytest.raises(Damaged, match=digest):
        async for piece in storage.blobs.stream("p", digest):
            served += len(piece)
    assert served < len(content)
    served = b""
    with pytest.raises(Damaged, match=digest):
        async for piece in storage.blobs.stream_part("p", digest, 0, len(content) - 1):
            served += piece
    assert content.startswith(served)
    with pytest.raises(Damaged, match=digest):
        storage.blobs.read_many_blocking("p", [digest])

    await own(storage, "owner", content)
    await storage.collect("p")
    assert (await download(storage, digest), await faults(storage)) == (content, [])


async def test_an_erase_goes_through_a_damaged_pack_and_the_damage_stays_known(storage):
    await own(storage, "leaving", SECRET, *notes(10))
    *whole, last = await own(storage, "staying", *notes(10))
    (pack,) = packs_in(storage.data_dir, "p")
    pack.write_bytes(pack.read_bytes()[:-1])
    await erase(storage, "leaving")
    assert not in_store(storage, SECRET)
    assert list(storage.blobs.read_many_blocking("p", whole).values()) == notes(9)
    assert [fault.digest for fault in (await check(storage)).faults if fault.problem == "missing"] == [last]


async def test_an_unreadable_pack_is_named_and_holds_up_no_other(storage):
    kept = [notes(10, b"topic %d" % n) for n in range(4)]
    for n, contents in enumerate(kept):
        await own(storage, "leaving", SECRET + b"%d" % n, *contents)
        digests = await own(storage, "staying", *contents)
    pack, _ = place_of(storage.data_dir, "p", digests[0])
    content = pack.read_bytes()
    pack.unlink()
    pack.mkdir()
    with pytest.raises(Unavailable, match=f"{pack.name} cannot be read"):
        await erase(storage, "leaving")
    pack.rmdir()
    assert not in_store(storage, SECRET)

    pack.write_bytes(content)
    await storage.collect("p")
    assert not in_store(storage, SECRET) and await faults(storage) == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (sa.update(schema.chunks).values(uses=2), ["broken_chunk_index"]),
        (sa.update(schema.chunks).values(start=schema.chunks.c.start - 1), ["altered", "altered_chunk"]),
        (sa.delete(schema.chunks), ["broken_chunk_index", "missing"]),
        (sa.delete(schema.chunk_lists), ["broken_chunk_index", "missing"]),
        (sa.delete(schema.packs), ["broken_chunk_index"]),
    ],
)
async def test_a_damaged_index_is_named(storage, change, expected):
    await own(storage, "owner", *notes(10))
    await storage.catalog.execute(change)
    assert await faults(storage) == expected


async def test_a_large_loose_blob_stays_readable_beside_its_chunks_and_both_are_erased(storage):
    content = noise(2 * MIB)
    storage.blobs.store.put("p", digest := digest_of(content), content)
    row = {"project": "p", "digest": digest, "size": len(content), "condemned": False}
    await storage.catalog.execute(sa.insert(schema.blobs).values(row))
    assert await download(storage, digest) == content
    await own(storage, "owner", content)
    await erase(storage, "owner")
    assert not in_store(storage, content[:100])


async def test_a_copy_has_the_packs_and_keeps_the_sound_chunks_of_a_damaged_one(storage, tmp_path):
    damaged, *others = await own(storage, "owner", *notes(10), noise(2 * MIB))
    flip_byte(*place_of(storage.data_dir, "p", damaged))
    with open_storage(StorageSettings(data_dir=tmp_path / "copy")) as copy:
        await transfer.copy_catalog(storage, copy)
        assert await transfer.copy_blobs(storage, copy, copy, lambda: None) == 2
        assert list(copy.blobs.read_many_blocking("p", others).values()) == [*notes(10)[1:], noise(2 * MIB)]
        assert await faults(copy) == ["altered", "altered_chunk", "altered_pack"]

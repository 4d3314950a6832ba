"""What every blob store must do. Subclass the contract, and give it a `store` fixture."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from skillyard.storage.digests import Blob, digest_of


def put(store, content, project="p"):
    store.put(project, digest_of(content), content)
    return digest_of(content)


def read(store, digest, start=0, project="p"):
    with closing(store.open(project, digest, start)) as reader:
        return b"".join(iter(lambda: reader.read(1 << 20), b""))


class BlobStoreContract:
    def test_returns_what_was_put(self, store):
        for content in (b"", b"hello", bytes(range(256))):
            digest = put(store, content)
            assert read(store, digest) == content
            assert store.size("p", digest) == len(content)

    def test_stores_a_large_file_and_leaves_it_in_place(self, store, tmp_path):
        content = random.Random(1).randbytes(20 << 20)
        (tmp_path / "large").write_bytes(content)
        store.put("p", digest_of(content), tmp_path / "large")
        (tmp_path / "large").unlink()
        assert digest_of(read(store, digest_of(content))) == digest_of(content)

    def test_reads_that_do_not_wait_and_reads_that_do_go_on_from_each_other(self, store):
        content = random.Random(2).randbytes(100_000)
        with closing(store.open("p", put(store, content), 5)) as reader:
            pieces = iter(lambda: reader.read_ready(7000) + reader.read(3000), b"")
            assert b"".join(pieces) == content[5:]

    def test_reads_from_an_offset(self, store):
        assert read(store, put(store, b"0123456789"), start=7) == b"789"

    def test_reads_a_span(self, store):
        with closing(store.open("p", put(store, b"0123456789"), 2, 3)) as reader:
            assert reader.read(3) == b"234"

    def test_a_missing_blob_is_none(self, store):
        assert store.open("p", digest_of(b"absent")) is None
        assert store.size("p", digest_of(b"absent")) is None

    def test_projects_are_apart_even_when_one_name_starts_the_other(self, store):
        digest = put(store, b"mine", project="pp")
        assert store.open("p", digest) is None
        assert list(store.list("p")) == []
        store.delete("p", [digest])
        assert list(store.list("pp")) == [Blob(digest, 4)]

    def test_deletes_and_does_not_mind_what_is_gone(self, store):
        kept, gone = put(store, b"kept"), put(store, b"gone")
        store.delete("p", [gone, digest_of(b"never there")])
        store.delete("p", [])
        assert list(store.list("p")) == [Blob(kept, 4)]

    def test_concurrent_writers_of_one_blob_all_succeed(self, store):
        with ThreadPoolExecutor(8) as pool:
            digests = set(pool.map(lambda _: put(store, b"same" * 1000), range(16)))
        assert [read(store, digest) for digest in digests] == [b"same" * 1000]

    def test_putting_again_mends_a_damaged_copy(self, store):
        store.put("p", digest_of(b"right"), b"wrong")
        assert read(store, put(store, b"right")) == b"right"

    def test_mending_stores_a_blob_that_is_missing(self, store):
        for _ in range(2):
            store.mend("p", digest_of(b"right"), b"right")
            assert read(store, digest_of(b"right")) == b"right"

    def test_ping_passes_on_a_working_store(self, store):
        assert store.ping() is None

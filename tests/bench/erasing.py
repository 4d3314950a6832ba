"""Erasing in a large project, beside the same in an empty one."""

import sqlite3
import sys
from contextlib import closing

from skillyard.journal.events import seal
from skillyard.portability.archive import layout
from skillyard.portability.record import Record
from skillyard.sessions.events import Note
from skillyard.storage.digests import digest_of, hex_of
from skillyard.storage.trees import Entry, build
from tests.bench.measuring import Watch, Wire, run, seconds
from tests.bench.results import Result
from tests.rigs.service import clean_environment
from tests.rigs.story import tar_of

SHARED = b"A file that every version has."


def _fill_store(server, versions):
    """As an upgrade from 0.1 leaves it: a tree and a ref for each version, in which one file of five is new.

    The files are left out, since a collection never reads them.
    """
    common = {f"{n}.py": Entry("file", digest_of(SHARED * n), len(SHARED * n)) for n in range(1, 5)}
    refs, blobs = [], []
    for n in range(versions):
        root, written = build(common | {"SKILL.md": (own := Entry("file", digest_of(b"%d" % n), 1))})
        (folder := server.data_dir / "blobs/default/sha256" / hex_of(root)[:2]).mkdir(parents=True, exist_ok=True)
        (folder / hex_of(root)).write_bytes(written[root][0])
        refs.append((f"version-{n}", root))
        blobs += [(root,), (own.digest,)]
    with closing(sqlite3.connect(server.data_dir / "catalog.db")) as db, db:
        db.execute("PRAGMA cache_size=-500000")
        db.executemany("INSERT INTO refs (project, owner, digest, is_tree) VALUES ('default', ?, ?, true)", refs)
        db.executemany("INSERT INTO blobs (project, digest, size, condemned) VALUES ('default', ?, 1, false)", blobs)
        db.execute("INSERT INTO candidates SELECT project, digest, false FROM blobs")


def _erase_container(server):
    with closing(Wire(server)) as wire:
        wire.exec(container := wire.create(), "echo notes > notes.txt")
        return seconds(wire.call, "DELETE", container)


def _erase_session(server):
    """Its one blob is in every version, so the receipt has to name those who keep it."""
    event = seal(None, Note.kind, Note(topic="bench", text="", blobs=[digest_of(SHARED)]))
    files = layout.documents(Record(head=event.id, events=[event])) | {layout.blob_name(digest_of(SHARED)): SHARED}
    with closing(Wire(server)) as wire:
        session = server.api.post("/sessions/import", content=tar_of(files))["id"]
        return seconds(wire.call, "DELETE", f"/v1/sessions/{session}")


def erase(bench, scale=1):
    versions, rises = bench.size(100_000) * scale, []

    def first_erase(server):
        server.restart()
        with Watch(server) as watch:
            took = _erase_container(server)
        if server is large:
            rises.append(watch.growth(20e6))
        return took

    with bench.server() as (large, _), bench.server() as (empty, _):
        large.stop()
        _fill_store(large, versions)
        indexing = seconds(run, sys.executable, "-m", "skillyard", "gc", env=clean_environment() | large.environment)
        large.start()
        first = bench.compare(5, lambda: first_erase(large), lambda: first_erase(empty), warm_up=0)
        with Watch(large) as watch:
            later = bench.compare(15, lambda: _erase_container(large), lambda: _erase_container(empty))
            receipts = bench.compare(15, lambda: _erase_session(large), lambda: _erase_session(empty))
    yield Result(f"Erase a container beside {versions:,} skill versions", later[0], "an empty project", later[1], 2)
    yield Result("… the first time after a start", first[0], "an empty project", first[1], 2)
    yield Result("… a session that shares a file with all of them", receipts[0], "an empty project", receipts[1], 2)
    yield max(*rises, watch.growth(20e6), key=lambda rise: rise.median)
    yield watch.health()
    yield Result("… indexing them, once after an upgrade from 0.1", [indexing])

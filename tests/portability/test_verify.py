import contextlib
import gzip
import io
import json
import random
import sys
import tarfile

import pytest
from msgspec import Raw

from skillyard.errors import InvalidRequest, SkillyardError, TooLarge
from skillyard.journal.events import seal
from skillyard.portability.archive import layout, tar
from skillyard.portability.archive.verify import read_record, verify
from skillyard.portability.record import Record
from skillyard.sessions.events import ResponseStarted, WorkspaceOpened
from skillyard.storage import tree_format
from skillyard.storage.digests import digest_of
from skillyard.storage.tree_format import Entry
from tests.rigs.packages import pax_header, tar_member
from tests.rigs.story import members, tar_of


@pytest.fixture
def check(tmp_path_factory):
    def check(archive, limits=tar.Limits()):  # noqa: B008
        root = tmp_path_factory.mktemp("unpacked")
        return verify(tar.unpack(io.BufferedReader(io.BytesIO(archive)), root, limits))

    return check


@pytest.fixture
def files(story):
    return members(story.archive)


def forged(body, *blobs, type="note", **header):
    """An archive whose chain and manifest are sound, around any body."""
    event = seal(None, getattr(body, "kind", type), body, **header)
    log = layout.lines([event])
    listed = {
        name: {"digest": digest_of(c), "bytes": len(c)} for name, c in (("events.jsonl", log), ("transcript.md", b""))
    }
    manifest = {"format_version": 1, "session_id": None, "head": event.id, "heads": [event.id], "events": 1}
    files = {
        "manifest.json": json.dumps(manifest | {"files": listed}).encode(),
        "events.jsonl": log,
        "transcript.md": b"",
    }
    return tar_of(files | {layout.blob_name(digest_of(blob)): blob for blob in blobs})


def opening(*trees):
    snapshot = digest_of(trees[0])
    return forged(WorkspaceOpened(container_id="c", snapshot=snapshot, trees=[snapshot]), *trees)


@pytest.mark.parametrize(
    ("line", "listed", "complaint"),
    [(b"data/a 4755 0 0\n", True, "line 2 of a page"), (b"data/a 755 0 0\n", False, "its `trees` lack")],
)
def test_attributes_must_be_valid_and_listed(check, line, listed, complaint):
    page = b"skillyard-attributes 1\n" + line
    snapshot = tree_format.encode({"data": Entry("folder"), "home": Entry("folder")})
    attributes = tree_format.encode({"0": Entry("file", digest_of(page), len(page))})
    digests = [digest_of(snapshot), digest_of(attributes)]
    body = WorkspaceOpened(container_id="c", snapshot=digests[0], attributes=digests[1], trees=digests[: 1 + listed])

    with pytest.raises(InvalidRequest, match=complaint):
        check(forged(body, snapshot, attributes, page))


def test_an_export_verifies_also_compressed_or_repacked_in_a_folder(story, files, check):
    wrapped = tar_of({f"./copy/{name}": content for name, content in reversed(files.items())} | {".DS_Store": b"x"})
    assert {check(one).record.session_id for one in (story.archive, gzip.compress(story.archive), wrapped)} == {
        story.id
    }


def test_changing_dropping_reordering_or_cutting_at_any_event_is_a_fault(files, tmp_path):
    lines = files["events.jsonl"].splitlines(keepends=True)
    documents = {name: content for name, content in files.items() if not name.startswith("blobs/")}
    for at, line in enumerate(lines):
        before, after = lines[:at], lines[at + 1 :]
        for log in (
            [*before, line.replace(b'"body":{', b'"body":{"x":1,'), *after],
            [*before, line.replace(b'"time":"2', b'"time":"1'), *after],
            [*before, line.partition(b',"body":')[0] + b',"body":null}\n', *after],
            [*before, *after],
            [*before, line, line, *after],
            [*before, after[0], line, *after[1:]] if after else [line, *before],
            before,
            [*before, line[:-9]],
        ):
            with pytest.raises(InvalidRequest, match=r"events\.jsonl"):
                read_record(layout.Contents(documents | {"events.jsonl": b"".join(log)}, tmp_path))


def test_the_first_fault_is_named(files, check):
    lines = files["events.jsonl"].splitlines(keepends=True)
    for at in (3, 7):
        lines[at] = lines[at].replace(b'"body":{', b'"body":{"x":1,')
    with pytest.raises(InvalidRequest, match=r"event 4 \(.*\) has a body that does not match"):
        check(tar_of(files | {"events.jsonl": b"".join(lines)}))


def test_altering_or_removing_any_other_file_is_a_fault(files, check):
    for name in files.keys() - {"manifest.json"}:
        for changed in (files | {name: files[name] + b"\n"}, {n: c for n, c in files.items() if n != name}):
            with pytest.raises(InvalidRequest, match=name.rpartition("/")[2]):
                check(tar_of(changed))


def test_a_later_format_is_refused_as_such(files, check):
    with pytest.raises(InvalidRequest, match="format version 3"):
        check(tar_of(files | {"manifest.json": b'{"format_version": 3}'}))


def test_no_member_is_written_outside_or_followed(story, files, tmp_path):
    source = tar_of(files | {"../escaped": b"x", "blobs/sha256/../../../escaped": b"x", str(tmp_path / "abs"): b"x"})
    tar.unpack(io.BufferedReader(io.BytesIO(source)), tmp_path / "root", tar.Limits())
    assert [path.name for path in tmp_path.iterdir()] == ["root"]

    link = tarfile.TarInfo(layout.blob_name(digest_of(b"")))
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "target")
    with pytest.raises(InvalidRequest, match="not a plain file"):
        tar.unpack(io.BufferedReader(io.BytesIO(link.tobuf() + story.archive)), tmp_path / "other", tar.Limits())


def test_a_member_that_is_there_twice_is_a_fault(story, check):
    with pytest.raises(InvalidRequest, match="twice"):
        check(b"".join(tar.document_members({"events.jsonl": b""})) + story.archive)


@pytest.mark.parametrize("limits", [tar.Limits(total_bytes=100_000), tar.Limits(document_bytes=1000)])
def test_limits_count_unpacked_bytes(story, check, limits):
    with pytest.raises(TooLarge):
        check(gzip.compress(story.archive), limits)


def test_a_header_that_claims_gigabytes_is_not_loaded(check):
    header = tarfile.TarInfo("x")
    header.type, header.size = tarfile.XHDTYPE, 4 << 30
    with pytest.raises(InvalidRequest, match="not a whole tar file"):
        check(header.tobuf(tarfile.USTAR_FORMAT) + bytes(4096))


@pytest.mark.parametrize(
    "header", [pax_header({"comment": "1" * 20_000}), tar_member("x", b"2 " * 5000 + b"=", tarfile.XHDTYPE)], ids=len
)
def test_a_header_that_would_take_quadratic_time_is_not_parsed(check, header):
    with pytest.raises(InvalidRequest, match="extended header"):
        check(header + tar_of(layout.documents(Record())))


def test_a_negative_size_makes_no_room_for_larger_logs(tmp_path):
    credit = pax_header({"GNU.sparse.realsize": "-1000000"}) + tar_member("transcript.md")
    source = io.BufferedReader(io.BytesIO(credit + tar_member("events.jsonl", bytes(5000))))
    with pytest.raises(InvalidRequest, match="negative"):
        tar.unpack(source, tmp_path, tar.Limits(document_bytes=1000))


def test_a_few_trees_that_name_billions_of_paths_are_a_fault(check):
    trees = [tree_format.encode({})]
    for _ in range(40):
        trees.insert(0, tree_format.encode({name: Entry("folder", digest_of(trees[0])) for name in ("data", "home")}))
    with pytest.raises(InvalidRequest, match="entries"):
        check(opening(*trees))


@pytest.mark.parametrize(
    ("archive", "fault"),
    [
        (opening(tree_format.encode({"data": Entry("file", digest_of(b"abc"), 1)}), b"abc"), "wrong size"),
        (opening(tree_format.encode({"etc": Entry("folder")})), "data and home"),
        (opening(b"skillyard-tree 1\nlink 0 x ..\n"), "should be a tree"),
        (forged(WorkspaceOpened(container_id="c", snapshot=digest_of(b"not listed"))), "`trees` lack"),
        (forged({"topic": "t", "text": "x", "blobs": ["../../x"]}), "must hold digests"),
        (forged({"topic": 1}), "cannot be read"),
        (forged(ResponseStarted(response_id="r", created_at=10**30, model="m", request={})), "created_at"),
        (forged({}, type="a\0"), "NUL"),
        (forged({}, type="a", agent="/root\0"), "NUL"),
        (forged({}, type="a", time="2026-01-01\x0000:00:00Z"), "NUL"),
        (b"", "not a whole tar"),
        (b"PK\x03\x04" + bytes(range(256)) * 4, "not a whole tar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_chain_around_nonsense_is_a_fault(check, archive, fault):
    with pytest.raises(InvalidRequest, match=fault):
        check(archive)


def test_a_body_of_any_depth_verifies_or_is_a_fault(tmp_path):
    """The depth that one reading just survives is too much for the next, which starts further down the stack."""
    for depth in range(sys.getrecursionlimit() - 200, sys.getrecursionlimit()):
        body = Raw(b'{"a":' + b"[" * depth + b"]" * depth + b"}")
        with contextlib.suppress(InvalidRequest):
            read_record(layout.Contents(members(forged(body, type="later.kind")), tmp_path))


def test_an_empty_record_verifies(check):
    assert check(tar_of(layout.documents(Record()))).record == Record()


def test_random_damage_gives_a_fault_or_the_same_record(check):
    original, dice = opening(tree_format.encode({"data": Entry("folder"), "home": Entry("folder")})), random.Random(8)
    record = check(original).record
    for _ in range(300):
        damaged = bytearray(gzip.compress(original) if dice.random() < 0.3 else original[:5000])
        for _ in range(dice.randint(1, 3)):
            damaged[dice.randrange(len(damaged))] = dice.randrange(256)
        try:
            found = check(bytes(damaged[: dice.choice([None, dice.randrange(len(damaged))])])).record
        except SkillyardError:
            continue
        assert found.events == record.events

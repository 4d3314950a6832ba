import hashlib
import os
import random
import sqlite3
from contextlib import closing

import httpx
import openai
import pytest

from tests.rigs.stores import flip_byte, place_of


def test_a_file_round_trips_through_the_sdk(api):
    file = api.openai.files.create(file=("notes.txt", b"hello"), purpose="user_data")
    assert (file.filename, file.bytes, file.purpose) == ("notes.txt", 5, "user_data")
    assert file.digest == "sha256:" + hashlib.sha256(b"hello").hexdigest()
    assert api.openai.files.retrieve(file.id) == file
    assert api.openai.files.content(file.id).content == b"hello"
    assert api.openai.files.delete(file.id).deleted
    with pytest.raises(openai.NotFoundError, match=file.id):
        api.openai.files.retrieve(file.id)


def test_files_page_in_both_orders_and_filter_by_purpose(api):
    ids = [api.openai.files.create(file=(f"{n}", b"x"), purpose="vision" if n else "batch").id for n in range(5)]
    assert [file.id for file in api.openai.files.list(limit=2, order="asc")] == ids
    assert [file.id for file in api.openai.files.list(limit=2)] == ids[::-1]
    assert [file.id for file in api.openai.files.list(purpose="batch")] == ids[:1]


def test_a_caller_can_delete_as_it_pages(api):
    for number in range(5):
        api.openai.files.create(file=(f"{number}", b"x"), purpose="user_data")
    for file in api.openai.files.list(limit=2):
        api.openai.files.delete(file.id)
    assert api.get("/files")["data"] == []


def test_any_name_survives_the_round_trip(api):
    file = api.openai.files.create(file=('报告 "final".xlsx', b"x"), purpose="user_data")
    assert file.filename == '报告 "final".xlsx'
    reply = api.http.get(f"/files/{file.id}/content")
    assert reply.headers["content-disposition"] == (
        "attachment; filename=\"__ _final_.xlsx\"; filename*=UTF-8''%E6%8A%A5%E5%91%8A%20%22final%22.xlsx"
    )
    assert reply.headers["x-content-type-options"] == "nosniff"


def test_expiry_is_recorded_and_bounded(api):
    def create(seconds):
        expiry = {"anchor": "created_at", "seconds": seconds}
        return api.openai.files.create(file=("a", b"x"), purpose="user_data", expires_after=expiry)

    file = create(3600)
    assert file.expires_at == file.created_at + 3600
    with pytest.raises(openai.BadRequestError, match="expires_after"):
        create(5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"json": {}}, "multipart/form-data"),
        ({"files": {"other": ("a", b"x")}, "data": {"purpose": "batch"}}, "part named `file`"),
        ({"files": {"file": ("a", b"x")}}, "purpose"),
        ({"files": {"file": ("a" * 2000, b"x")}, "data": {"purpose": "batch"}}, "1024 bytes"),
        ({"content": b"--b\r\nnonsense", "headers": {"content-type": "multipart/form-data; boundary=b"}}, "multipart"),
        ({"content": b"", "headers": {"content-type": "multipart/form-data"}}, "boundary"),
    ],
)
def test_a_bad_upload_names_its_fault(api, options, cause):
    reply = api.http.post("/files", **options)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("header", "status", "content"),
    [
        ("bytes=2-4", 206, b"234"),
        ("bytes=7-", 206, b"789"),
        ("bytes=-2", 206, b"89"),
        ("bytes=8-99", 206, b"89"),
        ("bytes=0-1,4-5", 200, b"0123456789"),
    ],
)
def test_downloads_take_ranges(api, header, status, content):
    file = api.openai.files.create(file=("a", b"0123456789"), purpose="user_data")
    reply = api.http.get(f"/files/{file.id}/content", headers={"range": header})
    assert (reply.status_code, reply.content) == (status, content)


def test_downloads_are_conditional_and_refuse_a_range_past_the_end(api):
    file = api.openai.files.create(file=("a", b"0123456789"), purpose="user_data")
    path = f"/files/{file.id}/content"
    assert api.http.get(path, headers={"if-none-match": api.http.get(path).headers["etag"]}).status_code == 304
    assert api.http.get(path, headers={"range": "bytes=10-"}).status_code == 416


def stored_large_file(api):
    content = random.Random(1).randbytes(5 << 20)
    file = api.openai.files.create(file=("a", content), purpose="user_data")
    return content, f"/files/{file.id}/content", place_of(api.server.data_dir, api.project, file.digest)[0]


def loose_large_file(api):
    """As release 0.1 stored it."""
    content, path, _ = stored_large_file(api)
    name = hashlib.sha256(content).hexdigest()
    (folder := api.server.data_dir / "blobs" / api.project / "sha256" / name[:2]).mkdir(parents=True)
    (folder / name).write_bytes(content)
    with closing(sqlite3.connect(api.server.data_dir / "catalog.db", timeout=30)) as db, db:
        db.execute("UPDATE blobs SET loose = true WHERE project = ?", [api.project])
        for table in ("chunk_lists", "chunks"):
            db.execute(f"DELETE FROM {table} WHERE project = ?", [api.project])
    return content, path, folder / name


def test_a_blob_that_is_only_partly_in_memory_downloads_whole(api):
    content, path, stored = stored_large_file(api)
    with stored.open("rb") as blob:
        os.posix_fadvise(blob.fileno(), 1_500_000, 0, os.POSIX_FADV_DONTNEED)
    assert api.http.get(path).content == content


def test_a_large_blob_from_before_fingerprints_is_verified_by_its_digest(api):
    content, path, stored = loose_large_file(api)
    with closing(sqlite3.connect(api.server.data_dir / "catalog.db", timeout=30)) as db, db:
        forget = "UPDATE blobs SET fingerprint = NULL WHERE project = ? AND fingerprint IS NOT NULL"
        assert db.execute(forget, [api.project]).rowcount == 1
    assert api.http.get(path).content == content
    stored.write_bytes(content[:-1] + b"!")
    with pytest.raises(httpx.RemoteProtocolError):
        api.http.get(path)


@pytest.mark.parametrize("length", [3 << 20, (5 << 20) + 1])
def test_a_blob_that_has_shrunk_or_grown_never_downloads_whole(api, length):
    _, path, stored = loose_large_file(api)
    os.truncate(stored, length)
    with pytest.raises(httpx.RemoteProtocolError):
        api.http.get(path)


@pytest.mark.parametrize("size", [100, 5 << 20])
@pytest.mark.parametrize("headers", [{}, {"range": "bytes=50-"}])
def test_a_damaged_blob_never_downloads_whole(api, tmp_path, size, headers):
    file = api.openai.files.create(file=("a", random.Random(size).randbytes(size)), purpose="user_data")
    flip_byte(*place_of(api.server.data_dir, api.project, file.digest))
    if size == 100:
        reply = api.http.get(f"/files/{file.id}/content", headers=headers)
        assert (reply.status_code, reply.json()["error"]["code"]) == (500, "blob_damaged")
    else:
        with pytest.raises(httpx.RemoteProtocolError):
            api.http.get(f"/files/{file.id}/content", headers=headers)
        assert "damaged" in api.cli("artifacts", "get", file.digest, cwd=tmp_path, check=False).stderr
        logged = [line for line in api.server.log.splitlines() if file.digest in line]
        assert logged and all("reply cut short" in line and "Run `skillyard check`" in line for line in logged)

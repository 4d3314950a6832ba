import hashlib
import io
import re
import tarfile
from pathlib import Path
from urllib.parse import quote

import openai
import pytest

from skillyard.errors import InvalidRequest
from skillyard.workspaces.operations.files import path_for
from tests.rigs.containers import Box, made, refusal


def test_the_sdk_uploads_lists_downloads_and_deletes(api, box):
    files = api.openai.containers.files
    uploaded = files.create(box.id, file=("in/data.bin", b"\0\xff"))
    copied = files.create(box.id, file_id=api.openai.files.create(file=("b.txt", b"b"), purpose="user_data").id)
    box.run("cat in/data.bin b.txt > both")

    assert (uploaded.path, uploaded.bytes) == ("/mnt/data/in/data.bin", 2)
    assert uploaded.digest == "sha256:" + hashlib.sha256(b"\0\xff").hexdigest()
    listed = list(files.list(box.id, limit=2, order="asc"))
    assert [(file.path, file.source) for file in listed] == [
        ("/mnt/data/in/data.bin", "user"),
        ("/mnt/data/b.txt", "user"),
        ("/mnt/data/both", "assistant"),
    ]
    assert files.content.retrieve(listed[2].id, container_id=box.id).read() == b"\0\xffb"

    files.delete(copied.id, container_id=box.id)
    assert box.run("ls") == "both\nin\n"
    with pytest.raises(openai.NotFoundError):
        files.retrieve(copied.id, container_id=box.id)


def test_a_folder_is_deleted_by_its_path_and_no_link_is_followed(api, box):
    box.run("mkdir -p d/.git/locked kept; touch d/a d/.git/locked/b kept/c; chmod 500 d/.git/locked; ln -s kept link")
    path = f"{box.path}/files"

    for refused in ("", ".", "~/", "/mnt/data", "/skills/x", "/tmp/d", "kept/../d"):
        assert refusal(api.http.delete(path, params={"path": refused})) == (400, "invalid_filename"), refused
    for absent in ("absent", "link/c", "~/d"):
        assert refusal(api.http.delete(path, params={"path": absent})) == (404, "container_file_not_found"), absent
    assert [api.http.delete(path, params={"path": given}).json()["id"] for given in ("d/", "/mnt/data/link")] == [
        "/mnt/data/d",
        "/mnt/data/link",
    ]

    assert (list(box.files()), box.fork().run("find . -mindepth 1")) == (["kept/c"], "./kept\n./kept/c\n")
    assert api.get(f"{box.path}/events", type="path.deleted", order="asc")["data"][0]["body"] == {"path": "/mnt/data/d"}


def test_a_name_with_quotes_and_chinese_survives(api, box):
    name = '报告 "final".xlsx'
    file = api.openai.containers.files.create(box.id, file=(name, b"PK"))

    assert box.run("ls") == f"{name}\n"
    disposition = api.http.get(f"{box.path}/files/{file.id}/content").headers["content-disposition"]
    assert disposition == f"attachment; filename=\"__ _final_.xlsx\"; filename*=UTF-8''{quote(name)}"


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("./a//b.txt", "a/b.txt"),
        ("/mnt/data/a/b.txt", "a/b.txt"),
        ("/home/me/b.txt", "b.txt"),
        ("C:\\Users\\me\\b.txt", "b.txt"),
        ("a\\b.txt", "a/b.txt"),
        ("..b", "..b"),
    ],
)
def test_a_name_becomes_a_path_below_the_data_folder(given, path):
    assert path_for(given) == path


@pytest.mark.parametrize(
    "given", ["", ".", "a/", "../a", "a/../../b", "/mnt/data/../a", "a\0", "é" * 128, "a/" * 99 + "b"]
)
def test_an_impossible_name_is_refused(given):
    with pytest.raises(InvalidRequest):
        path_for(given)


def test_an_upload_replaces_a_file_but_no_folder_and_follows_no_link(api, box):
    box.run("mkdir folder; echo old > a.txt; ln -s ~ out; ln -s ~/target link")

    box.put("a.txt", b"new")
    box.put("link", b"plain")
    for name in ("folder", "out/a.txt", "a.txt/b"):
        assert refusal(api.http.post(f"{box.path}/files", files={"file": (name, b"x")})) == (400, "path_in_use")
    assert box.run("cat a.txt link; ls -A ~") == "newplain"
    assert {path: file["source"] for path, file in box.files().items()} == {"a.txt": "user", "link": "user"}


@pytest.mark.parametrize("options", [{"json": {}}, {"json": []}, {"content": b"{"}, {}, {"files": {"other": b"x"}}])
def test_a_request_with_no_file_is_refused(api, box, options):
    assert refusal(api.http.post(f"{box.path}/files", **options))[0] == 400


def test_earlier_versions_stay_downloadable(api, box):
    (first,) = box.exec("echo 1 > a.txt")["artifacts"]
    (second,) = box.exec("echo 2 > a.txt")["artifacts"]

    api.delete(Box.create(api).path)  # This collects the project's garbage.

    assert box.files()["a.txt"]["id"] == second["file_id"]
    assert box.download(first["digest"]) == b"1\n"
    assert api.http.get(f"{box.path}/files/{first['file_id']}/content").content == b"1\n"
    api.delete(f"{box.path}/files/{first['file_id']}")
    assert box.run("cat a.txt") == "2\n"


def test_an_artifact_is_an_immutable_attachment_with_ranges(api, box):
    (artifact,) = box.exec("printf '<h1>page</h1>' > a.html")["artifacts"]
    path = f"/artifacts/{artifact['digest']}"

    whole, head = api.http.get(path), api.http.head(path)
    assert whole.headers["content-type"] == "application/octet-stream"
    assert whole.headers["content-disposition"].startswith("attachment")
    assert whole.headers["x-content-type-options"] == "nosniff"
    assert "immutable" in whole.headers["cache-control"]
    assert (head.status_code, head.headers["content-length"], head.content) == (200, "13", b"")
    part = api.http.get(path, headers={"range": "bytes=4-7"})
    assert (part.status_code, part.content) == (206, b"page")
    assert api.http.get(path, headers={"if-none-match": whole.headers["etag"]}).status_code == 304
    assert refusal(api.http.get("/artifacts/sha256:nothing")) == (404, "artifact_not_found")


def test_the_archive_has_all_of_the_data_folder(api, box):
    box.run("mkdir -p empty .git; echo ref > .git/HEAD; head -c 300001 /dev/zero > big; echo hi > run; chmod +x run")
    box.run("ln -s run link; echo private > ~/notes")

    with tarfile.open(fileobj=io.BytesIO(api.http.get(f"{box.path}/archive").content)) as archive:
        assert archive.getnames() == [".git", ".git/HEAD", "big", "empty", "link", "run"]
        assert archive.extractfile("big").read() == bytes(300_001)
        assert (archive.extractfile("run").read(), archive.getmember("run").mode) == (b"hi\n", 0o755)
        assert archive.getmember("link").linkname == "run"


@pytest.mark.slow
def test_files_of_512_mb_pass_through_in_constant_memory(start_server, tmp_path):
    server = start_server(forked=False)
    box, source = Box.create(server.api), tmp_path / "big"
    box.put("small", b"x")
    with source.open("wb") as file:
        file.truncate(512_000_000)
    before = _peak_memory(server)

    with source.open("rb") as content:
        box.put("big", content)
    result = box.exec("echo end >> big; sha256sum big")
    checksum = hashlib.sha256()
    with server.api.http.stream("GET", f"/artifacts/{result['artifacts'][0]['digest']}") as reply:
        for chunk in reply.iter_bytes():
            checksum.update(chunk)

    assert made(result) == ["big"]
    assert result["output"][0]["stdout"] == f"{checksum.hexdigest()}  big\n"
    assert box.fork().run("tail -c 4 big; stat -c %s big") == "end\n512000004\n"
    assert _peak_memory(server) - before < 50 << 20
    for container in server.api.get("/containers")["data"]:
        server.api.delete(f"/containers/{container['id']}")


def _peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10

import json

import pytest

from tests.rigs.containers import Box
from tests.rigs.packages import skill_zip, write_files


def test_create_exec_cp_fork_and_delete_by_name(api, tmp_path):
    api.post("/skills", files={"files": ("s.zip", skill_zip("demo", {"fact": "skill\n"}))})
    write_files(tmp_path, {"in/a.txt": "a\n", "in/deep/b.txt": "b\n"})

    made = api.cli("containers", "create", "work", "--skill", "demo@1", "--file", tmp_path / "in").stdout.strip()
    ran = api.cli("containers", "exec", "work", "mkdir out; cat in/a.txt in/deep/* | tee out/c; exit 7", check=False)
    fork = api.cli("containers", "fork", "work").stdout.strip()
    api.cli("containers", "cp", "work-fork:out", "work-fork:/mnt/data/in/a.txt", f"{tmp_path}/got/")
    api.cli("containers", "delete", "work")

    assert (ran.returncode, ran.stdout) == (7, "a\nb\n")
    assert "/mnt/data/out/c" in ran.stderr
    assert ((tmp_path / "got/out/c").read_text(), (tmp_path / "got/a.txt").read_text()) == ("a\nb\n", "a\n")
    assert Box(api, fork).run("cat /skills/demo/fact") == "skill\n"
    assert api.http.get(f"/containers/{made}").status_code == 404


def test_artifacts_get_saves_only_bytes_that_match(server, api, box, tmp_path):
    digest = box.put("a.txt", b"true bytes")["digest"]

    api.cli("artifacts", "get", digest, "-o", tmp_path / "good")
    (blob,) = (server.data_dir / "blobs" / api.project).rglob(digest.removeprefix("sha256:"))
    blob.write_bytes(b"fake bytes")
    failed = api.cli("artifacts", "get", digest, "-o", tmp_path / "bad", check=False)

    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("good", "true bytes")]
    assert failed.returncode != 0
    assert "do not match" in failed.stderr


@pytest.mark.slow
def test_arguments_stay_words_and_json_is_the_apis(api, box, tmp_path):
    write_files(tmp_path, {"a.txt": "a"})

    assert api.cli("containers", "exec", box.id, "--", "printf", "%s|", "a b", "$HOME", "-n").stdout == "a b|$HOME|-n|"
    assert api.cli("containers", "exec", "box", "--timeout", "0.1", "sleep 9", check=False).returncode == 124
    (copied,) = json.loads(api.cli("containers", "cp", tmp_path / "a.txt", "box:new/b.txt", "--json").stdout)
    assert copied == box.files()["new/b.txt"]
    assert api.cli("artifacts", "get", copied["digest"], "-o", "-").stdout == "a"
    assert api.cli("containers", "snapshot", "box").stdout.strip() == box.snapshot()
    assert api.cli("containers", "list").stdout.splitlines()[1].split()[:2] == [box.id, "running"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["containers", "exec", "missing", "true"], 3, "no container 'missing'"),
        (["containers", "delete", "box"], 1, "2 containers are named 'box'"),
        (["containers", "cp", "only:missing", "."], 3, "no files at /mnt/data/missing"),
        (["containers", "cp", "only:/etc/passwd", "."], 1, "outside /mnt/data"),
        (["containers", "cp", "missing.txt", "only:"], 1, "missing.txt: No such file"),
        (["containers", "cp", "a", "b"], 2, "CONTAINER:PATH"),
        (["artifacts", "get", "report.xlsx"], 1, "is not a digest"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(api, tmp_path, arguments, code, message):
    for name in ("box", "box", "only"):
        Box.create(api, name)

    failed = api.cli(*arguments, check=False, cwd=tmp_path)

    assert (failed.returncode, message in failed.stderr, "Traceback" in failed.stderr) == (code, True, False)

import json
import os

import pytest

from skillyard import Client
from skillyard.client.errors import InvalidRequest, NotFound
from tests.rigs.packages import Symlink, skill_files, skill_zip, write_files, zipped

LOCK = "skillyard-lock.json"


def publish(api, name, text="1", promote=True):
    files = skill_files(name, {"run.sh": text, "alias.sh": Symlink("run.sh")})
    package = zipped(files, executable=[f"{name}/run.sh"])
    return api.post("/skills?upsert=true", files={"files": ("s.zip", package)}, data={"default": promote})


@pytest.fixture
def sync(api, tmp_path):
    with Client(api.url, api.key) as client:
        yield lambda **options: {one.folder: one.status for one in client.skills.sync(tmp_path, **options)}


def test_a_folder_follows_the_project_and_no_local_edit_is_lost(api, sync, tmp_path):
    names = ["changes", "changes-edited", "leaves", "leaves-edited", "stays", "stays-edited"]
    for name in [*names, "mine"]:
        publish(api, name)
    write_files(tmp_path, {"mine/SKILL.md": "My own.", "unrelated/SKILL.md": "Also my own."})
    assert sync() == dict.fromkeys(names, "added") | {"mine": "conflict"}
    assert os.access(tmp_path / "stays/run.sh", os.X_OK) and (tmp_path / "stays/alias.sh").is_symlink()

    edits = {"changes-edited/run.sh": "Edited.", "leaves-edited/.git/HEAD": "Mine.", "stays-edited/notes.md": "New."}
    write_files(tmp_path, edits | {"changes/__pycache__/a.pyc": "Left by a run.", "leaves/.DS_Store": ""})
    for name in ("changes", "changes-edited"):
        publish(api, name, "2")
    for name in ("leaves", "leaves-edited", "mine"):
        api.delete(f"/skills/{name}")
    assert sync() == dict(zip(names, ["updated", "conflict", "removed", "kept", "unchanged", "edited"], strict=True))
    assert {path: (tmp_path / path).read_text() for path in edits} == edits
    assert (tmp_path / "changes/run.sh").read_text() == "2" and (tmp_path / "mine/SKILL.md").read_text() == "My own."
    assert {path.name for path in tmp_path.iterdir()} == {*names, "mine", "unrelated", LOCK} - {"leaves"}

    (tmp_path / "changes-edited/run.sh").write_text("1")
    (tmp_path / "stays-edited").rename(tmp_path / "moved")
    assert sync() == {
        "changes": "unchanged",
        "changes-edited": "updated",
        "stays": "unchanged",
        "stays-edited": "added",
    }


def test_a_label_is_remembered_and_a_lost_lock_file_is_made_again(api, sync, tmp_path):
    publish(api, "unlabelled")
    publish(api, "tool")
    publish(api, "tool", "2", promote=False)
    api.http.put("/skills/tool/labels/beta", json={"version": "2"}).raise_for_status()
    assert sync(label="beta") == {"tool": "added"} and sync() == {"tool": "unchanged"}
    assert (tmp_path / "tool/run.sh").read_text() == "2"
    assert sync(label="default") == {"unlabelled": "added", "tool": "updated"}

    lock = (tmp_path / LOCK).read_text()
    (tmp_path / LOCK).unlink()
    assert set(sync().values()) == {"unchanged"} and (tmp_path / LOCK).read_text() == lock
    (tmp_path / LOCK).write_text(lock, encoding="utf-8-sig", newline="\r\n")
    assert set(sync().values()) == {"unchanged"}


def test_a_bad_lock_file_or_label_changes_nothing(api, sync, tmp_path):
    publish(api, "tool")
    sync()
    with pytest.raises(NotFound, match="No skill has the label 'stabel'"):
        sync(label="stabel")
    lock = (tmp_path / LOCK).read_text()
    for bad in (
        "<<<<<<< HEAD\n" + lock,
        lock.replace('"tool"', '"../tool"'),
        lock.replace('"format": 1', '"format": 2'),
    ):
        (tmp_path / LOCK).write_text(bad)
        with pytest.raises(InvalidRequest, match=f"{LOCK} cannot be read"):
            sync()
        assert (tmp_path / LOCK).read_text() == bad and (tmp_path / "tool/run.sh").exists()


def test_the_command_fails_when_an_edit_holds_back_an_update(api, tmp_path):
    publish(api, "tool")
    namesake = api.post("/skills", files={"files": ("s.zip", skill_zip("tool"))})
    write_files(tmp_path, {"tool/SKILL.md": "My own."})
    done = api.cli("skills", "sync", tmp_path, check=False)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "1 conflict, 1 skipped.")

    report = json.loads(api.cli("skills", "sync", tmp_path / "new/folder", "--json").stdout)
    assert report["counts"] == {"added": 1, "skipped": 1} and report["skills"][1]["skill_id"] == namesake["id"]


def test_a_tilde_is_the_home_folder(api, tmp_path, monkeypatch):
    publish(api, "notes")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with Client(api.url, api.key) as client:
        client.skills.sync("~/.claude/skills")
    assert (tmp_path / "home/.claude/skills/notes/SKILL.md").is_file()

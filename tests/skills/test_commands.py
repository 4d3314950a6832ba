import json
import os
import subprocess

import pytest
from click.testing import CliRunner

from skillyard.cli.main import skillyard
from skillyard.client.git import revision_of, source_of
from tests.rigs.containers import Box
from tests.rigs.packages import Symlink, digest, manifest, skill_files, skill_zip, under, write_files

OURS = "https://example.com/acme/skills.git"


@pytest.fixture
def run(api, tmp_path, monkeypatch):
    """`skillyard skills ...` in this process, in a repository's folder, against the real server."""
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")

    def run_(*arguments, code=0, **env):
        env = {"SKILLYARD_URL": api.url, "SKILLYARD_API_KEY": api.key} | env
        done = CliRunner().invoke(skillyard, ["skills", *map(str, arguments)], env=env, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.output

    return run_


@pytest.fixture
def write(tmp_path):
    return lambda files: write_files(tmp_path / "repo", files)


def statuses(report):
    return {skill["path"]: skill["status"] for skill in report["skills"]}


def test_publish_finds_every_skill_once(run, write):
    write(skill_files("a", {"template/SKILL.md": manifest("nested")}) | under(".claude/skills", skill_files("b")))
    write({"linked": Symlink("a"), "loop": Symlink("."), "borrowed/SKILL.md": Symlink("../a/SKILL.md")})
    write(under("copy", skill_files("b")) | under("node_modules", skill_files("c")) | under(".git", skill_files("d")))
    assert statuses(run("publish", "--json")) == {
        ".claude/skills/b": "created",
        "a": "created",
        "borrowed": "skipped",
        "copy/b": "skipped",
        "linked": "skipped",
    }
    assert [skill["name"] for skill in run("list", "--json")] == ["a", "b"]


def test_publishing_again_versions_only_what_changed_and_promotes_when_asked(run, write, api):
    write(skill_files("a") | skill_files("b"))
    run("publish")
    write({"b/new.txt": "new"})
    assert "updated   b, version 2 (the default is 1)" in run("publish")
    assert run("publish", "--json")["counts"] == {"unchanged": 2}
    assert "unchanged b, version 2 (now the default)" in run("publish", "--promote")
    assert api.get("/skills/b")["default_version"] == api.get("/skills/b")["latest_version"] == "2"


def test_a_dry_run_reports_and_changes_nothing(run, write, api):
    write(skill_files("a") | skill_files("b"))
    run("publish")
    write({"a/1": ""})
    run("publish")
    before = api.get("/skills")
    write({"b/1": ""} | skill_files("c"))
    report = run("publish", "--dry-run", "--promote", "--json")
    assert statuses(report) == {"a": "unchanged", "b": "updated", "c": "created"}
    assert [skill["promoted"] for skill in report["skills"]] == [True, True, False]
    assert api.get("/skills") == before


def test_collisions_and_bad_skills_fail_the_command_and_spare_the_rest(run, write):
    write(under("x", skill_files("twin")) | under("y", skill_files("twin", description="Other.")))
    write({"bad/SKILL.md": "no front matter"} | skill_files("good"))
    report = run("publish", "--json", code=1)
    assert statuses(report) == {"bad": "failed", "good": "created", "x/twin": "collision", "y/twin": "collision"}
    assert "y/twin" in report["skills"][2]["message"]
    write({"bad/SKILL.md": manifest("bad"), "y/twin/SKILL.md": manifest("single")})
    assert run("publish", "--json")["counts"] == {"created": 3, "unchanged": 1}


def test_a_skill_that_the_server_refuses_does_not_stop_the_others(run, write):
    write(skill_files("a", {"big": bytes(26 << 20)}) | skill_files("b"))
    assert statuses(run("publish", "--json", code=1)) == {"a": "failed", "b": "created"}


def test_a_link_to_shared_files_becomes_a_copy_but_never_leaves_the_folder(run, write, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    write({"shared/style.md": "style"} | skill_files("a", {"lib": Symlink("../shared"), "own": Symlink("../a/lib2")}))
    write(skill_files("b", {"leak": Symlink("../../private.txt")}) | skill_files("c", {"up": Symlink("..")}))
    a, b, c = run("lint", "--json", code=1)["skills"]
    assert a["digest"] == digest(skill_zip("a", {"lib/style.md": "style", "own": Symlink("lib2")}))
    assert "escapes the skill" in b["message"]
    assert "escapes the skill" in c["message"]


def test_lint_needs_no_server_and_fails_on_warnings_only_when_strict(run, write):
    write({"folder/SKILL.md": manifest("other")})
    assert "differs from the folder's" in run("lint", SKILLYARD_URL="", SKILLYARD_API_KEY="")
    assert "name_differs_from_folder" in run("lint", "--strict", code=1)
    assert "failed" in run("publish", "--strict", code=1)


def test_a_folder_with_no_skill_is_an_error(run):
    assert "no SKILL.md" in run("publish", code=1)


def test_pull_gives_back_every_byte_and_overwrites_nothing(run, write, tmp_path):
    files = {"scripts/run": "#!/bin/sh\r\n", "empty": "", "data.bin": bytes(range(256)), "link": Symlink("empty")}
    source = write(skill_files("a", files)) / "a"
    run("publish", "a")
    run("pull", "a", pulled := tmp_path / "pulled")
    for path in ("SKILL.md", *files):
        assert (pulled / path).read_bytes() == (source / path).read_bytes()
    assert os.access(pulled / "scripts/run", os.X_OK)
    assert (pulled / "link").is_symlink()
    assert "not empty" in run("pull", "a", code=1)
    run("pull", "a", tmp_path / "a.zip")
    assert run("publish", tmp_path / "a.zip", "--json")["counts"] == {"unchanged": 1}


def test_a_release_is_compared_promoted_rolled_back_and_deleted_by_any_name(run, write):
    for body in ("old\n", "new \x1b[2J\n"):
        write({"a/SKILL.md": manifest("team/a", body=body)})
        run("publish")
    assert "-old\n+new \\x1b[2J\n" in run("diff", "team/a")
    assert run("promote", "team/a", "--json")["default_version"] == "2"
    assert "is version 1; it was 2" in run("promote", "team/a", 1)
    assert "1 (default)" in run("show", "team/a")
    run("delete", "team/a", "--version", "", code=2)
    run("delete", "team/a", "--version", 2)
    assert [each["version"] for each in run("show", "team/a", "--json")["versions"]] == ["1"]
    run("delete", "team/a")
    assert "no skill" in run("show", "team/a", code=3)


def test_lint_publish_and_show_list_what_a_skill_needs(run, write):
    write(skill_files(files={"scripts/a.py": "import yaml, acme_utils\n"}))
    (outcome,) = run("lint", "--strict", "--json")["skills"]
    assert outcome["dependencies"] == {"python": ["pyyaml"], "npm": [], "programs": [], "unknown": ["acme_utils"]}
    for output in (run("lint"), run("publish"), run("show", "demo")):
        assert "needs (python): pyyaml" in output and "unknown, so not installed: acme_utils" in output


def git(folder, *arguments):
    own_settings = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=own_settings).stdout.strip()


def commit(folder, message, remote=None):
    git(folder, "init")
    if remote:
        git(folder, "remote", "add", "origin", remote)
    git(folder, "add", ".")
    git(folder, "commit", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def provenance(api, skill, version="latest"):
    found = api.get(f"/skills/{skill}/versions/{version}")
    return found["source"], found["revision"], found["note"]


def test_publish_records_git_and_a_second_repository_needs_force(run, write, api):
    api.post("/skills", files={"files": skill_zip("old")})
    write(under("ours", skill_files("a") | skill_files("old")))
    commit("ours", "Add a\x1b", OURS.replace("//", "//ci:s3cret@"))
    write({"ours/README.md": "Unrelated."})
    head = commit("ours", "Add a README")
    assert statuses(run("publish", "ours", "--json")) == {"ours/a": "created", "ours/old": "unchanged"}
    assert (provenance(api, "a"), api.get("/skills/old")["source"]) == ((OURS, head, "Add a"), OURS)

    write({"ours/a/new.txt": "Not committed."})
    git("ours", "remote", "set-url", "origin", "git@example.com:acme/skills")
    run("publish", "ours")
    assert provenance(api, "a")[1:] == (f"{head}-dirty", None)

    write(under("theirs", skill_files("a", body="Other.") | skill_files("b") | skill_files("old")))
    commit("theirs", "Start", "https://example.com/other/tools")
    refused = run("publish", "theirs", "--promote", "--json", code=1)
    assert statuses(refused) == {"theirs/a": "failed", "theirs/b": "created", "theirs/old": "failed"}
    assert OURS in refused["skills"][0]["message"] and api.get("/skills/a")["default_version"] == "1"
    run("publish", "theirs/a", "--force", "--note", "Moved.", "--revision", "v2")
    assert provenance(api, "a") == ("https://example.com/other/tools", "v2", "Moved.")
    assert "Moved." in run("show", "a", "--version", "latest")
    assert "warning: The skill 'a' comes from" in run("publish", "ours/a", "--source", "")


def test_git_is_silent_on_what_no_repository_holds(write, tmp_path, monkeypatch):
    repository = tmp_path / "repo"
    write(skill_files("a") | under("vendor", skill_files("b")) | {".gitignore": "vendor\n"})
    assert (source_of(repository / "a"), revision_of(repository / "a")) == (None, (None, None))
    head = commit(repository, "Start")
    assert (source_of(repository / "a"), revision_of(repository / "a")) == (None, (head, "Start"))
    git(repository, "remote", "add", "upstream", OURS.replace("//", "//s3cret@"))
    assert source_of(repository / "a") == OURS
    assert (source_of(repository / "vendor/b"), revision_of(repository / "vendor/b")) == (None, (None, None))
    monkeypatch.setenv("PATH", "")
    assert source_of(repository / "a") is None


def test_an_ignored_file_that_is_uploaded_makes_the_revision_dirty(write, tmp_path):
    repository = tmp_path / "repo"
    write(skill_files("a") | {".gitignore": ".env\n__pycache__\n"})
    head = commit(repository, "Start")
    write({".env": "OUTSIDE=1", "a/scripts/__pycache__/run.pyc": "Never uploaded."})
    assert revision_of(repository / "a") == (head, "Start")
    write({"a/.env": "TOKEN=1"})
    assert revision_of(repository / "a") == (f"{head}-dirty", None)


def test_a_label_is_set_used_counted_and_removed(run, write, api):
    for body in ("one", "two"):
        write(skill_files("a", body=body))
        run("publish")
    assert run("label", "a", "prod", 1) == "prod of a is version 1.\n"
    assert run("label", "a", "prod") == "prod of a is version 2; it was 1.\n"
    assert run("label", "a", "prod") == "prod of a is version 2.\n"
    assert "+two" in run("diff", "a", "default", "prod") and "prod=2" in run("list")
    assert "version 2" in run("pull", "a", "copy", "--version", "prod")

    box = Box(api, api.cli("containers", "create", "box", "--skill", "a@prod").stdout.split()[0])
    box.exec("/skills/a/absent")
    assert run("usage", "a").splitlines()[1].split() == ["2", "(prod)", "0", "0", "1", "1"]

    assert "is labelled prod" in run("delete", "a", "--version", "prod", code=1)
    assert "--force" in run("delete", "a", code=1)
    run("label", "a", "prod", 2, "--remove", code=2)
    assert run("label", "a", "prod", "--remove") == "Removed prod from version 2 of a.\n"
    run("label", "a", "prod", "--remove", code=3)
    assert run("history", "a", "--limit", 2).split()[-5:] == ["labelled", "1", "->", "2", "prod"]
    run("label", "a", "prod")
    deleted = run("delete", "a", "--force", "--json")
    assert run("history", deleted["id"], "--json")[0]["action"] == "deleted"

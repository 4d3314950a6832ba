import io
import sqlite3
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest

from tests.rigs.containers import Box, made, refusal
from tests.rigs.packages import skill_zip
from tests.rigs.service import eventually

SURVEY = "find . ~ -mindepth 1 -printf '%p %y %l\\n' -type f -executable -printf '%p runs\\n' | sort"


def test_only_what_commands_made_or_changed_is_an_artifact(box):
    for name in ("read.txt", "edited.txt", "touched.txt"):
        box.put(name, b"input")

    result = box.exec(
        "cat read.txt; echo more >> edited.txt; touch touched.txt; echo > new.txt; echo > ~/home.txt; echo > /tmp/t",
        "mkdir -p __pycache__ node_modules/a env/bin; touch __pycache__/a.pyc node_modules/a/b env/{pyvenv.cfg,bin/x}",
        "echo > travel-journal",
    )

    assert made(result) == ["edited.txt", "new.txt", "travel-journal"]
    assert sorted(box.files()) == ["edited.txt", "new.txt", "read.txt", "touched.txt", "travel-journal"]
    later = box.exec("rm -r new.txt node_modules")
    assert (made(later), later["removed"]) == ([], ["/mnt/data/new.txt"])


def test_a_change_that_keeps_size_and_time_stamp_is_seen(box):
    box.run("echo 0 > a; touch -d 2020-01-01 a")

    for digit in "123":
        (artifact,) = box.exec(f"echo {digit} > a; touch -d 2020-01-01 a")["artifacts"]
        assert box.download(artifact["digest"]) == f"{digit}\n".encode()


def test_paths_may_change_their_kind(box):
    steps = [
        ("mkdir -p a/b; echo 1 > a/b/c; echo 2 > d; ln -s d e", ["a/b/c", "d"]),
        ("rm -r a d e; echo 3 > a; mkdir d e; echo 4 > d/f", ["a", "d/f"]),
        ("mv d old; mkdir d; echo 5 > d/g; rm a; ln -s old a; chmod +x old/f", ["d/g", "old/f"]),
        ("rm -r d old; mkdir old", []),
    ]
    for script, listed in steps:
        box.run(script)
        assert sorted(box.files()) == listed
        fork = box.fork()
        assert fork.run(SURVEY) == box.run(SURVEY)
        box.api.delete(fork.path)


def test_a_database_in_wal_mode_is_captured_whole_while_it_is_open(box, tmp_path):
    box.put(
        "writer.py",
        b"import sqlite3, time\n"
        b"db = sqlite3.connect('a.db', isolation_level=None)\n"
        b"db.executescript('pragma journal_mode=wal; create table t(x); insert into t values (1), (2);')\n"
        b"db.executescript('begin; insert into t values (3);')\n"
        b"open('/tmp/ready', 'w'); time.sleep(99)\n",
    )

    result = box.exec("python3 writer.py & until [ -e /tmp/ready ]; do sleep 0.02; done; ls a.db-wal")

    assert made(result) == ["a.db"]
    (tmp_path / "a.db").write_bytes(box.download(result["artifacts"][0]["digest"]))
    with closing(sqlite3.connect(tmp_path / "a.db")) as db:
        assert db.execute("select x from t").fetchall() == [(1,), (2,)]


def test_what_a_background_process_writes_is_listed_and_goes_to_the_next_call(box):
    box.run("(until [ -e go ]; do sleep 0.02; done; echo late > /tmp/late; mv /tmp/late late.txt) &")
    box.put("go", b"")

    eventually(lambda: "late.txt" in box.files())
    assert made(box.exec("true")) == ["late.txt"]


def test_a_running_call_keeps_the_credit_for_files_that_another_capture_found(box):
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(box.exec, "echo > slow.txt; until [ -e go ]; do sleep 0.02; done")
        eventually(lambda: box.has_content("slow.txt"))
        quick = box.exec("echo > quick.txt")
        box.put("go", b"")

    assert made(quick) == ["quick.txt"]
    assert made(slow.result()) == ["quick.txt", "slow.txt"]


def test_a_fork_has_links_execute_bits_empty_folders_and_home_but_no_caches(api, box):
    box.run("mkdir -p empty/inside ~/.cache ~/bin; echo 'echo hi' > ~/bin/hi; chmod +x ~/bin/hi; ln -s ~/bin/hi link")
    box.run("echo data > a.txt; echo cached > ~/.cache/x")
    digest = box.snapshot()

    fork = Box.create(api, snapshot=digest)

    assert fork.run("./link; cat a.txt; ls empty; ls -A ~") == "hi\ndata\ninside\nbin\n"
    assert {path: file["source"] for path, file in fork.files().items()} == {"a.txt": "user"}
    assert api.get(fork.path)["snapshot"] == fork.snapshot() == digest
    assert [snapshot["digest"] for snapshot in api.get(f"{box.path}/snapshots")["data"]] == [digest]
    assert box.download(digest).startswith(b"skillyard-tree 1\n")


def test_a_fork_outlives_its_original(api, box):
    box.run("echo kept > a.txt")
    fork = box.fork()

    api.delete(box.path)

    assert fork.download(fork.files()["a.txt"]["digest"]) == b"kept\n"
    assert fork.fork().run("cat a.txt") == "kept\n"


def test_only_a_real_snapshot_can_be_forked(api, box):
    forged = box.put("tree", box.download(box.snapshot()).replace(b"folder 0", b"folder 1"))["digest"]
    skill = api.post("/skills", files={"files": ("demo.zip", skill_zip())})["digest"]

    assert refusal(api.http.post("/containers", json={"name": "a", "snapshot": forged})) == (404, "snapshot_not_found")
    assert refusal(api.http.post("/containers", json={"name": "a", "snapshot": skill})) == (400, "not_a_snapshot")


@pytest.mark.slow
def test_after_random_changes_the_archive_and_the_list_equal_the_folder(api, box):
    random = Random(4)
    steps = [
        "echo $RANDOM > {0}",
        "mkdir -p {0}",
        "mkdir -p {0}; echo > {0}/a",
        "rm -rf {0}",
        "mv {0} {1}",
        "cp -a {0} {1}",
    ]
    steps += ["ln -sfn {0} {1}", "ln {0} {1}", "echo more >> {0}", "chmod +x {0}", "rm -rf {0}; mkdir {0}"]
    hashes = "find . -type f -print0 | sort -z | xargs -0r sha256sum"

    def path():
        return "/".join(random.choices("abc", k=random.randint(1, 3)))

    for _ in range(25):
        script = "\n".join(random.choice(steps).format(path(), path()) for _ in range(8))
        box.exec(script)
        live = box.run(f"{hashes}; echo; find . -mindepth 1 -printf '%P %y %l\\n'")
        contents, _, entries = ("\n" + live).partition("\n\n")

        listed = {f"{file['digest'].removeprefix('sha256:')}  ./{name}" for name, file in box.files().items()}
        assert listed == set(contents.strip().splitlines()), script
        with tarfile.open(fileobj=io.BytesIO(api.http.get(f"{box.path}/archive").content)) as archive:
            kept = {f"{m.name} {'d' if m.isdir() else 'l' if m.issym() else 'f'} {m.linkname}" for m in archive}
        assert kept == set(entries.splitlines()), script

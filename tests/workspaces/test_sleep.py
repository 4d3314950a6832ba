"""What a container has after a sleep, a crash, a fork or an import, and what it is told that it has lost."""

import io
import sqlite3
import tarfile
from contextlib import closing
from random import Random

import pytest

from tests.rigs.containers import Box, made, refusal, traces_of
from tests.rigs.model_server import HOSTED_SHELL, say, shell
from tests.rigs.service import eventually

# Every path with its kind, mode, time, link count and target; each file's hash; and the first name of its inode.
SURVEY = r"""
find . ~ -mindepth 1 -printf '%p %y %m %T@ %l\n' ! -type d -printf '%p has %n names\n' | sort
find . ~ -type f -readable -print0 | sort -z | xargs -0r sha256sum
find . ~ ! -type d -printf '%p %i\n' | sort | awk '!($2 in first) { first[$2] = $1 } { print $1, first[$2] }'
true
"""
SAMPLE = """
mkdir -p ~/.ssh src/locked; echo key > ~/.ssh/id; chmod 600 ~/.ssh/id; chmod 700 ~/.ssh
echo one > src/a; ln src/a b; echo one > copy; ln -s src/a link; echo two > src/locked/c; chmod 440 src/locked/c
touch -d '2001-02-03 04:05:06.123456789' src/a; touch -h -d 2002-01-01 link; touch -d 2003-01-01 src
chmod 500 src/locked
"""


@pytest.fixture(scope="module")
def cramped(start_module_server, model_server):
    """A server that runs one container at a time, so that using another puts the first to sleep."""
    return start_module_server(**model_server.settings, max_running_containers=1, container_disk_bytes=64 << 20)


@pytest.fixture
def box(cramped):
    return Box.create(cramped.project())


def sleep(box):
    Box.create(box.api, "other")
    assert box.status == "sleeping"


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


def test_a_source_that_is_newer_than_its_output_still_is(box):
    box.run("echo 1 > main.c; cp main.c output; touch -d '1 hour ago' main.c output")
    box.run("touch main.c")

    sleep(box)

    box.run("[ main.c -nt output ]")


def test_a_private_key_and_its_folder_keep_their_modes(box):
    box.run("mkdir ~/.ssh; echo key > ~/.ssh/id")
    box.snapshot()
    box.run("chmod 700 ~/.ssh; chmod 600 ~/.ssh/id")

    sleep(box)

    assert box.run("stat -c %a ~/.ssh ~/.ssh/id") == "700\n600\n"


def test_hard_links_that_would_overflow_the_disk_as_copies_stay_links(box):
    result = box.exec("head -c 8M /dev/urandom > 0; for n in {1..9}; do mkdir d$n; ln 0 d$n/f; done")
    assert (len(made(result)), codes(result)) == (10, [])

    sleep(box)

    assert box.run("du -sm --apparent-size . | cut -f1; stat -c %h 0") == "9\n10\n"


def test_a_link_holds_when_only_one_of_its_folders_is_renamed_after_a_wake(box):
    box.run("mkdir a b; echo 1 > a/f; ln a/f b/f")
    sleep(box)
    box.run("mv a c")

    sleep(box)

    box.run("[ c/f -ef b/f ]")


@pytest.mark.parametrize(
    ("script", "said", "not_said"),
    [("sleep 99 &", "processes", "/tmp"), ("echo > /tmp/a", "/tmp", "processes")],
    ids=["processes", "tmp"],
)
def test_the_first_result_after_a_sleep_says_what_was_lost(box, script, said, not_said):
    box.run(script)
    sleep(box)
    box.put("a", b"")  # This wakes it, and has no result that could carry the warning.
    sleep(box)

    (warning,) = box.exec("true")["warnings"]

    assert warning["code"] == "container_woke"
    assert said in warning["message"]
    assert not_said not in warning["message"]
    assert codes(box.exec("true")) == []
    sleep(box)
    assert codes(box.exec("true")) == []


def test_the_model_and_the_caller_of_a_run_are_told(box, model_server):
    box.run("sleep 99 & echo > /tmp/a")
    sleep(box)
    script = model_server.script(shell("true"), say("Done."))
    tool = {"type": "shell", "environment": {"type": "container_reference", "container_id": box.id}}

    response = box.api.post("/responses", {"model": script.name, "input": "Go.", "tools": [tool]})

    assert codes(response) == ["container_woke"]
    assert response["warnings"][0]["message"] in script.requests[-1].text


@pytest.mark.slow
def test_attributes_survive_a_restart_and_a_crash(start_server):
    server = start_server(warm_containers=0)
    box = Box.create(server.api)
    box.run(f"{SAMPLE}\nsleep 99 &")
    before = box.run(SURVEY)
    server.stop()
    server.start()

    box = box.through(server.api)
    woken = box.exec(SURVEY)
    assert (woken["output"][0]["stdout"], codes(woken)) == (before, ["container_woke"])

    box.run("chmod 604 copy; chmod 711 src; touch -d 2010-01-01 b")
    before = box.run(SURVEY)
    server.kill()
    server.start()
    assert box.through(server.api).run(SURVEY) == before
    assert "no damage" in server.admin("check").stdout


def test_an_upload_keeps_its_own_time_and_not_that_of_the_file_it_replaced(box):
    box.run("echo old > a; chmod 700 a; touch -d 2001-01-01 a; ln a b")
    box.put("a", b"new")
    box.put("in/c", b"new")
    before = box.run(SURVEY)

    sleep(box)

    assert box.run(SURVEY) == before


def test_a_fork_has_the_attributes_on_every_runtime_and_outlives_its_original(any_runtime):
    box = Box.create(api := any_runtime.project())
    box.run(SAMPLE)
    before, fork = box.run(SURVEY), box.fork()

    api.delete(box.path)

    assert fork.run(SURVEY) == fork.fork().run(SURVEY) == before


def test_a_digest_names_content_only_and_a_fork_may_choose_the_attributes(box):
    private = box.exec("echo 1 > a; chmod 600 a")
    public = box.exec("chmod 664 a")
    assert (public["snapshot"], made(public)) == (private["snapshot"], [])

    assert Box.create(box.api, snapshot=private["snapshot"]).run("stat -c %a a") == "664\n"
    chosen = Box.create(box.api, snapshot=private["snapshot"], attributes=private["attributes"])
    assert chosen.run("stat -c %a a") == "600\n"


def test_only_stored_attributes_can_be_given_to_a_fork(box):
    result = box.exec("echo 1 > a")

    def create(**fields):
        return refusal(box.api.http.post("/containers", json={"name": "a", **fields}))

    snapshot = result["snapshot"]
    assert create(attributes=result["attributes"]) == (400, "invalid_attributes")
    assert create(snapshot=snapshot, attributes=snapshot) == (400, "invalid_attributes")
    assert create(snapshot=snapshot, attributes=result["artifacts"][0]["digest"]) == (404, "attributes_not_found")


def test_setuid_and_setgid_bits_are_dropped(box):
    box.run("echo > a; chmod 6750 a")

    assert box.fork().run("stat -c %a a") == "750\n"


def test_the_tar_file_has_modes_and_times(box):
    box.run("mkdir -m 750 d; echo > d/a; chmod 600 d/a; touch -d @1000 d/a d")

    with tarfile.open(fileobj=io.BytesIO(box.api.http.get(f"{box.path}/archive").content)) as archive:
        assert [(m.name, m.mode, m.mtime) for m in archive] == [("d", 0o750, 1000), ("d/a", 0o600, 1000)]


def test_a_stored_session_gives_the_attributes_to_an_import_a_fork_and_its_next_container(cramped, model_server):
    api, elsewhere = cramped.project(), cramped.project()
    script = model_server.script(shell(SAMPLE), say("Done."))
    response = api.post("/responses", {"model": script.name, "input": "Go.", "tools": [HOSTED_SHELL], "store": True})
    box = Box(api, response["artifacts"][0]["container_id"])
    before = box.run(SURVEY)
    api.delete(box.path)

    archive = api.http.get(f"/sessions/{response['session_id']}/export").content
    imported = elsewhere.post("/sessions/import", content=archive)

    assert Box(elsewhere, imported["container_id"]).run(SURVEY) == before
    assert Box.create(api, snapshot=response["snapshot"]).run(SURVEY) == before
    script = model_server.script(shell("echo > later"), say("Done."))
    request = {"model": script.name, "input": "Go on.", "tools": [HOSTED_SHELL], "store": True}
    later = api.post("/responses", request | {"previous_response_id": response["id"]})
    assert Box(api, later["artifacts"][0]["container_id"]).run(f"rm later; {SURVEY}") == before


def test_no_name_of_a_removed_file_stays_in_a_fork(cramped, box):
    marker = f"name-{box.id}"[::-1]
    box.run(f"mkdir -p d/e; touch d/e/{marker} kept")
    box.run("rm -r d")
    box.fork()

    box.api.delete(box.path)

    eventually(lambda: not traces_of(marker, cramped))


def test_a_snapshot_without_attributes_opens_with_the_usual_modes_and_then_keeps_its_times(cramped, box):
    box.run("mkdir -m 700 d; echo > d/a; echo > run; chmod 600 d/a; chmod 700 run")
    sleep(box)
    with closing(sqlite3.connect(cramped.data_dir / "catalog.db", timeout=30)) as db, db:
        db.execute("update containers set attributes = null where id = ?", (box.id,))

    result = box.exec("stat -c %a d d/a run")

    assert (result["output"][0]["stdout"], made(result)) == ("755\n644\n755\n", [])
    (page,) = box.download(result["attributes"]).decode().splitlines()[1:]
    time = box.run("stat -c %Y run").strip()
    assert f"data/run 755 {time}000000000 0" in box.download(page.split()[2]).decode()


STEPS = [
    *("echo $RANDOM > {0}", "echo same > {0}", "echo more >> {0}", "mkdir -p {0}", "mkdir -p {0}; echo > {0}/a"),
    *("rm -rf {0}", "rm -rf {0}; mkdir {0}", "mv {0} {1}", "cp -a {0} {1}", "cp -al {0} {1}", "ln -f {0} {1}"),
    *("ln -sfn nowhere {0}", "chmod {mode} {0}", "touch -c {0}", "touch -ch -d @{time} {0}"),
]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_after_random_file_operations_a_wake_changes_nothing(box, seed):
    random = Random(seed)

    def step(root):
        paths = [root + "/".join(random.choices("abc", k=random.randint(1, 3))) for _ in range(2)]
        mode = random.choice(["700", "755", "600", "444", "500", "751", "0", "u+rwx"])
        return random.choice(STEPS).format(*paths, mode=mode, time=f"{random.uniform(0, 2e9):.6f}")

    for _ in range(6):
        scripts = ["\n".join(step(random.choice(["", "", "~/"])) for _ in range(15)) for _ in range(3)]
        for script in scripts:
            box.exec(script)
        before = box.run(SURVEY, max_output_length=1 << 20)
        sleep(box)
        assert box.run(SURVEY, max_output_length=1 << 20) == before, scripts

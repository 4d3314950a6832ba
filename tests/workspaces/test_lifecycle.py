import re
import secrets
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.rigs.containers import Box, processes_named, refusal, traces_of, until
from tests.rigs.model_server import HOSTED_SHELL, say, shell
from tests.rigs.packages import skill_zip
from tests.rigs.service import eventually


@pytest.fixture(scope="module")
def drowsy(start_module_server, model_server):
    return start_module_server(**model_server.settings, idle_seconds=0.3, project_max_containers=2, warm_containers=0)


def asleep(box):
    eventually(lambda: box.status == "sleeping")


def age(server, box, seconds):
    with closing(sqlite3.connect(server.data_dir / "catalog.db", timeout=30)) as db, db:
        db.execute("update containers set last_active_at = last_active_at - ? where id = ?", (seconds, box.id))


@pytest.mark.slow
def test_a_lost_blank_snapshot_is_stored_again_and_stops_no_erase(start_server):
    server = start_server(warm_containers=0)
    old = Box.create(server.api)
    blank = old.snapshot().removeprefix("sha256:")
    server.stop()
    next(server.data_dir.glob(f"blobs/**/{blank}")).unlink()
    server.start()

    server.api.delete(old.path)

    assert Box.create(server.api).run("echo new > f; cat f") == "new\n"
    assert "no damage" in server.admin("check").stdout


@pytest.mark.slow
def test_a_blank_snapshot_is_stored_again_though_the_server_remembers_it(start_server):
    server = start_server(warm_containers=0)
    old = Box.create(server.api)
    blank = old.snapshot().removeprefix("sha256:")
    server.api.delete(old.path)
    next(server.data_dir.glob(f"blobs/**/{blank}")).unlink()

    Box.create(server.api)

    assert "no damage" in server.admin("check").stdout


def test_an_idle_container_sleeps_with_no_process_and_wakes_whole(drowsy):
    api, name = drowsy.project(), secrets.token_hex(8)
    api.post("/skills", files={"files": ("s.zip", skill_zip("demo", {"fact": "skill\n"}))})
    box = Box.create(api, skills=[{"type": "skill_reference", "skill_id": "demo"}])
    box.run(f"echo data > a.txt; echo home > ~/b.txt; (exec -a {name} sleep 99) &")

    asleep(box)

    assert processes_named(name) == []
    assert box.download(box.files()["a.txt"]["digest"]) == b"data\n"
    assert box.fork().run("cat ~/b.txt") == "home\n"
    assert box.status == "sleeping"
    result = box.exec("cat a.txt ~/b.txt /skills/demo/fact")
    assert (result["output"][0]["stdout"], result["artifacts"]) == ("data\nhome\nskill\n", [])
    assert [warning["code"] for warning in result["warnings"]] == ["container_woke"]
    assert {"container.slept", "container.woke"} <= {event["type"] for event in box.events()}


@pytest.mark.slow
def test_a_container_does_not_sleep_during_a_command_a_job_or_an_upload(drowsy):
    box = Box.create(drowsy.project())

    def slowly():
        yield b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n\r\nslow'
        eventually(lambda: box.status == "running")
        time.sleep(0.8)
        assert box.status == "running"
        yield b"\r\n--b--\r\n"

    assert box.run("echo awake > /tmp/a; sleep 0.8; cat /tmp/a") == "awake\n"
    assert box.exec("sleep 0.8; echo > job.txt", yield_ms=0)["status"] == "yielded"
    asleep(box)
    assert list(box.files()) == ["job.txt"]
    headers = {"content-type": "multipart/form-data; boundary=b"}
    assert box.api.post(f"{box.path}/files", content=slowly(), headers=headers)["bytes"] == 4


def test_an_expired_container_is_erased_and_says_so(drowsy):
    api, marker = drowsy.project(), secrets.token_hex(16)
    box = Box.create(api, expires_after={"anchor": "last_active_at", "minutes": 1})
    lasting = Box.create(api)
    box.run(f"echo {marker} > a.txt")
    for each in (box, lasting):
        asleep(each)
        age(drowsy, each, 61)

    for reply in (api.http.post(f"{box.path}/exec", json={"commands": ["true"]}), api.http.get(f"{box.path}/files")):
        assert refusal(reply) == (400, "container_expired")
        assert "Container is expired" in reply.json()["error"]["message"]
    eventually(lambda: not traces_of(marker, drowsy))
    assert (box.status, lasting.status) == ("expired", "sleeping")
    Box.create(api)  # It no longer counts against the quota.
    assert api.delete(box.path)["deleted"]


def test_only_an_unstored_runs_container_expires_by_itself(drowsy, model_server):
    api, boxes = drowsy.project(), []
    for store in (False, True):
        script = model_server.script(shell("echo > a.txt"), say("Done."))
        response = api.post(
            "/responses", {"model": script.name, "input": "Go.", "tools": [HOSTED_SHELL], "store": store}
        )
        boxes.append(Box(api, response["artifacts"][0]["container_id"]))
        asleep(boxes[-1])

    for seconds, statuses in ((23 * 3600, ["sleeping", "sleeping"]), (3601, ["expired", "sleeping"])):
        for box in boxes:
            age(drowsy, box, seconds)
        assert [box.status for box in boxes] == statuses


def test_a_project_has_a_quota_of_containers(drowsy):
    api = drowsy.project()

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: api.http.post("/containers", json={"name": "a"}), range(4)))

    assert sorted(reply.status_code for reply in replies) == [200, 200, 429, 429]
    assert (429, "container_quota_exceeded") in [refusal(reply) for reply in replies if reply.is_error]
    Box.create(drowsy.project())


def test_a_container_is_made_while_the_last_other_one_is_deleted(drowsy):
    api = drowsy.project()
    box = Box.create(api)

    with ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            making = pool.submit(Box.create, api)
            api.delete(box.path)
            box = making.result()

    assert box.run("echo new") == "new\n"
    assert "container transition failed" not in drowsy.log


def test_a_lost_sandbox_comes_back_from_its_last_capture_and_the_caller_is_told(box):
    name = secrets.token_hex(8)
    box.run("echo saved > saved.txt")

    with box.stream(f"echo > unsaved.txt; echo begun; exec -a {name} sleep 99", "echo > never.txt") as events:
        next(events)
        (command,) = eventually(lambda: processes_named(name))
        guest_of(command).kill()
        *_, end = events

    assert (end["status"], end["output"][0]["stdout"]) == ("interrupted", "begun\n")
    assert "sandbox was lost" in end["output"][0]["stderr"]
    assert [output["ending"] for output in end["output"]] == ["interrupted", "not_run"]
    after = box.exec("ls")
    assert after["output"][0]["stdout"] == "saved.txt\n"
    assert [warning["code"] for warning in after["warnings"]] == ["container_restored"]
    assert box.exec("true")["warnings"] == []


def guest_of(command):
    """The process that is PID 1 in the command's sandbox."""

    def is_first(process):
        return re.search(r"^NSpid:.*\d\s+1$", Path(f"/proc/{process.pid}/status").read_text(), re.MULTILINE)

    return next(filter(is_first, command.parents()))


@pytest.mark.slow
def test_at_the_limit_the_longest_idle_sleeps_and_when_all_are_busy_the_caller_waits(start_server):
    api = start_server(max_running_containers=2).api
    first, second = Box.create(api), Box.create(api)
    second.run("echo kept > ~/a")
    first.run("true")

    third = Box.create(api)

    assert [box.status for box in (first, second, third)] == ["running", "sleeping", "running"]
    with first.stream(f"echo; {until('go')}") as one, third.stream(f"echo; {until('go')}") as other:
        next(one), next(other)
        for reply in (
            api.http.post("/containers", json={"name": "fourth"}),
            api.http.post(f"{second.path}/exec", json={"commands": ["true"], "stream": True}),
        ):
            assert (*refusal(reply), reply.headers["retry-after"]) == (429, "containers_busy", "1")
        first.put("go", b"")
        list(one)
        assert second.run("cat ~/a") == "kept\n"


@pytest.mark.slow
def test_containers_that_crowd_each_other_out_lose_no_write(start_server):
    api = start_server(max_running_containers=3, idle_seconds=0.2).api
    boxes = [Box.create(api) for _ in range(6)]

    def append(number):
        box, request = boxes[number % 6], {"commands": [f"echo {number} | tee -a log ~/log"]}
        reply = eventually(lambda: (r := api.http.post(f"{box.path}/exec", json=request)).status_code != 429 and r, 120)
        assert (reply.status_code, reply.json().get("warnings")) == (200, []), reply.text

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append, range(90)))

    for index, box in enumerate(boxes):
        expected = "".join(f"{number}\n" for number in range(index, 90, 6))
        assert box.run("sort -n log; sort -n ~/log") == expected * 2


@pytest.mark.slow
def test_after_kill_9_orphans_are_gone_and_all_that_was_acknowledged_is_there(start_server):
    server, name = start_server(), secrets.token_hex(8)
    api = server.api
    api.post("/skills", files={"files": ("s.zip", skill_zip("demo", {"fact": "skill\n"}))})
    box = Box.create(api, skills=[{"type": "skill_reference", "skill_id": "demo"}])
    box.put("in.txt", b"input\n")
    (artifact,) = box.exec(f"echo output > out.txt; (exec -a {name} sleep 99) &")["artifacts"]
    eventually(lambda: processes_named(name))

    server.kill()
    server.start()

    eventually(lambda: not processes_named(name))
    assert box.status == "sleeping"
    assert box.download(artifact["digest"]) == b"output\n"
    result = box.exec("cat in.txt out.txt /skills/demo/fact")
    assert result["output"][0]["stdout"] == "input\noutput\nskill\n"
    assert [warning["code"] for warning in result["warnings"]] == ["container_restored"]


@pytest.mark.slow
def test_a_virtual_environment_and_a_database_survive_sleep_a_restart_and_ten_forks(start_server):
    server = start_server(idle_seconds=1)
    box = Box.create(server.api)
    ledger = (
        "import sqlite3, sys\n"
        "db = sqlite3.connect('/mnt/data/a.db', isolation_level=None)\n"
        "db.executescript('pragma journal_mode=wal; create table if not exists t(x)')\n"
        "db.execute('insert into t values (?)', sys.argv[1:])\n"
        "print(*(x for x, in db.execute('select x from t')))\n"
    )
    box.put("ledger.py", ledger.encode())
    box.run("python3 -m venv --without-pip ~/env; mv ledger.py ~/env/lib/python*/site-packages/")
    box.run("~/env/bin/python -m ledger first")
    asleep(box)

    server.restart(idle_seconds=600)

    assert box.run(". ~/env/bin/activate; python -m ledger second") == "first second\n"
    forks = [box.fork() for _ in range(10)]
    for number, fork in enumerate(forks):
        fork.run(f"~/env/bin/python -m ledger {number}; echo {number} >> ~/mine")
    server.restart()  # A server that stops puts its containers to sleep.
    for number, fork in enumerate(forks):
        result = fork.exec("~/env/bin/python -m ledger end; cat ~/mine")
        assert (result["output"][0]["stdout"], result["warnings"]) == (f"first second {number} end\n{number}\n", [])
    assert box.run("~/env/bin/python -m ledger end") == "first second end\n"

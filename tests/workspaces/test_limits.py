"""Each limit ends in a result that names it, and troubles no other container. The excesses are all bounded."""

import pytest

from tests.rigs.containers import Box, refusal

pytestmark = pytest.mark.slow

MIB = 1 << 20


@pytest.fixture(scope="module")
def api(start_module_server):
    limits = {"container_memory_bytes": 128 * MIB, "container_processes": 32, "container_disk_bytes": 16 * MIB}
    return start_module_server(**limits, max_output_bytes=MIB).api


@pytest.fixture(scope="module")
def neighbour(api):
    return Box.create(api)


FORKS = "import os, time\nfor _ in range(100):\n    os.fork() or (time.sleep(2), os._exit(0))"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("python3 -c 'b = b\"x\" * (400 << 20)'", "Out of memory: the container's memory limit is 128 MiB"),
        (f"python3 -c '{FORKS}'", "Too many processes: the container's limit is 32"),
        ("for n in {1..24}; do head -c 1M /dev/zero > $n; done; sleep 100", "Disk full"),
        ("yes | head -c 50M", "Too much output: the command was ended at the limit of 1 MiB"),
    ],
    ids=["memory", "processes", "disk", "output"],
)
def test_a_command_that_meets_a_limit_is_told_which(box, neighbour, command, cause):
    with box.stream(f"echo begun; {command}") as events:
        next(events)
        assert neighbour.run("echo fine") == "fine\n"
        *_, end = events

    assert cause in end["output"][0]["stderr"], end
    assert end["output"][0]["outcome"] != {"type": "exit", "exit_code": 0}
    box.exec("rm -f *")
    assert box.run("echo recovered | tee a.txt") == "recovered\n"


def test_a_container_that_overshot_its_disk_can_still_be_restored(box):
    box.exec("head -c 12M /dev/urandom > a")
    box.exec("ln a b")

    assert box.fork().run("cmp a b; rm b; stat -c %s a") == f"{12 * MIB}\n"


def test_the_container_reports_its_limits(api, box):
    container = api.get(box.path)

    limits = container["limits"]
    assert (limits["memory_bytes"], limits["processes"], limits["disk_bytes"]) == (128 * MIB, 32, 16 * MIB)
    assert (limits["output_bytes"], container["memory_limit"]) == (MIB, None)
    assert limits["enforced_by"]["memory"] in ("cgroup", "rlimit")


def test_an_upload_that_does_not_fit_changes_nothing(api, box):
    box.put("a", b"small")

    reply = api.http.post(f"{box.path}/files", files={"file": ("a", bytes(17 * MIB))})

    assert refusal(reply) == (413, "container_disk_full")
    assert box.run("cat a; ls -A") == "smalla\n"

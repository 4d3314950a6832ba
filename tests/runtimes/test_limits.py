"""Each hog here stops by itself a little past the limit, so a limit that fails cannot hurt the machine."""

import asyncio

import pytest

from skillyard_workers.channel.errors import Refused
from skillyard_workers.channel.messages import File, Skipped
from tests.rigs.sandboxes import SMALL

pytestmark = pytest.mark.anyio

FORKS = "for i in $(seq 100); do sleep 30 & done; wait"
WRITES = "for i in $(seq 40); do head -c 8M /dev/zero; sleep 0.02; done"


@pytest.fixture
async def box(take_box):
    return await take_box(SMALL)


async def in_background(box, script):
    """The script begins once the command that started it has ended, so that no command is to blame."""
    await box.out(f"(until [ -e /tmp/go ]; do sleep 0.02; done; {script}) &")
    await box.guest.write("/tmp/go", b"")


async def test_a_memory_hog_is_named_and_the_container_lives(box):
    earlier = await box.out("sleep 99 & echo $!")
    ran = await box.python("hoard = [b'x' * (8 << 20) for _ in range(50)]")
    assert (ran.exit.code != 0, ran.exit.cause) == (True, "memory")
    await box.out(f"kill {earlier}")


async def test_memory_is_counted_over_all_processes(box):
    hog = "python3 -c \"import time; hoard = b'x' * (70 << 20); time.sleep(30)\""
    assert (await box.sh(f"for i in 1 2 3 4; do {hog} & done; wait -n; kill $(jobs -p); exit 1")).exit.cause == "memory"


async def test_a_tree_of_forks_is_ended_whole(box):
    ran = await box.sh("f() { if (($1)); then f $(($1 - 1)) & f $(($1 - 1)) & fi; sleep 30; }; f 6")
    assert (ran.exit.cause, await box.processes(0)) == ("processes", 0)


async def test_too_many_forks_are_named_and_ended(box):
    earlier = await box.out("sleep 99 & echo $!")
    assert (await box.sh(FORKS)).exit.cause == "processes"
    assert await box.processes(1) == 1
    await box.out(f"kill {earlier}")


async def test_forks_in_the_background_do_not_lock_commands_out(box):
    await in_background(box, f"touch begun; {FORKS}")
    assert await box.processes(0) == 0
    assert await box.out("ls") == "begun"


@pytest.mark.parametrize(
    "hog",
    [f"({WRITES}) > big", f"({WRITES}) > /tmp/big", f"exec > ~/big; rm ~/big; {WRITES}"],
    ids=["data", "tmp", "deleted file"],
)
async def test_a_full_disk_is_named(box, hog):
    ran = await box.sh(f"{hog}; sleep 30")
    assert (ran.exit.code, ran.exit.cause) == (137, "disk")


async def test_a_full_disk_takes_no_more_until_room_is_made(box):
    assert (await box.sh("head -c 70M /dev/zero > big; echo small > small")).exit.cause == "disk"
    assert (await box.sh("head -c 1M /dev/zero > more")).exit.cause == "disk"
    assert await box.out("stat -c %s more; rm big") == "0"
    assert await box.out("echo fits > more; cat more") == "fits"


async def test_a_writer_in_the_background_is_ended(box):
    await in_background(box, f"exec > big; {WRITES}; sleep 99")
    assert await box.processes(0) == 0


async def test_space_cannot_be_reserved_at_a_stroke(box):
    await box.sh("fallocate -l 200M big")
    assert await box.out("stat -c %b big") == "0"


async def test_an_upload_beyond_the_disk_is_refused_whole(box):
    with pytest.raises(Refused) as refusal:
        await box.guest.write("/mnt/data/big", bytes(100 << 20))
    assert refusal.value.reason == "disk_full"
    assert await box.out("echo fits > small; ls -A") == "small"


async def test_a_tree_above_the_limit_can_be_restored_and_thinned(box):
    await box.guest.restore("/mnt/data", [File("big", bytes(70 << 20)), File("small", b"kept")])
    assert await box.out("sleep 0.3; cat small; rm big") == "kept"


async def test_a_file_left_out_of_a_capture_for_want_of_room_comes_with_the_next(box):
    await box.out("truncate -s 30M a; truncate -s 40M b")
    assert (await box.capture())[-1] == Skipped("b", "too_large")
    assert [(change.path, len(change.content)) for change in await box.capture()] == [("b", 40 << 20)]


async def test_endless_output_is_cut_and_named(box):
    ran = await box.sh("yes & yes >&2", max_output_bytes=3_000_000)
    assert (len(ran.stdout) + len(ran.stderr), ran.exit.cause) == (3_000_000, "output")
    assert await box.processes(0) == 0


async def test_an_ordinary_failure_names_no_limit(box):
    assert (await box.sh("exit 137")).exit.cause is None


async def test_other_containers_keep_answering(box, take_box):
    other = await take_box(SMALL)
    hogs = asyncio.gather(box.sh(FORKS), box.sh("yes", max_output_bytes=20 << 20), box.sh(f"({WRITES}) > big"))
    while not hogs.done():
        assert await other.out("echo here > f; cat f") == "here"
    assert "processes" in [ran.exit.cause for ran in await hogs]

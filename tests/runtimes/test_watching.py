"""Captures of a workspace that is large enough for the guest to watch it, where its runtime allows that."""

import json
import random
from pathlib import Path

import pytest

from skillyard_workers.channel.messages import File, Folder, HardLink, Link, Removed
from skillyard_workers.guest import layout
from tests.rigs.sandboxes import whole

pytestmark = pytest.mark.anyio

FILL = "mkdir -p many; (cd many; touch $(seq 300))"
WORKER = Path(__file__).with_name("file_worker.py").read_bytes()


@pytest.fixture
async def watched(take_box):
    box = await take_box()
    await box.out(f"{FILL}; mkdir a b; echo old > a/x")
    await box.capture()
    assert not (await box.sh("true")).exit.changed
    assert not (await box.sh("true")).exit.changed
    yield box
    await box.sandbox.stop()


class Host:
    """What a host has after each capture, in the form of the worker's `walk`."""

    def __init__(self, guest):
        self._guest, self.paths = guest, {}

    async def capture(self, *, commit=True, acknowledge=True):
        paths, linked = dict(self.paths), {}
        async with self._guest.capture(layout.DATA) as changes:
            async for change in changes:
                if not isinstance(change, Folder):
                    paths = {path: each for path, each in paths.items() if not path.startswith(change.path + "/")}
                if isinstance(change, Removed):
                    paths.pop(change.path, None)
                    continue
                attributes = change.attributes
                if isinstance(change, File):
                    content = linked[attributes.link_id] = (await whole(change)).content.hex()
                elif isinstance(change, HardLink):
                    content = linked[attributes.link_id]
                else:
                    content = f"-> {change.target}" if isinstance(change, Link) else "folder"
                paths[change.path] = [content, attributes.mode, attributes.modified_ns, bool(attributes.link_id)]
            changes.complete = acknowledge
        if commit:
            self.paths = paths


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
async def test_captures_equal_a_full_walk_after_random_file_operations(take_box, seed):
    """Operations come from commands, from the host, and from a process that keeps files open and mapped."""
    box, rng = await take_box(), random.Random(seed)
    host = Host(box.guest)
    await box.guest.write("/tmp/worker.py", WORKER)
    await box.out(f"{FILL}; mkfifo /tmp/orders /tmp/answers")
    for turn in range(40):
        order = f"{rng.getrandbits(32)} {rng.choice([1, 2, 5, 25])}"
        if turn % 20 == 8:
            await box.out("python3 -IS /tmp/worker.py serve &> /tmp/log &")
        if rng.random() < 0.2:
            await box.guest.write(f"/mnt/data/up/{rng.choice('xy')}", rng.randbytes(4))
        if turn % 20 >= 8:
            ran = await box.sh(f"echo {order} > /tmp/orders; cat /tmp/answers", timeout_ms=60_000)
        else:
            ran = await box.sh(f"python3 -IS /tmp/worker.py {order}")
        if turn % 20 == 19:
            await box.out("echo > /tmp/orders")
            await box.processes(0)
        if rng.random() < 0.2:
            await host.capture(commit=rng.random() < 0.5, acknowledge=False)
            continue
        if ran.exit.changed:
            await host.capture()
        assert host.paths == json.loads(ran.text), f"turn {turn}"
    await box.sandbox.stop()


async def test_a_write_through_a_link_that_is_gone_is_seen(watched):
    await watched.out("mkdir new; ln a/x new/y; echo new > new/y; rm -r new")
    assert await watched.capture() == [File("a/x", b"new\n")]


@pytest.mark.services
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("runtime", ["gvisor"], indirect=True)
async def test_changes_are_found_on_gvisor(watched):
    await watched.out("echo new > a/x; rm many/7; mv b c")
    expected = {File("a/x", b"new\n"), Folder("many"), Removed("many/7"), Removed("b"), Folder("c")}
    assert set(await watched.capture()) == expected


async def test_a_file_cannot_be_given_a_name_outside_the_workspace(watched):
    assert await watched.out("for to in /tmp ~ /dev/shm /run/skillyard; do ! ln a/x $to/y || echo $to; done") == ""


async def test_a_change_after_more_events_than_the_kernel_queues_is_seen(watched):
    script = (
        "import os; files = [os.open(f'b/{n}', os.O_CREAT | os.O_WRONLY) for n in range(2)]\n"
        "for n in range(40_000): os.pwrite(files[n % 2], b'.', 0)\n"
        "open('a/x', 'w').write('new')"
    )
    await watched.python(script)
    assert File("a/x", b"new") in await watched.capture()
    await watched.out("echo newer > a/x")
    assert await watched.capture() == [File("a/x", b"newer\n")]


@pytest.mark.parametrize(
    "first", ["pass", "ctypes.CDLL(None).prctl(4, 0)", "os.unlink('b/y')"], ids=["plain", "hidden", "unlinked"]
)
async def test_a_write_through_an_old_mapping_of_another_name_is_seen(watched, first):
    script = (
        "import ctypes, mmap, os, time\n"
        f"os.link('a/x', 'b/y'); view = mmap.mmap(os.open('b/y', os.O_RDWR), 3); {first}; open('/tmp/mapped', 'w')\n"
        "while not os.path.exists('/tmp/go'): time.sleep(0.02)\n"
        "view[:] = b'new'; open('/tmp/written', 'w'); time.sleep(99)"
    )
    await watched.python(script, yield_ms=0)
    await watched.until("[ -e /tmp/mapped ]")
    await watched.capture()
    await watched.out("touch /tmp/go")
    await watched.until("[ -e /tmp/written ]")
    assert File("a/x", b"new\n") in await watched.capture()

"""The guest's disk count on a folder of the host, where a test decides how two checks take turns."""

import pytest

from skillyard_workers.guest import disk, layout, loop, processes

LIMIT = 1 << 20


class Check:
    """A call of `overflowed`, run as far as its first pause."""

    def __init__(self, counting, **options):
        async def check():
            self._answer = await counting.overflowed(**options)

        self._task = loop.Task(check())
        self._task.step()

    @property
    def done(self):
        return self._task not in loop._tasks

    def answer(self):
        while not self.done:
            loop.run_once()
        return self._answer


@pytest.fixture
def counting(tmp_path, monkeypatch):
    """A disk whose walk pauses after each folder, and which hears of growth only through `add_written`."""
    monkeypatch.setattr(layout, "WRITABLE", [str(tmp_path)])
    monkeypatch.setattr(processes, "pids", list)
    monkeypatch.setattr(disk, "_bytes_written", lambda living: 0)
    monkeypatch.setattr(disk.Disk, "_free_bytes", lambda _: 0)
    monkeypatch.setattr(loop.TimeSlice, "yield_if_due", lambda _: loop.Pause(until=0))
    return disk.Disk(LIMIT)


def write(counting, path, size):
    path.write_bytes(b"x" * size)
    counting.add_written(size)


def test_what_is_written_during_the_watchdogs_walk_is_not_blamed_on_a_later_command(counting, tmp_path):
    write(counting, tmp_path / "first", 2 * LIMIT)
    watchdog = Check(counting, routine=True)
    write(counting, tmp_path / "last", LIMIT // 2)

    writer = Check(counting)

    assert writer.answer()
    assert watchdog.done
    assert counting.used >= 2.5 * LIMIT
    assert not Check(counting, routine=True).answer()


def test_the_watchdog_leaves_growth_to_the_check_that_is_measuring_it(counting, tmp_path):
    write(counting, tmp_path / "big", 2 * LIMIT)
    writer = Check(counting)

    assert not Check(counting, routine=True).answer()
    assert writer.answer()

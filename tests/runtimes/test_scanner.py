"""The guest's scanner on a folder of the host, where a test can lower its limits and see what it reads."""

import os
import random
from contextlib import suppress
from itertools import count

import pytest

from skillyard_workers.guest import loop, scanner, watcher
from skillyard_workers.guest.index import Index
from tests.runtimes import file_worker


@pytest.fixture
def folders_read(tmp_path, monkeypatch):
    """The folders that scans have read, of a workspace with 300 files in `many`."""
    (tmp_path / "many").mkdir()
    for n in range(300):
        (tmp_path / f"many/{n}").touch()
    read, listing = [], scanner.listing
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(watcher, "_file_system", lambda _: b"ext4")
    monkeypatch.setattr(scanner, "listing", lambda *given: read.append(given[::2]) or listing(*given))
    return read


def capture(scanning):
    """The paths that differ, which the index then has."""
    found = []

    async def scan():
        found.extend(await scanning.scan())

    task = loop.Task(scan())
    while task in loop._tasks:
        task.step()
    for path, value in found:
        scanning.index.record(path, value)
    return [path for path, _ in found]


def started(folder, watch=True):
    turns, epoch = count(), [0]

    def after_a_command():
        epoch[0] = next(turns)
        return capture(scanning)

    scanning = scanner.Scanner(Index(str(folder)), lambda: epoch[0], (), watch)
    after_a_command()
    after_a_command()
    return scanning, after_a_command


def test_only_what_had_an_event_is_read(tmp_path, folders_read):
    _, scan = started(tmp_path)
    folders_read.clear()
    assert (scan(), folders_read) == ([], [])
    (tmp_path / "many/7").write_text("new")
    assert (scan(), folders_read) == (["/many/7"], [(f"{tmp_path}/many", {"7"})])


def test_a_file_system_that_is_not_known_is_walked(tmp_path, folders_read, monkeypatch):
    monkeypatch.setattr(watcher, "_file_system", lambda _: b"9p")
    _, scan = started(tmp_path)
    folders_read.clear()
    assert (scan(), folders_read) == ([], [(str(tmp_path), None), (f"{tmp_path}/many", None)])


@pytest.mark.parametrize("watches", [3, 20], ids=["too few for the folders", "too few for the files"])
def test_nothing_is_missed_with_too_few_watches(tmp_path, folders_read, monkeypatch, watches):
    monkeypatch.setattr(watcher, "_MAX_WATCHES", watches)
    (watching, scan), rng = started(tmp_path), random.Random(watches)
    for _ in range(60):
        for _ in range(rng.choice([1, 1, 6])):
            with suppress(OSError, ValueError):
                file_worker.operate(rng)
        while file_worker.descriptors:
            os.close(file_worker.descriptors.pop())
        file_worker.mappings.clear()
        scan()
        assert watching.index.known == started(tmp_path, watch=False)[0].index.known

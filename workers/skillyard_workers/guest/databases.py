"""Recognizing SQLite databases, whose state is spread over a main file and its journals."""

from __future__ import annotations

import os

from .folders import listing, open_file, with_access

_MAGIC = b"SQLite format 3\0"
_JOURNALS = ("-wal", "-journal")
_COMPANIONS = (*_JOURNALS, "-shm")
_MAX_NAME_BYTES = 255


def is_database(fd: int) -> bool:
    return os.pread(fd, len(_MAGIC), 0) == _MAGIC


def in_use(fd: int, path: str) -> bool:
    """Whether the main file alone may be less than a whole database."""
    try:
        os.lockf(fd, os.F_TEST, 0)
    except OSError:
        return True
    return bool(journal_times(path))


def journal_times(path: str) -> list[int]:
    """The change times of the database's journals that are not empty."""
    times = []
    for suffix in _JOURNALS:
        try:
            info = with_access(os.lstat, path + suffix)
        except OSError:
            continue
        if info.st_size:
            times.append(info.st_ctime_ns)
    return times


def any_journal(folder: str, names: set[str]) -> bool:
    """Whether one of these names may be a journal's, or have a journal beside it."""
    if any(name.endswith(_COMPANIONS) for name in names):
        return True
    return bool(listing(folder, bool, [name + end for name in names for end in _COMPANIONS if _fits(name + end)]))


def _fits(name: str) -> bool:
    return len(os.fsencode(name)) <= _MAX_NAME_BYTES


def fold_journals(folder: str, stamps: dict[str, int]) -> None:
    """Takes journals out of a folder's listing, and lets a change to one count as a change to its database."""
    for name in sorted([name for name in stamps if name.endswith(_COMPANIONS)]):
        main = name.rpartition("-")[0]
        if stamps.get(main) and _is_database_at(f"{folder}/{main}"):
            journal = stamps.pop(name)
            if name.endswith(_JOURNALS):
                stamps[main] = hash((stamps[main], journal))


def _is_database_at(path: str) -> bool:
    try:
        fd = open_file(path)
        try:
            return is_database(fd)
        finally:
            os.close(fd)
    except OSError:
        return False

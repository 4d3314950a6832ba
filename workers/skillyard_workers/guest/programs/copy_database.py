"""Copies a SQLite database that may be in use to one consistent file. Arguments: the database, the copy."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from urllib.parse import quote


def back_up(source: str, target: str) -> None:
    # Read-only, so that closing does not checkpoint, which would look like another change.
    address = f"file:{quote(os.fsencode(source))}?mode=ro"
    with closing(sqlite3.connect(address, uri=True, timeout=1, isolation_level=None)) as database:
        # `backup` waits for a lock for ever. A transaction that already holds it gives up after the timeout.
        database.execute("BEGIN")
        database.execute("SELECT count(*) FROM sqlite_master").fetchall()
        with closing(sqlite3.connect(target)) as copy:
            copy.execute("PRAGMA synchronous = OFF")
            database.backup(copy)


def recover(source: str, target: str) -> None:
    """Treats a locked or abandoned database as after a power cut: its journal undoes what was not committed."""
    # The journal is copied last, because it holds every page before that page is overwritten.
    for suffix in ("", "-wal", "-journal"):
        if os.path.isfile(source + suffix):
            shutil.copyfile(source + suffix, target + suffix)
    with closing(sqlite3.connect(target)) as copy:
        copy.execute("SELECT count(*) FROM sqlite_master").fetchall()


def main(source: str, target: str) -> None:
    for _ in range(3):
        try:
            return back_up(source, target)
        except sqlite3.Error:
            before = os.stat(source).st_ctime_ns
            recover(source, target)
            if os.stat(source).st_ctime_ns == before:
                break
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])

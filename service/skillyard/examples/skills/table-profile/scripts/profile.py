#!/usr/bin/env python3
"""Prints a Markdown profile of SQLite tables."""

import argparse
import re
import sqlite3
import sys
from pathlib import Path


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def cell(value: object) -> str:
    text = " ".join(("" if value is None else str(value)).split())
    return re.sub(r"([\\|<\[`*])", r"\\\1", text if len(text) <= 40 else text[:39] + "…")


def profile(db: sqlite3.Connection, name: str) -> None:
    table = quote(name)
    (rows,) = db.execute(f"SELECT count(*) FROM {table}").fetchone()
    (distinct_rows,) = db.execute(f"SELECT count(*) FROM (SELECT DISTINCT * FROM {table})").fetchone()
    print(f"## {cell(name)}\n\nRows: {rows:,}. Repeats of an earlier row: {rows - distinct_rows:,}.\n")
    print("| Column | Type | Missing | Distinct | Smallest | Largest | Commonest |\n|---|---|--:|--:|---|---|---|")
    for title, kind in db.execute("SELECT name, type FROM pragma_table_info(?)", (name,)).fetchall():
        column = quote(title)
        facts = db.execute(
            f"SELECT count(*) - count({column}), count(DISTINCT {column}), min({column}), max({column}) FROM {table}"
        ).fetchone()
        common = db.execute(
            f"SELECT {column}, count(*) FROM {table} WHERE {column} NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 1"
        ).fetchone()
        commonest = f"{cell(common[0])} ({common[1]:,})" if common and common[1] > 1 else ""
        print("| " + " | ".join([*map(cell, (title, kind, *facts)), commonest]) + " |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="by default, all")
    parser.add_argument("--database", type=Path, default=Path("/mnt/data/workspace.db"))
    given = parser.parse_args()
    try:
        db = sqlite3.connect(f"{given.database.absolute().as_uri()}?mode=ro", uri=True)
        every = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1")]
        for name in given.tables or [name for name in every if not name.startswith(("sqlite_", "_skillyard"))]:
            profile(db, name)
    except sqlite3.Error as error:
        sys.exit(f"{given.database}: {error}")


if __name__ == "__main__":
    main()

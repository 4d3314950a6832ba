#!/usr/bin/env python3
"""Makes an Excel report of sales by product, month and region."""

from __future__ import annotations

import argparse
import csv
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

from workbook import Sheet, write_workbook  # type: ignore[import-not-found]

COLUMNS = ("date", "region", "product", "units", "unit_price")


def from_table(path: Path, table: str) -> Iterator[list[str]]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
        cursor = db.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
        yield [column[0] for column in cursor.description]
        yield from (["" if value is None else str(value) for value in row] for row in cursor)


def from_csv(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.reader(file)


def summarize(rows: Iterator[list[str]]) -> list[Sheet]:
    header = [name.strip().lower().replace(" ", "_") for name in next(rows, [])]
    if missing := [name for name in COLUMNS if name not in header]:
        sys.exit(f"These columns are missing: {', '.join(missing)}. Found: {', '.join(header)}.")
    groups: dict[str, dict[str, list[Decimal]]]
    groups = {name: defaultdict(lambda: [Decimal(), Decimal()]) for name in ("Product", "Month", "Region")}
    for number, row in enumerate(rows, 1):
        if not any(row):
            continue
        if len(row) != len(header):
            sys.exit(f"Record {number} has {len(row)} values for {len(header)} columns.")
        day, region, product, units, price = (row[header.index(name)].strip() for name in COLUMNS)
        try:
            month, revenue = f"{date.fromisoformat(day[:10]):%Y-%m}", Decimal(units) * Decimal(price)
            if not revenue.is_finite():
                raise ValueError
        except (ValueError, ArithmeticError):
            sys.exit(f"Record {number}: expected a YYYY-MM-DD date and two numbers, not {day!r}, {units!r}, {price!r}.")
        for name, label in (("Product", product), ("Month", month), ("Region", region)):
            groups[name][label][0] += Decimal(units)
            groups[name][label][1] += revenue
    if not groups["Month"]:
        sys.exit("There are no records.")
    sheets = []
    for name, totals in groups.items():
        lines = sorted((label, sums[0], sums[1]) for label, sums in totals.items())
        if name != "Month":
            lines.sort(key=lambda line: -line[2])
        sheets.append(Sheet(f"By {name.lower()}", (name, "Units", "Revenue"), lines, over_time=name == "Month"))
    return sheets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a CSV file, or with --table a SQLite database")
    parser.add_argument("--table")
    parser.add_argument("--out", type=Path, default=Path("sales-report.xlsx"))
    given = parser.parse_args()
    try:
        sheets = summarize(from_table(given.source, given.table) if given.table else from_csv(given.source))
        write_workbook(given.out, sheets)
    except (OSError, UnicodeError, csv.Error, sqlite3.Error) as error:
        sys.exit(f"No report from {given.source}: {error}")
    products = sheets[0].rows
    print(f"Wrote {given.out}")
    print(f"Revenue: {sum(row[2] for row in products):,.2f} from {sum(row[1] for row in products):,} units")
    print(f"Best product: {products[0][0]} ({products[0][2]:,.2f})")


if __name__ == "__main__":
    main()

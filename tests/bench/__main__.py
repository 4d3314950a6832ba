import argparse
import os
import platform
import signal
import sys
import time
import traceback
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.bench import builds, changes, containers, data, erasing, event_loop, libraries, mcp, runs, storage
from tests.bench.measuring import Bench
from tests.bench.results import Result, table

ROWS = {
    row.__name__: row
    for row in (
        *(containers.warm, containers.cold, containers.command, containers.client, mcp.mcp),
        *(containers.capture, containers.flat, containers.load),
        *(runs.steps, data.tables, data.amounts, data.download, data.proxy, containers.idle, data.registry),
        *(storage.database, storage.files, erasing.erase),
        *(changes.unchanged, changes.fairness, event_loop.stalls),
        *(builds.build, builds.load_build, libraries.library),
    )
}
SIZED = ("capture", "flat", "load", "steps", "tables", "amounts", "download", "proxy", "registry", "erase")
SIZED += ("database", "files", "unchanged")


def measure(bench, name, tenfold):
    yield from (usual := list(ROWS[name](bench)))
    if tenfold and name in SIZED:
        yield from (larger := list(ROWS[name](bench, 10)))
        yield Result("… time at ten times the size", larger[0].ours, "the usual size", usual[0].ours, 10)
        yield Result("… and the baseline's", larger[0].theirs, "the usual size", usual[0].theirs)
        yield Result(
            "… memory at ten times the size", [_memory(larger)], "the usual size", [_memory(usual)], 10, "bytes"
        )


def _memory(results):
    """All that a row has counted, or 1 MB: less is noise."""
    return max(1e6, sum(result.median for result in results if result.unit == "bytes"))


def main():
    parser = argparse.ArgumentParser(prog="./run bench", description="Prints each target beside its baseline.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all: {' '.join(ROWS)}")
    parser.add_argument("--no-tenfold", action="store_true", help="leave out the runs at ten times the size")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that the rows work")
    given = parser.parse_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"no such row: {' '.join(sorted(unknown))}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results, broken = [], []
    with suppress(KeyboardInterrupt), ExitStack() as stack:  # What has been measured by then is still printed.
        bench = Bench(stack, quick=given.quick)
        print(
            f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()} "
            f"{platform.release()}, Python {platform.python_version()}; fsync {bench.fsync_seconds() * 1000:.2f} ms; "
            f"load {os.getloadavg()[0]:.1f} at the start\n"
        )
        for name in given.rows or ROWS:
            began = time.monotonic()
            try:
                results.extend(measure(bench, name, not given.no_tenfold))
            except (Exception, pytest.fail.Exception):
                traceback.print_exc()
                broken.append(name)
            print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)
    print(table(results))
    if broken:
        sys.exit(f"These rows could not be measured: {' '.join(broken)}")


main()

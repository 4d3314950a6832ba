"""What a large workspace costs its own commands, and what heavy work costs another project's."""

import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

from tests.bench.measuring import Watch, Wire, seconds
from tests.bench.results import Result, p95

_DATABASE = """
import os, sqlite3, sys
db = sqlite3.connect("big.db")
db.execute("CREATE TABLE t(n, padding)")
db.executemany("INSERT INTO t VALUES(0, ?)", ((os.urandom(10_000),) for _ in range(int(sys.argv[1]) // 10_000)))
db.commit()
"""
_UPDATE = """
import sqlite3
db = sqlite3.connect("big.db")
db.execute("UPDATE t SET n = n + 1 WHERE rowid = 1")
db.commit()
"""
_NEW_FILES = """
import os, sys
os.makedirs("new", exist_ok=True)
for n in range(int(sys.argv[1])):
    with open(f"new/{n}.txt", "w") as file:
        file.write(os.urandom(500).hex())
"""


def _python(source, *arguments):
    return shlex.join(["python3", "-c", source, *map(str, arguments)])


def unchanged(bench, scale=1):
    files = bench.size(15_000) * scale
    with bench.server() as (server, wire):
        large, empty = wire.create(), wire.create()
        wire.exec(large, f"for n in $(seq {files // 100}); do mkdir $n; (cd $n; touch $(seq 100)); done")

        def compare():
            works = [lambda each=each: seconds(wire.exec, each, "true") for each in (large, empty)]
            return bench.compare(100, *works, warm_up=3)

        with Watch(server) as watch:
            alone = compare()
            for container in (large, empty):
                wire.exec(container, "sleep 1h > server.log &")
            beside_a_process = compare()
    yield Result(f"`true` beside {files:,} files", alone[0], "an empty workspace", alone[1], 2)
    yield Result("… and a background process", beside_a_process[0], "an empty workspace", beside_a_process[1])
    yield watch.largest_child()


def _commands_during(bench, server, setup, command, containers):
    """The times of a quiet project's one-line writes: alone, and while another repeats `command` in its containers."""
    done, turns = threading.Event(), count()

    def repeat(container):
        with closing(Wire(server)) as wire:
            while not done.is_set():
                wire.exec(container, command)

    with closing(Wire(server)) as busy, closing(Wire(server, server.project())) as quiet:
        theirs, own = [busy.create() for _ in range(containers)], quiet.create()
        for container in theirs:
            busy.exec(container, setup)

        def write():
            time.sleep(0.02)
            return seconds(quiet.exec, own, f"echo {next(turns)} > line.txt")

        (idle,) = bench.compare(100, write, warm_up=3)
        with ThreadPoolExecutor(containers) as threads:
            repeating = threads.map(repeat, theirs)
            try:
                (loaded,) = bench.compare(150, write)
            finally:
                done.set()
            list(repeating)
        busy.close()  # The server may have dropped it by now. The next call connects again.
        for container in theirs:
            busy.call("DELETE", container)
    return loaded, idle


def fairness(bench):
    size, files = bench.size(500_000_000), bench.size(2000)
    loads = {
        f"updates a {size / 1e6:g} MB database": (_python(_DATABASE, size), _python(_UPDATE), 1, 5),
        f"writes {files:,} files": ("true", _python(_NEW_FILES, files), 1, 5),
        f"writes {files:,} files in each of 8 containers": ("true", _python(_NEW_FILES, files), 8, None),
    }
    with bench.server() as (server, _):
        for name, (*load, limit) in loads.items():
            loaded, idle = _commands_during(bench, server, *load)
            yield Result(f"A one-line write while another project {name} (p95)", loaded, "idle", idle, limit, of=p95)

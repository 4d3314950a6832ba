"""Starting containers, running commands, loading skills, and being idle."""

import asyncio
import random
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

from skillyard import AsyncClient, Client
from tests.bench.measuring import Watch, Wire, proportional_memory, run, seconds
from tests.bench.results import Result
from tests.rigs.packages import skill_zip
from tests.rigs.service import eventually


def skill(server, name, size):
    """A reference to a new skill of ten files."""
    chance = random.Random(name)
    files = {f"data/{n}.bin": chance.randbytes(size // 9) for n in range(9)}
    made = server.api.post("/skills", files={"files": ("skill.zip", skill_zip(name, files))})
    return {"type": "skill_reference", "skill_id": made["id"]}


def _start(bench, warm, work, limit):
    image = bench.engine.base()
    with bench.server(warm_containers=warm) as (server, wire):
        skills = [skill(server, f"skill-{n}", 24_000) for n in range(10)]

        def ours():
            eventually(lambda: f"skillyard_warm_sandboxes {warm}" in server.api.http.get(f"{server.url}/metrics").text)
            began = time.perf_counter()
            container = wire.create(skills=skills)
            wire.exec(container, "true")
            took = time.perf_counter() - began
            wire.call("DELETE", container)
            time.sleep(0.15)  # The pool refills meanwhile, and not during the baseline.
            return took

        us, docker = bench.compare(20, ours, lambda: bench.docker("run", "--rm", "--network=none", image, "true"))
    yield Result(work, us, "`docker run`", docker, limit)


def warm(bench):
    return _start(bench, 2, "Create with 10 skills and run a command, from the pool", 1 / 20)


def cold(bench):
    return _start(bench, 0, "Create with 10 skills and run a command, pool empty", 1 / 7)


def command(bench):
    docker = bench.engine.client.containers.run(bench.engine.base(), ["sleep", "1h"], network_mode="none", detach=True)
    with bench.server() as (_, wire):
        container = wire.create()
        wire.exec(container, "echo notes > notes.txt")
        us, bash = bench.compare(
            300, lambda: seconds(wire.exec, container, "true"), lambda: seconds(run, "bash", "-c", "true"), warm_up=20
        )
        (through_docker,) = bench.compare(20, lambda: bench.docker("exec", docker.id, "bash", "-c", "true"))
    docker.remove(force=True)
    yield Result("A further command", us, "`docker exec`", through_docker, 1 / 15)
    yield Result("A further command", us, "`bash -c` from Python", bash, 2.5)


def client(bench):
    async def timed(box):
        began = time.perf_counter()
        await box.exec("true")
        return time.perf_counter() - began

    with bench.server() as (server, wire), Client(server.url, server.api.key) as sync, asyncio.Runner() as loop:
        box, aio = sync.containers.create(), AsyncClient(server.url, server.api.key)
        box.exec("echo notes > notes.txt")
        same_box = loop.run(aio.containers.get(box.id))
        through_sync, through_async, bare = bench.compare(
            500,
            lambda: seconds(box.exec, "true"),
            lambda: loop.run(timed(same_box)),
            lambda: seconds(wire.exec, f"/v1/containers/{box.id}", "true"),
            warm_up=20,
        )
        loop.run(aio.aclose())
    yield Result("A command through `Client`", through_sync, "`http.client`", bare, 1.3)
    yield Result("A command through `AsyncClient`", through_async, "`http.client`", bare, 1.3)


_FILL = """
import os, sys
files, per_folder = map(int, sys.argv[1:])
for n in range(files):
    os.makedirs(f"d{n // per_folder}", exist_ok=True)
    with open(f"d{n // per_folder}/f{n}.txt", "w") as file:
        file.write(str(n % 100))
"""


def _capture(bench, files, per_folder):
    with bench.server() as (server, wire):
        container, turns = wire.create(), count()
        fill = ["python3", "-c", _FILL, str(files), str(per_folder)]
        (twin := server.folder / "twin").mkdir()
        run(*fill, cwd=twin)

        def change():
            (artifact,) = wire.exec(container, f"echo changed {next(turns)} > d0/f0.txt")["artifacts"]
            assert artifact["path"].endswith("d0/f0.txt")

        def find():
            subprocess.run(["find", twin, "-printf", "%s %T@\n"], stdout=subprocess.DEVNULL, check=True)

        with Watch(server) as watch:
            wire.exec(container, shlex.join(fill))
            us, them = bench.compare(20, lambda: seconds(change), lambda: seconds(find), warm_up=3)
    layout = "in one folder" if per_folder == files else f"{per_folder} to a folder"
    yield Result(f"Change one file among {files:,}, {layout}", us, "`find -printf`", them, 3)
    yield watch.growth()
    yield watch.largest_child()
    yield watch.health()


def capture(bench, scale=1):
    return _capture(bench, bench.size(10_000) * scale, 100)


def flat(bench, scale=1):
    return _capture(bench, files := bench.size(10_000) * scale, files)


def load(bench, scale=1):
    size = bench.size(20_000_000) * scale
    limits = {f"skill_max_{what}_bytes": 1 << 30 for what in ("package", "file", "unpacked")}
    with bench.server(**limits) as (server, wire):
        container = wire.create()

        def loading(reference):
            wire.call("POST", f"{container}/skills", {"skills": []})
            return seconds(wire.call, "POST", f"{container}/skills", {"skills": [reference]})

        large, small = skill(server, "large", size), skill(server, "small", 20_000)
        loading(large)  # This fills the cache.
        with Watch(server) as watch:
            us, them = bench.compare(50, lambda: loading(large), lambda: loading(small))
    yield Result(f"Load a cached {size / 1e6:g} MB skill", us, "a 20 KB one", them, 1.5)
    yield watch.growth()


def _use(server, containers):
    with closing(Wire(server)) as wire:
        for _ in range(containers):
            container = wire.create()
            wire.exec(container, "echo hello > hello.txt")
            assert wire.call("POST", f"{container}/query", {"sql": "SELECT 1"})["rows"] == [[1]]


def idle(bench):
    many = bench.size(500)
    with bench.server(max_running_containers=many, warm_containers=0) as (server, _):
        before = proportional_memory(server)
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(_use, [server] * 2, [many // 2, many - many // 2]))
        each = (proportional_memory(server) - before) / many
    yield Result(f"Each of {many} idle containers (PSS, the server's share too)", [each], limit=6e6, unit="bytes")

    many = bench.size(100)
    with bench.server(max_running_containers=1, warm_containers=0) as (server, _):
        _use(server, bench.size(20))
        before = proportional_memory(server)
        _use(server, many)
        each = (proportional_memory(server) - before) / many
    yield Result(f"Each of {many} sleeping containers", [each], limit=50e3, unit="bytes")

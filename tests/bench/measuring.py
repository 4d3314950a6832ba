"""Servers to measure, and the instruments."""

import http.client
import json
import os
import re
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil

from tests.bench.results import Result
from tests.rigs.docker import private_engine
from tests.rigs.service import Server

_QUOTAS = {"project_requests_per_minute": 10**6, "project_max_bytes": 10**12, "project_max_containers": 10**4}


class Bench:
    """What the rows of one run share. A `quick` run only shows that they work: its figures mean nothing."""

    def __init__(self, stack, *, quick):
        self._stack, self._quick = stack, quick
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="skillyard-bench-")))

    def size(self, full):
        return max(full // 100, 3) if self._quick else full

    def compare(self, rounds, *works, warm_up=1):
        """The samples of each work, which returns its own seconds. They take turns, so that drift hits all alike."""
        samples = [[work() for work in works] for _ in range(warm_up + (1 if self._quick else rounds))]
        return [list(column) for column in zip(*samples[warm_up:], strict=True)]

    @contextmanager
    def server(self, **settings):
        """A new server with every quota on, and a connection to it with a key from its catalog."""
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder))
            server = stack.enter_context(closing(Server(folder, **_QUOTAS, **settings).start()))
            server.api = server.project("default")
            yield server, stack.enter_context(closing(Wire(server)))

    @cached_property
    def engine(self):
        return self._stack.enter_context(private_engine())

    def docker(self, *arguments):
        """Seconds for the Docker client itself, which reaches the engine by its socket."""
        return seconds(run, "docker", *arguments, env=self.engine.namespaces.environment)

    def fsync_seconds(self):
        with (self.folder / "fsync").open("wb", buffering=0) as file:
            return statistics.median(seconds(lambda: (file.write(bytes(4096)), os.fsync(file))) for _ in range(50))


class Wire:
    """JSON over one connection. An SDK would add about as much time as the quickest rows take."""

    def __init__(self, server, api=None):
        self._connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=900)
        self._headers = {"authorization": f"Bearer {(api or server.api).key}", "content-type": "application/json"}

    def call(self, method, path, body=None):
        return json.loads(self.send(method, path, body and json.dumps(body).encode()))

    def send(self, method, path, body, status=200, headers=None):
        self._connection.request(method, path, body, self._headers | (headers or {}))
        reply = self._connection.getresponse()
        content = reply.read()
        assert reply.status == status, content[:2000]
        return content

    def create(self, **fields):
        """The path of a new container."""
        return "/v1/containers/" + self.call("POST", "/v1/containers", {"name": "bench", **fields})["id"]

    def exec(self, container, command):
        result = self.call("POST", f"{container}/exec", {"commands": [command], "timeout_ms": 600_000})
        assert result["output"][0]["outcome"] == {"type": "exit", "exit_code": 0}, result
        return result

    def close(self):
        self._connection.close()


class Watch:
    """While the block runs: the memory of the server and of the processes below it, and how long /healthz takes."""

    def __init__(self, server):
        self._server, self._process = server, psutil.Process(server.process.pid)
        self._done, self._thread = threading.Event(), threading.Thread(target=self._watch)
        self._memory = [self._process.memory_info().rss]
        self._largest_child = 0
        self._waits = []

    def growth(self, limit=None):
        return Result("… server memory rises by", [max(self._memory) - self._memory[0]], limit=limit, unit="bytes")

    def health(self):
        return Result("… /healthz meanwhile", self._waits)

    def largest_child(self):
        return Result("… the largest process below it", [self._largest_child], unit="bytes")

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _watch(self):
        with closing(Wire(self._server)) as wire:
            while not self._done.wait(0.05) or not self._waits:
                self._waits.append(seconds(wire.call, "GET", "/healthz"))
                self._memory.append(self._process.memory_info().rss)
                if len(self._waits) % 5 == 1:  # Finding them takes a core some milliseconds.
                    self._largest_child = max([self._largest_child, *self._peaks()])

    def _peaks(self):
        for child in self._process.children(recursive=True):
            with suppress(psutil.NoSuchProcess, OSError):
                if child.cmdline() != self._process.cmdline():  # Between fork and exec it is a copy of the server.
                    status = Path(f"/proc/{child.pid}/status").read_text()
                    yield from (int(kib) * 1024 for kib in re.findall(r"VmHWM:\s*(\d+)", status))


def seconds(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def run(*command, **options):
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, **options).stdout


def proportional_memory(server):
    """The PSS of the server and of every process below it."""
    root, total = psutil.Process(server.process.pid), 0
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total

"""The parts of a running server, and what they ask of it."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from typing import TypeVar

import structlog
from litestar.types import ControllerRouterHandler

from skillyard.errors import SkillyardError
from skillyard.server.configuration import Configuration

T = TypeVar("T")
Job = Callable[[], Awaitable[object]]

log = structlog.get_logger()


class Parts:
    def __init__(self, settings: Configuration, stack: AsyncExitStack, port: int) -> None:
        self.settings = settings
        self.stack = stack
        """Unwound when the server stops, the last part first."""
        self.port = port
        self.objects: dict[str, object] = {}
        self.routes: list[ControllerRouterHandler] = []
        """Routes outside /v1. They get no key check."""
        self.probes: dict[str, Job] = {}
        self.drains: list[Job] = []
        self.draining = False
        self._jobs: list[tuple[float, Job]] = []

    def add(self, name: str, part: T) -> T:
        """Offer a part to later ones, and to every handler that has a parameter of this name."""
        self.objects[name] = part
        return part

    def get(self, kind: type[T]) -> T:
        for part in self.objects.values():
            if isinstance(part, kind):
                return part
        raise LookupError(f"no {kind.__name__} has been assembled yet")

    def every(self, seconds: float, job: Job) -> None:
        """Run `job` about this often while the server is up. A failure is logged, and it runs again."""
        self._jobs.append((seconds, job))

    def probe(self, name: str, check: Job) -> None:
        """/readyz fails while `check` raises."""
        self.probes[name] = check

    def on_drain(self, drain: Job) -> None:
        """At SIGTERM, wait for `drain` (up to `drain_seconds`) while requests are still being answered."""
        self.drains.append(drain)

    def start_jobs(self) -> None:
        tasks = [asyncio.create_task(_repeat(seconds, job)) for seconds, job in self._jobs]
        self.stack.push_async_callback(_cancel, tasks)


async def _repeat(seconds: float, job: Job) -> None:
    name = getattr(job, "__qualname__", "job")
    while True:
        await asyncio.sleep(seconds * random.uniform(0.9, 1.1))  # Replicas should not all wake together.
        try:
            await job()
        except SkillyardError as error:
            log.warning("job failed", job=name, code=error.code, reason=error.message)
        except Exception:
            log.exception("job failed", job=name)


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)

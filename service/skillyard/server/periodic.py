"""Tasks that repeat while the server is up."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

import structlog

from skillyard.errors import SkillyardError

Action = Callable[[], Awaitable[object]]

log = structlog.get_logger()


class Every(NamedTuple):
    """Run `action` about this often. A failure is logged, and the action runs again."""

    seconds: float
    action: Action


@asynccontextmanager
async def running(schedule: Iterable[Every]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(_repeat(seconds, action)) for seconds, action in schedule]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _repeat(seconds: float, action: Action) -> None:
    name = getattr(action, "__qualname__", "unnamed")
    while True:
        await asyncio.sleep(seconds * random.uniform(0.9, 1.1))  # Replicas should not all wake together.
        try:
            await action()
        except SkillyardError as error:
            log.warning("periodic task failed", task=name, code=error.code, reason=error.message)
        except Exception:
            log.exception("periodic task failed", task=name)

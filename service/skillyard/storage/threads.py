"""Blocking calls for event loops, at half the latency of `run_in_executor`: there is one future, and no lock."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from skillyard.fairness import FairQueue

T = TypeVar("T")


class Threads:
    """Projects take turns, and the calls of each start in order. One that is cancelled before it starts is not made."""

    def __init__(self, limit: int, name: str) -> None:
        self._limit = limit
        self._name = name
        self._threads: list[threading.Thread] = []
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._queue = FairQueue(limit, self._calls.put)
        self._pending: set[asyncio.Future[Any]] = set()
        self._closed = False

    def run(self, call: Callable[[], T]) -> asyncio.Future[T]:
        if self._closed:
            raise RuntimeError(f"{self._name} is closed")
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._pending.add(future)
        self._queue.put(partial(self._run_one, future, call))
        if len(self._threads) < min(len(self._pending), self._limit):
            self._threads.append(thread := threading.Thread(target=self._work, name=self._name, daemon=True))
            thread.start()
        return future

    def close(self) -> None:
        """Waits for the queued calls to finish."""
        self._closed = True
        self._queue.flush()
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while call := self._calls.get():
            call()
            del call  # An idle thread keeps no reference to its last result.

    def _run_one(self, future: asyncio.Future[Any], call: Callable[[], object]) -> None:
        result = error = None
        try:
            result = None if future.cancelled() else call()
        except BaseException as raised:
            error = raised
        self._pending.discard(future)
        with suppress(RuntimeError):  # The loop has been closed.
            future.get_loop().call_soon_threadsafe(_resolve, future, result, error)


def _resolve(future: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)

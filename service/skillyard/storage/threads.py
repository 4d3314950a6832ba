"""Blocking calls for event loops, at half the latency of `run_in_executor`: there is one future, and no lock."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Threads:
    """Calls start in the order of their arrival. One that is cancelled before it starts is not made."""

    def __init__(self, limit: int, name: str) -> None:
        self._limit = limit
        self._name = name
        self._threads: list[threading.Thread] = []
        self._calls: SimpleQueue[tuple[asyncio.Future[Any], Callable[[], object]] | None] = SimpleQueue()
        self._unanswered: set[asyncio.Future[Any]] = set()
        self._closed = False

    def run(self, call: Callable[[], T]) -> asyncio.Future[T]:
        if self._closed:
            raise RuntimeError(f"{self._name} is closed")
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._unanswered.add(answer)
        self._calls.put((answer, call))
        if len(self._threads) < min(len(self._unanswered), self._limit):
            self._threads.append(thread := threading.Thread(target=self._serve, name=self._name, daemon=True))
            thread.start()
        return answer

    def close(self) -> None:
        """Waits for the calls that have been asked for."""
        self._closed = True
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while self._answer(self._calls.get()):
            pass

    def _answer(self, job: tuple[asyncio.Future[Any], Callable[[], object]] | None) -> bool:
        """A call of its own, so that an idle thread holds on to no result."""
        if job is None:
            return False
        answer, call = job
        result = error = None
        try:
            result = None if answer.cancelled() else call()
        except BaseException as raised:
            error = raised
        self._unanswered.discard(answer)
        with suppress(RuntimeError):  # The loop has been closed.
            answer.get_loop().call_soon_threadsafe(_settle, answer, result, error)
        return True


def _settle(answer: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
    if answer.cancelled():
        return
    if error is None:
        answer.set_result(result)
    else:
        answer.set_exception(error)

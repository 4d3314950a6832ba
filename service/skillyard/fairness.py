"""Sharing a replica's threads and queues between projects, so that one project's backlog holds up only its own work.

Each project may have only a share of its work in a common queue. The rest waits in a queue of the project's own, and
joins the end of the common one as that work finishes. So busy projects take turns.
"""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import ParamSpec, TypeVar
from weakref import WeakValueDictionary

P = ParamSpec("P")
T = TypeVar("T")

_project: ContextVar[str | None] = ContextVar("project", default=None)

# Work on fewer items takes a few milliseconds.
_MANY_ITEMS = 250

_LONG_CALL_SECONDS = 0.01
# About as long as a small command takes, from its first transaction to its last.
_REST_SECONDS = 0.025
_SHARED_SECONDS = 1


def work_for(project: str) -> None:
    """Counts what this task does from now on as the project's, and also what the tasks that it starts do."""
    _project.set(project)


class _Activity:
    """Whether several projects have been at work lately."""

    def __init__(self) -> None:
        self._last: str | None = None
        self._shared_until = 0.0

    def note(self, project: str | None) -> None:
        if project is not None:
            if self._last not in (None, project):
                self._shared_until = time.monotonic() + _SHARED_SECONDS
            self._last = project

    @property
    def is_shared(self) -> bool:
        return time.monotonic() < self._shared_until


_activity = _Activity()


def give_way() -> None:
    """For a thread that computes for long. While other projects are at work, it frees its core for a moment.

    Otherwise a small request waits for the kernel's next tick, up to 4 ms, each time that it wakes. `sched_yield`
    would be cheaper, but starves the thread beside a busy process.
    """
    if _activity.is_shared:
        time.sleep(0)


def batch_size(alone: int) -> int:
    """How many rows to write at once. Small transactions take longer in all, but others wait less for each."""
    return alone // 10 if _activity.is_shared else alone


async def compute(items: int, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls `work`, in a thread if it goes through so many `items` that it would hold up the event loop."""
    return await asyncio.to_thread(work, *args, **kwargs) if items > _MANY_ITEMS else work(*args, **kwargs)


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a pause for other tasks now and then. It is for a long loop that cannot run in a thread."""
    for count, item in enumerate(items, 1):
        yield item
        if count % _MANY_ITEMS == 0:
            await asyncio.sleep(0)


class FairSemaphore:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._common = asyncio.Semaphore(limit)
        self._own: WeakValueDictionary[str | None, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._own.setdefault(_project.get(), asyncio.Semaphore(self._limit)), self._common:
            yield


class FairQueue:
    """Hands calls to a pool of `threads` through `enqueue`. One project cannot take the last quarter of them.

    A single thread cannot be divided so. There, a project rests briefly after a long call that kept another project
    waiting. Otherwise each of a small request's calls would wait for a long one.
    """

    def __init__(self, threads: int, enqueue: Callable[[Callable[[], None]], object]) -> None:
        self._share = threads - threads // 4
        self._rests = threads == 1
        self._enqueue = enqueue
        self._lock = threading.Lock()
        self._admitted: Counter[str | None] = Counter()
        self._waiting: dict[str | None, deque[Callable[[], None]]] = {}

    def put(self, call: Callable[[], None]) -> None:
        project = _project.get()
        _activity.note(project)
        with self._lock:
            if self._admitted[project] < self._share:
                self._admit(project, call)
            else:
                self._waiting.setdefault(project, deque()).append(call)

    def flush(self) -> None:
        """Hands over all that waits, for a pool that is about to close."""
        with self._lock:
            while self._waiting:
                project, calls = self._waiting.popitem()
                for call in calls:
                    self._admit(project, call)

    def _admit(self, project: str | None, call: Callable[[], None]) -> None:
        self._enqueue(partial(self._run, project, call))
        self._admitted[project] += 1

    def _run(self, project: str | None, call: Callable[[], None]) -> None:
        began = time.monotonic()
        try:
            call()
        finally:
            if self._rests and time.monotonic() - began > _LONG_CALL_SECONDS and self._another_waits(project):
                threading.Timer(_REST_SECONDS, self._release, [project]).start()
            else:
                self._release(project)

    def _another_waits(self, project: str | None) -> bool:
        with self._lock:
            return any(count for other, count in self._admitted.items() if other not in (project, None))

    def _release(self, project: str | None) -> None:
        with self._lock:
            self._admitted[project] -= 1
            if waiting := self._waiting.get(project):
                self._admit(project, waiting.popleft())
                if not waiting:
                    del self._waiting[project]


class FairExecutor(ThreadPoolExecutor):
    """An event loop's default executor, which `asyncio.to_thread` uses."""

    def __init__(self, threads: int, name: str) -> None:
        super().__init__(threads, name)
        self._queue = FairQueue(threads, super().submit)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self._queue.put(partial(_settle, future, partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._queue.flush()
        super().shutdown(wait, cancel_futures=cancel_futures)


def _settle(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

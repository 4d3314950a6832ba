import asyncio
import threading
from contextlib import closing
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from skillyard import fairness
from skillyard.fairness import FairExecutor, FairQueue, FairSemaphore, work_for
from skillyard.storage.threads import Threads

pytestmark = pytest.mark.anyio


async def as_project(project, work, *arguments):
    work_for(project)
    return await work(*arguments)


@pytest.fixture
def clock(monkeypatch):
    """It stands still until a test moves it."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(fairness, "time", clock)
    return clock


async def test_projects_take_turns_on_one_thread_and_each_keeps_its_order(clock):
    order, go = [], threading.Event()
    with closing(Threads(1, "test")) as threads:
        calls = [
            asyncio.create_task(as_project(name[0], threads.run, lambda name=name: go.wait() and order.append(name)))
            for name in ("a1", "a2", "a3", "a4", "b1", "b2")
        ]
        await asyncio.sleep(0)
        go.set()
        await asyncio.gather(*calls)
    assert order == ["a1", "b1", "a2", "b2", "a3", "a4"]


@pytest.mark.parametrize(("waiting", "order"), [("b", "a1 b1 b2 a2"), (None, "a1 b1 a2 b2")])
def test_a_project_rests_after_a_long_call_that_kept_another_project_waiting(clock, waiting, order):
    ready, done = SimpleQueue(), []
    queue = FairQueue(1, ready.put)

    def call(name):
        clock.now += name == "a1"
        done.append(name)

    def put(project, name):
        work_for(project)
        queue.put(partial(call, name))

    for project, name in [("a", "a1"), ("a", "a2"), (waiting, "b1"), (waiting, "b2")]:
        Context().run(put, project, name)
    with patch("threading.Timer") as timer:
        while not ready.empty():
            ready.get()()
    for _, wake, arguments in (each.args for each in timer.call_args_list):
        wake(*arguments)
        ready.get_nowait()()
    assert done == order.split()


async def test_a_project_with_a_backlog_leaves_threads_for_the_others():
    go, loop = threading.Event(), asyncio.get_running_loop()
    with FairExecutor(4, "test") as pool:
        backlog = [asyncio.create_task(as_project("a", loop.run_in_executor, pool, go.wait, 60)) for _ in range(20)]
        await asyncio.sleep(0)
        with pytest.raises(ZeroDivisionError):
            await as_project("b", loop.run_in_executor, pool, divmod, 1, 0)
        assert not any(call.done() for call in backlog)
        go.set()
    assert await asyncio.gather(*backlog) == [True] * 20


async def test_a_project_waits_for_a_slot_and_not_for_another_projects_backlog():
    slots, order = FairSemaphore(1), []

    async def work(name):
        async with slots.slot():
            order.append(name)
            await asyncio.sleep(0)

    await asyncio.gather(*(as_project(name[0], work, name) for name in ("a1", "a2", "a3", "b1")))
    assert order == ["a1", "b1", "a2", "a3"]

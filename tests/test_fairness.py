import asyncio
import threading
from contextlib import closing

import pytest

from skillyard.fairness import FairExecutor, FairSemaphore, work_for
from skillyard.storage.threads import Threads

pytestmark = pytest.mark.anyio


async def as_project(project, work, *arguments):
    work_for(project)
    return await work(*arguments)


async def test_projects_take_turns_on_one_thread_and_each_keeps_its_order():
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

import asyncio
import threading
from contextlib import closing

import pytest

from skillyard.storage.threads import Threads

pytestmark = pytest.mark.anyio


async def test_one_thread_keeps_the_order_and_skips_what_was_cancelled():
    made, go_on = [], threading.Event()
    with closing(Threads(1, "test")) as threads:
        first = threads.run(lambda: go_on.wait(30))
        later = [threads.run(lambda n=n: made.append(n)) for n in range(4)]
        later.pop(1).cancel()
        go_on.set()
        await asyncio.gather(first, *later)
    assert made == [0, 2, 3]


async def test_threads_are_added_only_for_calls_that_would_wait():
    together = threading.Barrier(3, timeout=30)
    with closing(Threads(3, "test")) as threads:
        assert len({await threads.run(threading.get_ident) for _ in range(5)}) == 1
        assert sorted(await asyncio.gather(*(threads.run(together.wait) for _ in range(6)))) == [0, 0, 1, 1, 2, 2]


async def test_a_failure_reaches_its_caller_and_closing_waits_for_the_rest():
    made = []
    with closing(Threads(1, "test")) as threads:
        with pytest.raises(ZeroDivisionError):
            await threads.run(lambda: 1 / 0)
        threads.run(lambda: made.append("last"))
    assert made == ["last"]
    with pytest.raises(RuntimeError, match="closed"):
        threads.run(int)

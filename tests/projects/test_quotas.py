import asyncio
from types import SimpleNamespace

import pytest

from skillyard.errors import RateLimited
from skillyard.projects import quotas
from skillyard.projects.settings import ProjectSettings

pytestmark = pytest.mark.anyio


class SlowBlobs:
    """A project so large that measuring it takes until the test says so."""

    def __init__(self):
        self.figures, self.asked = asyncio.Queue(), 0

    async def stored_bytes(self, _):
        self.asked += 1
        return await self.figures.get()


async def measured_again(last, monkeypatch):
    """Three requests that arrive together once the `last` figure has run out."""
    blobs = SlowBlobs()
    judge = quotas.Quotas(blobs, ProjectSettings(project_max_bytes=100))
    with monkeypatch.context() as patched:
        patched.setattr(quotas, "_LONGEST_SECONDS", -1)
        blobs.figures.put_nowait(last)
        await asyncio.gather(judge.check_storage("p"), return_exceptions=True)
    requests = [asyncio.create_task(judge.check_storage("p")) for _ in range(3)]
    await asyncio.sleep(0)
    return blobs, requests


async def test_only_one_request_waits_while_a_project_with_room_is_measured(monkeypatch):
    blobs, requests = await measured_again(10, monkeypatch)
    assert [request.done() for request in requests] == [False, True, True]
    blobs.figures.put_nowait(100)
    with pytest.raises(RateLimited, match="stores 100 bytes"):
        await requests[0]


async def test_no_request_is_refused_on_a_figure_that_has_run_out(monkeypatch):
    blobs, requests = await measured_again(100, monkeypatch)
    blobs.figures.put_nowait(10)
    assert await asyncio.gather(*requests) == [None] * 3
    assert blobs.asked == 2


async def test_requests_share_a_figure_that_took_longer_to_measure_than_it_is_kept(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(quotas, "time", clock)
    blobs, requests = await measured_again(100, monkeypatch)
    clock.monotonic = lambda: quotas._LONGEST_SECONDS + 1
    for _ in requests:
        blobs.figures.put_nowait(10)
    await asyncio.gather(*requests)
    assert blobs.asked == 2

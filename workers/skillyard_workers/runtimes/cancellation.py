"""Requests that an engine carries out even if their sender hangs up."""

import asyncio
from collections.abc import Awaitable


async def seen_through(request: Awaitable[object]) -> None:
    """Passes a cancellation on only once `request` has ended. An earlier clean-up would find nothing to remove."""
    task = asyncio.ensure_future(request)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise

"""Keeping the process's size near what it really holds."""

import asyncio
import ctypes
import gc
import sys
from functools import cache

TRIM_SECONDS = 5


def settle() -> None:
    """All that exists now lasts. Every full collection would otherwise walk it, and stop the event loop meanwhile."""
    gc.collect()
    gc.freeze()


async def trim() -> None:
    """glibc keeps what each thread has freed, so the process would stay as large as all their peaks together."""
    if sys.platform == "linux" and (malloc_trim := getattr(_libc(), "malloc_trim", None)):
        await asyncio.to_thread(malloc_trim, 0)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)

"""Keeping the process's size near what it really holds."""

import asyncio
import ctypes
import gc
import platform

TRIM_SECONDS = 5

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """Call this before threads start. Each would get a heap of its own, which stays as large as it has ever been."""
    if _glibc:
        _glibc.mallopt(_M_ARENA_MAX, 1)
        # Between two trims, a transfer's buffers are used again rather than mapped anew.
        _glibc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def settle() -> None:
    """All that exists now lasts. Every full collection would otherwise walk it, and stop the event loop meanwhile."""
    gc.collect()
    gc.freeze()


async def trim() -> None:
    """Gives what has been freed back to the system."""
    if _glibc:
        await asyncio.to_thread(_glibc.malloc_trim, 0)

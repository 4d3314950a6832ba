"""The program inside a container: one thread, the standard library only, and any Python from 3.8 on.

Every import is paid for by every container, in start time and in memory. So this package does without asyncio, json,
typing and subprocess, and leaves heavier work to the short-lived programs in `programs/`.
"""

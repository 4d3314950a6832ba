"""Python's cycle collector while a process starts. Imports make many objects and hardly any garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """For a large import. Otherwise the collector scans the growing heap again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextmanager
def lasting_imports() -> Iterator[None]:
    """For the imports at the start of a process. What exists after them is never scanned, even at exit."""
    with gc_paused():
        yield
        gc.freeze()

"""Identifiers of the things that the API names."""

import secrets
import threading
import time

_lock = threading.Lock()
_last = 0


def new_id(prefix: str) -> str:
    """Ids sort in the order in which they were made, so lists page by id alone."""
    global _last
    with _lock:
        _last = stamp = max(_last + 1, time.time_ns() // 1000)
    return f"{prefix}_{stamp:014x}{secrets.token_hex(9)}"

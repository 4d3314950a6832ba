"""What was last learnt about trees. A tree never changes, so this is never out of date."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
Key = tuple[str, str]
"""A project and a digest."""


class Recent(Generic[T]):
    """Drops the least recently used values once their weights add up to more than `limit`. Any thread may use it."""

    def __init__(self, limit: int, weigh: Callable[[T], int]) -> None:
        self._limit = limit
        self._weigh = weigh
        self._values: OrderedDict[Key, T] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()

    def __contains__(self, key: Key) -> bool:
        return key in self._values

    def get(self, key: Key) -> T | None:
        with self._lock:
            if (value := self._values.get(key)) is not None:
                self._values.move_to_end(key)
            return value

    def put(self, key: Key, value: T) -> None:
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self._weight += self._weigh(value)
            while self._weight > self._limit:
                self._weight -= self._weigh(self._values.popitem(last=False)[1])

    def drop(self, key: Key) -> None:
        with self._lock:
            if (value := self._values.pop(key, None)) is not None:
                self._weight -= self._weigh(value)

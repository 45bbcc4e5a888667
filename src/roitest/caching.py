"""A small cache for objects that are large and slow to build."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Item = TypeVar("Item")


class RecentItems:
    """Keeps the most recently used items, so that memory stays flat over many image sizes."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty."""
        return RecentItems, (self._capacity,)

    def get(self, key: Hashable, build: Callable[[], Item]) -> Item:
        with self._lock:
            item: Item = self._items.pop(key) if key in self._items else build()
            self._items[key] = item
            if len(self._items) > self._capacity:
                del self._items[next(iter(self._items))]
            return item

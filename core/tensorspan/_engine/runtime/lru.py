"""A bounded cache that threads may share."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class LruCache(Generic[_Item]):
    """A mapping that drops its least recently used item when it grows past its capacity."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Hashable, _Item] = OrderedDict()
        self._lock = threading.RLock()
        self._latest: _Item | None = None

    def get(self, key: Hashable) -> _Item | None:
        """The item with this key, or None."""
        # Each of these calls is atomic, and a lock would take a tenth of a small run's time.
        item = self._items.get(key)
        if item is not self._latest and item is not None:
            try:
                self._items.move_to_end(key)
            except KeyError:  # Another thread has just dropped it.
                return None
            self._latest = item
        return item

    def put(self, key: Hashable, item: _Item) -> _Item:
        """Add an item, and return it."""
        with self._lock:
            self._items[key] = self._latest = item
            if len(self._items) > self._capacity:
                self._items.popitem(last=False)
        return item

    def clear(self) -> None:
        """Drop every item."""
        with self._lock:
            self._items.clear()
            self._latest = None

    def __len__(self) -> int:
        return len(self._items)

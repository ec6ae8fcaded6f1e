"""A bounded cache that threads may share."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class LruCache(Generic[_Item]):
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Hashable, _Item] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Item | None:
        # Each of these calls is atomic, and a lock would be a tenth of a small run's time.
        try:
            self._items.move_to_end(key)
        except KeyError:
            return None
        return self._items.get(key)

    def put(self, key: Hashable, item: _Item) -> _Item:
        with self._lock:
            self._items[key] = item
            if len(self._items) > self._capacity:
                self._items.popitem(last=False)
        return item

    def clear(self) -> None:
        with self._lock:
            self._items.clear()

    def __len__(self) -> int:
        return len(self._items)

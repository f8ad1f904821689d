"""Bounded caches of prepared calls."""

import threading
from typing import Any
from weakref import WeakValueDictionary

_all: WeakValueDictionary[int, "Memo"] = WeakValueDictionary()
lock = threading.RLock()


class Memo(dict[Any, Any]):
    """A plain dict to read. `keep` adds an entry, and at the limit drops the oldest eighth."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        _all[id(self)] = self

    def keep(self, key: Any, value: Any) -> Any:
        if len(self) >= self.limit:
            # One at a time would be slow, as finding the oldest steps over all that were dropped before.
            for old in list(self)[: self.limit // 8 + 1]:
                self.pop(old, None)
        self[key] = value
        return value


def clear() -> None:
    """Forget every prepared call, because what planners know of the device has changed."""
    with lock:
        for memo in list(_all.values()):
            memo.clear()

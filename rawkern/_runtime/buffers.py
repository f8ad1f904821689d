"""Allocations, and what each remembers of the streams that use it."""

import bisect
import math
import threading
import weakref
from typing import Any, NamedTuple, Protocol

UNKNOWN = math.inf  # the epoch of a use that no event recorded so far is known to follow


class User(Protocol):
    """A stream, as a buffer sees it."""

    def retire(self, held: Any) -> None:
        """Keep `held` alive until the work queued so far has run."""


class History:
    """The last write to an allocation, and the streams that have used it since, the writer among them."""

    __slots__ = ("__weakref__", "epoch", "merged_into", "users", "writer")

    def __init__(self, writer: Any = None, epoch: float = UNKNOWN) -> None:
        self.writer, self.epoch = writer, epoch
        self.users: set[Any] = set() if writer is None else {writer}
        self.merged_into: History | None = None

    def latest(self) -> "History":
        return self.merged_into.latest() if self.merged_into else self


class Buffer:
    """An allocation. While a single stream has used it, that stream is `sole` and there is no history."""

    __slots__ = ("__weakref__", "_history", "epoch", "exported_on", "memory", "sole")
    memory: Any
    sole: Any
    epoch: float  # of the sole stream, at the last write
    exported_on: frozenset[Any]  # the streams whose handles went out with it, if any did

    def history(self) -> History:
        if self.sole is not None:
            self._track(History(self.sole, self.epoch), self.sole)
        return self._history.latest()

    def _track(self, history: History, home: User | None) -> None:
        self._history, self.sole = history, None
        weakref.finalize(self, _retire, self.memory, history, home).atexit = False


def _retire(memory: Any, history: History, home: User | None) -> None:
    """Hold a dead buffer's memory until other streams are done with it.

    CuPy's pool would hand the block straight back to `home`, the stream that allocated it.
    """
    history = history.latest()
    users = tuple(history.users)
    if users != (home,):
        for user in users:
            user.retire((memory, history))


def tracked(memory: Any, history: History) -> Buffer:
    """A buffer that no stream owns."""
    buffer = Buffer()
    buffer.memory = memory
    buffer._track(history, None)
    return buffer


class _Region(NamedTuple):
    low: int
    high: int
    history: weakref.ref[History]


class Regions:
    """The histories of memory that other libraries know too, by address, so that all wrappers share one."""

    def __init__(self) -> None:
        self._regions: list[_Region] = []  # disjoint, and in order
        self._sweep_at = 64
        self.lock = threading.RLock()  # its own, so that a look from another device never waits for a launch

    def _span(self, low: int, high: int) -> slice:
        first = bisect.bisect_right(self._regions, low, key=lambda region: region.high)
        return slice(first, bisect.bisect_left(self._regions, high, key=lambda region: region.low))

    def histories(self, low: int, high: int) -> list[History]:
        """Those that meet [low, high)."""
        with self.lock:
            found = [region.history() for region in self._regions[self._span(low, high)]]
        return [history.latest() for history in found if history]

    def claim(self, low: int, high: int, own: History | None) -> tuple[History, list[History]]:
        """The one history of [low, high), and the others that were merged into it."""
        with self.lock:
            if len(self._regions) > self._sweep_at:
                self._regions = [region for region in self._regions if region.history()]
                self._sweep_at = 2 * len(self._regions) + 64
            span = self._span(low, high)
            known = [own] if own else []
            for region in self._regions[span]:
                if history := region.history():
                    known.append(history.latest())
                    low, high = min(low, region.low), max(high, region.high)
            main, *others = dict.fromkeys(known or [History()])
            for other in others:
                other.merged_into = main
            self._regions[span] = [_Region(low, high, weakref.ref(main))]
            return main, others

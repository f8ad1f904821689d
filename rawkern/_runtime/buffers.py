"""Allocations, and what each remembers of the streams that use it."""

import bisect
import math
import weakref
from typing import Any, Protocol

UNKNOWN = math.inf  # the epoch of a use that no event recorded so far is known to follow


class User(Protocol):
    """A stream, as a buffer sees it."""

    def retire(self, held: Any) -> None:
        """Keep `held` alive until the work queued so far has run."""


class History:
    """The last write to an allocation, and the streams that have used it since, the writer among them."""

    __slots__ = ("__weakref__", "epoch", "high", "low", "merged_into", "users", "writer")

    def __init__(self, writer: Any = None, epoch: float = UNKNOWN) -> None:
        self.writer, self.epoch = writer, epoch
        self.users: set[Any] = set() if writer is None else {writer}
        self.merged_into: History | None = None
        self.low = self.high = 0

    def latest(self) -> "History":
        return self.merged_into.latest() if self.merged_into else self


class Buffer:
    """An allocation. While a single stream has used it, that stream is `sole` and there is no history."""

    __slots__ = ("__weakref__", "_history", "epoch", "memory", "sole")
    memory: Any
    sole: Any
    epoch: float  # of the sole stream, at the last write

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


class Regions:
    """The histories of memory that other libraries know too, by address, so that every wrapper shares one."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._histories: list[weakref.ref[History]] = []
        self._sweep_at = 64

    def claim(self, low: int, high: int, fresh: History) -> tuple[History, list[History]]:
        """The one history of [low, high), which is `fresh` for unknown memory, and those merged into it."""
        if len(self._starts) > self._sweep_at:
            live = [(start, it) for start, it in zip(self._starts, self._histories, strict=True) if it()]
            self._starts, self._histories = [start for start, _ in live], [it for _, it in live]
            self._sweep_at = 2 * len(live) + 64
        first, stop = bisect.bisect_right(self._starts, low), bisect.bisect_left(self._starts, high)
        before = self._histories[first - 1]() if first else None
        if first and (before is None or before.high > low):
            first -= 1
        known = [history for it in self._histories[first:stop] if (history := it())]
        main, *others = dict.fromkeys([*known, fresh] if fresh.users or not known else known)
        main.low, main.high = min([low, *(it.low for it in known)]), max([high, *(it.high for it in known)])
        for other in others:
            other.merged_into = main
        self._starts[first:stop], self._histories[first:stop] = [main.low], [weakref.ref(main)]
        return main, others

"""Streams, events and graphs with CuPy's methods, which really defer their work.

Queued work runs when the host waits for it, and otherwise only now and then, in an order that the
seed picks. While the default stream is the only one, its work runs at once, so that an error in a
kernel points at the line that launched it.
"""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Self
from weakref import WeakValueDictionary

from rawkern.sim._settings import settings

Work = Callable[[], None]

lock = threading.RLock()  # the interpreter runs one thing at a time
streams: WeakValueDictionary[int, "Stream"] = WeakValueDictionary()
_busy: dict["Stream", None] = {}
_handles = itertools.count(16, 16)


class Stream:
    def __init__(self, non_blocking: bool = True, *, null: bool = False) -> None:
        self.ptr = 0 if null else next(_handles)
        self._queue: deque[Work | tuple[Stream, int]] = deque()  # a pair waits for a place in another queue
        self._captured: list[Work] | None = None
        self._finished = 0
        streams[self.ptr] = self

    def __enter__(self) -> Self:
        _current.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.stack.pop()

    def append(self, work: Work | tuple["Stream", int]) -> None:
        """Queue without running anything, which is safe even from a finaliser."""
        self._queue.append(work)
        _busy[self] = None

    def submit(self, work: Work) -> None:
        if self._captured is not None:
            self._captured.append(work)
            return
        with lock:
            self.append(work)
            if len(streams) == 1:
                self.synchronize()
            else:
                _stir()

    def _end(self) -> int:
        with lock:
            return self._finished + len(self._queue)

    def _step(self) -> None:
        """Run the next piece of work, or a piece of what that waits for."""
        stream = self
        while isinstance(head := stream._queue[0], tuple) and head[0]._finished < head[1]:
            stream = head[0]
        stream._queue.popleft()
        stream._finished += 1
        _busy.pop(stream, None)
        if stream._queue:
            _busy[stream] = None
        if callable(head):
            head()

    def run_to(self, place: int) -> None:
        with lock:
            while self._finished < place:
                self._step()
                _stir()

    @property
    def done(self) -> bool:
        _stir()
        return not self._queue

    def synchronize(self) -> None:
        self.run_to(self._end())

    def wait_event(self, event: "Event") -> None:
        if event.place:
            self.append(event.place)

    def begin_capture(self) -> None:
        self._captured = []

    def end_capture(self) -> "Graph":
        captured, self._captured = self._captured, None
        return Graph(captured or [])


class Event:
    def __init__(self, block: bool = False, disable_timing: bool = False) -> None:
        self.place: tuple[Stream, int] | None = None

    def record(self, stream: Any = None) -> None:
        stream = stream or current_stream()
        self.place = (stream, stream._end())

    @property
    def done(self) -> bool:
        if self.place and self.place[0]._finished < self.place[1]:
            _stir()
        return not self.place or self.place[0]._finished >= self.place[1]

    def synchronize(self) -> None:
        if self.place:
            self.place[0].run_to(self.place[1])


class Graph:
    def __init__(self, work: list[Work]) -> None:
        self._work = work

    def launch(self, stream: Stream) -> None:
        for work in self._work:
            stream.submit(work)


def _stir() -> None:
    """Run some queued work of a random stream now and then, as a GPU would in the background."""
    with lock:
        waiting = [stream for stream in list(_busy) if stream._queue]
        if waiting and len(streams) > 1 and settings.random.random() < 0.2:
            settings.random.choice(waiting)._step()


def synchronize() -> None:
    with lock:
        for stream, place in [(stream, stream._end()) for stream in list(_busy)]:
            stream.run_to(place)


class _Current(threading.local):
    def __init__(self) -> None:
        self.stack = [null_stream]


null_stream = Stream(null=True)
_current = _Current()


def current_stream() -> Stream:
    return _current.stack[-1]

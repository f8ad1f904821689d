"""Streams, events and graphs with CuPy's methods, which really defer their work.

Queued work runs when the host waits for it, and otherwise only now and then, in an order that the
seed picks. While there is one device and its default stream is the only one, work runs at once, so
that an error in a kernel points at the line that launched it.
"""

import contextlib
import itertools
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, Self
from weakref import WeakValueDictionary

from rawkern.sim._errors import SimulationError
from rawkern.sim._settings import settings

Work = Callable[[], None]

DEPTH = 1024  # as on a GPU, the host waits when a stream holds more

lock = threading.RLock()  # the interpreter runs one thing at a time
streams: WeakValueDictionary[int, "Stream"] = WeakValueDictionary()
_entered: WeakValueDictionary[int, "Stream"] = WeakValueDictionary()  # by id: those that were ever current
_capturing: set["Queue"] = set()
_busy: dict["Queue", None] = {}
_defaults: dict[int, "Queue"] = {}
_handles = itertools.count(16, 16)


class Queue:
    """The work of one stream, which still runs after the stream is destroyed."""

    def __init__(self, device: int) -> None:
        self.device, self.finished = device, 0
        self.items: deque[Work | tuple[Queue, int]] = deque()  # a pair waits for a place in another queue
        self.captured: list[Work] | None = None

    def append(self, work: Work | tuple["Queue", int]) -> None:
        """Queue without running anything, which is safe even from a finaliser."""
        self.items.append(work)
        _busy[self] = None

    def submit(self, work: Work, device: int) -> None:
        if device != self.device:
            raise SimulationError(f"work for device {device} went to a stream of device {self.device}")
        if self.captured is not None:
            self.captured.append(work)
            return
        with lock:
            self.append(work)
            if _defers():
                self.run_to(self.end() - DEPTH)
                _stir()
            else:
                self.run_to(self.end())

    def end(self) -> int:
        with lock:
            return self.finished + len(self.items)

    def step(self) -> None:
        """Run the next piece of work, or a piece of what that waits for."""
        queue = self
        while isinstance(head := queue.items[0], tuple) and head[0].finished < head[1]:
            queue = head[0]
        queue.items.popleft()
        queue.finished += 1
        _busy.pop(queue, None)
        if queue.items:
            _busy[queue] = None
        if callable(head):
            head()

    def run_to(self, place: int) -> None:
        with lock:
            while self.finished < place:
                self.step()
                _stir()


def default_queue(device: int) -> Queue:
    return _defaults.get(device) or _defaults.setdefault(device, Queue(device))


class Stream:
    """As in CUDA, the null stream names the default stream of whichever device is current."""

    def __init__(self, non_blocking: bool = True, *, null: bool = False) -> None:
        self.ptr, self.device_id = (0, -1) if null else (next(_handles), current.index)
        self._own = None if null else Queue(current.index)
        streams[self.ptr] = self

    @property
    def queue(self) -> Queue:
        return self._own or default_queue(current.index)

    def __enter__(self) -> Self:
        if self.queue.device != current.index:
            raise RuntimeError(f"this stream is on device {self.device_id}, and {current.index} is current")
        current.stacks[current.index].append(self)
        if self._own:
            _entered[id(self)] = self
        return self

    def __exit__(self, *exception: object) -> None:
        current.stacks[self.queue.device].pop()

    @property
    def done(self) -> bool:
        _stir()
        return not self.queue.items

    def synchronize(self) -> None:
        self.queue.run_to(self.queue.end())

    def wait_event(self, event: "Event") -> None:
        if event.place:
            self.queue.append(event.place)

    def begin_capture(self) -> None:
        self.queue.captured = []
        _capturing.add(self.queue)

    def end_capture(self) -> "Graph":
        _capturing.discard(self.queue)
        captured, self.queue.captured = self.queue.captured, None
        return Graph(captured or [], self.queue.device)


class Event:
    def __init__(self, block: bool = False, disable_timing: bool = False) -> None:
        self.place: tuple[Queue, int] | None = None
        self._made_on = current.index

    def record(self, stream: Any = None) -> None:
        queue = (stream or current_stream()).queue
        if queue.device != self._made_on:
            raise SimulationError(
                f"an event of device {self._made_on} was recorded on a stream of device {queue.device}"
            )
        self.place = (queue, queue.end())

    @property
    def done(self) -> bool:
        if self.place and self.place[0].finished < self.place[1]:
            _stir()
        return not self.place or self.place[0].finished >= self.place[1]

    def synchronize(self) -> None:
        if self.place:
            self.place[0].run_to(self.place[1])


class Graph:
    def __init__(self, work: list[Work], device: int) -> None:
        self._work, self._device = work, device

    def launch(self, stream: Stream) -> None:
        for work in self._work:
            stream.queue.submit(work, self._device)


def _defers() -> bool:
    return bool(_entered) or settings.get()["devices"] > 1


def _stir() -> None:
    """Run some queued work of a random stream now and then, as a GPU would in the background."""
    with lock:
        if _defers() and settings.random.random() < 0.2:
            waiting = [queue for queue in list(_busy) if queue.items]
            if waiting:
                settings.random.choice(waiting).step()


def refuse_during_capture(device: int) -> None:
    if any(queue.device == device for queue in tuple(_capturing)):
        raise SimulationError(f"a wait for all of device {device}, while one of its streams is captured")


def synchronize(device: int) -> None:
    with lock:
        for queue, place in [(queue, queue.end()) for queue in list(_busy) if queue.device == device]:
            queue.run_to(place)


class _Current(threading.local):
    def __init__(self) -> None:
        self.index = 0
        self.stacks: dict[int, list[Stream]] = defaultdict(lambda: [null_stream])


current = _Current()
null_stream = Stream(null=True)


def current_index() -> int:
    return current.index


def current_stream() -> Stream:
    return current.stacks[current.index][-1]


@contextlib.contextmanager
def activate(index: int) -> Iterator[None]:
    before, current.index = current.index, index
    try:
        yield
    finally:
        current.index = before


def use_device(index: int) -> contextlib.AbstractContextManager[None]:
    """Make one of the simulated devices the current one inside a `with` block, for this thread.

    It stands in for `cupy.cuda.Device(index)`, and has no effect on a GPU.
    """
    settings.check_device(index)
    return activate(index)

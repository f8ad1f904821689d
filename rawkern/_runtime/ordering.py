"""StreamState: a stream, with what it takes to order its work after other streams'.

Work on one stream needs no event. A hazard across streams records one, and waits for it on the
device. A stream's epoch counts its events, so an event that follows a write serves every later reader.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from rawkern._core.device import Device
from rawkern._runtime.buffers import UNKNOWN, Buffer, History, Regions, tracked
from rawkern._runtime.devices import get_device

# Held from declaring a use until its work is queued, so that no other thread's event falls between.
lock = threading.RLock()

_PER_THREAD_STREAM = 2
_states: WeakSet["StreamState"] = WeakSet()
_retiring: set["StreamState"] = set()
_regions = Regions()


class StreamState:
    capturing = False

    def __init__(self, device: Device, stream: Any) -> None:
        self.device, self.stream, self.handle = device, stream, stream.ptr
        self.epoch = 0
        self._allocate = device.allocate
        # Another thread cannot name a per-thread default stream, but the null stream follows it.
        self._recorded = type(stream).null if self.handle == _PER_THREAD_STREAM else stream
        self._event: Any = None
        self._event_epoch = 0  # work of any earlier epoch precedes the event
        self._finished_epoch = 0  # work of any earlier epoch is done
        self._awaited: WeakKeyDictionary[StreamState, int] = WeakKeyDictionary()
        self._retired: deque[tuple[Any, Any]] = deque()
        _states.add(self)

    def allocate(self, nbytes: int) -> Buffer:
        if _retiring:
            release_retired()
        buffer = Buffer()
        try:
            buffer.memory = self._allocate(nbytes)
        except MemoryError:
            if not _retiring:
                raise
            release_retired(wait=True)
            buffer.memory = self._allocate(nbytes)
        buffer.sole = self
        buffer.epoch = UNKNOWN
        return buffer

    def read(self, buffer: Buffer) -> None:
        """Order a read that is about to be queued."""
        if buffer.sole is not self:
            history = buffer.history()
            if self not in history.users:
                self._follow(history.writer, history.epoch)
                history.users.add(self)

    def write(self, buffer: Buffer, foreign: bool = False) -> None:
        """Order a write that is about to be queued: by rawkern, or at some later time by another library."""
        epoch = UNKNOWN if foreign else self.epoch
        if buffer.sole is self:
            buffer.epoch = epoch
        else:
            self._take_over(buffer.history(), epoch)

    def keep(self, held: Any) -> None:
        """Called with anything but a buffer that a graph's replay would need alive."""

    def refuse_in_capture(self, what: str) -> None:
        """Called before anything that waits for the device."""

    def _take_over(self, history: History, epoch: float) -> None:
        for user in history.users:
            self._follow(user, UNKNOWN)
        history.writer, history.epoch, history.users = self, epoch, {self}

    def _follow(self, other: "StreamState | None", epoch: float) -> None:
        """Make later work here wait for what `other` queued in `epoch`."""
        if other is None or other is self or max(other._finished_epoch, self._awaited.get(other, 0)) > epoch:
            return
        if other.capturing:
            raise RuntimeError(
                "this array has no values: it was made inside a capture that failed, or that has not ended"
            )
        if other._event_epoch <= epoch:
            other._event = other._new_event()
            other._event_epoch = other.epoch = other.epoch + 1
        with self.device.activate():
            self.stream.wait_event(other._event)
        self._awaited[other] = other._event_epoch

    def _new_event(self) -> Any:
        with self.device.activate():
            event = self.device.event_type(disable_timing=True)
            event.record(self._recorded)
        return event

    def retire(self, held: Any) -> None:
        self._retired.append((self._new_event(), held))
        _retiring.add(self)

    def synchronize(self) -> None:
        with self.device.activate():  # the null stream is that of the current GPU
            wait_for([self], self._recorded.synchronize)


def release_retired(wait: bool = False) -> None:
    """Give back the memory of dead buffers whose last uses have run."""
    with lock:
        for state in tuple(_retiring):
            _retiring.discard(state)
            while state._retired and (wait or state._retired[0][0].done):
                state._retired[0][0].synchronize()
                state._retired.popleft()
            if state._retired:
                _retiring.add(state)


def wait_for(states: list[StreamState], wait: Callable[[], None]) -> None:
    with lock:
        for state in states:
            state.epoch += 1
        epochs = [state.epoch for state in states]
    wait()
    for state, epoch in zip(states, epochs, strict=True):
        state._finished_epoch = epoch
    release_retired()


def synchronize() -> None:
    """Wait until the current device has finished all its work."""
    device = get_device()
    current_state(device).refuse_in_capture("rk.synchronize()")
    with lock:
        states = [state for state in _states if state.device is device]
    wait_for(states, device.synchronize)


def share(state: StreamState, low: int, high: int, own: History | None = None) -> History:
    """The history of memory that another library knows too. Call with the lock held."""
    main, merged = _regions.claim(low, high, own)
    if merged:  # views that came in apart turn out to be one allocation: go on from a common point
        main.users = main.users.union(*(history.users for history in merged))
        state._take_over(main, UNKNOWN)
    return main


def wrap(state: StreamState, owner: Any, low: int, high: int) -> Buffer:
    """A buffer for the addresses [low, high), which `owner` keeps alive."""
    if _retiring:
        release_retired()
    with lock:
        return tracked(owner, share(state, low, high) if high > low else History())


def settle(host: np.ndarray) -> None:
    """Wait for the queued copies that use this memory, before rawkern touches it from the host."""
    with lock:
        users = _regions.users(*np.lib.array_utils.byte_bounds(host))
    for state in users:
        state.synchronize()


class _Thread(threading.local):
    capture: StreamState | None = None  # takes all of this thread's work while a graph is captured


thread = _Thread()


def state_attribute(device: Device) -> str:
    """A stream's state is one of its attributes, so it dies with it. The null stream has one for each GPU."""
    return f"_rawkern_state_{device.info.index}"


def state_of(device: Device, stream: Any) -> StreamState:
    states, name = vars(thread if stream.ptr == _PER_THREAD_STREAM else stream), state_attribute(device)
    with lock:
        return states.get(name) or states.setdefault(name, StreamState(device, stream))


def current_state(device: Device) -> StreamState:
    """Where the calling thread's work for `device` goes."""
    stream = device.current_stream()
    if stream is None:
        with device.activate():
            return current_state(device)
    if thread.capture is not None and thread.capture.device is device:
        return thread.capture
    return state_of(device, stream)

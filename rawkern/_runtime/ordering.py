"""StreamState: a stream, with what it takes to order its work after other streams'.

Work on one stream needs no event. A hazard across streams records one, and waits for it on the
device. A stream's epoch counts its events, so an event that follows a write serves every later reader.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rawkern._core.device import Device
from rawkern._core.plan import Launch
from rawkern._runtime.buffers import UNKNOWN, Buffer, History, tracked
from rawkern._runtime.devices import get_device
from rawkern._runtime.shared import Shared, of_every_device, shared_by

PER_THREAD_STREAM = 2
_PRUNE_EVERY = 8  # readers of one array


class StreamState:
    """Call `read` and `write` with `lock` held, and hold it until the work is queued."""

    capturing = False

    def __init__(self, device: Device, stream: Any) -> None:
        self.device, self.stream, self.handle = device, stream, stream.ptr
        self.shared = shared_by(device)
        self.lock, self._retiring = self.shared.lock, self.shared.retiring
        self.epoch = 0
        self._allocate = device.allocate
        # Another thread cannot name a per-thread default stream, but the null stream follows it.
        self.for_any_thread = type(stream).null if self.handle == PER_THREAD_STREAM else stream
        self._event: Any = None
        self._event_epoch = 0  # work of any earlier epoch precedes the event
        self._finished_epoch = 0  # work of any earlier epoch is done
        self._awaited: WeakKeyDictionary[StreamState, int] = WeakKeyDictionary()
        self._dropped: list[Any] = []  # what was retired since the last of these events
        self._retired: deque[tuple[Any, list[Any]]] = deque()
        with self.lock:
            self.shared.states.add(self)

    @property
    def outside(self) -> "StreamState":
        """This stream or, for a capture, the one that was current before it."""
        return self

    def allocate(self, nbytes: int) -> Buffer:
        if self._retiring:
            release_retired(self.shared)
        buffer = Buffer()
        try:
            buffer.memory = self._allocate(nbytes)
        except MemoryError:
            if not await_retired(self.shared):
                raise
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
                if len(history.users) % _PRUNE_EVERY == 0:  # or a constant would keep every stream alive
                    history.users = {it for it in history.users if it is history.writer or not it.is_idle()}
                history.users.add(self)

    def write(self, buffer: Buffer, foreign: bool = False) -> None:
        """Order a write that is about to be queued: by rawkern, or at some later time by another library."""
        epoch = UNKNOWN if foreign else self.epoch
        if buffer.sole is self:
            buffer.epoch = epoch
        else:
            self._take_over(buffer.history(), epoch)

    def follow_other_devices(self, low: int, high: int, writes: bool) -> None:
        """Order a use of pinned memory after other devices' copies. Call without the lock."""
        for shared in of_every_device():
            for history in shared.regions.histories(low, high) if shared is not self.shared else ():
                for other in filter(None, tuple(history.users) if writes else (history.writer,)):
                    with other.lock:
                        event = other.new_event()
                    with self.device.activate():
                        self.stream.wait_event(event)

    def keep(self, held: Any) -> None:
        """Called with anything but a buffer that a graph's replay would need alive."""

    def note(self, launch: Launch) -> None:
        """Called with each launch, during a capture at least."""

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
                "this array has no values: it was made inside a capture, and its graph has not been replayed"
            )
        if other._event_epoch <= epoch:
            other._event = other.new_event()
            other._event_epoch = other.epoch = other.epoch + 1
        with self.device.activate():
            self.stream.wait_event(other._event)
        self._awaited[other] = other._event_epoch

    def new_event(self) -> Any:
        with self.device.activate():
            event = self.device.event_type(disable_timing=True)
            event.record(self.for_any_thread)
        return event

    def is_idle(self) -> bool:
        with self.device.activate():
            return self.for_any_thread.done

    def retire(self, held: Any) -> None:
        """A finaliser calls this at any moment, on any thread. So it takes no lock, and leaves CUDA alone."""
        self._dropped.append(held)
        self._retiring.add(self)

    def _take_finished(self) -> list[Any]:
        """Give up what was retired and is no longer in use, and mark the stream for the rest."""
        self._retiring.discard(self)
        dropped = [self._dropped.pop() for _ in range(len(self._dropped))]
        finished = []
        if dropped and self.is_idle():
            finished.append(dropped)
        elif dropped:
            self._retired.append((self.new_event(), dropped))
        while self._retired and self._retired[0][0].done:
            finished.append(self._retired.popleft()[1])
        if self._retired:
            self._retiring.add(self)
        return finished

    def synchronize(self) -> None:
        wait_for(self.shared, [self], self.for_any_thread.synchronize)


def release_retired(shared: Shared) -> None:
    """Give back the memory of dead buffers whose last uses have run."""
    while shared.retiring:
        with shared.lock:
            finished = [state._take_finished() for state in tuple(shared.retiring)]
        if not any(finished):
            return
        del finished  # outside the lock, as freeing can wait. It may retire more: a graph holds arrays.


def await_retired(shared: Shared) -> bool:
    """Wait until every dead buffer can go, and say whether there was any."""
    states = tuple(shared.retiring)
    release_retired(shared)
    with shared.lock:
        events = [state._retired[-1][0] for state in states if state._retired]
    for event in events:
        event.synchronize()
    release_retired(shared)
    return bool(states)


def wait_for(shared: Shared, states: list[StreamState], wait: Callable[[], None]) -> None:
    """Call `wait`, after which all that these streams hold now is known to have run."""
    aborts = shared.aborts
    with shared.lock:
        for state in states:
            state.epoch += 1
        epochs = [state.epoch for state in states]
    if shared.device.current_stream() is not None:
        wait()
    else:
        with shared.device.activate():  # the null stream is that of the current GPU
            wait()
    for state, epoch in zip(states, epochs, strict=True):
        state._finished_epoch = epoch
    release_retired(shared)
    if shared.aborts != aborts:
        raise RuntimeError("a communicator was aborted during this wait, so results on its GPU are undefined")


def synchronize() -> None:
    """Wait until the current device has finished all its work.

    While another thread captures a graph, that is the work of the streams that rawkern has made or used.
    """
    device = get_device()
    current_state(device).refuse_in_capture("rk.synchronize()")
    shared = shared_by(device)
    with shared.lock:
        states = [state for state in shared.states if not state.capturing]

    def wait() -> None:
        with shared.device_wait() as allowed:
            if allowed:
                device.synchronize()
                return
        for stream in (device.stream_at(0), *(state.for_any_thread for state in states)):
            stream.synchronize()

    wait_for(shared, states, wait)


def share(state: StreamState, low: int, high: int, own: History | None = None) -> History:
    """The history of memory that another library knows too. Call with the lock held."""
    main, merged = state.shared.regions.claim(low, high, own)
    if merged:  # views that came in apart turn out to be one allocation: go on from a common point
        main.users = main.users.union(*(history.users for history in merged))
        state._take_over(main, UNKNOWN)
    return main


def wrap(state: StreamState, owner: Any, low: int, high: int) -> Buffer:
    """A buffer for the addresses [low, high), which `owner` keeps alive."""
    release_retired(state.shared)
    with state.lock:
        return tracked(owner, share(state.outside, low, high) if high > low else History())


def settle(host: np.ndarray) -> None:
    """Wait for the queued copies that use this memory, before rawkern touches it from the host."""
    bounds = np.lib.array_utils.byte_bounds(host)
    histories = [it for shared in of_every_device() for it in shared.regions.histories(*bounds)]
    for state in {user for history in histories for user in tuple(history.users)}:
        state.synchronize()


class _Thread(threading.local):
    capture: StreamState | None = None  # takes all of this thread's work while a graph is captured


thread = _Thread()


def state_attribute(device: Device) -> str:
    """A stream's state is one of its attributes, so it dies with it. The null stream has one for each GPU."""
    return f"_rawkern_state_{device.info.index}"


def state_of(device: Device, stream: Any) -> StreamState:
    states, name = vars(thread if stream.ptr == PER_THREAD_STREAM else stream), state_attribute(device)
    if name not in states:
        with shared_by(device).lock:
            if name not in states:
                # A state that held its own stream would make a cycle, which only the collector frees.
                is_default = stream.ptr <= PER_THREAD_STREAM
                states[name] = StreamState(device, stream if is_default else device.share_stream(stream))
    return states[name]


def is_capturing() -> bool:
    """Whether the calling thread is inside `rk.capture`, where nothing can wait for the device."""
    return thread.capture is not None


def current_state(device: Device) -> StreamState:
    """Where the calling thread's work for `device` goes."""
    stream = device.current_stream()
    if stream is None:
        with device.activate():
            return current_state(device)
    if thread.capture is None:
        return state_of(device, stream)
    if thread.capture.device is not device:
        raise RuntimeError(
            f"work on GPU {device.info.index} is not possible inside rk.capture on GPU "
            f"{thread.capture.device.info.index}: a graph belongs to one, that of its first array argument "
            "or else the current one"
        )
    return thread.capture

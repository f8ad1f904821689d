"""rk.Stream and rk.Event: the device's own, which on a GPU are CuPy's, with a few more methods.

A capture runs all its work in program order, so inside one they record and wait for nothing.
"""

import functools
import weakref
from typing import TYPE_CHECKING, Any, Self, cast

from rawkern._core.device import Device
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._runtime.shared import shared_by
from rawkern.typing import StreamLike

_Native: Any = object


@functools.cache
def _joined(ours: Any, native: Any) -> Any:
    return (
        ours if issubclass(ours, native) else type(ours.__name__, (ours, native), {"__module__": "rawkern"})
    )


def _check_stream(stream: Any) -> int:
    """The index of its GPU, or -1 for a default stream, which every GPU has."""
    if not hasattr(stream, "ptr") or not hasattr(stream, "wait_event"):
        raise TypeError(f"a stream must be an rk.Stream or a CuPy stream, not {type(stream).__name__}")
    return getattr(stream, "device_id", -1)


def as_stream(device: Device, stream: Any) -> Any:
    """`stream`, which is ours or CuPy's and belongs to `device`, or the current one for None."""
    if stream is None:
        state = ordering.current_state(device)
        with device.activate():
            return state.stream if state.capturing else device.current_stream()
    if _check_stream(stream) not in (-1, device.info.index):
        raise ValueError(f"this takes a stream of GPU {device.info.index}, not one of GPU {stream.device_id}")
    return stream


class Event(_Native):
    """A place in a stream. With `timing`, two events measure the device's time between them."""

    __module__ = "rawkern"

    def __new__(cls, timing: bool = False) -> Self:
        return object.__new__(_joined(cast(Any, cls), get_device().event_type))

    def __init__(self, timing: bool = False) -> None:
        super().__init__(disable_timing=not timing)
        self._device, self._timing, self._recorded = get_device(), timing, False

    def record(self, stream: StreamLike | None = None) -> None:
        """Mark the end of the work queued so far on `stream`, the current one by default."""
        stream = as_stream(self._device, stream)
        if ordering.thread.capture is None:
            with self._device.activate():
                super().record(stream)
            self._recorded = True

    def synchronize(self) -> None:
        """Wait until the work before this event has run."""
        ordering.current_state(self._device).refuse_in_capture("Event.synchronize()")
        ordering.wait_for(shared_by(self._device), [], super().synchronize)

    def elapsed(self, later: "Event") -> float:
        """The seconds from this event to `later`, which this waits for."""
        for event in (self, later):
            if not (isinstance(event, Event) and event._timing and event._recorded):
                raise ValueError("elapsed needs two events that were made with timing=True and recorded")
            if event._device is not self._device:
                raise ValueError("elapsed needs two events of one GPU")
            event.synchronize()
        return self._device.seconds_between(self, later)


class Stream(_Native):
    """A queue of work on the current device. `with stream:` makes it the current one.

    Streams run independently of each other and of the default stream, but for the order that
    rawkern adds wherever they use the same array.
    """

    __module__ = "rawkern"

    def __new__(cls) -> Self:
        return object.__new__(_joined(cast(Any, cls), get_device().stream_type))

    def __init__(self) -> None:
        self._device = device = get_device()
        shared = shared_by(device)
        native = shared.take_stream()
        self._state = ordering.state_of(device, native)
        self.__dict__.update(vars(native))  # its handle, and that state
        weakref.finalize(self, shared.spare_streams.append, native).atexit = False

    def __del__(self) -> None:
        """CuPy's would destroy the native stream, which is kept for a later Stream."""

    def record(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one, at the end of the work queued so far."""
        with self._device.activate():
            event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Make later work here wait for `event`, without blocking the host."""
        if not isinstance(event, self._device.event_type):
            raise TypeError(f"wait_event takes an rk.Event or a CuPy event, not {type(event).__name__}")
        if ordering.thread.capture is None:
            super().wait_event(event)

    def wait_stream(self, other: StreamLike) -> None:
        """Make later work here wait for the work queued so far on `other`, which may be another GPU's."""
        index = -1 if other is None else _check_stream(other)
        with get_device(None if index < 0 else index).activate():
            event = Event()
        event.record(other)
        self.wait_event(event)

    def synchronize(self) -> None:
        """Wait until the work queued so far has run."""
        ordering.current_state(self._device).refuse_in_capture("Stream.synchronize()")
        self._state.synchronize()

    if TYPE_CHECKING:

        def __enter__(self) -> Self: ...
        def __exit__(self, *exception: object) -> None: ...


def current_stream() -> Any:
    """The stream that this thread's work goes to."""
    return as_stream(get_device(), None)

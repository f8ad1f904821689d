"""rk.Stream and rk.Event: the device's own, which on a GPU are CuPy's, with a few more methods.

A capture runs all its work in program order, so inside one they record and wait for nothing.
"""

import functools
from typing import TYPE_CHECKING, Any, Self, cast

from rawkern._core.device import Device
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern.typing import StreamLike

_Native: Any = object


@functools.cache
def _joined(ours: Any, native: Any) -> Any:
    return (
        ours if issubclass(ours, native) else type(ours.__name__, (ours, native), {"__module__": "rawkern"})
    )


def as_stream(device: Device, stream: Any) -> Any:
    """`stream`, which is ours or CuPy's, or the current one for None."""
    if stream is None:
        return ordering.current_state(device).stream
    if not hasattr(stream, "ptr") or not hasattr(stream, "wait_event"):
        raise TypeError(f"a stream must be an rk.Stream or a CuPy stream, not {type(stream).__name__}")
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
            super().record(stream)
            self._recorded = True

    def synchronize(self) -> None:
        """Wait until the work before this event has run."""
        ordering.current_state(self._device).refuse_in_capture("Event.synchronize()")
        super().synchronize()

    def elapsed(self, later: "Event") -> float:
        """The seconds from this event to `later`, which this waits for."""
        for event in (self, later):
            if not (isinstance(event, Event) and event._timing and event._recorded):
                raise ValueError("elapsed needs two events that were made with timing=True and recorded")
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
        super().__init__(non_blocking=True)
        self._device = get_device()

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
        """Make later work here wait for the work queued so far on `other`."""
        event = Event()
        event.record(other)
        self.wait_event(event)

    def synchronize(self) -> None:
        """Wait until the work queued so far has run."""
        ordering.current_state(self._device).refuse_in_capture("Stream.synchronize()")
        ordering.wait_for([ordering.state_of(self._device, self)], super().synchronize)

    if TYPE_CHECKING:

        def __enter__(self) -> Self: ...
        def __exit__(self, *exception: object) -> None: ...


def current_stream() -> Any:
    """The stream that this thread's work goes to."""
    return as_stream(get_device(), None)

"""What the streams of one device share. None of it is common to two, so neither holds up the other."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

from rawkern._core.device import Device
from rawkern._runtime.buffers import Regions

BUSY_SPARES = 8  # the dropped streams that may be at work before a new one queues behind the oldest

registry_lock = threading.RLock()
_registry: WeakSet["Shared"] = WeakSet()


class Shared:
    def __init__(self, device: Device) -> None:
        self.device = device
        # Held from declaring a use until its work is queued, so that no other thread's event falls between.
        # Never held while waiting for the device, nor together with another device's.
        self.lock = threading.RLock()
        self.states: WeakSet[Any] = WeakSet()
        self.retiring: set[Any] = set()  # the states that hold dead buffers
        self.spare_streams: list[Any] = []
        self.spare_reports: list[Any] = []  # words of mapped memory that no kernel is using
        self.regions = Regions()
        self.staging: list[Any] = []  # pinned buffers, for the large copy that holds their lock
        self.staging_lock = threading.Lock()
        self.aborts = 0  # how often a collective was cut short
        self.captures = self.device_waits = 0
        self._no_device_waits = threading.Condition(self.lock)

    def take_stream(self) -> Any:
        """A native stream: one that was dropped, if any will do.

        CuPy's pool keeps freed memory for the stream that had it, so a stream for each step of a loop would
        strand a step's memory each time. And a handle that another library was given stays valid.
        """
        spare = self.spare_streams
        with self.lock:
            for at in reversed(range(len(spare))[-BUSY_SPARES:]):
                if spare[at].done:
                    return spare.pop(at)
            if len(spare) >= BUSY_SPARES:
                return spare.pop(0)
        return self.device.stream_type(non_blocking=True)

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """CUDA forbids a wait for the whole device during a capture, so those under way must end first."""
        with self.lock:
            self.captures += 1
        try:
            with self.lock:
                self._no_device_waits.wait_for(lambda: not self.device_waits)
            yield
        finally:
            with self.lock:
                self.captures -= 1

    @contextlib.contextmanager
    def device_wait(self) -> Iterator[bool]:
        """Say whether a wait for the whole device is allowed, and if so keep captures from starting."""
        with self.lock:
            allowed = not self.captures
            self.device_waits += allowed
        try:
            yield allowed
        finally:
            with self.lock:
                self.device_waits -= allowed
                self._no_device_waits.notify_all()


def shared_by(device: Device) -> Shared:
    """It is an attribute of the device, and so dies with it."""
    attributes = vars(device)
    if "_shared" not in attributes:
        with registry_lock:
            _registry.add(attributes.setdefault("_shared", Shared(device)))
    return attributes["_shared"]


def of_every_device() -> list[Shared]:
    with registry_lock:
        return list(_registry)

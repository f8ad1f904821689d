"""Recording the launches that a piece of code makes."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from rawkern._core.plan import Launch
from rawkern._runtime.ordering import StreamState

_active: ContextVar[tuple["Profile", ...]] = ContextVar("rawkern_profiles", default=())
# Every thread's open profiles: while there are none, a launch need not look further.
open_profiles: list["Profile"] = []


@dataclass(frozen=True)
class LaunchRecord:
    name: str
    backend: str
    grid: tuple[int, int, int]
    threads: int
    _launch: Launch = field(repr=False)
    _timing: tuple[Any, Any, Any] | None = field(repr=False)

    @property
    def seconds(self) -> float | None:
        """Time on the GPU, which this waits for. None on the simulator and in a capture."""
        if self._timing is None:
            return None
        device, start, end = self._timing
        end.synchronize()
        return device.seconds_between(start, end)


class Profile:
    """`launches` lists what ran, in order. Printing it gives a table."""

    def __init__(self) -> None:
        self.launches: list[LaunchRecord] = []

    def __str__(self) -> str:
        rows = [("kernel", "backend", "grid", "threads", "µs")]
        for record in self.launches:
            seconds = record.seconds
            took = "-" if seconds is None else f"{seconds * 1e6:.1f}"
            rows.append(
                (record.name, record.backend, "×".join(map(str, record.grid)), str(record.threads), took)
            )
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{a:<{width}}  {b:<7}  {c:>14}  {d:>7}  {e:>10}" for a, b, c, d, e in rows)


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record the launches of the current thread or task."""
    recording = Profile()
    token = _active.set((*_active.get(), recording))
    open_profiles.append(recording)
    try:
        yield recording
    finally:
        open_profiles.remove(recording)
        _active.reset(token)


def observe(state: StreamState, launch: Launch, start: Callable[..., None], *arguments: int) -> None:
    """Make a launch, and add it to this thread's profiles."""
    profiles, device = _active.get(), state.device
    timing = None
    if profiles and not device.simulated and not state.capturing:
        timing = (device, device.event_type(), device.event_type())
        timing[1].record(state.stream)
    start(*arguments)
    if timing:
        timing[2].record(state.stream)
    for recording in profiles:
        recording.launches.append(
            LaunchRecord(launch.kernel.name, launch.backend, launch.grid, launch.threads, launch, timing)
        )

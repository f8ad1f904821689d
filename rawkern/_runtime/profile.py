"""Recording the launches that a piece of code makes."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from rawkern._core.plan import Launch
from rawkern._runtime.ordering import StreamState

_active: ContextVar[tuple["Profile", ...]] = ContextVar("rawkern_profiles", default=())
# Every thread's open profiles and captures: while there are none, a launch need not look further.
open_profiles: list[object] = []

_Timing = tuple[Any, Any, Any] | None  # a device, and the events before and after


def _seconds(timing: _Timing) -> float | None:
    if timing is None:
        return None
    device, start, end = timing
    end.synchronize()
    return device.seconds_between(start, end)


@dataclass(frozen=True)
class LaunchRecord:
    name: str
    backend: str
    grid: tuple[int, int, int]
    threads: int
    _launch: Launch = field(repr=False)
    _timing: _Timing = field(repr=False)

    @property
    def seconds(self) -> float | None:
        """Time on the GPU, which this waits for. None on the simulator, in a capture and in a replay."""
        return _seconds(self._timing)


@dataclass(frozen=True)
class ReplayRecord:
    launches: tuple[LaunchRecord, ...]
    _timing: _Timing = field(repr=False)

    @property
    def seconds(self) -> float | None:
        """The whole graph's time on the GPU, which this waits for. None on the simulator."""
        return _seconds(self._timing)


class Profile:
    """`launches` lists the kernels that ran, in order, and `replays` the graphs. It prints as a table."""

    def __init__(self) -> None:
        self.launches: list[LaunchRecord] = []
        self.replays: list[ReplayRecord] = []

    def __str__(self) -> str:
        def took(seconds: float | None) -> str:
            return "-" if seconds is None else f"{seconds * 1e6:.1f}"

        rows = [("kernel", "backend", "grid", "threads", "µs")]
        for it in self.launches:
            rows.append((it.name, it.backend, "×".join(map(str, it.grid)), str(it.threads), took(it.seconds)))
        rows += [(f"replay of {len(it.launches)} above", "", "", "", took(it.seconds)) for it in self.replays]
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{a:<{width}}  {b:<7}  {c:>14}  {d:>7}  {e:>10}" for a, b, c, d, e in rows)


@contextlib.contextmanager
def watching(watcher: object) -> Iterator[None]:
    """Have launches go through `observe` for a while."""
    open_profiles.append(watcher)
    try:
        yield
    finally:
        open_profiles.remove(watcher)


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record the launches of the current thread or task, those in a graph's replay included."""
    recording = Profile()
    token = _active.set((*_active.get(), recording))
    try:
        with watching(recording):
            yield recording
    finally:
        _active.reset(token)


def _timed(state: StreamState, start: Callable[..., None], *arguments: Any) -> _Timing:
    device = state.device
    if not _active.get() or device.simulated or state.capturing:
        start(*arguments)
        return None
    before, after = device.event_type(), device.event_type()
    before.record(state.stream)
    start(*arguments)
    after.record(state.stream)
    return device, before, after


def _record(launch: Launch, timing: _Timing) -> LaunchRecord:
    return LaunchRecord(launch.kernel.name, launch.backend, launch.grid, launch.threads, launch, timing)


def observe(state: StreamState, launch: Launch, start: Callable[..., None], *arguments: int) -> None:
    """Make a launch, and add it to this thread's profiles and capture."""
    timing = _timed(state, start, *arguments)
    state.note(launch)
    for recording in _active.get():
        recording.launches.append(_record(launch, timing))


def observe_replay(state: StreamState, launches: list[Launch], start: Callable[[Any], None]) -> None:
    """Replay a graph, and add it and its launches to this thread's profiles."""
    timing = _timed(state, start, state.stream)
    for recording in _active.get():
        recording.replays.append(ReplayRecord(tuple(_record(it, None) for it in launches), timing))
        recording.launches += recording.replays[-1].launches

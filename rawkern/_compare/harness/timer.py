"""Timing contenders against each other, in turns, since a card throttles under load."""

import itertools
import statistics
import time
from collections.abc import Mapping

import rawkern as rk
from rawkern._compare.harness.workload import Call

COPY_BYTES = 2**30
_ROUNDS, _TURN_SECONDS, _MOST_CALLS = 5, 0.01, 10
_SLOW_SECONDS, _FAR_BEHIND = 0.1, 10


def device_seconds(call: Call, count: int = 1) -> list[float]:
    """Each call's time between two events. One more goes first, so that the device is never idle."""
    events = [rk.Event(timing=True) for _ in range(count + 1)]
    for event in events:
        call()
        event.record()
    return [start.elapsed(end) for start, end in itertools.pairwise(events)]


def queued_seconds(call: Call, count: int = 1) -> list[float]:
    """For calls that take the host longer than the device: the mean of a run queued behind other work."""
    times = []
    for _ in range(rk.cdiv(count, _MOST_CALLS)):
        start, end = rk.Event(timing=True), rk.Event(timing=True)
        for _ in range(3):
            rk.ones(COPY_BYTES // 4, rk.float32)
        for turn in range(-2, _MOST_CALLS):
            if turn == 0:
                start.record()
            call()
        end.record()
        times.append(start.elapsed(end) / _MOST_CALLS)
    return times


def host_seconds(call: Call, count: int = 1) -> list[float]:
    """Each call's time on the host's clock, from an idle device until it is idle again."""
    times = []
    for _ in range(count):
        rk.synchronize()
        start = time.perf_counter()
        call()
        rk.synchronize()
        times.append(time.perf_counter() - start)
    return times


CLOCKS = {"device": device_seconds, "queued": queued_seconds, "host": host_seconds}


class HostWatch:
    """A call that notes the host's time in it. That is the cost of launching, as it does not wait."""

    def __init__(self, call: Call) -> None:
        self._call, self._times = call, list[float]()

    def __call__(self) -> None:
        start = time.perf_counter()
        self._call()
        self._times.append(time.perf_counter() - start)

    @property
    def seconds(self) -> float:
        return statistics.median(self._times)


def race(calls: Mapping[str, Call], clock: str) -> dict[str, float]:
    """Each contender's median time in seconds. The order of their turns rotates.

    One that is slow, and far behind the fastest, is timed only once.
    """
    measure = CLOCKS[clock]
    once = {}
    for name, call in calls.items():
        call()
        once[name] = measure(call, 1)[0]
    counts = {name: min(max(int(_TURN_SECONDS / it), 1), _MOST_CALLS) for name, it in once.items()}
    names = [name for name, it in once.items() if it <= max(_SLOW_SECONDS, _FAR_BEHIND * min(once.values()))]
    times = {name: [] if name in names else [it] for name, it in once.items()}
    for first in range(_ROUNDS):
        for name in names[first % len(names) :] + names[: first % len(names)]:
            times[name] += measure(calls[name], counts[name])
    return {name: statistics.median(found) for name, found in times.items()}


def copy_call() -> Call:
    """A device-to-device cudaMemcpyAsync of COPY_BYTES of random data."""
    source = rk.ascupy(rk.random.default_rng(0).random(COPY_BYTES // 4, rk.float32))
    target = rk.ascupy(rk.empty(source.shape, source.dtype))
    return lambda: target.data.copy_from_device_async(source.data, COPY_BYTES)

"""Random programs over streams, threads and devices, with captures, checked against sequential NumPy."""

import contextlib
import contextvars
import gc
import random
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import rawkern as rk
from rawkern._runtime.devices import get_device

STREAMS, ARRAYS, STEPS, LENGTH = 4, 4, 30, 256
KINDS = ("new", "new", "update", "view", "reduce", "slow", "capture", "replay", "replay", "visit", "wait")


class Outcome(NamedTuple):
    wrong: int
    leaked_bytes: int


class _Site(NamedTuple):
    """What the programs share on one device."""

    streams: list[rk.Stream]
    ballast: rk.Array


@rk.fuse
def _slow(x: Any) -> Any:
    for _ in range(4):
        x = np.sin(x) + 1
    return x


def _mix(a: Any, b: Any) -> Any:
    return a * 3 + b


class _Program:
    """A random program over several streams.

    Each step does the same to some rawkern arrays and to their NumPy mirrors. Integers keep it exact.
    """

    def __init__(self, seed: int, sites: Sequence[_Site]) -> None:
        self.random, self.sites = random.Random(seed), sites
        self.mirrors = list(np.random.default_rng(seed).integers(0, 2**32, (ARRAYS, LENGTH), np.uint32))
        self.home = self.random.choice(sites)  # where the arrays are
        self.arrays = [rk.asarray(mirror, device=self.home.ballast.device) for mirror in self.mirrors]
        self.replays: list[tuple[rk.Graph, np.ndarray, np.ndarray]] = []
        self.pinned = rk.pinned_empty(LENGTH, np.uint32) if len(sites) > 1 else None

    @contextlib.contextmanager
    def _anywhere(self) -> Iterator[None]:
        """Give each device one of its streams, its default one or a new one, and make any device current."""
        with contextlib.ExitStack() as stack:
            for site in self.random.sample(self.sites, len(self.sites)):
                stack.enter_context(get_device(site.ballast.device.index).activate())
                choice = self.random.randrange(STREAMS + 2)
                if choice <= STREAMS:
                    stack.enter_context(site.streams[choice] if choice < STREAMS else rk.Stream())
            yield

    def step(self) -> None:
        target, first, second = (self.random.randrange(ARRAYS) for _ in range(3))
        kind = self.random.choice(KINDS)
        with self._anywhere():
            if kind == "slow":
                _slow(self.home.ballast)
            elif kind == "wait" and self.random.random() < 0.2:  # perhaps while another thread captures
                rk.synchronize()
            elif kind == "capture":
                graph = rk.capture(_mix, self.arrays[first], self.arrays[second])
                self.replays = [*self.replays[-1:], (graph, self.mirrors[first], self.mirrors[second])]
            elif kind == "replay" and self.replays:
                graph, a, b = self.random.choice(self.replays)
                self.arrays[target], self.mirrors[target] = graph() + 0, _mix(a, b)
            elif kind == "visit" and self.pinned is not None:  # another device, by way of pinned memory
                away = rk.empty(LENGTH, np.uint32, device=self.random.choice(self.sites).ballast.device)
                rk.copyto(self.pinned, self.arrays[first])
                rk.copyto(away, self.pinned)
                rk.copyto(self.pinned, _mix(away, away))
                rk.copyto(self.arrays[target], self.pinned)
                self.mirrors[target][:] = _mix(self.mirrors[first], self.mirrors[first])
            for values in (self.arrays, self.mirrors):
                self._apply(kind, values, target, first, second)

    @staticmethod
    def _apply(kind: str, values: list[Any], target: int, first: int, second: int) -> None:
        if kind == "new":  # frees the array that was there
            values[target] = _mix(values[first], values[second])
        elif kind == "update":
            values[target] += values[first]
        elif kind == "view":
            values[target][: LENGTH // 2] = values[first][LENGTH // 2 :]
        elif kind == "reduce":
            values[target] += values[first].max()

    def is_right(self) -> bool:
        with self._anywhere():
            return all(map(np.array_equal, map(rk.asnumpy, self.arrays), self.mirrors))


def _used_bytes(sites: Sequence[_Site]) -> int:
    gc.collect()
    used = 0
    for device in (get_device(site.ballast.device.index) for site in sites):
        with device.activate():
            rk.synchronize()
            rk.synchronize()  # on the simulator, freeing is queued work too
        used += device.memory_in_use()
    return used


def make_sites(slow_elements: int, devices: int = 1) -> list[_Site]:
    sites = []
    for index in range(devices) if devices > 1 else [get_device().info.index]:
        with get_device(index).activate():
            sites.append(_Site([rk.Stream() for _ in range(STREAMS)], rk.ones(slow_elements)))
    return sites


def count_wrong(seeds: Iterable[int], threads: int, sites: Sequence[_Site]) -> int:
    """Run a program for each seed. All share the streams, and each step runs on a thread picked at random."""
    with ThreadPoolExecutor(threads) as drivers, ThreadPoolExecutor(threads) as workers:

        def is_right(seed: int) -> bool:
            program = _Program(seed, sites)
            for _ in range(STEPS):
                if threads > 1:
                    workers.submit(contextvars.copy_context().run, program.step).result()
                else:
                    program.step()
            return program.is_right()

        runs = [drivers.submit(contextvars.copy_context().run, is_right, seed) for seed in seeds]
        return sum(not run.result() for run in runs)


def run_many(seeds: Iterable[int], threads: int, slow_elements: int, devices: int = 1) -> Outcome:
    """`count_wrong` with a check for leaks. Not for timing: the check visits every object of the process."""
    sites = make_sites(slow_elements, devices)
    before = _used_bytes(sites)
    return Outcome(count_wrong(seeds, threads, sites), _used_bytes(sites) - before)

"""Random programs over several streams, with frees and replays, checked against sequential NumPy."""

import contextvars
import gc
import random
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import rawkern as rk
from rawkern._runtime.devices import get_device

STREAMS, ARRAYS, STEPS, LENGTH = 4, 4, 30, 256


class Outcome(NamedTuple):
    wrong: int
    leaked_bytes: int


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

    def __init__(self, seed: int, streams: Sequence[rk.Stream], ballast: rk.Array) -> None:
        self.random, self.streams, self.ballast = random.Random(seed), streams, ballast
        self.mirrors = list(np.random.default_rng(seed).integers(0, 2**32, (ARRAYS, LENGTH), np.uint32))
        self.arrays = [rk.asarray(mirror) for mirror in self.mirrors]
        self.replays: list[tuple[rk.Graph, np.ndarray, np.ndarray]] = []

    def step(self) -> None:
        target, first, second = (self.random.randrange(ARRAYS) for _ in range(3))
        kind = self.random.choice(
            ("new", "new", "update", "view", "reduce", "slow", "capture", "replay", "replay")
        )
        with self.random.choice(self.streams):
            if kind == "slow":
                _slow(self.ballast)
            elif kind == "capture":
                graph = rk.capture(_mix, self.arrays[first], self.arrays[second])
                self.replays = [*self.replays[-1:], (graph, self.mirrors[first], self.mirrors[second])]
            elif kind == "replay" and self.replays:
                graph, a, b = self.random.choice(self.replays)
                self.arrays[target], self.mirrors[target] = graph() + 0, _mix(a, b)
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
        with self.random.choice(self.streams):
            return all(map(np.array_equal, map(rk.asnumpy, self.arrays), self.mirrors))


def _used_bytes() -> int:
    gc.collect()
    rk.synchronize()
    rk.synchronize()  # on the simulator, freeing is queued work too
    return get_device().memory_in_use()


def run_many(seeds: Iterable[int], threads: int, slow_elements: int) -> Outcome:
    """Run a program for each seed. All share the streams, and each step runs on a thread picked at random."""
    streams = [rk.Stream() for _ in range(STREAMS)]
    ballast = rk.ones(slow_elements)
    before = _used_bytes()
    with ThreadPoolExecutor(threads) as drivers, ThreadPoolExecutor(threads) as workers:

        def is_right(seed: int) -> bool:
            program = _Program(seed, streams, ballast)
            for _ in range(STEPS):
                if threads > 1:
                    workers.submit(contextvars.copy_context().run, program.step).result()
                else:
                    program.step()
            return program.is_right()

        runs = [drivers.submit(contextvars.copy_context().run, is_right, seed) for seed in seeds]
        wrong = sum(not run.result() for run in runs)
    return Outcome(wrong, _used_bytes() - before)

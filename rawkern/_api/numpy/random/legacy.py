"""NumPy's older interface: RandomState, and the default generators behind the module's functions."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from rawkern._api.numpy.random.generator import Generator, as_sequence, at_home
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core.dtypes import FLOAT64, INT64, UINT64
from rawkern._graph.trace import tracing, untraced
from rawkern._runtime.devices import current_index, device_count, get_device
from rawkern._runtime.ordering import is_capturing
from rawkern._scalar.program import active_trace
from rawkern._scalar.trace import TraceError
from rawkern.typing import DeviceArray, DTypeLike, Integers, Operand, Seed


class RandomState(Generator):
    """A Generator that also has NumPy's older names. A `seed` gives the stream of `default_rng(seed)`."""

    __module__ = "rawkern.random"

    @at_home
    def seed(self, seed: Seed = None) -> None:
        """Start the stream of a `seed`, or of fresh entropy for None. Graphs that draw from it follow.

        As `rk.random.seed` this is the current GPU's. Any other that has had no seed of its own starts an
        independent stream, which the same seed repeats.
        """
        self._restart(as_sequence(seed))

    def _restart(self, sequence: np.random.SeedSequence) -> None:
        self._state[...] = Generator(sequence)._state
        self._sequence = sequence

    @at_home
    def get_state(self) -> Array:
        """Copy the key and the counter, for `set_state`. Unlike NumPy's, they are an array on the device."""
        return self._state.copy()

    @at_home
    def set_state(self, state: DeviceArray) -> None:
        """Go back to a `state` that `get_state` gave."""
        if (getattr(state, "shape", None), getattr(state, "dtype", None)) != ((2,), UINT64):
            raise TypeError("state must be an array from rawkern's get_state")
        self._state[...] = as_operand(state)

    def rand(self, *size: int, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw uniform values in [0, 1) of this `dtype`, with one argument for each axis of the `size`."""
        return self.random(size, dtype)

    def randn(self, *size: int, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw standard normal values of this `dtype`, with one argument for each axis of the `size`."""
        return self.standard_normal(size, dtype)

    def random_sample(self, size: Integers | None = None, dtype: DTypeLike = FLOAT64) -> Array:
        """Draw uniform values in [0, 1). The result has this `size` and `dtype`."""
        return self.random(size, dtype)

    def randint(
        self,
        low: Operand,
        high: Operand | None = None,
        size: Integers | None = None,
        dtype: DTypeLike = INT64,
    ) -> Array:
        """Draw integers from `low` to below `high`, or from 0 to below `low`, of this `size` and `dtype`."""
        return self.integers(low, high, size, dtype)

    def random_integers(
        self, low: Operand, high: Operand | None = None, size: Integers | None = None
    ) -> Array:
        """Draw integers from `low` to `high` inclusive, or from 1 to `low`. The result has this `size`."""
        low, high = (1, low) if high is None else (low, high)
        return self.integers(low, high, size, endpoint=True)


class Defaults(RandomState):
    """Stands for the default generator of whichever GPU is current. Its methods are the module's functions.

    As they are bound methods, no traced function that calls one counts as closed.
    """

    __module__ = "rawkern.random"

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._generators: dict[int, RandomState] = {}  # by GPU, each made at its first draw
        self._seeded: set[int] = set()  # the GPUs that have had a seed of their own
        self._latest: np.random.SeedSequence | None = None

    def __reduce__(self) -> str:
        return "_defaults"  # a function goes into a pickle by its name, and no state goes along

    @property
    def _state(self) -> Array:  # type: ignore[override]
        if tracing():
            return untraced(getattr, self, "_state")
        if active_trace.get() is not None:  # the kernel would keep this one draw for good
            raise TraceError("a traced function cannot make a random draw: do that outside it")
        index = current_index()
        return (self._generators.get(index) or self._start(index))._state

    def _start(self, index: int) -> RandomState:
        def make() -> RandomState:
            with get_device(index).activate():
                return RandomState(self._derived(index))

        with self._lock:
            if index not in self._generators:
                # A graph that held the seeding would repeat its draws. Another thread's work stays out of it.
                with ThreadPoolExecutor(1) as other:
                    self._generators[index] = other.submit(make).result() if is_capturing() else make()
            return self._generators[index]

    def _derived(self, index: int) -> Any:
        """The seed of a GPU that has had none of its own. `spawn` never gets as far as this key."""
        latest = self._latest
        return latest and np.random.SeedSequence(
            latest.entropy, spawn_key=(*latest.spawn_key, 2**32 - 1, index)
        )

    def _restart(self, sequence: np.random.SeedSequence) -> None:
        if is_capturing():
            raise RuntimeError("rk.random.seed inside rk.capture would repeat the draws: call it outside")
        with self._lock:
            state, here = self._state, current_index()
            state[...] = Generator(sequence)._state
            self._latest = sequence
            self._seeded.add(here)
            for index, generator in self._generators.items():
                if index not in self._seeded and index < device_count():
                    generator.seed(self._derived(index))

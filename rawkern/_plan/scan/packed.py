"""A complex64 number as one 64-bit state, so that the kernels scan it as they would an integer."""

from collections.abc import Sequence

import numpy as np

from rawkern._core.dtypes import FLOAT32, UINT32, UINT64
from rawkern._plan.reduce.reducers import Reducer, State
from rawkern._scalar.term import Pair, Term


def _unpacked(word: Term) -> Pair:
    halves = word.to(UINT32), word.apply("shift_right", 32).to(UINT32)
    return Pair(*(it.builder.add("float32_of_bits", FLOAT32, (it.index,)) for it in halves))


def _packed(z: Pair) -> Term:
    low, high = (it.builder.add("bits_of_float32", UINT32, (it.index,)).to(UINT64) for it in z.parts)
    return low | high.apply("shift_left", 32)


class PackedFold(Reducer):
    """Adds or multiplies complex64 numbers, given as their bits."""

    def __init__(self, adds: bool) -> None:
        neutral = np.complex64(complex(-0.0, -0.0) if adds else 1)  # adding 0.0 would turn -0.0 into 0.0
        self.adds, self.dtypes, self.identity = adds, (UINT64,), (int(neutral.view(np.uint64)),)

    def lift(self, values: Sequence[Term]) -> State:
        return values

    def combine(self, a: State, b: State) -> State:
        x, y = _unpacked(a[0]), _unpacked(b[0])
        if self.adds:
            return [_packed(x + y)]
        # A line's first number stays as it is, where 1 + 0i times an infinity would have a NaN.
        return [a[0].equals(self.identity[0]).select(b[0], _packed(x * y))]

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return state

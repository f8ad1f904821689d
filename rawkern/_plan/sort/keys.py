"""From an element's bits to its key: an unsigned number whose order is the wanted one."""

from typing import Literal, TypeAlias

import numpy as np

from rawkern._core.dtypes import UINT64, DType, is_float, unsigned
from rawkern._core.plan import Scalar
from rawkern._scalar.graph import Graph
from rawkern._scalar.term import Term, scalar_graph

# NaNs come last in the first two, and first in "largest".
Direction: TypeAlias = Literal["ascending", "descending", "largest"]


def key_dtype(dtype: DType) -> DType:
    return unsigned(max(dtype.itemsize, 4))


def encoder(dtype: DType) -> Graph:
    """The graph from bits to keys, which all dtypes of a size share. `order` gives its scalars."""
    element, key = unsigned(dtype.itemsize), key_dtype(dtype)

    def encode(values: list[Term]) -> list[Term]:
        bits = values[0].to(key)
        mask, flip, limit, nan = (bits.builder.add("scalar", key, value=k) for k in range(4))
        magnitude = bits & mask
        number = bits.equals(magnitude).select(bits, -magnitude)  # in two's complement, so -0.0 is 0.0
        return [(magnitude > limit).select(nan, number ^ flip).to(element).to(key)]

    return scalar_graph(encode, [element])


def order(dtype: DType, direction: Direction) -> list[Scalar]:
    """The encoder's scalars: a magnitude's bits, the bits to flip, the largest magnitude, and NaN's key."""
    ones = 2 ** (8 * dtype.itemsize) - 1
    sign, flip = ones // 2 + 1, 0 if direction == "ascending" else ones
    if is_float(dtype):
        infinity = int(np.array(np.inf, dtype).view(unsigned(dtype.itemsize)))
        scalars = [ones ^ sign, flip ^ sign, infinity, 0 if direction == "largest" else ones]
    else:
        scalars = [ones, flip ^ sign if dtype.kind == "i" else flip, ones, 0]
    return [Scalar(value, UINT64) for value in scalars]

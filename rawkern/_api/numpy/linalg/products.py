"""The products and views that `linalg` has under the Array API's signatures, and `multi_dot`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from numpy.linalg import LinAlgError

from rawkern._api.numpy import products, statistics, vectors, views
from rawkern._api.numpy.creation import as_arrays
from rawkern._api.numpy.matmul import matmul
from rawkern._api.operands import stored_in
from rawkern._array import Array
from rawkern.typing import DeviceArray, DTypeLike, Operand


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Array:
    """Compute the cross products of the vectors of three elements that lie along `axis` of `x1` and `x2`."""
    a, b = as_arrays([x1, x2])
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"both vectors must have 3 elements, not {a.shape[axis]} and {b.shape[axis]}")
    return vectors.cross(a, b, axis=axis)


def outer(x1: Operand, x2: Operand, /) -> Array:
    """Multiply each element of the vector `x1` by each of the vector `x2`."""
    a, b = as_arrays([x1, x2])
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"both operands must be vectors, not of shapes {a.shape} and {b.shape}")
    return products.outer(a, b)


def diagonal(x: DeviceArray, /, *, offset: int = 0) -> Array:
    """Return a view of the diagonal of each matrix in `x` that lies `offset` above the main one."""
    return views.diagonal(x, offset, -2, -1)


def trace(x: DeviceArray, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """Add up, in any `dtype`, the diagonal of each matrix in `x` that lies `offset` above the main one."""
    return statistics.trace(x, offset, -2, -1, dtype)


def multi_dot(arrays: Sequence[Operand], *, out: DeviceArray | None = None) -> Array:
    """Multiply `arrays` into any `out`, in the order that takes the fewest multiplies.

    They are matrices, but the first and the last may be vectors.
    """
    chain = as_arrays(arrays)
    if len(chain) < 2:
        raise ValueError(f"expecting at least two arrays, not {len(chain)}")
    if len(chain) == 2:
        return products.dot(chain[0], chain[1], out)
    if any(it.ndim != 2 for it in chain[1:-1]) or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}:
        raise LinAlgError(f"multi_dot takes matrices, not shapes {[it.shape for it in chain]}")
    sides = [1 if chain[0].ndim == 1 else len(chain[0]), *map(len, chain[1:])]
    sides.append(1 if chain[-1].ndim == 1 else chain[-1].shape[1])

    @functools.cache
    def best(first: int, stop: int) -> tuple[int, int]:
        """The multiplies that a part of the chain takes, and where to split it."""
        ends, cuts = sides[first] * sides[stop], range(first + 1, stop)
        return min(
            ((best(first, it)[0] + best(it, stop)[0] + ends * sides[it], it) for it in cuts), default=(0, 0)
        )

    def multiplied(first: int, stop: int) -> Array:
        cut = best(first, stop)[1]
        return matmul(multiplied(first, cut), multiplied(cut, stop)) if cut else chain[first]

    return stored_in(out, multiplied(0, len(chain)))

"""What the factorisations share: their operands, their scaling, and how they report a failure."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from rawkern._api.interop.transfer import asnumpy
from rawkern._api.numpy.complex_parts import by_parts
from rawkern._api.numpy.creation import as_arrays, astype
from rawkern._api.numpy.masks import holds_anywhere
from rawkern._api.numpy.matmul import matmul
from rawkern._api.numpy.views import broadcast_to, reshape
from rawkern._api.transforms.fused import Fused
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64, HALVES, DType
from rawkern._core.options import options
from rawkern._core.spec import Shape, broadcast_shapes
from rawkern._graph.trace import flush_trace
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device


def as_floats(*given: Any) -> list[Array]:
    """The operands in one of the four types that are factored. Integers count as float64, as in NumPy."""
    arrays = as_arrays(given)
    for x in arrays:
        if x.dtype in HALVES:
            raise TypeError(f"array type {x.dtype} is unsupported in linalg: convert it to float32")
    dtype = dtypes.result_type(*(x.dtype if x.dtype.kind in "fc" else FLOAT64 for x in arrays))
    return [astype(x, dtype, copy=False) for x in arrays]


def check_matrices(a: Array, *, square: bool = False) -> None:
    if a.ndim < 2:
        raise LinAlgError(f"{a.ndim}-dimensional array given. Array must be at least two-dimensional")
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"Last 2 dimensions of the array must be square, and its shape is {a.shape}")


def as_matrices(a: Any, *, square: bool = False) -> Array:
    (x,) = as_floats(a)
    check_matrices(x, square=square)
    return x


def epsilon(dtype: DType) -> float:
    return float(np.finfo(dtype).eps)


def stacked(x: Array, batch: Shape | None = None) -> Array:
    """The matrices along one batch axis, after any broadcast to the axes `batch`."""
    if batch is not None and batch != x.shape[:-2]:
        x = broadcast_to(x, batch + x.shape[-2:])
    return x if x.ndim == 3 else reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))


def unstacked(x: Array, batch: Shape) -> Array:
    return x if len(batch) == 1 else reshape(x, batch + x.shape[1:])


def adjoint(x: Array) -> Array:
    return (x.conj() if x.dtype.kind == "c" else x).mT


def times(a: Array, b: Array) -> Array:
    """`a @ b` in full precision, whatever the option says."""
    with options(precision="ieee"):
        return matmul(a, b)


@Fused
def scales_of(x: Any, axes: Shape) -> Any:
    """The power of two that is just under the largest part along `axes`. It is NaN if one is not finite."""
    size = np.maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else abs(x)
    largest = size.max(axes, keepdims=True)
    return np.where(np.isfinite(largest), np.ldexp(x.dtype.type(0.5).real, np.frexp(largest)[1]), math.nan)


# A matrix that is not finite becomes zeros, so that no iteration meets it.
scaled_down = scalar_function(lambda x, by: by_parts(lambda part: pick(by == by, part / by, 0), x))
nan_where = scalar_function(lambda failed, x: pick(failed, math.nan, x))


def raise_if_any(
    failed: Array, batch: Shape, problem: Callable[[int], str], error: Callable[[str], Any] = LinAlgError
) -> None:
    """Wait for `failed`, which is not 0 for each matrix that failed, and raise for the first of those."""
    what = "a check for failure, which check=False leaves out,"
    flush_trace(f"{what} is not possible in a strict function", waits=True)
    ordering.current_state(get_device(failed._spec.device)).refuse_in_capture(what)
    if not holds_anywhere(failed):
        return
    codes = asnumpy(failed).ravel()
    first, *others = np.flatnonzero(codes)
    place = ", ".join(map(str, np.unravel_index(first, batch))) if batch and codes.size > 1 else ""
    which = f", in matrix [{place}] of the batch" * bool(place) + f" and {len(others)} more" * bool(others)
    if (raised := error(problem(int(codes[first])) + which)) is not None:
        raise raised


def solve_stacks(solver: Callable[..., Array], factors: Sequence[Array], b: Array) -> Array:
    """Call `solver(*factors, b)` with one batch axis. `b` is one vector, or matrices that broadcast.

    The first of `factors` is square. If there is only one such matrix, all of `b` becomes its columns.
    """
    a, columns = factors[0], b[:, None] if b.ndim == 1 else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-1]:
        raise ValueError(f"a matrix of shape {a.shape} cannot be solved for a right side of shape {b.shape}")
    batch, (n, count) = broadcast_shapes(a.shape[:-2], columns.shape[:-2]), columns.shape[-2:]
    columns = stacked(columns, batch)
    if not columns.size:
        x = columns.copy()
    elif a.size == n * n and len(columns) > 1:
        beside = reshape(columns.swapaxes(0, 1), (1, n, -1))
        x = reshape(solver(*map(stacked, factors), beside), (n, -1, count)).swapaxes(0, 1).copy()
    else:
        x = solver(*(stacked(it, batch) for it in factors), columns)
    return reshape(x, (*batch, n) if b.ndim == 1 else (*batch, n, count))

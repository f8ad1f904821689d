"""Arrays of indices, and of evenly spaced values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.building import tri
from rawkern._api.numpy.concatenation import concatenate, stack
from rawkern._api.numpy.creation import arange, as_arrays, empty, full, linspace, ones
from rawkern._api.numpy.elementwise import in_c_order, result_type, where
from rawkern._api.numpy.rearranging import broadcast_arrays
from rawkern._api.numpy.searching import flatnonzero, nonzero
from rawkern._api.numpy.views import at_least, expand_dims, moveaxis
from rawkern._api.operands import as_weak_operand
from rawkern._array import Array
from rawkern._core.dtypes import BOOL, FLOAT64, INT64
from rawkern._core.spec import as_axis, as_shape, broadcast_shapes
from rawkern._graph.numbers import NUMBERS
from rawkern._python.purity import Pure
from rawkern.typing import DeviceArray, DTypeLike, Integers, Operand


def _crossed(vectors: list[Array]) -> tuple[Array, ...]:
    """Each vector along an axis of its own."""
    return tuple(at_least(x, len(vectors), len(vectors) - 1 - at) for at, x in enumerate(vectors))


def indices(dimensions: Integers, dtype: DTypeLike = INT64, sparse: bool = False) -> Any:
    """Make each element's index along each axis.

    Args:
        dimensions: the grid's shape.
        dtype: the result's.
        sparse: give a tuple of arrays that broadcast, in place of one with a new first axis.
    """
    lines = _crossed([arange(extent, dtype=dtype) for extent in as_shape(dimensions)])
    return lines if sparse else stack(broadcast_arrays(*lines)) if lines else empty(0, dtype)


def fromfunction(
    function: Callable[..., Any], shape: Integers, *, dtype: DTypeLike = FLOAT64, **kwargs: object
) -> Any:
    """Call `function` once, on the `indices` of `shape` in `dtype`, and with `kwargs`."""
    return function(*indices(shape, dtype), **kwargs)


@on_operands_gpu
def ix_(*args: Operand) -> tuple[Array, ...]:
    """Make an index that picks every combination of the vectors `args`, which are indices or masks."""
    vectors = as_arrays(args)
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(f"ix_ takes vectors, not shapes {' '.join(str(x.shape) for x in vectors)}")
    return _crossed([flatnonzero(x) if x.dtype == BOOL or not x.size else x for x in vectors])


def _range(part: slice) -> Array:
    """The values that a slice stands for. A complex step is a count, and then the stop is included."""
    start, step = part.start or 0, 1 if part.step is None else part.step
    if isinstance(step, complex | np.complexfloating):
        return linspace(start, part.stop, int(abs(complex(step))))
    return arange(start, part.stop, step)


class Grid(Pure):
    """Indexing it by slices makes the coordinates of a grid. A complex step is a number of points."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _range(key)
        lines = list(map(_range, key))
        dtype = result_type(*lines)
        crossed = _crossed([it.astype(dtype, copy=False) for it in lines])
        return crossed if self._sparse else stack(broadcast_arrays(*crossed))


class Joiner(Pure):
    """Indexing it joins arrays, numbers and the ranges of slices. A first string is NumPy's directive."""

    def __init__(self, axis: int, ndmin: int, place: int) -> None:
        self._settings = axis, ndmin, place

    @on_operands_gpu
    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        given = items.pop(0).split(",") if isinstance(items[0], str) else []
        if len(given) > 3 or not all(it.strip().lstrip("-").isdigit() for it in given):
            raise ValueError(
                f"a directive is 'axis', 'axis,ndmin' or 'axis,ndmin,place', not {','.join(given)!r}"
            )
        axis, ndmin, place = (*map(int, given), *self._settings[len(given) :])
        items = [_range(it) if isinstance(it, slice) else as_weak_operand(it) for it in items]
        dtype = result_type(*items)

        def padded(x: Array) -> Array:
            """With new axes, so that its own start at `place`, or for a negative one end there."""
            missing = max(ndmin - x.ndim, 0)
            return at_least(x, ndmin, max(missing - place if place >= 0 else -1 - place, 0) if missing else 0)

        parts = [full((), it, dtype) if isinstance(it, NUMBERS) else it for it in items]
        return concatenate(list(map(padded, parts)), axis, dtype=dtype)


mgrid, ogrid = Grid(sparse=False), Grid(sparse=True)
r_, c_ = Joiner(0, 1, -1), Joiner(-1, 2, 0)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """Make the index of the main diagonal of an array with `ndim` axes of extent `n`."""
    return (arange(n),) * ndim


@on_operands_gpu
def diag_indices_from(arr: DeviceArray) -> tuple[Array, ...]:
    """Make the index of the main diagonal of `arr`, whose extents must be equal."""
    if len(arr.shape) < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"the array must have two or more axes of equal extent, not shape {arr.shape}")
    return diag_indices(arr.shape[0], len(arr.shape))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """Make the index of the elements on and below the diagonal `k` of an `n` by `m` matrix. This waits."""
    return nonzero(tri(n, m, k, BOOL))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """Make the index of the elements on and above the diagonal `k` of an `n` by `m` matrix. This waits."""
    return nonzero(~tri(n, m, k - 1, BOOL))


@on_operands_gpu
def _of_matrix(function: Callable[..., Any], arr: Any, k: int) -> tuple[Array, ...]:
    if len(arr.shape) != 2:
        raise ValueError(f"the array must be a matrix, not of shape {arr.shape}")
    return function(arr.shape[0], k, arr.shape[1])


def tril_indices_from(arr: DeviceArray, k: int = 0) -> tuple[Array, ...]:
    """Make the index of the elements of the matrix `arr` on and below its diagonal `k`."""
    return _of_matrix(tril_indices, arr, k)


def triu_indices_from(arr: DeviceArray, k: int = 0) -> tuple[Array, ...]:
    """Make the index of the elements of the matrix `arr` on and above its diagonal `k`."""
    return _of_matrix(triu_indices, arr, k)


def mask_indices(n: int, mask_func: Callable[[Array, int], Array], k: int = 0) -> tuple[Array, ...]:
    """Make the index of the elements of an `n` by `n` matrix that `mask_func(matrix, k)` keeps."""
    return nonzero(mask_func(ones((n, n), INT64), k))


@on_operands_gpu
def logspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """Make the powers of `base` whose exponents are evenly spaced. See `rk.linspace` for the rest."""
    bases = as_weak_operand(base)
    exponents = linspace(start, stop, num, endpoint)
    ndim = max(exponents.ndim - 1, getattr(bases, "ndim", 0))
    exponents = moveaxis(at_least(moveaxis(exponents, 0, -1), ndim + 1), -1, as_axis(axis, ndim + 1))
    powers = (expand_dims(at_least(bases, ndim), axis) if isinstance(bases, Array) else bases) ** exponents
    return powers if dtype is None else powers.astype(dtype, copy=False)


@on_operands_gpu
def geomspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Array:
    """Make values with a constant ratio, between ends that are not 0. See `rk.linspace` for the arguments."""
    ends = as_arrays([start, stop])
    if any(
        not (it if isinstance(it, NUMBERS) else x.all()) for it, x in zip((start, stop), ends, strict=True)
    ):
        raise ValueError("a geometric sequence cannot include zero")
    wide = result_type(*ends, FLOAT64, FLOAT64 if dtype is None else dtype)
    first, last = (it.astype(wide) for it in ends)
    sign: Any = np.sign(first)
    powers = logspace(np.log10(first / sign), np.log10(last / sign), num, endpoint) * sign
    ndim = len(broadcast_shapes(first.shape, last.shape))
    places = at_least(arange(num), ndim + 1, ndim)
    exact = where(places == 0, first, where(places == (num - 1 if endpoint else -1), last, powers))
    return moveaxis(in_c_order(exact), 0, axis).astype(wide if dtype is None else dtype, copy=False)

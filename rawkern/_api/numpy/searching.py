"""Finding and counting elements. A result whose shape depends on the data waits for the device."""

from __future__ import annotations

import operator
from types import EllipsisType
from typing import overload

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.interop.reports import call_and_wait
from rawkern._api.numpy import elementwise
from rawkern._api.numpy.creation import upload_if_list, zeros
from rawkern._api.numpy.gathers import take
from rawkern._api.numpy.masks import find, pack, waits_for_shape
from rawkern._api.numpy.reductions import reduce_by
from rawkern._api.operands import as_operand, shape_of
from rawkern._array import Array
from rawkern._core.dtypes import FLOAT64, INT64, check_same_kind
from rawkern._dispatch import call
from rawkern._ops.index import HIGHEST, HISTOGRAM, SEARCH
from rawkern.typing import ArrayLike, Axes, DeviceArray, Operand, Side


def count_nonzero(a: DeviceArray, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Count the elements that are not zero. Unlike NumPy's, even a single count is an array.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        keepdims: keep the reduced axes, with extent 1.
    """
    return reduce_by("count_nonzero", a, axis, None, None, keepdims)


@on_operands_gpu
def searchsorted(a: DeviceArray, v: ArrayLike, side: Side = "left", sorter: ArrayLike | None = None) -> Array:
    """Find where values would go in a sorted vector.

    Args:
        a: the vector, in ascending order.
        v: a number, a list or a device array.
        side: "left" puts a value before its equals, and "right" after them.
        sorter: indices that sort `a`, if it is not sorted. Checking them waits for the device.
    """
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    table = as_operand(a)
    if sorter is not None:
        if shape_of(sorter) != table.shape:
            raise ValueError(f"sorter must have shape {table.shape}, not {shape_of(sorter)}")
        table = take(table, sorter, 0)
    values = as_operand(upload_if_list(v))
    return call(SEARCH, (table, values), side == "right")


@on_operands_gpu
def flatnonzero(a: DeviceArray) -> Array:
    """Find the positions, in C order, at which `a` is not zero. This waits for the device."""
    x = as_operand(a)
    return find(x, pack(x))[0]


@on_operands_gpu
def nonzero(a: DeviceArray) -> tuple[Array, ...]:
    """Find where `a` is not zero, as an array of indices for each axis. This waits for the device."""
    x = as_operand(a)
    if not x.ndim:
        raise ValueError("nonzero takes an array of at least one dimension, not a 0-d one")
    return find(x, pack(x), x.ndim)


@overload
def where(condition: DeviceArray, /) -> tuple[Array, ...]: ...
@overload
def where(condition: Operand, x: Operand, y: Operand, /, *, out: DeviceArray | None = None) -> Array: ...
def where(
    condition: Operand,
    x: Operand | EllipsisType = ...,
    y: Operand | EllipsisType = ...,
    /,
    *,
    out: DeviceArray | None = None,
) -> Array | tuple[Array, ...]:
    """Choose each element from one of two operands. With a condition alone, this is `nonzero`.

    Args:
        condition: it holds where it is not zero.
        x, y: device arrays or numbers, for where it holds and for elsewhere. All three broadcast.
        out: an array to store the result in, which NumPy's lacks.

    Example:
        >>> rk.where(rk.asarray([True, False]), rk.asarray([1.0, 2.0]), 0.0)
        Array([1., 0.])
    """
    if (x is ...) != (y is ...):
        raise ValueError("either both or neither of x and y should be given")
    if x is ... and out is not None:
        raise TypeError("where takes an out only with x and y")
    return nonzero(as_operand(condition)) if x is ... else elementwise.where(condition, x, y, out=out)


@waits_for_shape
@on_operands_gpu
def bincount(x: DeviceArray, /, weights: DeviceArray | None = None, minlength: int = 0) -> Array:
    """Count how often each integer from 0 up occurs. This waits for the device.

    Args:
        x: a vector of integers, none negative.
        weights: add these up instead, in float64 and, unlike NumPy, in no fixed order.
        minlength: the result has at least this many bins.
    """
    x, least = as_operand(x), operator.index(minlength)
    if x.dtype.kind not in "iub":
        raise TypeError(f"bincount takes integers, not {x.dtype}")
    if x.ndim != 1 or least < 0:
        raise ValueError(
            f"bincount takes one dimension and a minlength of 0 or more, not {x.shape} and {least}"
        )
    if weights is not None and as_operand(weights).shape != x.shape:
        raise ValueError(f"weights must have shape {x.shape}, not {weights.shape}")
    check_same_kind(FLOAT64 if weights is None else weights.dtype, FLOAT64)
    bins = _count_bins(x) if x.size else 0
    totals = zeros(max(bins, least), INT64 if weights is None else FLOAT64)
    if bins:
        used = totals if bins >= least else totals[:bins]
        call(HISTOGRAM, (used, x) if weights is None else (used, x, as_operand(weights)))
    return totals


def _count_bins(x: Array) -> int:
    """One more than the largest element."""
    highest = call_and_wait("reading an array on the host", HIGHEST, (x,))[1] % 2**64
    if x.dtype.kind == "i" and highest >> (8 * x.itemsize - 1):
        raise ValueError(f"bincount takes no negative number, and there is {int(x.min())}")
    return highest + 1

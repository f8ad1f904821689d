"""Repeating, rolling, padding and masking arrays."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import arange, asarray, full, upload_if_list
from rawkern._api.numpy.elementwise import c_or_f, copy, where
from rawkern._api.numpy.gathers import extremes, take
from rawkern._api.numpy.masks import refuse_traced_shape
from rawkern._api.numpy.scans import cumsum
from rawkern._api.numpy.searching import searchsorted
from rawkern._api.numpy.views import at_least, broadcast_to, expand_dims, part_along, reshape
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core.dtypes import BOOL
from rawkern._core.spec import as_axis, as_integers, as_shape, broadcast_shapes
from rawkern.typing import ArrayLike, Axes, DeviceArray, Integers, PadMode, Scalar


def broadcast_arrays(*args: DeviceArray) -> list[Array]:
    """Broadcast the arrays `args` to one shape.

    Unlike NumPy's, the views are read-only and come in a list.
    """
    arrays = list(map(as_operand, args))
    return [broadcast_to(x, broadcast_shapes(*(it.shape for it in arrays))) for x in arrays]


def meshgrid(*xi: DeviceArray, indexing: Literal["xy", "ij"] = "xy", sparse: bool = False) -> list[Array]:
    """Make coordinate arrays, with each vector along an axis of its own. Unlike NumPy's, they come in a list.

    Args:
        xi: the vectors.
        indexing: "ij" keeps their order, and "xy" exchanges the first two axes.
        sparse: leave the other axes of each result at extent 1.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [
        reshape(x, [x.size if it == own else 1 for it in range(len(xi))])
        for x, own in zip(map(as_operand, xi), axes, strict=True)
    ]
    return [copy(x, "C") for x in (lines if sparse else broadcast_arrays(*lines))]


def tile(A: DeviceArray, reps: Integers) -> Array:
    """Lay copies of an array end to end.

    Args:
        A: the array.
        reps: how many copies along each of its last axes.
    """
    counts = as_shape(reps)
    x = at_least(as_operand(A), len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    spread = broadcast_to(x[(None, slice(None)) * x.ndim], list(itertools.chain(*pairs)))
    return reshape(spread, list(map(math.prod, pairs)), copy=True)


@on_operands_gpu
def repeat(a: DeviceArray, repeats: ArrayLike, axis: int | None = None) -> Array:
    """Repeat each slice along an axis.

    Args:
        a: the array.
        repeats: one count, or one for each slice, which waits for the device.
        axis: None repeats each element of the flattened array.
    """
    x = reshape(a, -1) if axis is None else as_operand(a)
    along = as_axis(axis or 0, x.ndim)
    before, extent, after = x.shape[:along], x.shape[along], x.shape[along + 1 :]
    if not isinstance(repeats, Sequence) and (
        isinstance(repeats, np.generic) or not hasattr(repeats, "shape")
    ):
        (count,) = as_shape(repeats)
        spread = broadcast_to(expand_dims(x, along + 1), (*before, extent, count, *after))
        return reshape(spread, (*before, extent * count, *after), copy=True)
    refuse_traced_shape()
    counts = broadcast_to(asarray(repeats), extent)
    if counts.size and counts.dtype.kind not in "iu":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.size and int(least := extremes(counts)[0]) < 0:
        raise ValueError(f"repeats must not be negative, and there is {int(least)}")
    ends = cumsum(counts, dtype="i8")
    return take(x, searchsorted(ends, arange(int(ends[-1]) if extent else 0), "right"), along, mode="clip")


def roll(a: DeviceArray, shift: Integers, axis: Axes = None) -> Array:
    """Shift elements along some axes. Those that leave at one end come back at the other.

    Args:
        a: the array.
        shift: the places to move by, for all the axes or for each.
        axis: one axis or several. None rolls the elements in C order.
    """
    x = as_operand(a)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x.shape)
    rolled = x
    for moved, each in np.broadcast(np.array(as_integers(shift), object), as_integers(axis)):
        along = as_axis(each, x.ndim)
        cut = -moved % max(x.shape[along], 1)
        rolled = concatenate(
            [part_along(rolled, along, slice(cut, None)), part_along(rolled, along, slice(cut))], along
        )
    return copy(x) if rolled is x else rolled


@on_operands_gpu
def diff(
    a: DeviceArray,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Subtract each element from the next along an axis. For bool, say whether they differ.

    Args:
        a: the array.
        n: how many times to do so.
        axis: the axis to go along.
        prepend, append: a number, list or device array to put at that end first.
    """
    x = as_operand(a)
    if operator.index(n) < 0 or not x.ndim:
        raise ValueError(
            f"diff takes at least one dimension and an order of 0 or more, not {x.shape} and {n}"
        )
    along = as_axis(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*x.shape[:along], 1, *x.shape[along + 1 :])
        parts = (upload_if_list(it) for it in (prepend, x, append) if it is not None)
        x = concatenate([it if getattr(it, "ndim", 0) else full(edge, it) for it in parts], along)
    for _ in range(n):
        later, earlier = part_along(x, along, slice(1, None)), part_along(x, along, slice(-1))
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


@on_operands_gpu
def _triangle(m: Any, k: int, keeps: Any) -> Array:
    x = as_operand(m)
    if not x.ndim:
        raise ValueError("a triangle takes an array of at least one dimension, not a 0-d one")
    rows, columns = (*x.shape, *x.shape)[-2:]
    diagonal = min(max(operator.index(k), -rows), columns)
    return where(keeps(arange(columns), arange(diagonal, diagonal + rows)[:, None]), x, x.dtype.type(0))


def tril(m: DeviceArray, k: int = 0) -> Array:
    """Copy the lower triangle of the last two axes, with zeros above it.

    Args:
        m: a matrix, or a stack of them.
        k: the last diagonal to keep. 0 is the main one, and those above it are positive.
    """
    return _triangle(m, k, operator.le)


def triu(m: DeviceArray, k: int = 0) -> Array:
    """Copy the upper triangle of the last two axes, with zeros below it.

    Args:
        m: a matrix, or a stack of them.
        k: the first diagonal to keep. 0 is the main one, and those above it are positive.
    """
    return _triangle(m, k, operator.ge)


def _mirrored(places: Array, period: int, turn: int) -> Array:
    places = places % max(period, 1)
    return where(2 * places > turn, turn - places, places)


_PADDINGS = {
    "edge": lambda places, extent: places,
    "wrap": lambda places, extent: places % extent,
    "reflect": lambda places, extent: _mirrored(places, 2 * extent - 2, 2 * extent - 2),
    "symmetric": lambda places, extent: _mirrored(places, 2 * extent, 2 * extent - 1),
}


@on_operands_gpu
def pad(
    array: DeviceArray,
    pad_width: Integers | Sequence[Integers],
    mode: PadMode = "constant",
    *,
    constant_values: Scalar | Sequence[Scalar | Sequence[Scalar]] = 0,
) -> Array:
    """Add elements at both ends of each axis.

    Args:
        array: the array.
        pad_width: one count, a pair (before, after), or a pair for each axis.
        mode: "constant", "edge", "reflect", "symmetric" or "wrap". NumPy's others are missing.
        constant_values: what "constant" adds, in any form that `pad_width` takes.
    """
    x = padded = as_operand(array)
    if mode != "constant" and mode not in _PADDINGS:
        raise ValueError(f"mode must be 'constant' or one of {', '.join(map(repr, _PADDINGS))}, not {mode!r}")
    if mode != "constant" and np.array(constant_values, object).any():
        raise ValueError(f"constant_values has no meaning in mode {mode!r}")
    widths, values = (
        np.broadcast_to(np.array(it, object), (x.ndim, 2)) for it in (pad_width, constant_values)
    )
    for axis, (before, after) in enumerate(list(map(as_shape, widths))):
        extent = x.shape[axis]
        if not before + after:
            continue
        if mode == "constant":
            shapes = ((*padded.shape[:axis], width, *x.shape[axis + 1 :]) for width in (before, after))
            ends = [
                broadcast_to(full((), it, x.dtype), shape)
                for it, shape in zip(values[axis], shapes, strict=True)
            ]
            padded = concatenate([ends[0], padded, ends[1]], axis)
        elif not extent:
            raise ValueError(f"the empty axis {axis} of shape {x.shape} can only be padded with a constant")
        else:
            padded = take(padded, _PADDINGS[mode](arange(-before, extent + after), extent), axis, mode="clip")
    return copy(x, c_or_f(x)) if padded is x else padded

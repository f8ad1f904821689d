"""Functions that change how an array is seen, and move no data where they can."""

from __future__ import annotations

import math
import operator
from typing import Any, Literal

from rawkern import _dispatch
from rawkern._api.numpy.elementwise import c_or_f
from rawkern._api.numpy.elementwise import copy as dense_copy
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core.dtypes import as_dtype
from rawkern._core.spec import (
    Shape,
    as_axes,
    as_axis,
    as_integers,
    as_shape,
    reduced_shape,
)
from rawkern._ops.views import BROADCAST, DIAGONAL, REINTERPRET, RESHAPE, SLICE, TRANSPOSE, reshaping
from rawkern._plan.layout import memory_order
from rawkern.typing import Axes, DeviceArray, Integers, Order, OrderOrKeep

_WHOLE, _REVERSED = (None, None, None), (None, None, -1)  # slices, as SLICE takes them


def order_step(order: str) -> int:
    """Return 1 for "C" and -1 for "F": the step that visits the axes from slowest to fastest."""
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    return 1 if order == "C" else -1


def at_least(x: Array, ndim: int, after: int = 0) -> Array:
    """Add axes of extent 1 until `x` has `ndim`: `after` of them at its end, the others at its start."""
    return _dispatch.view(SLICE, x, *(None,) * (ndim - len(x._spec.shape) - after), ..., *(None,) * after)


def part_along(x: Array, axis: int, part: slice) -> Array:
    return _dispatch.view(SLICE, x, *(_WHOLE,) * axis, (part.start, part.stop, part.step))


def reshape(
    x: DeviceArray, /, shape: Integers, order: Order | Literal["A"] = "C", *, copy: bool | None = None
) -> Array:
    """Give an array another shape: a view where its strides allow, and else a copy.

    Args:
        x: the array.
        shape: the new extents. One may be -1, and takes what is left.
        order: read and place the elements in "C" or "F" order. "A" is "F" for an array in that order.
        copy: True always copies, and False raises ValueError where a copy is needed.

    Example:
        >>> rk.reshape(rk.arange(6), (2, -1)).tolist()
        [[0, 1, 2], [3, 4, 5]]
    """
    x, asked = as_operand(x), as_integers(shape)
    if order != "C" and order_step(c_or_f(x) if order == "A" else order) < 0:
        return reshape(x.T, asked[::-1], copy=copy).T
    extents, strides = reshaping(x._spec, asked)
    if strides is not None and not copy:
        return _dispatch.view(RESHAPE, x, asked)
    if copy is False:
        raise ValueError(
            f"shape {x.shape} with byte strides {x.strides} cannot become {extents} without a copy"
        )
    return _dispatch.view(RESHAPE, dense_copy(x, "C"), asked)


def in_reading_order(x: Array, order: str) -> Array:
    """A view whose C order is the `order` of `x`."""
    if order == "K":
        return permute_dims(x, memory_order(x.shape, [x._spec.strides]))
    return x if order_step(c_or_f(x) if order == "A" else order) > 0 else x.T


def ravel(x: DeviceArray, /, order: OrderOrKeep = "C") -> Array:
    """Flatten an array: a view if it is contiguous, and else a copy.

    Args:
        x: the array.
        order: read the elements in "C" or "F" order, in "A" as for `reshape`, or in "K" as they lie.
    """
    x = in_reading_order(as_operand(x), order)
    return reshape(x, -1, copy=not x._spec.contiguous)


def permute_dims(x: DeviceArray, /, axes: Axes = None) -> Array:
    """Return a view of `x` with its axes in the order of `axes`, or reversed for None."""
    return _dispatch.view(TRANSPOSE, as_operand(x), None if axes is None else as_integers(axes))


def swapaxes(x: DeviceArray, /, axis1: int, axis2: int) -> Array:
    """Return a view of `x` with `axis1` and `axis2` exchanged."""
    x = as_operand(x)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    axes = list(range(x.ndim))
    axes[first], axes[second] = second, first
    return _dispatch.view(TRANSPOSE, x, tuple(axes))


def matrix_transpose(x: DeviceArray, /) -> Array:
    """Return a view of `x` with its last two axes exchanged."""
    x = as_operand(x)
    if x.ndim < 2:
        raise ValueError(f"a matrix transpose needs at least two dimensions, not shape {x.shape}")
    return swapaxes(x, -1, -2)


def moveaxis(x: DeviceArray, /, source: Integers, destination: Integers) -> Array:
    """Return a view of `x` with the axes `source` moved to `destination`, and the others in their order."""
    x = as_operand(x)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"source {source} and destination {destination} must name as many axes")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return permute_dims(x, [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)])


def as_rows(x: Array, axes: Shape) -> Array:
    """`x` with `axes` merged into one, which comes last."""
    count, kept = math.prod(x.shape[it] for it in axes), reduced_shape(x.shape, axes, keepdims=False)
    return reshape(moveaxis(x, axes, tuple(range(-len(axes), 0))), (*kept, count))


def expand_dims(x: DeviceArray, /, axis: Integers = 0) -> Array:
    """Return a view of `x` with a new axis of extent 1 at `axis`, or at each of several."""
    x = as_operand(x)
    ndim = x.ndim + len(as_integers(axis))
    added, extents = as_axes(axis, ndim), iter(x.shape)
    return reshape(x, [1 if at in added else next(extents) for at in range(ndim)])


def squeeze(x: DeviceArray, /, axis: Axes = None) -> Array:
    """Return a view of `x` without axes of extent 1: those in `axis`, or all for None."""
    x = as_operand(x)
    dropped = [at for at in as_axes(axis, x.ndim) if axis is not None or x.shape[at] == 1]
    if any(x.shape[at] != 1 for at in dropped):
        raise ValueError(f"cannot squeeze axis {axis} of shape {x.shape}: its extent is not 1")
    return reshape(x, [extent for at, extent in enumerate(x.shape) if at not in dropped])


def diagonal(a: DeviceArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """Return a read-only view of a diagonal, as the last axis.

    Args:
        a: an array of two axes or more.
        offset: 0 is the main diagonal, and those above it are positive.
        axis1, axis2: the axes of its rows and of its columns.
    """
    x = as_operand(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    if first == second:
        raise ValueError(f"repeated axis in {axis1, axis2}")
    if offset := operator.index(offset):
        x = part_along(x, second if offset > 0 else first, slice(abs(offset), None))
    others = [(axis,) for axis in range(x.ndim) if axis != first and axis != second]
    return _dispatch.view(DIAGONAL, x, (*others, (first, second)), False)


def flip(x: DeviceArray, /, axis: Axes = None) -> Array:
    """Return a view of `x` that is reversed along `axis`: one, several, or all for None."""
    x = as_operand(x)
    axes = as_axes(axis, x.ndim)
    return _dispatch.view(SLICE, x, *[_REVERSED if at in axes else _WHOLE for at in range(x.ndim)])


def broadcast_to(x: DeviceArray, /, shape: Integers) -> Array:
    """Return a read-only view of `x`, repeated to fill `shape`."""
    return _dispatch.view(BROADCAST, as_operand(x), as_shape(shape))


def view(x: Array, dtype: Any = None) -> Array:
    """The same bytes as another dtype. A change of item size changes the last axis, which must be dense."""
    return _dispatch.view(REINTERPRET, x, x.dtype if dtype is None else as_dtype(dtype))

"""NumPy's other products, which come down to `matmul`, `multiply` or a reduction."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._api.interop.copying import copyto
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.assignment import getitem
from rawkern._api.numpy.complex_parts import exactly, is_complex, joined
from rawkern._api.numpy.matmul import as_pair, converted, matmul
from rawkern._api.numpy.ufunc_names import multiply
from rawkern._api.numpy.views import expand_dims, permute_dims, reshape
from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import part_of, result_type
from rawkern._core.spec import Shape, as_axes, as_integers, check_out_shape
from rawkern._dispatch import call
from rawkern._ops.reduce import VECDOT
from rawkern.typing import DeviceArray, DTypeLike, Integers, Operand


@on_operands_gpu
def _as_factors(*given: Any) -> list[Operand]:
    """Take the operands of `dot`, in which a Python number is not weak."""
    return [
        np.array(x).flat[0] if isinstance(x, numbers.Number | np.generic) else as_operand(x) for x in given
    ]


def dot(a: Operand, b: Operand, out: DeviceArray | None = None) -> Array:
    """Sum products over the last axis of `a` and the second to last, or only, axis of `b`.

    Args:
        a, b: arrays. If either is a number or 0-d, the two are multiplied.
        out: an array to store the result in.
    """
    if type(a) is not Array or type(b) is not Array:
        a, b = _as_factors(a, b)
    if not (isinstance(a, Array) and isinstance(b, Array) and a.ndim and b.ndim):
        return multiply(a, b, out=out)
    if b.ndim <= 2:
        return matmul(a, b, out)
    target, shape = as_out(out), (*a.shape[:-1], *b.shape[:-2], b.shape[-1])
    if target is not None:
        check_out_shape(target.shape, shape)
    result = tensordot(a, b, (-1, -2))
    if target is None:
        return result
    copyto(target, result)
    return target


def outer(a: DeviceArray, b: DeviceArray, out: DeviceArray | None = None) -> Array:
    """Multiply every element of `a` by every element of `b`.

    Args:
        a, b: arrays, which are flattened. `a` gives the rows.
        out: an array to store the result in.
    """
    column, row = [it if it.ndim == 1 else reshape(it, -1) for it in as_pair(a, b)]
    return multiply(getitem(column, (slice(None), None)), row, out=out)


def vecdot(
    x1: DeviceArray,
    x2: DeviceArray,
    /,
    out: DeviceArray | None = None,
    *,
    axis: int = -1,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
) -> Array:
    """Compute the dot products of the vectors along an axis.

    Args:
        x1, x2: arrays whose other axes broadcast. A complex `x1` is conjugated.
        out: an array to store the result in.
        axis: the axis that is summed.
        keepdims: keep that axis, with extent 1.
        dtype: the operands are converted to it first.
    """
    a, b = as_pair(x1, x2)
    a, b, axis = converted(a, dtype), converted(b, dtype), operator.index(axis)
    if is_complex(a, b) and not keepdims:
        return exactly(_complex_dots, a, b, axis, out=as_out(out))
    if keepdims:
        target = as_out(out)
        result = vecdot(a, b, None if target is None else target.squeeze(axis), axis=axis)
        return expand_dims(result, axis) if target is None else target
    return call(VECDOT, (a, b), axis, out=as_out(out))


@Fused
def _complex_dots(a: Any, b: Any, axis: int) -> Array:
    """Compute complex dot products from four real ones, with `a` conjugated."""
    (w, x), (y, z) = ((it.real, it.imag) for it in (a, b))
    dots = functools.partial(vecdot, axis=axis, dtype=part_of(result_type(a.dtype, b.dtype)))
    return joined(dots(w, y) + dots(x, z), dots(w, z) - dots(x, y))


def tensordot(a: DeviceArray, b: DeviceArray, axes: int | Sequence[Integers] = 2) -> Array:
    """Sum products over some axes of two arrays.

    It is one `matmul`. An operand is copied only if its axes do not merge into those of a matrix.

    Args:
        a, b: the arrays.
        axes: a count of the last axes of `a` and the first of `b`, or a pair with the axes of each.
    """
    a, b = as_pair(a, b)
    pair = axes if type(axes) is int else _summed_axes(a.shape, b.shape, axes)
    left, right, shape = _as_matrices(a.shape, b.shape, pair)
    product = matmul(_rearranged(a, *left), _rearranged(b, *right))
    return product if product.shape == shape else reshape(product, shape)


def _rearranged(x: Array, order: Shape | None, shape: Shape) -> Array:
    x = x if order is None else permute_dims(x, order)
    return x if x.shape == shape else reshape(x, shape)


@functools.lru_cache(maxsize=1024)
def _as_matrices(a: Shape, b: Shape, axes: int | tuple[Shape, Shape]) -> tuple[Any, Any, Shape]:
    """For each operand of `tensordot`, any new order of its axes and its shape; then the result's shape."""
    summed_a, summed_b = _summed_axes(a, b, axes)
    kept_a = [axis for axis in range(len(a)) if axis not in summed_a]
    kept_b = [axis for axis in range(len(b)) if axis not in summed_b]
    rows, columns = [a[axis] for axis in kept_a], [b[axis] for axis in kept_b]
    depth = math.prod(a[axis] for axis in summed_a)
    left, right = (
        None if it == sorted(it) else tuple(it) for it in ([*kept_a, *summed_a], [*summed_b, *kept_b])
    )
    down, across = ([math.prod(it)] if it else [] for it in (rows, columns))  # with none, it is a vector
    return (left, (*down, depth)), (right, (depth, *across)), (*rows, *columns)


def _summed_axes(a: Shape, b: Shape, axes: Any) -> tuple[Shape, Shape]:
    if isinstance(axes, numbers.Integral):
        count = int(axes)
        if not 0 <= count <= min(len(a), len(b)):
            raise ValueError(f"tensordot cannot sum over {count} axes of shapes {a} and {b}")
        axes = range(-count, 0), range(count)
    if not isinstance(axes, tuple | list) or len(axes) != 2:
        raise TypeError(f"tensordot: axes must be a count or a pair of lists of axes, not {axes!r}")
    of_a, of_b = as_axes(as_integers(axes[0]), len(a)), as_axes(as_integers(axes[1]), len(b))
    if [a[axis] for axis in of_a] != [b[axis] for axis in of_b]:
        raise ValueError(f"axes {of_a} of shape {a} are not aligned with axes {of_b} of shape {b}")
    return of_a, of_b

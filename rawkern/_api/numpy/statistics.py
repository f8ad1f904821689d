"""Reductions and comparisons that are a few of the others, fused."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rawkern._api.numpy import reductions
from rawkern._api.numpy.masks import holds_anywhere
from rawkern._api.numpy.reductions import reduce_by
from rawkern._api.numpy.selection import ranked
from rawkern._api.numpy.views import as_rows, diagonal, reshape
from rawkern._api.operands import as_operand, as_out, shape_of, stored_in
from rawkern._api.transforms.operation import Operation, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import as_axes, check_out_shape, reduced_shape
from rawkern._ops.elementwise import ISCLOSE, NAN_WHERE_NAN
from rawkern._scalar import functions
from rawkern.typing import Axes, DeviceArray, DTypeLike, Mask, Operand, Scalar

_isclose = Operation(ISCLOSE, equal_nan=False)
_nan_where_nan = Operation(NAN_WHERE_NAN)


def nansum(
    a: DeviceArray,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    initial: Scalar | None = None,
    where: Mask = True,
) -> Array:
    """Add up the elements over some axes, with NaN counting as 0.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        dtype: the type to add in, as for `sum`.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        initial, where: as for `sum`.
    """
    return reduce_by("nansum", a, axis, dtype, out, keepdims, where, initial)


def nanmean(
    a: DeviceArray,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    *,
    where: Mask = True,
) -> Array:
    """Average the elements that are not NaN. Where there are none it gives NaN, without NumPy's warning.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        dtype: the result's, as for `mean`.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        where: as for `mean`.
    """
    return reduce_by("nanmean", a, axis, dtype, out, keepdims, where)


def nanmin(
    a: DeviceArray,
    axis: Axes = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    initial: Scalar | None = None,
    where: Mask = True,
) -> Array:
    """Find the smallest element that is not NaN. Where there is none it gives NaN, without NumPy's warning.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        initial, where: as for `min`.
    """
    return reduce_by("nanmin", a, axis, None, out, keepdims, where, initial)


def nanmax(
    a: DeviceArray,
    axis: Axes = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    initial: Scalar | None = None,
    where: Mask = True,
) -> Array:
    """Find the largest element that is not NaN. Where there is none it gives NaN, without NumPy's warning.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        initial, where: as for `max`.
    """
    return reduce_by("nanmax", a, axis, None, out, keepdims, where, initial)


def trace(
    a: DeviceArray,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
) -> Array:
    """Add up a diagonal.

    Args:
        a: an array of two axes or more.
        offset: 0 is the main diagonal, and those above it are positive.
        axis1, axis2: the axes of its rows and of its columns.
        dtype: the type to add in, as for `sum`.
        out: an array to store the result in.
    """
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


def median(
    a: DeviceArray,
    axis: Axes = None,
    out: DeviceArray | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """Find the middle element over some axes, or the mean of the middle two. Any NaN gives NaN.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        out: an array to store the result in.
        overwrite_input: ignored, as `a` is never changed.
        keepdims: keep the reduced axes, with extent 1.
    """
    x, target = as_operand(a), as_out(out)
    axes = as_axes(axis, x.ndim)
    shape, count = reduced_shape(x.shape, axes, keepdims), math.prod(x.shape[axis] for axis in axes)
    if target is not None:
        check_out_shape(target.shape, shape)
        dtypes.check_same_kind(dtypes.result_type(x.dtype, float), target.dtype)
    middle, last = ranked(as_rows(x, axes), [((count - 1) // 2, count // 2 + 1)])
    found = reductions.mean(middle, -1)
    if count and dtypes.is_float(x.dtype):
        found = _nan_where_nan(last[..., 0], found)
    return stored_in(target, reshape(found, shape) if keepdims else found)


def isclose(
    a: Operand, b: Operand, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Array:
    """Say for each element whether |a - b| is at most atol + rtol |b|.

    Args:
        a, b: device arrays or numbers, which broadcast.
        rtol, atol: the relative and the absolute tolerance.
        equal_nan: count two NaNs as close.
    """
    return _isclose(a, b, rtol, atol, equal_nan=bool(equal_nan))


_is_far = scalar_function(lambda *given: np.logical_not(functions.isclose(*given)), equal_nan=False)


def _is_different(a: Any, b: Any, equal_nan: bool) -> Any:
    return ~(np.equal(a, b) | (np.isnan(a) & np.isnan(b))) if equal_nan else np.not_equal(a, b)


_differs = scalar_function(_is_different, equal_nan=False)


def allclose(
    a: Operand, b: Operand, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> bool:
    """Say whether `isclose` holds everywhere. This waits for the device.

    Args:
        a, b: device arrays or numbers, which broadcast.
        rtol, atol: the relative and the absolute tolerance.
        equal_nan: count two NaNs as close.
    """
    return not holds_anywhere(_is_far(a, b, rtol, atol, equal_nan=bool(equal_nan)))


def array_equal(a1: Operand, a2: Operand, equal_nan: bool = False) -> bool:
    """Say whether two arrays have the same shape and elements. This waits for the device.

    Args:
        a1, a2: device arrays or numbers.
        equal_nan: count two NaNs as equal.
    """
    return shape_of(a1) == shape_of(a2) and not holds_anywhere(_differs(a1, a2, equal_nan=bool(equal_nan)))

"""NumPy's reductions. Half types accumulate in float32, and the same input always gives the same bits."""

from __future__ import annotations

import functools
import math
import operator
import warnings
from typing import Any

import numpy as np

from rawkern._api.numpy.complex_parts import exactly, is_complex, joined
from rawkern._api.numpy.creation import full, ones_like
from rawkern._api.numpy.elementwise import in_c_order
from rawkern._api.operands import as_operand, as_out, stored_in
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import ALL, as_dtype, is_float, part_of, refuse_complex, result_type
from rawkern._core.spec import as_axes, as_axis
from rawkern._dispatch import call
from rawkern._graph.numbers import fix
from rawkern._graph.trace import tracing
from rawkern._ops.reduce import COMPLEX_PRODUCT, COMPLEX_SUM, MASKED_REDUCE, REDUCE
from rawkern._plan.reduce.plan import (
    EXTREMES,
    MOMENTS,
    Reduction,
)
from rawkern.typing import Axes, DeviceArray, DTypeLike, Mask, Operand, Scalar


def _number(name: str, value: Any) -> Any:
    value = fix(value)
    if isinstance(value, np.generic) and value.dtype in ALL:
        return value.item()
    if not isinstance(value, int | float):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return value


@functools.cache
def _usual(name: str, axis: int | None, ndim: int, keepdims: bool) -> Reduction:
    """Most calls have no other arguments, and so little to check."""
    return Reduction(name, as_axes(axis, ndim), keepdims)


def reduce_by(
    name: str, a: Any, axis: Any, dtype: Any, out: Any, keepdims: bool, where: Any = True, setting: Any = None
) -> Array:
    """Run the reduction called `name`. `setting` is its `initial` or its `ddof`."""
    is_usual = type(a) is Array and dtype is None and out is None and where is True
    if is_usual and (axis is None or type(axis) is int) and setting is None:
        spec = a._spec
        if spec.shape and spec.size and spec.dtype.kind != "c":
            found = call(REDUCE, (a,), _usual(name, axis, len(spec.shape), bool(keepdims)))
            return in_c_order(found) if name in EXTREMES else found
        if spec.shape and spec.size and name in ("sum", "mean") and 0 not in spec.strides and not tracing():
            return call(COMPLEX_SUM, (a,), _usual(name, axis, len(spec.shape), bool(keepdims)))
    x, target = as_operand(a), as_out(out)
    if axis is not None and x.ndim == 0 and name not in MOMENTS and not isinstance(axis, tuple):
        axis = () if axis in (0, -1) else axis  # NumPy lets these through for a 0-d array
    elif axis is not None and name in EXTREMES:
        axis = as_axis(axis, x.ndim)
    axes = as_axes(axis, x.ndim)
    if name in MOMENTS:
        if math.prod(x.shape[each] for each in axes) <= (setting or 0):
            problem = "Mean of empty slice" if name == "mean" else "Degrees of freedom <= 0 for slice"
            warnings.warn(problem, RuntimeWarning, stacklevel=3)
    elif setting is not None:
        setting = _number("initial", setting)
    working = None if dtype is None else as_dtype(dtype)
    reduction = Reduction(
        name, axes, bool(keepdims), working, None if target is None else target.dtype, setting
    )
    masks = (
        []
        if where is True or where is np.True_
        else [full((), where, device=x.device) if isinstance(where, bool | np.bool_) else as_operand(where)]
    )
    complex_out = target is not None and is_complex(target)
    if complex_out or is_complex(x) or (working is not None and working.kind == "c"):
        if target is not None and complex_out and working is None and name in ("sum", "nansum", "prod"):
            reduction = reduction._replace(dtype=result_type(x.dtype, target.dtype))
        return exactly(_reduce_complex, reduction._replace(stored=None), x, *masks, out=target)
    found = _call(reduction, x, *masks, out=target)
    return in_c_order(found) if name in EXTREMES and target is None else found


def _call(reduction: Reduction, x: Array, *masks: Array, out: Array | None = None) -> Array:
    return call(MASKED_REDUCE if masks else REDUCE, (x, *masks), reduction, out=out)


@Fused
def _reduce_complex(reduction: Reduction, z: Any, *masks: Any) -> Any:
    if reduction.name in ("nansum", "nanmean"):
        reduction = reduction._replace(name=reduction.name.removeprefix("nan"))
        masks = ((z == z) & masks[0] if masks else z == z,)
    name, plain = reduction.name, reduction._replace(dtype=None)
    if name in ("any", "all", "count_nonzero"):
        z = z.astype(bool)
    elif reduction.dtype is not None and name not in ("var", "std"):
        z = z.astype(reduction.dtype)
    if not is_complex(z):
        return _call(plain, z, *masks)
    if name in ("sum", "mean"):
        return joined(_call(plain, z.real, *masks), _call(plain._replace(setting=None), z.imag, *masks))
    if name in ("var", "std"):
        if reduction.dtype is not None and not is_float(part_of(reduction.dtype)):
            raise TypeError(f"{name} needs a floating-point dtype, not {reduction.dtype}")
        variance = operator.add(
            *(_call(plain._replace(name="var"), part, *masks) for part in (z.real, z.imag))
        )
        found = np.sqrt(variance) if name == "std" else variance
        return found if reduction.dtype is None else found.astype(reduction.dtype)
    if name != "prod":
        refuse_complex(name, [z.dtype])
    z = np.where(masks[0], z, 1) if masks else z
    product = joined(*call(COMPLEX_PRODUCT, (z.real, z.imag), plain))
    return product if reduction.setting is None else product * reduction.setting


def _ddof(ddof: Any, correction: Any) -> Any:
    if correction is None:
        return None if type(ddof) is int and ddof == 0 else _number("ddof", ddof)
    if ddof != 0:
        raise ValueError(f"ddof and correction can't be provided simultaneously: {ddof} and {correction}")
    return _number("correction", correction)


def _about(
    centre: Any, power: float, a: Any, axis: Any, dtype: Any, out: Any, keepdims: bool, mask: Any, ddof: Any
) -> Array:
    """A power of the variance about a given centre."""
    squares = abs(as_operand(a) * 1.0 - centre) ** 2
    found = reduce_by("mean", squares, axis, dtype, None, keepdims, mask)
    if ddof:
        count = reduce_by("sum", ones_like(squares, bool), axis, None, None, keepdims, mask)
        found = (found * (count / (count - ddof).clip(0, None))).astype(found.dtype, copy=False)
    return stored_in(out, found**power)


def sum(
    a: DeviceArray,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    initial: Scalar | None = None,
    where: Mask = True,
) -> Array:
    """Add up the elements over some axes. Even a single total stays on the device, as a 0-d array.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        dtype: the type to add in. By default integers and booleans take 64 bits, and wrap around.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        initial: a real number to add to each total.
        where: a boolean device array that broadcasts to `a`. Elements where it is false are left out.

    Example:
        >>> x = rk.asarray([[1.0, 2.0], [3.0, 4.0]])
        >>> rk.sum(x, axis=0)
        Array([4., 6.])
        >>> float(x.sum())
        10.0
    """
    return reduce_by("sum", a, axis, dtype, out, keepdims, where, initial)


def prod(
    a: DeviceArray,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    initial: Scalar | None = None,
    where: Mask = True,
) -> Array:
    """Multiply the elements over some axes. Even a single product stays on the device, as a 0-d array.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        dtype: the type to multiply in. By default integers and booleans take 64 bits, and wrap around.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        initial: a real number to multiply each product by.
        where: a boolean device array that broadcasts to `a`. Elements where it is false are left out.
    """
    return reduce_by("prod", a, axis, dtype, out, keepdims, where, initial)


def min(
    a: DeviceArray,
    axis: Axes = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    initial: Scalar | None = None,
    where: Mask = True,
) -> Array:
    """Find the smallest element over some axes, or NaN if there is one. Complex arrays are refused.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        initial: a number that takes part too. An empty axis needs it, and so does `where`.
        where: a boolean device array that broadcasts to `a`. Elements where it is false are left out.
    """
    return reduce_by("min", a, axis, None, out, keepdims, where, initial)


def max(
    a: DeviceArray,
    axis: Axes = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    initial: Scalar | None = None,
    where: Mask = True,
) -> Array:
    """Find the largest element over some axes, or NaN if there is one. Complex arrays are refused.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        initial: a number that takes part too. An empty axis needs it, and so does `where`.
        where: a boolean device array that broadcasts to `a`. Elements where it is false are left out.

    Example:
        >>> rk.max(rk.asarray([[1.0, 2.0], [3.0, 4.0]]), axis=1)
        Array([2., 4.])
    """
    return reduce_by("max", a, axis, None, out, keepdims, where, initial)


def mean(
    a: DeviceArray,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    *,
    where: Mask = True,
) -> Array:
    """Average the elements over some axes. Even a single mean stays on the device, as a 0-d array.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        dtype: the result's, by default float64 for integers and booleans.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        where: a boolean device array that broadcasts to `a`. Elements where it is false are left out.

    Example:
        >>> rk.mean(rk.asarray([[1.0, 2.0], [3.0, 4.0]]), axis=1, keepdims=True).tolist()
        [[1.5], [3.5]]
    """
    return reduce_by("mean", a, axis, dtype, out, keepdims, where)


def var(
    a: DeviceArray,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Mask = True,
    mean: Operand | None = None,
    correction: float | None = None,
) -> Array:
    """Compute the variance over some axes. It reads `a` once, and loses no digits to a large mean.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        dtype: the result's, which must be a floating-point one.
        out: an array to store the result in.
        mean: what to take the deviations from, in place of the mean. That takes more launches.
        ddof, correction: two names for what is taken off the count that divides the squared deviations.
        keepdims: keep the reduced axes, with extent 1.
        where: a boolean device array that broadcasts to `a`. Elements where it is false are left out.
    """
    if mean is not None:
        return _about(mean, 1, a, axis, dtype, out, keepdims, where, _ddof(ddof, correction))
    return reduce_by("var", a, axis, dtype, out, keepdims, where, _ddof(ddof, correction))


def std(
    a: DeviceArray,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Mask = True,
    mean: Operand | None = None,
    correction: float | None = None,
) -> Array:
    """Compute the standard deviation over some axes: the root of `var`, taken before that is rounded.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        dtype: the result's, which must be a floating-point one.
        out: an array to store the result in.
        mean: what to take the deviations from, in place of the mean. That takes more launches.
        ddof, correction: two names for what is taken off the count that divides the squared deviations.
        keepdims: keep the reduced axes, with extent 1.
        where: a boolean device array that broadcasts to `a`. Elements where it is false are left out.
    """
    if mean is not None:
        return _about(mean, 0.5, a, axis, dtype, out, keepdims, where, _ddof(ddof, correction))
    return reduce_by("std", a, axis, dtype, out, keepdims, where, _ddof(ddof, correction))


def argmin(
    a: DeviceArray, axis: int | None = None, out: DeviceArray | None = None, *, keepdims: bool = False
) -> Array:
    """Find the index of the first NaN, or else of the first smallest element.

    Args:
        a: the array.
        axis: one axis, or None for an index into the flattened array.
        out: an array to store the result in.
        keepdims: keep the reduced axis, with extent 1.
    """
    return reduce_by("argmin", a, axis, None, out, keepdims)


def argmax(
    a: DeviceArray, axis: int | None = None, out: DeviceArray | None = None, *, keepdims: bool = False
) -> Array:
    """Find the index of the first NaN, or else of the first largest element.

    Args:
        a: the array.
        axis: one axis, or None for an index into the flattened array.
        out: an array to store the result in.
        keepdims: keep the reduced axis, with extent 1.

    Example:
        >>> rk.argmax(rk.asarray([[1.0, 5.0], [4.0, 4.0]]), axis=1)
        Array([1, 0])
    """
    return reduce_by("argmax", a, axis, None, out, keepdims)


def any(
    a: DeviceArray,
    axis: Axes = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    *,
    where: Mask = True,
) -> Array:
    """Say whether any element over some axes is not zero. `bool` of the result waits for the device.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        where: a boolean device array that broadcasts to `a`. Elements where it is false are left out.
    """
    return reduce_by("any", a, axis, None, out, keepdims, where)


def all(
    a: DeviceArray,
    axis: Axes = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    *,
    where: Mask = True,
) -> Array:
    """Say whether every element over some axes is not zero. `bool` of the result waits for the device.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        out: an array to store the result in.
        keepdims: keep the reduced axes, with extent 1.
        where: a boolean device array that broadcasts to `a`. Elements where it is false are left out.
    """
    return reduce_by("all", a, axis, None, out, keepdims, where)

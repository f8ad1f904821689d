"""NumPy's reductions. Half types accumulate in float32, and the same input always gives the same bits."""

import math
import operator
import warnings
from typing import Any

import numpy as np

from rawkern._api.numpy.complex_parts import exactly, is_complex, joined
from rawkern._api.numpy.creation import full
from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import ALL, as_dtype, refuse_complex, result_type
from rawkern._core.spec import as_axes, as_axis
from rawkern._dispatch import call
from rawkern._graph.numbers import fix
from rawkern._ops.reduce import COMPLEX_PRODUCT, MASKED_REDUCE, REDUCE
from rawkern._plan.reduce.plan import (
    EXTREMES,
    MOMENTS,
    Reduction,
)


def _number(name: str, value: Any) -> Any:
    value = fix(value)
    if isinstance(value, np.generic) and value.dtype in ALL:
        return value.item()
    if not isinstance(value, int | float):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return value


def _reduce(
    name: str, a: Any, axis: Any, dtype: Any, out: Any, keepdims: bool, where: Any = True, setting: Any = None
) -> Array:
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
        else [full((), where) if isinstance(where, bool | np.bool_) else as_operand(where)]
    )
    complex_out = target is not None and is_complex(target)
    if complex_out or is_complex(x) or (working is not None and working.kind == "c"):
        if target is not None and complex_out and working is None and name in ("sum", "prod"):
            reduction = reduction._replace(dtype=result_type(x.dtype, target.dtype))
        return exactly(_reduce_complex, reduction._replace(stored=None), x, *masks, out=target)
    return _call(reduction, x, *masks, out=target)


def _call(reduction: Reduction, x: Array, *masks: Array, out: Array | None = None) -> Array:
    return call(MASKED_REDUCE if masks else REDUCE, (x, *masks), reduction, out=out)


@Fused
def _reduce_complex(reduction: Reduction, z: Any, *masks: Any) -> Any:
    name, plain = reduction.name, reduction._replace(dtype=None)
    if name in ("any", "all"):
        z = z.astype(bool)
    elif reduction.dtype is not None and name not in ("var", "std"):
        z = z.astype(reduction.dtype)
    if not is_complex(z):
        return _call(plain, z, *masks)
    if name in ("sum", "mean"):
        return joined(_call(plain, z.real, *masks), _call(plain._replace(setting=None), z.imag, *masks))
    if name in ("var", "std"):
        variance = operator.add(
            *(_call(plain._replace(name="var"), part, *masks) for part in (z.real, z.imag))
        )
        return np.sqrt(variance) if name == "std" else variance
    if name != "prod":
        refuse_complex(name, [z.dtype])
    z = np.where(masks[0], z, 1) if masks else z
    product = joined(*(call(COMPLEX_PRODUCT, (z.real, z.imag), plain, part) for part in range(2)))
    return product if reduction.setting is None else product * reduction.setting


def _ddof(ddof: Any, correction: Any) -> Any:
    if correction is None:
        return _number("ddof", ddof)
    if ddof != 0:
        raise ValueError(f"ddof and correction can't be provided simultaneously: {ddof} and {correction}")
    return _number("correction", correction)


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """The sum over some axes. Booleans and integers are summed in 64 bits, and wrap around."""
    return _reduce("sum", a, axis, dtype, out, keepdims, where, initial)


def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """The product over some axes. Booleans and integers are multiplied in 64 bits, and wrap around."""
    return _reduce("prod", a, axis, dtype, out, keepdims, where, initial)


def min(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    """The smallest element over some axes, or NaN if there is one."""
    return _reduce("min", a, axis, None, out, keepdims, where, initial)


def max(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Array:
    """The largest element over some axes, or NaN if there is one."""
    return _reduce("max", a, axis, None, out, keepdims, where, initial)


def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Array:
    """The mean over some axes, in float64 for booleans and integers."""
    return _reduce("mean", a, axis, dtype, out, keepdims, where)


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float | None = None,
) -> Array:
    """The squared deviations from the mean, summed and divided by their number less `ddof`.

    It reads `a` once, and loses no digits to a large mean. `correction` is another name for `ddof`.
    """
    return _reduce("var", a, axis, dtype, out, keepdims, where, _ddof(ddof, correction))


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float | None = None,
) -> Array:
    """The square root of `var`, taken before the result is rounded."""
    return _reduce("std", a, axis, dtype, out, keepdims, where, _ddof(ddof, correction))


def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Array:
    """The index of the first NaN, or else of the first smallest element. With no axis it is a flat index."""
    return _reduce("argmin", a, axis, None, out, keepdims)


def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Array:
    """The index of the first NaN, or else of the first largest element. With no axis it is a flat index."""
    return _reduce("argmax", a, axis, None, out, keepdims)


def any(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Array:
    """Whether any element over some axes is not zero."""
    return _reduce("any", a, axis, None, out, keepdims, where)


def all(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Array:
    """Whether every element over some axes is not zero."""
    return _reduce("all", a, axis, None, out, keepdims, where)

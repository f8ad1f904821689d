"""Averages, spreads and covariances, and the reductions that skip NaN but are no reducer of their own."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy import reductions
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import asarray, full
from rawkern._api.numpy.elementwise import result_type, where
from rawkern._api.numpy.scans import cumprod, cumsum
from rawkern._api.numpy.views import at_least, broadcast_to, moveaxis
from rawkern._api.operands import as_operand, stored_in
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64
from rawkern._core.spec import as_axes
from rawkern.typing import ArrayLike, Axes, DeviceArray, DTypeLike, Mask, Operand, Scalar

_replace_nan = scalar_function(lambda x, value: pick(np.isnan(x), value, x))


def without_nan(a: Any, value: float) -> Array:
    x = as_operand(a)
    return x if x.dtype.kind in "biu" else _replace_nan(x, value)


def ptp(a: Operand, axis: Axes = None, out: DeviceArray | None = None, keepdims: bool = False) -> Array:
    """Subtract the smallest element from the largest. See `rk.max` for the arguments."""
    x = as_operand(a)
    return stored_in(out, x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims))


def aligned_weights(weights: Any, x: Array, axis: Any) -> Array:
    """Weights that have the shape of `x`, or that of its reduced axes, as they broadcast against it."""
    given = asarray(weights)
    if given.shape == x.shape:
        return given
    if axis is None:
        raise TypeError(f"weights of shape {given.shape} need an axis, as the array's shape is {x.shape}")
    axes = as_axes(axis, x.ndim)
    if given.shape != tuple(x.shape[it] for it in axes):
        raise ValueError(f"weights of shape {given.shape} do not fit axes {axes} of shape {x.shape}")
    return moveaxis(at_least(given, x.ndim), tuple(range(-len(axes), 0)), axes)


@on_operands_gpu
def average(
    a: Operand,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """Compute a weighted mean. Checking that the weights do not add up to 0 waits for the device.

    Args:
        a: the array.
        axis: one axis, several, or None for all.
        weights: of the shape of `a`, or of its reduced axes.
        returned: give the sum of the weights too.
        keepdims: keep the reduced axes, with extent 1.
    """
    x = as_operand(a)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        return (mean, full(mean.shape, x.size / max(mean.size, 1), mean.dtype)) if returned else mean
    given = aligned_weights(weights, x, axis)
    dtype = result_type(x, given, FLOAT64) if x.dtype.kind in "biu" else result_type(x, given)
    total = given.sum(axis, dtype, keepdims=keepdims)
    if not total.all():
        raise ZeroDivisionError("the weights add up to zero, so they cannot be normalized")
    mean = (x.astype(dtype, copy=False) * given).sum(axis, keepdims=keepdims) / total
    return (mean, broadcast_to(total, mean.shape).copy()) if returned else mean


def _observation_weights(name: str, weights: Any, count: int) -> Array:
    given = asarray(weights, FLOAT64)
    if given.shape != (count,):
        raise RuntimeError(f"{name} must be a vector of {count}, one for each observation, not {given.shape}")
    if name == "fweights" and (given != given.round()).any():
        raise TypeError("fweights must be integers")
    if (given < 0).any():
        raise ValueError(f"{name} cannot be negative")
    return given


@on_operands_gpu
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """Estimate a covariance matrix. With weights, this waits for the device.

    Args:
        m, y: vectors or matrices, which hold the variables.
        rowvar: each row is a variable. If False, each column is.
        bias: divide by the number of observations, and not by one less.
        ddof: what to take off that number, whatever `bias` says.
        fweights, aweights: how often each observation counts, and how much.
        dtype: the result's, by default at least float64.
    """
    given = [as_operand(it) for it in (m, y) if it is not None]
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, not {ddof}")
    if any(it.ndim > 2 for it in given):
        raise ValueError(
            f"cov takes vectors and matrices, not shapes {' '.join(str(it.shape) for it in given)}"
        )
    working = result_type(*given, FLOAT64) if dtype is None else dtypes.as_dtype(dtype)
    rows = [at_least(it, 2) if rowvar or it.ndim < 2 else it.T for it in given]
    x = rows[0].astype(working, copy=False) if y is None else concatenate(rows).astype(working, copy=False)
    ddof, count = int(not bias) if ddof is None else ddof, x.shape[1]
    named = {"fweights": fweights, "aweights": aweights}
    factors = [_observation_weights(name, it, count) for name, it in named.items() if it is not None]
    weights = factors[0] * factors[1] if factors[1:] else factors[0] if factors else None
    freedom: float = count - ddof
    if weights is not None:
        total = float(weights.sum())
        freedom = total - ddof * (
            1 if aweights is None or not total else float(weights @ factors[-1]) / total
        )
    if freedom <= 0:
        warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=3)
    centred = x - average(x, 1, weights, keepdims=True).astype(working, copy=False)
    weighted = centred if weights is None else centred * weights
    return (centred @ weighted.T.conj() / max(freedom, 0)).squeeze()


def corrcoef(
    x: Operand, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Array:
    """Compute Pearson's correlation coefficients of the variables in `x` and `y`. See `rk.cov`."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviation = covariance.diagonal().real ** 0.5
    found = covariance / deviation[:, None] / deviation
    if found.dtype.kind != "c":
        return found.clip(-1, 1)
    return found.real.clip(-1, 1) + 1j * found.imag.clip(-1, 1)


def nanprod(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: DeviceArray | None = None,
    keepdims: bool = False,
    initial: Scalar | None = None,
    where: Mask = True,
) -> Array:
    """Multiply the elements, with NaN counting as 1. See `rk.prod` for the arguments."""
    return reductions.prod(without_nan(a, 1), axis, dtype, out, keepdims, initial, where)


def nancumsum(
    a: Operand, axis: int | None = None, dtype: DTypeLike | None = None, out: DeviceArray | None = None
) -> Array:
    """Compute running sums, with NaN counting as 0. See `rk.cumsum` for the arguments."""
    return cumsum(without_nan(a, 0), axis, dtype, out)


def nancumprod(
    a: Operand, axis: int | None = None, dtype: DTypeLike | None = None, out: DeviceArray | None = None
) -> Array:
    """Compute running products, with NaN counting as 1. See `rk.cumprod` for the arguments."""
    return cumprod(without_nan(a, 1), axis, dtype, out)


def _spread(
    spread: Any,
    a: Any,
    axis: Any,
    dtype: Any,
    out: Any,
    keepdims: bool,
    mask: Any,
    ddof: Any,
    correction: Any,
    mean: Any,
) -> Array:
    x = as_operand(a)
    counted = x == x if mask is True else (x == x) & mask
    found = spread(x, axis, dtype, None, ddof, keepdims, where=counted, mean=mean, correction=correction)
    if x.dtype.kind not in "biu" and (ddof or correction):  # NumPy gives NaN here, and `var` an infinity
        found = where(counted.sum(axis, keepdims=keepdims) > (ddof or correction), found, math.nan)
    return stored_in(out, found)


def nanvar(
    a: Operand,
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
    """Compute the variance of the elements that are not NaN. See `rk.var` for the arguments."""
    return _spread(reductions.var, a, axis, dtype, out, keepdims, where, ddof, correction, mean)


def nanstd(
    a: Operand,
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
    """Compute the standard deviation of the elements that are not NaN. See `rk.std` for the arguments."""
    return _spread(reductions.std, a, axis, dtype, out, keepdims, where, ddof, correction, mean)


def _place_of(find: Any, a: Any, loser: float, axis: Any, out: Any, keepdims: bool) -> Array:
    x = as_operand(a)
    if x.size and x.dtype.kind not in "biu" and not (x == x).any(axis).all():
        raise ValueError("All-NaN slice encountered")
    return find(without_nan(x, loser), axis, out, keepdims=keepdims)


def nanargmin(
    a: Operand, axis: int | None = None, out: DeviceArray | None = None, *, keepdims: bool = False
) -> Array:
    """Find the first smallest element that is not NaN. Checking for one waits. See `rk.argmin`."""
    return _place_of(reductions.argmin, a, math.inf, axis, out, keepdims)


def nanargmax(
    a: Operand, axis: int | None = None, out: DeviceArray | None = None, *, keepdims: bool = False
) -> Array:
    """Find the first largest element that is not NaN. Checking for one waits. See `rk.argmax`."""
    return _place_of(reductions.argmax, a, -math.inf, axis, out, keepdims)

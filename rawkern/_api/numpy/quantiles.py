"""Quantiles, by Hyndman and Fan's nine definitions and NumPy's four others."""

from __future__ import annotations

import math
from typing import Any, get_args

import numpy as np

from rawkern._api.interop.files import on_host
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import asarray, full
from rawkern._api.numpy.elementwise import result_type, where
from rawkern._api.numpy.gathers import take, take_along_axis
from rawkern._api.numpy.moments import aligned_weights
from rawkern._api.numpy.selection import MAX_SPANS, ranked
from rawkern._api.numpy.sorting import argsort, sort
from rawkern._api.numpy.views import as_rows, broadcast_to, moveaxis, reshape
from rawkern._api.operands import as_operand, stored_in
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64, INT64
from rawkern._core.spec import as_axes, reduced_shape
from rawkern.typing import ArrayLike, Axes, DeviceArray, Operand, QuantileMethod

# Their alpha and beta, for the methods that interpolate.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")


def _rank(method: str, n: Any, q: Any) -> Any:
    """Where the quantile lies among `n` sorted values, counted from 0. It serves host and device alike."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return n * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "inverted_cdf":
        return np.ceil(n * q - 1)
    if method == "averaged_inverted_cdf":
        return (np.ceil(n * q - 1) + np.floor(n * q - 1) + 1) / 2
    if method == "closest_observation":
        return np.rint(n * q) - 1
    rank = (n - 1) * q
    if method == "midpoint":
        return (np.floor(rank) + np.ceil(rank)) / 2
    return {"lower": np.floor, "higher": np.ceil, "nearest": np.rint, "linear": np.positive}[method](rank)


@scalar_function
def _between(low: Any, high: Any, share: Any) -> Any:
    """Interpolate from the nearer end, so that both ends are exact."""
    wide = result_type(low, share)
    low, high = low.astype(wide), high.astype(wide)
    line = pick(np.less(share, 0.5), low + (high - low) * share, high - (high - low) * (1 - share))
    line = pick(np.isinf(high - low), low * (1 - share) + high * share, line)  # the difference overflows
    line = pick(np.isinf(low) | np.isinf(high), low + high, line)
    return pick(np.equal(share, 0) | (low == high), low, line)


def _weighted(rows: Array, weights: Array, q: Array, skips_nan: bool) -> Array:
    order = argsort(rows)
    ordered, weights = (take_along_axis(it, order, -1, mode="clip") for it in (rows, weights))
    running = (
        where(ordered == ordered, weights, 0).cumsum(-1, FLOAT64)
        if skips_nan
        else weights.cumsum(-1, FLOAT64)
    )
    totals = running[..., -1:]
    has_values = ordered[..., :1] == ordered[..., :1]
    if (weights < 0).any() or (has_values & ~((totals > 0) & (totals < math.inf))).any():
        raise ValueError("weights must not be negative, and must have a finite sum that is not 0")
    shares = (running / totals).astype(q.dtype if dtypes.is_float(q.dtype) else FLOAT64)[..., None, :]
    found = take_along_axis(ordered, ((shares < q[:, None]) | (shares == 0)).sum(-1), -1, mode="clip")
    return found if skips_nan else _nan_if_any(found, ordered)


def _nan_if_any(found: Array, ordered: Array) -> Array:
    last = ordered[..., -1:]  # where a NaN is sorted to
    return where(last == last, found, math.nan) if dtypes.is_float(last.dtype) else found


def _unweighted(rows: Array, q: np.ndarray, method: str, dtype: dtypes.DType, skips_nan: bool) -> Array:
    count = rows.shape[-1]
    if skips_nan:
        ordered = sort(rows)
        n = (ordered == ordered).sum(-1, FLOAT64, keepdims=True)
        rank = _rank(method, n, asarray(q, FLOAT64)).clip(0, (n - 1).clip(0, None))
        low, high = (
            take_along_axis(ordered, it(rank).astype(INT64), -1, mode="clip") for it in (np.floor, np.ceil)
        )
        return low if method in _PICKING else _between(low, high, (rank % 1).astype(dtype))
    rank = np.clip(_rank(method, count, q.astype(FLOAT64)), 0, count - 1)
    shares = (rank % 1).astype(dtype)
    if 0 < rank.size <= MAX_SPANS:  # with nothing to upload, this works in a graph
        *parts, last = ranked(rows, [(math.floor(it), math.ceil(it) + 1) for it in rank])
        if method not in _PICKING:
            parts = [
                _between(it[..., :1], it[..., -1:], share) for it, share in zip(parts, shares, strict=True)
            ]
        return _nan_if_any(concatenate(parts, -1) if parts[1:] else parts[0], last)
    ordered = sort(rows)
    low, high = (take(ordered, asarray(it(rank), INT64), -1, mode="clip") for it in (np.floor, np.ceil))
    return _nan_if_any(low if method in _PICKING else _between(low, high, asarray(shares)), ordered)


@on_operands_gpu
def _quantiles(
    a: Any,
    given: Any,
    whole: int,
    axis: Any,
    out: Any,
    method: Any,
    keepdims: bool,
    weights: Any,
    skips_nan: bool,
) -> Array:
    """`whole` is what `given` has for the largest value: 1, or 100."""
    x = as_operand(a)
    is_weak = isinstance(given, int | float) and not isinstance(given, np.generic)
    q = on_host(given)
    if method not in get_args(QuantileMethod):
        raise ValueError(f"method must be one of {', '.join(get_args(QuantileMethod))}, not {method!r}")
    if method == "linear" and whole == 1 and q.dtype.kind in "biu" and weights is None:
        method = "lower"  # 0 and 1 name elements, which keep their dtype
    if x.dtype.kind == "c" or (x.dtype == BOOL and method not in _PICKING):
        raise TypeError(f"quantiles by the method {method!r} take real numbers, not {x.dtype}")
    if q.ndim > 2 or not ((q >= 0) & (q <= whole)).all():
        raise ValueError(f"q must be a number, vector or matrix in the range [0, {whole}]")
    if weights is not None and method != "inverted_cdf":
        raise ValueError(f"only the method 'inverted_cdf' takes weights, not {method!r}")
    axes, shares = as_axes(axis, x.ndim), q.ravel() / whole
    dtype, rows = result_type(x, 1.0 if is_weak else shares.dtype), as_rows(x, axes)
    if not rows.shape[-1]:
        if not skips_nan:
            raise IndexError(f"there is no quantile of no elements: shape {x.shape}, axes {axes}")
        found = full((*rows.shape[:-1], q.size), math.nan, dtype)
    elif weights is None:
        found = _unweighted(rows, shares, method, dtype, skips_nan and dtypes.is_float(x.dtype))
    else:
        aligned = as_rows(broadcast_to(aligned_weights(weights, x, axis), x.shape), axes)
        found = _weighted(rows, aligned, asarray(shares), skips_nan)
    shape = (*q.shape, *reduced_shape(x.shape, axes, keepdims))
    return stored_in(out, reshape(moveaxis(found, -1, 0), shape, copy=True))


def quantile(
    a: Operand,
    q: ArrayLike,
    axis: Axes = None,
    out: DeviceArray | None = None,
    overwrite_input: bool = False,
    method: QuantileMethod = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """Find the values below which given shares of the elements lie. Any NaN gives NaN.

    Next to an infinity the result is that infinity, where NumPy may have NaN.

    Args:
        a: the array.
        q: shares from 0 to 1, whose axes come first in the result. One on the device is waited for.
        axis: one axis, several, or None for all.
        out: an array to store the result in.
        overwrite_input: ignored, as `a` is never changed.
        method: one of NumPy's thirteen.
        keepdims: keep the reduced axes, with extent 1.
        weights: for "inverted_cdf", of the shape of `a` or of its reduced axes. Checking them waits.

    Example:
        >>> rk.quantile(rk.arange(5.0), [0.25, 0.6]).tolist()
        [1.0, 2.4]
    """
    return _quantiles(a, q, 1, axis, out, method, keepdims, weights, skips_nan=False)


def percentile(
    a: Operand,
    q: ArrayLike,
    axis: Axes = None,
    out: DeviceArray | None = None,
    overwrite_input: bool = False,
    method: QuantileMethod = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """Find quantiles, with `q` from 0 to 100. See `rk.quantile`."""
    return _quantiles(a, q, 100, axis, out, method, keepdims, weights, skips_nan=False)


def nanquantile(
    a: Operand,
    q: ArrayLike,
    axis: Axes = None,
    out: DeviceArray | None = None,
    overwrite_input: bool = False,
    method: QuantileMethod = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """Find quantiles of the elements that are not NaN. See `rk.quantile`."""
    return _quantiles(a, q, 1, axis, out, method, keepdims, weights, skips_nan=True)


def nanpercentile(
    a: Operand,
    q: ArrayLike,
    axis: Axes = None,
    out: DeviceArray | None = None,
    overwrite_input: bool = False,
    method: QuantileMethod = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Array:
    """Find quantiles of the elements that are not NaN, with `q` from 0 to 100. See `rk.quantile`."""
    return _quantiles(a, q, 100, axis, out, method, keepdims, weights, skips_nan=True)


def nanmedian(
    a: Operand,
    axis: Axes = None,
    out: DeviceArray | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """Find the median of the elements that are not NaN. See `rk.median` for the arguments."""
    x = as_operand(a)
    return nanquantile(x.astype(INT64) if x.dtype == BOOL else x, 0.5, axis, out, keepdims=keepdims)

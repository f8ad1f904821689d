"""The distributions whose values are vectors, along the result's last axis."""

from __future__ import annotations

import itertools
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from rawkern._api.numpy.concatenation import stack
from rawkern._api.numpy.creation import empty, full, zeros
from rawkern._api.numpy.gathers import take
from rawkern._api.numpy.random.draws import normal, sample
from rawkern._api.numpy.random.orders import slack
from rawkern._api.numpy.random.parameters import (
    draw_shape,
    float_dtype,
    is_number,
    marked,
    real,
    shapes_of,
    uploaded,
    whole,
)
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64, INT64, DType
from rawkern._core.spec import Shape
from rawkern._scalar import laws
from rawkern._scalar.program import is_user_file

_EPSILON = float(np.finfo(FLOAT64).eps)


def _vectors(value: Any, name: str) -> Any:
    if is_number(value) or not value.ndim:
        raise ValueError(f"{name} must have at least one dimension")
    return value


@Fused
def _normalised(logs: Any, dtype: DType) -> Any:
    """Gamma values over their sum. Where every alpha is 0 they are all 0, as in NumPy."""
    top = logs.max(-1, keepdims=True)
    values = np.exp((logs - top) / laws.LOG_SCALE)
    return np.where(top == -np.inf, 0, values / values.sum(-1, keepdims=True)).astype(dtype)


def dirichlet(state: Array, alpha: Any, size: Any, dtype: Any) -> Array:
    *batch, count = _vectors(real(alpha), "alpha").shape
    shape, dtype = (*draw_shape(size, tuple(batch)), count), float_dtype(dtype)
    if not count:
        return empty(shape, dtype)
    return _normalised(sample(state, laws.dirichlet, shape, FLOAT64, alpha), dtype)


_rest = Fused(lambda total, first: marked(total - first, first >= 0))


def _dealt(total: Any, weights: Array, shape: Shape, split: Callable[..., Array]) -> Array:
    """Share out `total` among the weights, by halving them level by level.

    `split(shape, counts, first, second)` draws how many of each count go to the first of two halves.
    """
    *batch, count = weights.shape
    levels = [zeros((*batch, 1 << max(count - 1, 1).bit_length()), weights.dtype)]
    levels[0][..., :count] = weights
    while levels[-1].shape[-1] > 2:
        levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
    counts = (full((), total, INT64) if is_number(total) else uploaded(total).astype(INT64))[..., None]
    for level in reversed(levels):
        width = level.shape[-1]
        first = split((*shape, width // 2), counts, level[..., ::2], level[..., 1::2])
        counts = stack([first, _rest(counts, first)], -1).reshape(*shape, width)
    return counts if counts.shape[-1] == count else counts[..., :count].copy()


def _weights(pvals: Any) -> tuple[Any, Any]:
    """The chances, the last being what the others leave, and which rows are valid. The host runs it too."""
    p = pvals.astype(FLOAT64)
    tolerance = (
        1e-12 if pvals.dtype == FLOAT64 or not dtypes.is_float(pvals.dtype) else _rounding(pvals.dtype)
    )
    rest = 1 - p[..., :-1].sum(-1, keepdims=True)
    is_valid = ((p >= 0) & (p <= 1)).all(-1, keepdims=True) & (rest >= -tolerance)
    # A last chance that is right but for rounding stays, so that 0 is never drawn.
    last = np.where(abs(rest - p[..., -1:]) <= tolerance, p[..., -1:], np.maximum(rest, 0))
    return marked(np.concatenate([p[..., :-1], last], -1), is_valid), is_valid


def _rounding(dtype: DType) -> float:
    """How far from 1 the sum of probabilities may be that were worked out in a narrow type."""
    return min(slack(dtype), 16 * float(ml_dtypes.finfo(dtype).eps))


_device_weights = Fused(lambda pvals: _weights(pvals)[0])


def multinomial(state: Array, n: Any, pvals: Any, size: Any) -> Array:
    n, pvals = whole(n, "n"), _vectors(real(pvals), "pvals")
    shape = draw_shape(size, pvals.shape[:-1], *shapes_of(n))
    if not pvals.shape[-1]:
        raise ValueError("pvals must not be empty")
    if not isinstance(n, Array) and np.any(n < 0):
        raise ValueError(f"multinomial needs n >= 0, and has n = {n}")
    if not isinstance(pvals, Array) and not _weights(pvals)[1].all():
        raise ValueError("pvals must be from 0 to 1, and all but the last must sum to at most 1")
    weights = _device_weights(uploaded(pvals))
    return _dealt(n, weights, shape, lambda size, *given: sample(state, laws.split, size, INT64, *given))


def _is_urn(colors: Any) -> Any:
    """This runs on the host too. The sum is in float64, so that it cannot wrap."""
    return (colors >= 0).all() & (colors.astype(FLOAT64).sum() < 10**9)


_checked_colors = Fused(lambda colors: np.where(_is_urn(colors), colors.astype(INT64), -1))


def multivariate_hypergeometric(state: Array, colors: Any, nsample: Any, size: Any) -> Array:
    colors, nsample = _vectors(whole(colors, "colors"), "colors"), whole(nsample, "nsample")
    shape = draw_shape(size, *shapes_of(nsample))
    if colors.ndim != 1 or not (isinstance(colors, Array) or _is_urn(colors)):
        raise ValueError("colors must be a vector of counts that are not negative, and sum to under 10**9")
    most = 10**9 if isinstance(colors, Array) else colors.sum()
    if not isinstance(nsample, Array) and np.any((nsample < 0) | (nsample > most)):
        raise ValueError(f"nsample must be from 0 to the sum of colors, not {nsample}")

    def split(size: Shape, counts: Array, first: Array, second: Array) -> Array:
        return sample(state, laws.hypergeometric, size, INT64, first, second, counts)

    return _dealt(nsample, _checked_colors(uploaded(colors)), shape, split)


def _correlations(cov: Any) -> tuple[Any, Any]:
    """The matrix scaled to a diagonal of ones and zeros, and the scales. This runs on the host too."""
    cov = cov.astype(FLOAT64)
    scales = np.where(cov.diagonal() > 0, np.sqrt(abs(cov.diagonal())), 1)
    return cov / scales / scales[:, None], scales


_device_correlations = Fused(_correlations)


@Fused
def _eliminated(rest: Any) -> tuple[Any, Any]:
    """One step of Cholesky's method, at the largest pivot: a row of the factor, and what is left."""
    pivot = rest.diagonal().max()
    root = np.sqrt(pivot)
    row: Any = take(rest, rest.diagonal().argmax(), 0, mode="clip")
    # No entry exceeds the root but by rounding, which a tiny pivot would magnify.
    row = np.where(pivot > len(rest) * _EPSILON, np.clip(row / root, -root, root), 0)
    return row, rest - row[:, None] * row


@Fused
def _spread(z: Any, factor: Any, scales: Any, mean: Any, rest: Any, tolerance: float, dtype: DType) -> Any:
    return marked((z @ factor * scales + mean).astype(dtype), abs(rest).max() <= tolerance)


def multivariate_normal(
    state: Array, mean: Any, cov: Any, size: Any, check_valid: str, tol: float, dtype: Any
) -> Array:
    mean, cov, dtype = _vectors(real(mean), "mean"), _vectors(real(cov), "cov"), float_dtype(dtype)
    if mean.ndim != 1 or cov.shape != mean.shape * 2:
        raise ValueError(
            f"mean must be a vector and cov a matrix of its length, not {mean.shape} and {cov.shape}"
        )
    if check_valid not in ("warn", "raise", "ignore"):
        raise ValueError(f"check_valid must be 'warn', 'raise' or 'ignore', not {check_valid!r}")
    shape, tolerance = (*draw_shape(size), len(mean)), max(float(tol), slack(cov.dtype))
    if not len(mean):
        return empty(shape, dtype)
    if check_valid != "ignore" and not isinstance(cov, Array) and not _is_covariance(cov, tolerance):
        problem = "cov is not symmetric and positive semidefinite"
        if check_valid == "raise":
            raise ValueError(problem)
        ours = itertools.takewhile(lambda it: not is_user_file(it.filename), traceback.extract_stack()[::-1])
        warnings.warn(f"{problem}, so the draws are NaN", RuntimeWarning, stacklevel=len(list(ours)) + 1)
    mean, (rest, scales), rows = uploaded(mean), _device_correlations(uploaded(cov)), []
    for _ in range(len(mean)):
        row, rest = _eliminated(rest)
        rows.append(row)
    return _spread(normal(state, 0.0, 1.0, shape, FLOAT64), stack(rows), scales, mean, rest, tolerance, dtype)


def _is_covariance(cov: np.ndarray, tolerance: float) -> bool:
    """Whether a matrix on the host is one. It may be wrong by the tolerance."""
    with np.errstate(all="ignore"):
        scaled = _correlations(cov)[0]
        return bool(abs(scaled - scaled.T).max() <= tolerance and np.linalg.eigvalsh(scaled)[0] >= -tolerance)

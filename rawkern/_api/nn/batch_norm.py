"""Batch normalisation, composed of reductions and maps."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rawkern._api.operands import as_operand, as_target, check_writeable
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import compute_dtype, is_float
from rawkern._dispatch import call, device_of
from rawkern._graph.trace import has_own_rule
from rawkern._ops.norm import BATCH_MOMENTS
from rawkern.typing import DeviceArray


@Fused
def _blended(running: Any, batch: Any, kept: float, gain: float) -> Any:
    return kept * running.astype(compute_dtype(running.dtype)) + gain * batch


def by_channel(vector: Any, x: Any) -> Any:
    return vector.astype(compute_dtype(x.dtype)).reshape(len(vector), *[1] * (x.ndim - 2))


@Fused
def _scaled(x: Any, mean: Any, scale: Any, weight: Any, bias: Any) -> Any:
    scale = by_channel(scale, x) if weight is None else by_channel(scale, x) * by_channel(weight, x)
    y = (x - by_channel(mean, x)) * scale
    return (y if bias is None else y + by_channel(bias, x)).astype(x.dtype)


@Fused
def _by_running_moments(x: Any, mean: Any, variance: Any, weight: Any, bias: Any, eps: float) -> Any:
    return _scaled(x, mean, 1 / np.sqrt(variance.astype(compute_dtype(x.dtype)) + eps), weight, bias)


@has_own_rule
def by_own_moments(x: Any, mean: Any, scale: Any, weight: Any, bias: Any, eps: float) -> Any:
    """The mean and the scale are constants to a tape. The rule knows that they come of `x` and `eps`."""
    return _scaled(x, mean, scale, weight, bias)


def batch_norm(
    x: DeviceArray,
    running_mean: DeviceArray | None,
    running_var: DeviceArray | None,
    weight: DeviceArray | None = None,
    bias: DeviceArray | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-05,
) -> Array:
    """Compute `(x - mean) / sqrt(variance + eps) * weight + bias` for each channel, as PyTorch does.

    Args:
        x: floats of shape (N, C, ...), whose dtype and layout the result has. Halves are computed in float32.
        running_mean, running_var: the statistics, with one value for each channel. Training may do without.
        weight, bias: likewise, or None to leave one out.
        training: use the batch's own statistics, and move the running ones towards them, in place.
        momentum: the share of the way that they move. `running_var` follows the unbiased variance.
        eps: it keeps the divisor from 0.

    Example:
        >>> x, mean, variance = rk.asarray([[1.0], [3.0]]), rk.zeros(1), rk.ones(1)
        >>> rk.nn.batch_norm(x, mean, variance, training=True, momentum=0.5, eps=0).tolist()
        [[-1.0], [1.0]]
        >>> mean, variance
        (Array([1.]), Array([1.5]))
    """
    x, take = as_operand(x), as_target if training else as_operand
    running = [take(it) for it in (running_mean, running_var) if it is not None]
    weight, bias = (None if it is None else as_operand(it) for it in (weight, bias))
    if len(running) == 1 or not (running or training):
        raise ValueError("batch_norm takes both running_mean and running_var or, in training, neither")
    _check(x, [*running, *(it for it in (weight, bias) if it is not None)], momentum, eps)
    if not training:
        return _by_running_moments(x, *running, weight, bias, float(eps))
    for it in running:
        check_writeable(it._spec)
    if not x.size:
        return x.copy("K")
    count = x.size // x.shape[1]
    if count == 1:
        raise ValueError(f"batch_norm needs more than one value in a channel to train, not shape {x.shape}")
    mean, variance, scale = call(BATCH_MOMENTS, (x,), float(eps))
    for target, batch, unbias in zip(running, (mean, variance), (1, count / (count - 1)), strict=False):
        _blended(target, batch, 1 - float(momentum), float(momentum) * unbias, out=target)
    return by_own_moments(x, mean, scale, weight, bias, float(eps))


def _check(x: Array, vectors: list[Array], momentum: float, eps: float) -> None:
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be a finite number that is not negative, not {eps}")
    if not 0 <= momentum <= 1:
        raise ValueError(f"momentum must be from 0 to 1, not {momentum}")
    if x.ndim < 2:
        raise ValueError(f"batch_norm takes an array of shape (N, C, ...), not {x.shape}")
    device_of([it._spec for it in (x, *vectors)])
    for it in (x, *vectors):
        if not is_float(it.dtype):
            raise TypeError(f"batch_norm takes real floats, not {it.dtype}")
    for it in vectors:
        if it.shape != x.shape[1:2]:
            raise ValueError(f"batch_norm: {x.shape[1]} channels take vectors of that length, not {it.shape}")

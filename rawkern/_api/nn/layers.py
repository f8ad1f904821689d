"""The norms, losses, dropout and rotary embedding of `rk.nn`."""

from __future__ import annotations

import math
import operator
from typing import Any

from rawkern._api.nn.attention import check_dropout
from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array
from rawkern._core.dtypes import compute_dtype
from rawkern._core.spec import as_axes
from rawkern._dispatch import call
from rawkern._ops.elementwise import DROPOUT, ROPE
from rawkern._ops.norm import CROSS_ENTROPY, LOGSUMEXP, NORM
from rawkern._scalar.graph import to_word
from rawkern.typing import Axes, DeviceArray, DeviceInteger


def _norm(x: Any, centred: bool, eps: float, out: Any, **parameters: Any) -> Array:
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be a finite number that is not negative, not {eps}")
    given = {name: as_operand(array) for name, array in parameters.items() if array is not None}
    return call(NORM, [as_operand(x), *given.values()], tuple(given), centred, float(eps), out=as_out(out))


def layer_norm(
    x: DeviceArray,
    weight: DeviceArray | None = None,
    bias: DeviceArray | None = None,
    *,
    eps: float = 1e-05,
    out: DeviceArray | None = None,
) -> Array:
    """Compute `(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis.

    Args:
        x: the array, whose dtype the result has.
        weight, bias: vectors as long as that axis, or None to leave one out.
        eps: it keeps the divisor from 0.
        out: an array to store the result in.

    Example:
        >>> rk.nn.layer_norm(rk.asarray([[1.0, 3.0]]), eps=0.0)
        Array([[-1.,  1.]])
    """
    return _norm(x, True, eps, out, weight=weight, bias=bias)


def rms_norm(
    x: DeviceArray, weight: DeviceArray | None = None, *, eps: float = 1e-06, out: DeviceArray | None = None
) -> Array:
    """Compute `x / sqrt(mean(x ** 2) + eps) * weight` along the last axis.

    Args:
        x: the array, whose dtype the result has.
        weight: a vector as long as that axis, or None to leave it out.
        eps: it keeps the divisor from 0.
        out: an array to store the result in.
    """
    return _norm(x, False, eps, out, weight=weight)


def logsumexp(x: DeviceArray, axis: Axes = -1, keepdims: bool = False) -> Array:
    """Compute `log(sum(exp(x)))`, without overflow. A row of nothing but -inf gives -inf.

    Args:
        x: the array.
        axis: one axis, several, or None for all.
        keepdims: keep the reduced axes, with extent 1.
    """
    x = as_operand(x)
    return call(LOGSUMEXP, (x,), as_axes(axis, x.ndim), bool(keepdims))


def cross_entropy(logits: DeviceArray, labels: DeviceArray, *, ignore_index: int = -100) -> Array:
    """Compute `-log_softmax(logits)[label]` for each row, in float32 or wider.

    Unlike PyTorch, it takes no mean.

    Args:
        logits: the scores, (..., classes).
        labels: an integer for each row. One that is no class gives NaN, and reads nothing.
        ignore_index: a row with this label gives 0.
    """
    if not -(2**63) <= operator.index(ignore_index) < 2**63:
        raise OverflowError(f"ignore_index must fit int64, and is {ignore_index}")
    return call(CROSS_ENTROPY, (as_operand(logits), as_operand(labels)), operator.index(ignore_index))


def dropout(x: DeviceArray, p: float, *, seed: DeviceInteger | None) -> Array:
    """Zero elements at random, and divide the others by 1 - p.

    Args:
        x: the array.
        p: each element's chance of being zeroed, from 0 up to but not including 1.
        seed: an integer, or a device array of one. Only it and an element's place in C order decide.
    """
    x, (p, seed) = as_operand(x), check_dropout(p, seed)
    scale = to_word(1 / (1 - p), compute_dtype(x.dtype))
    words = [min(round(p * 2**32), 2**32 - 1), scale, seed if isinstance(seed, int) else 0]
    return call(DROPOUT, (x,) if isinstance(seed, int) else (x, seed), words=words)


def rope(
    x: DeviceArray,
    cos: DeviceArray,
    sin: DeviceArray,
    *,
    interleaved: bool = False,
    out: DeviceArray | None = None,
) -> Array:
    """Apply the rotary position embedding, which turns pairs of elements along the last axis.

    Args:
        x: the array, (..., sequence, size), whose dtype the result has.
        cos, sin: of each pair's angle. They broadcast to (..., sequence, size / 2).
        interleaved: pair each element with its neighbour, instead of i with i + size / 2.
        out: an array to store the result in.
    """
    return call(ROPE, [as_operand(array) for array in (x, cos, sin)], bool(interleaved), out=as_out(out))

"""The norms, losses, dropout and rotary embedding of `rk.nn`."""

import math
import operator
from typing import Any

from rawkern._api.nn.attention import check_dropout
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core.dtypes import compute_dtype
from rawkern._core.spec import as_axes
from rawkern._dispatch import call
from rawkern._ops.elementwise import DROPOUT, ROPE
from rawkern._ops.norm import CROSS_ENTROPY, LOGSUMEXP, NORM
from rawkern._scalar.graph import to_word


def _norm(x: Any, centred: bool, eps: float, **parameters: Any) -> Array:
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be a finite number that is not negative, not {eps}")
    given = {name: as_operand(array) for name, array in parameters.items() if array is not None}
    return call(NORM, [as_operand(x), *given.values()], tuple(given), centred, float(eps))


def layer_norm(x: Any, weight: Any = None, bias: Any = None, *, eps: float = 1e-5) -> Array:
    """(x - mean) / sqrt(variance + eps) * weight + bias, along the last axis, in the dtype of `x`."""
    return _norm(x, True, eps, weight=weight, bias=bias)


def rms_norm(x: Any, weight: Any = None, *, eps: float = 1e-6) -> Array:
    """x / sqrt(mean(x ** 2) + eps) * weight, along the last axis, in the dtype of `x`."""
    return _norm(x, False, eps, weight=weight)


def logsumexp(x: Any, axis: Any = -1, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) over one axis, several or all, without overflow. Nothing but -inf gives -inf."""
    x = as_operand(x)
    return call(LOGSUMEXP, (x,), as_axes(axis, x.ndim), bool(keepdims))


def cross_entropy(logits: Any, labels: Any, *, ignore_index: int = -100) -> Array:
    """-log_softmax(logits)[label] for each row of classes, in float32 or wider.

    A row labelled `ignore_index` gives 0. Any other label that is no class gives NaN, and reads nothing.
    """
    if not -(2**63) <= operator.index(ignore_index) < 2**63:
        raise OverflowError(f"ignore_index must fit int64, and is {ignore_index}")
    return call(CROSS_ENTROPY, (as_operand(logits), as_operand(labels)), operator.index(ignore_index))


def dropout(x: Any, p: float, *, seed: Any) -> Array:
    """Zero each element with probability `p`, and divide the others by 1 - p.

    Which ones go depends only on their place in C order and on `seed`, an integer or a device array of one.
    """
    x, (p, seed) = as_operand(x), check_dropout(p, seed)
    scale = to_word(1 / (1 - p), compute_dtype(x.dtype))
    words = [min(round(p * 2**32), 2**32 - 1), scale, seed if isinstance(seed, int) else 0]
    return call(DROPOUT, (x,) if isinstance(seed, int) else (x, seed), words=words)


def rope(x: Any, cos: Any, sin: Any, *, interleaved: bool = False) -> Array:
    """Turn pairs along the last axis. `cos` and `sin` broadcast to (..., sequence, size / 2).

    Element i pairs with i + size / 2 or, if `interleaved`, with its neighbour. The dtype is that of `x`.
    """
    return call(ROPE, [as_operand(array) for array in (x, cos, sin)], bool(interleaved))

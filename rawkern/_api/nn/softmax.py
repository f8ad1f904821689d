"""Softmax and its logarithm."""

from typing import Any

from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array
from rawkern._core.spec import as_axis
from rawkern._dispatch import call
from rawkern._ops.norm import SOFTMAX


def _softmax(x: Any, axis: int, log: bool, out: Any) -> Array:
    logits = as_operand(x)
    return call(SOFTMAX, (logits,), as_axis(axis, max(logits.ndim, 1)), log, out=as_out(out))


def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Array:
    """`exp(x) / exp(x).sum(axis)`, for logits of any size. Integers are promoted as by `exp`.

    A logit of -inf gives 0. A row that holds NaN or +inf, or nothing but -inf, gives NaN throughout.
    """
    return _softmax(x, axis, False, out)


def log_softmax(x: Any, axis: int = -1, *, out: Any = None) -> Array:
    """`log(softmax(x, axis))`, which stays finite where the softmax itself underflows."""
    return _softmax(x, axis, True, out)

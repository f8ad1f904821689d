"""Softmax and its logarithm."""

from __future__ import annotations

from typing import Any

from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array
from rawkern._core.spec import as_axis
from rawkern._dispatch import call
from rawkern._ops.norm import SOFTMAX
from rawkern.typing import DeviceArray


def _softmax(x: Any, axis: int, log: bool, out: Any) -> Array:
    logits = as_operand(x)
    return call(SOFTMAX, (logits,), as_axis(axis, max(logits.ndim, 1)), log, out=as_out(out))


def softmax(x: DeviceArray, axis: int = -1, *, out: DeviceArray | None = None) -> Array:
    """Compute `exp(x) / exp(x).sum(axis)`, without overflow.

    A logit of -inf gives 0. A row that holds NaN or +inf, or nothing but -inf, gives NaN throughout.

    Args:
        x: the logits. Integers are promoted as by `exp`.
        axis: the axis of the classes.
        out: an array to store the result in.

    Example:
        >>> rk.nn.softmax(rk.asarray([1000.0, 1000.0, -rk.inf]))
        Array([0.5, 0.5, 0. ])
    """
    return _softmax(x, axis, False, out)


def log_softmax(x: DeviceArray, axis: int = -1, *, out: DeviceArray | None = None) -> Array:
    """Compute `log(softmax(x, axis))`, which stays finite where the softmax itself underflows.

    Args:
        x: the logits. Integers are promoted as by `exp`.
        axis: the axis of the classes.
        out: an array to store the result in.
    """
    return _softmax(x, axis, True, out)

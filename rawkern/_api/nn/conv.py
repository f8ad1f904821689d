"""Convolution and pooling."""

import operator
from collections.abc import Callable
from typing import Any

from rawkern._api.operands import as_operand
from rawkern._api.transforms.activations import as_activation
from rawkern._array import Array
from rawkern._core.spec import Shape, as_integers
from rawkern._dispatch import call
from rawkern._ops.conv import AVG_POOL, BIASED_CONV, CONV, MAX_POOL
from rawkern._ops.op import Op
from rawkern._plan.conv.plan import Settings


def _pair(name: str, value: Any) -> Shape:
    """A setting for the height and for the width."""
    if type(value) is int:
        return value, value
    try:
        values = as_integers(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer or a pair of integers, not {value!r}") from None
    if len(values) not in (1, 2):
        raise ValueError(f"{name} must be an integer or a pair of integers, not {value!r}")
    return values[0], values[-1]


def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    activation: str | Callable[[Any], Any] | None = None,
) -> Array:
    """`activation(conv(x, w) + bias)` for images (N, C, H, W) and filters (O, C / groups, H, W).

    As in PyTorch, the filters are not flipped and the padding is zeros. `stride`, `padding` and `dilation`
    are each an integer or a (height, width) pair, and `activation` is as for `linear`. Channels-last
    memory is fastest, and the result has the layout of `x`. float32 follows the `precision` option.
    """
    if not hasattr(groups, "__index__"):
        raise TypeError(f"groups must be an integer, not {groups!r}")
    pairs = _pair("stride", stride), _pair("padding", padding), _pair("dilation", dilation)
    operands = [as_operand(x), as_operand(w), *([] if bias is None else [as_operand(bias)])]
    settings = Settings(*pairs, operator.index(groups), as_activation(activation, *operands))
    return call(CONV if bias is None else BIASED_CONV, operands, settings)


def _pool(op: Op, x: Any, size: Any, stride: Any, padding: Any) -> Array:
    size = _pair("size", size)
    stride = size if stride is None else _pair("stride", stride)
    return call(op, (as_operand(x),), size, stride, _pair("padding", padding))


def max_pool2d(x: Any, size: Any, *, stride: Any = None, padding: Any = 0) -> Array:
    """The largest value in each window of images (N, C, H, W), or NaN if it has one. Padding never wins.

    The stride defaults to the size, and the padding is at most half of it.
    """
    return _pool(MAX_POOL, x, size, stride, padding)


def avg_pool2d(x: Any, size: Any, *, stride: Any = None, padding: Any = 0) -> Array:
    """The mean of each window of images (N, C, H, W), in which the padding counts as zeros.

    The stride defaults to the size, and the padding is at most half of it. Integers give float64.
    """
    return _pool(AVG_POOL, x, size, stride, padding)

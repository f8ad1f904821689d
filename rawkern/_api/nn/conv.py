"""Convolution and pooling."""

from __future__ import annotations

import operator
from typing import Any

from rawkern._api.operands import as_operand
from rawkern._api.transforms.activations import as_activation
from rawkern._array import Array
from rawkern._core.spec import Shape, as_integers
from rawkern._dispatch import call
from rawkern._ops.conv import AVG_POOL, BIASED_CONV, CONV, MAX_POOL
from rawkern._ops.op import Op
from rawkern._plan.conv.plan import Settings
from rawkern.typing import Activation, DeviceArray, Integers


def as_pair(name: str, value: Any) -> Shape:
    """Read one integer or two as a (height, width) pair."""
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
    x: DeviceArray,
    w: DeviceArray,
    bias: DeviceArray | None = None,
    *,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    groups: int = 1,
    activation: Activation | None = None,
) -> Array:
    """Compute `activation(conv(x, w) + bias)`. As in PyTorch, the filters are not flipped.

    Channels-last memory is fastest, and the result has the layout of `x`. float32 follows the `precision`
    option.

    Args:
        x: the images, (N, C, H, W).
        w: the filters, (O, C / groups, H, W).
        bias: one value for each filter.
        stride, padding, dilation: each an integer or a (height, width) pair. The padding is zeros.
        groups: the channels and the filters are split into this many independent sets.
        activation: as for `linear`.

    Example:
        >>> rk.nn.conv2d(rk.ones((1, 1, 3, 3)), rk.ones((1, 1, 2, 2))).tolist()
        [[[[4.0, 4.0], [4.0, 4.0]]]]
    """
    if not hasattr(groups, "__index__"):
        raise TypeError(f"groups must be an integer, not {groups!r}")
    pairs = as_pair("stride", stride), as_pair("padding", padding), as_pair("dilation", dilation)
    operands = [as_operand(x), as_operand(w), *([] if bias is None else [as_operand(bias)])]
    settings = Settings(*pairs, operator.index(groups), as_activation(activation, *operands))
    return call(CONV if bias is None else BIASED_CONV, operands, settings)


def _pool(op: Op, x: Any, size: Any, stride: Any, padding: Any) -> Array:
    size = as_pair("size", size)
    stride = size if stride is None else as_pair("stride", stride)
    return call(op, (as_operand(x),), size, stride, as_pair("padding", padding))


def max_pool2d(
    x: DeviceArray, size: Integers, *, stride: Integers | None = None, padding: Integers = 0
) -> Array:
    """Find the largest value in each window, or NaN if it has one. Padding never wins.

    Args:
        x: the images, (N, C, H, W).
        size: the window, as an integer or a (height, width) pair.
        stride: likewise, and by default the size.
        padding: likewise, and at most half the size.
    """
    return _pool(MAX_POOL, x, size, stride, padding)


def avg_pool2d(
    x: DeviceArray, size: Integers, *, stride: Integers | None = None, padding: Integers = 0
) -> Array:
    """Average each window, in which the padding counts as zeros. Integers give float64.

    Args:
        x: the images, (N, C, H, W).
        size: the window, as an integer or a (height, width) pair.
        stride: likewise, and by default the size.
        padding: likewise, and at most half the size.
    """
    return _pool(AVG_POOL, x, size, stride, padding)

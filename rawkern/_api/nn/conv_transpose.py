"""Transposed convolution."""

from __future__ import annotations

import operator

from rawkern._api.nn.conv import as_pair
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import Shape
from rawkern._dispatch import call
from rawkern._ops.conv import CONV_TRANSPOSE
from rawkern._plan.conv.plan import Settings
from rawkern.typing import DeviceArray, Integers


def conv_transpose2d(
    x: DeviceArray,
    w: DeviceArray,
    bias: DeviceArray | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    output_padding: Integers = 0,
    groups: int = 1,
    dilation: Integers = 1,
) -> Array:
    """Spread each pixel over a window: the gradient of `conv2d` with respect to its images, plus a bias.

    Along each axis there are `(pixels - 1) * stride - 2 * padding + (taps - 1) * dilation + output_padding +
    1` results, as in PyTorch. They have the layout of `x`.

    Args:
        x: the images, (N, C, H, W).
        w: the filters, (C, O / groups, H, W).
        bias: one value for each of the O channels of the result.
        stride, padding, dilation: those of the `conv2d`, each an integer or a (height, width) pair.
        output_padding: more results at the bottom and the right. It is less than the stride or the dilation.
        groups: the channels of `x` and of the result are split into this many independent sets.

    Example:
        >>> rk.nn.conv_transpose2d(rk.asarray([[[[1.0, 10.0]]]]), rk.ones((1, 1, 1, 3)), stride=2).tolist()
        [[[[1.0, 1.0, 11.0, 10.0, 10.0]]]]
    """
    if not hasattr(groups, "__index__"):
        raise TypeError(f"groups must be an integer, not {groups!r}")
    x, w, groups = as_operand(x), as_operand(w), operator.index(groups)
    bias = None if bias is None else as_operand(bias)
    settings = as_pair("stride", stride), as_pair("padding", padding), as_pair("dilation", dilation)
    _check_operands(x, w, bias, groups)
    size = _result_size(x.shape[2:], w.shape[2:], *settings, as_pair("output_padding", output_padding))
    operands = [x, w] if bias is None else [x, w, bias]
    return call(CONV_TRANSPOSE, operands, Settings(*settings, groups, None), size)


def _check_operands(x: Array, w: Array, bias: Array | None, groups: int) -> None:
    dtypes.refuse_complex("conv_transpose2d", [it.dtype for it in (x, w, bias) if it is not None])
    if x.ndim != 4 or 0 in x.shape[2:]:
        raise ValueError(f"conv_transpose2d takes images of shape (N, C, H, W) with pixels, not {x.shape}")
    if w.ndim != 4 or w.shape[0] != x.shape[1] or 0 in w.shape[2:]:
        raise ValueError(
            f"conv_transpose2d: images of shape {x.shape} take filters of shape "
            f"({x.shape[1]}, O / groups, H, W) with taps, not {w.shape}"
        )
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(
            f"conv_transpose2d: groups must be positive and divide the {x.shape[1]} channels, not {groups}"
        )
    if bias is not None and bias.shape != (groups * w.shape[1],):
        raise ValueError(
            f"conv_transpose2d: filters of shape {w.shape} with groups={groups} take a bias of shape "
            f"({groups * w.shape[1]},), not {bias.shape}"
        )


def _result_size(
    pixels: Shape, taps: Shape, stride: Shape, padding: Shape, dilation: Shape, extra: Shape
) -> Shape:
    for name, pair, least in (("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)):
        if min(pair) < least:
            raise ValueError(f"conv_transpose2d: the {name} must be at least {least}, not {pair}")
    if not all(0 <= extra[at] < max(stride[at], dilation[at]) for at in range(2)):
        raise ValueError(
            f"conv_transpose2d: output_padding must be at least 0, and less than the stride {stride} "
            f"or the dilation {dilation}, not {extra}"
        )
    size = tuple(
        (pixels[at] - 1) * stride[at] - 2 * padding[at] + (taps[at] - 1) * dilation[at] + extra[at] + 1
        for at in range(2)
    )
    if min(size) < 1:
        raise ValueError(f"conv_transpose2d: a padding of {padding} leaves no result of images of {pixels}")
    return size

"""Transposed convolution, as one dense convolution for each phase of the stride.

Along an axis, tap k carries pixel i to result `i * stride - padding + k * dilation`. So the results that are
equal modulo the stride, a phase, hear from the same taps, and are an ordinary convolution of the images with
those taps reversed. No multiply is spent on zeros between the pixels.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from rawkern._api.nn.conv import as_pair, conv2d
from rawkern._api.numpy.creation import empty_like
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import Shape
from rawkern.typing import DeviceArray, Integers


class _Phase(NamedTuple):
    """Along one axis, the convolution that gives every `stride`-th result."""

    results: slice
    taps: slice
    dilation: int
    padding: int
    kept: slice  # of the convolution's results: it pads both ends alike, so there may be some to spare


def _phases(
    pixels: int, taps: int, results: int, stride: int, padding: int, dilation: int
) -> Iterator[_Phase]:
    """Those that have a tap and a result."""
    common = math.gcd(stride, dilation)
    period, spacing = stride // common, dilation // common  # between a phase's taps, and their pixels
    for last in range(max(taps - period, 0), taps):
        shift, phase = divmod(last * dilation - padding, stride)  # result j starts from pixel j - shift
        if count := len(range(phase, results, stride)):
            pad = max(shift, count - shift + last // period * spacing - pixels, 0)
            kept = slice(pad - shift, pad - shift + count)
            yield _Phase(slice(phase, None, stride), slice(last, None, -period), spacing, pad, kept)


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
    shape = (x.shape[0], groups * w.shape[1], *size)
    phases = list(itertools.product(*map(_phases, x.shape[2:], w.shape[2:], size, *settings)))
    by_group = w.reshape(groups, w.shape[0] // groups, *w.shape[1:]).swapaxes(1, 2)
    filters = by_group.reshape(shape[1], *by_group.shape[2:])

    def convolved(down: _Phase, across: _Phase) -> Array:
        taps = filters[:, :, down.taps, across.taps]
        pads, spacings = (down.padding, across.padding), (down.dilation, across.dilation)
        return conv2d(x, taps, bias, padding=pads, dilation=spacings, groups=groups)

    dtype = dtypes.result_type(x.dtype, w.dtype)
    dtype = dtype if bias is None else dtypes.result_type(dtype, bias.dtype)
    is_covered = len(phases) == math.prod(map(min, settings[0], size))
    if is_covered and len(phases) == 1:
        down, across = phases[0]
        whole = convolved(down, across)
        return whole if whole.shape == shape else whole[:, :, down.kept, across.kept].copy("K")
    y = empty_like(x, dtype, shape=shape)
    if not is_covered:
        y[...] = 0 if bias is None else bias[:, None, None]
    for down, across in phases:
        y[:, :, down.results, across.results] = convolved(down, across)[:, :, down.kept, across.kept]
    return y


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

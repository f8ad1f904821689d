"""The gradients of convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

from rawkern._api.gradients.products import activated
from rawkern._api.gradients.rules import (
    SECOND_RESULT,
    Step,
    apply,
    expansion,
    later_operands,
    rule,
    spec_of,
    the_other_factor,
    wide,
)
from rawkern._api.nn.conv import conv2d
from rawkern._api.numpy.creation import arange
from rawkern._api.numpy.gathers import take_along_axis
from rawkern._api.numpy.rearranging import pad
from rawkern._api.numpy.shapes import sliding_window_view
from rawkern._core.dtypes import HALVES, INT64
from rawkern._core.spec import ArraySpec, Shape
from rawkern._dispatch import device_of
from rawkern._ops import conv
from rawkern._plan.conv.plan import Settings
from rawkern._plan.conv.weights import suits_weight_gradient

FILLING_RESULTS = 2**21  # of a convolution: so many give every SM a tile or two


@expansion(conv.CONV, conv.BIASED_CONV)
def _conv_with_epilogue(x: Any, w: Any, *rest: Any) -> Any:
    *bias, settings = rest
    if not bias and settings.activation is None:
        return NotImplemented
    y = apply(conv.CONV, (x, w), settings._replace(activation=None))
    if bias and bias[0].shape != y.shape[1:2]:
        raise ValueError(f"a bias of shape {bias[0].shape} does not fit {y.shape[1]} filters")
    return activated(y + bias[0][:, None, None] if bias else y, settings.activation)


@expansion(conv.CONV_TRANSPOSE)
def _conv_transpose_with_bias(x: Any, w: Any, *rest: Any) -> Any:
    *bias, settings, size = rest
    return (
        apply(conv.CONV_TRANSPOSE, (x, w), settings, size) + bias[0][:, None, None]
        if bias
        else NotImplemented
    )


@rule(conv.CONV, reads=the_other_factor)
def _conv(step: Step, g: Any) -> list[Any]:
    (x, w), settings = step.operands, step.settings[0]
    return [
        _by_images(g, w, x.shape[2:], settings) if step.wanted[0] else None,
        _by_filters(x, g, spec_of(w), settings) if step.wanted[1] else None,
    ]


@rule(conv.CONV_TRANSPOSE, reads=the_other_factor)
def _conv_transpose(step: Step, g: Any) -> list[Any]:
    """An output padding of a stride or more gives the convolution of `g` results that no pixel had."""
    (x, w), settings, found = step.operands, step.settings[0], list[Any]((None, None))
    if step.wanted[0]:
        found[0] = apply(conv.CONV, (g, w), settings)[..., : x.shape[2], : x.shape[3]]
    if step.wanted[1]:
        sides = zip(x.shape[2:], g.shape[2:], w.shape[2:], *settings[:3], strict=True)
        spare = [(0, (n + 2 * p - d * (k - 1) - 1) // s + 1 - had) for had, n, k, s, p, d in sides]
        x = pad(x, [(0, 0), (0, 0), *spare]) if any(map(any, spare)) else x
        found[1] = _by_filters(g, x, spec_of(w), settings)
    return found


def _is_plain_product(taps: Shape, settings: Settings) -> bool:
    return (*taps, *settings.stride, *settings.padding, settings.groups) == (1, 1, 1, 1, 0, 0, 1)


def _by_images(g: Any, w: Any, size: Shape, settings: Settings) -> Any:
    """A product reads the filters as they lie, where a convolution needs a copy that is transposed."""
    pixels = g.transpose(0, 2, 3, 1)
    if _is_plain_product(w.shape[2:], settings) and pixels._spec.contiguous:
        return (pixels @ w[..., 0, 0]).transpose(0, 3, 1, 2)
    return apply(conv.CONV_TRANSPOSE, (g, w), settings, size)


def _by_filters(x: Any, g: Any, w: ArraySpec, settings: Settings) -> Any:
    """The gradient of the filters `w`, from the images and the gradient of the results."""
    device = device_of([x._spec]).info
    suits = g.dtype == x.dtype and suits_weight_gradient(device, x._spec, w, settings)
    if suits and not _is_plain_product(w.shape[2:], settings):
        return apply(conv.WEIGHT_GRADIENT, (x, g), w.shape[2:], settings)
    return _composed_by_filters(x, g, w.shape[2:], settings)


@expansion(conv.WEIGHT_GRADIENT)
def _composed_by_filters(x: Any, g: Any, taps: Shape, settings: Settings) -> Any:
    stride, padding, dilation, groups, _ = settings
    if (*taps, *padding, groups) == (1, 1, 0, 0, 1):  # a product over the pixels
        pixels = (it.transpose(0, 2, 3, 1) for it in (g, x[..., :: stride[0], :: stride[1]]))
        by_filter, by_channel = (it.reshape(math.prod(it.shape[:3]), it.shape[3]) for it in pixels)
        return (by_filter.T @ by_channel)[..., None, None]
    if x.shape[1] == groups > 1:
        return _by_depthwise_filters(x, g, taps, settings)

    # A convolution too, in which the batch and the channels change places. It has few results, so shares of
    # the batch become groups of their own, but for halves, whose partial sums would be rounded.
    batch, channels, filters = x.shape[0], x.shape[1] // groups, g.shape[1] // groups
    most = min(batch, FILLING_RESULTS // max(g.shape[1] * channels * math.prod(taps), 1)) * (
        g.dtype not in HALVES
    )
    shares = max((it for it in range(1, most + 1) if batch % it == 0), default=1)
    images = x.reshape(batch, groups, channels, *x.shape[2:]).transpose(2, 1, 0, 3, 4)
    images = images.reshape(channels, groups * batch, *x.shape[2:])
    by_share = g.reshape(shares, batch // shares, groups, filters, *g.shape[2:]).transpose(2, 0, 3, 1, 4, 5)
    by_share = by_share.reshape(groups * shares * filters, batch // shares, *g.shape[2:])
    sums = conv2d(images, by_share, stride=dilation, padding=padding, dilation=stride, groups=groups * shares)
    sums = sums[..., : taps[0], : taps[1]].reshape(channels, groups, shares, filters, *taps)
    sums = sums.sum(2) if shares > 1 else sums
    return sums.reshape(channels, g.shape[1], *taps).swapaxes(0, 1)


def _by_depthwise_filters(x: Any, g: Any, taps: Shape, settings: Settings) -> Any:
    """A sum of products, as one channel would leave a convolution's tile nearly empty."""
    (down, across), padding, (rows, columns), groups, _ = settings
    padded = pad(x.transpose(0, 2, 3, 1), [(0, 0), *((it, it) for it in padding), (0, 0)])
    reaches = (taps[0] - 1) * rows + 1, (taps[1] - 1) * columns + 1
    windows = sliding_window_view(padded, reaches, (1, 2))[:, ::down, ::across, :, None, ::rows, ::columns]
    pixels = g.transpose(0, 2, 3, 1).reshape(*windows.shape[:4], g.shape[1] // groups, 1, 1)
    return (wide(windows) * wide(pixels)).sum((0, 1, 2)).reshape(g.shape[1], 1, *taps)


@expansion(conv.MAX_POOL)
def _with_winners(x: Any, *settings: Shape) -> Any:
    return apply(conv.POOL_ARGMAX, (x,), *settings)[0]


@rule(conv.POOL_ARGMAX, reads=[SECOND_RESULT])
def _max_pool(step: Step, gs: Sequence[Any]) -> list[Any]:
    return [apply(conv.POOL_SPREAD, (gs[0], step.result[1]), step.operands[0], *step.settings)]


@rule(conv.AVG_POOL)
def _avg_pool(step: Step, g: Any) -> list[Any]:
    return [apply(conv.POOL_SPREAD, (g,), step.operands[0], *step.settings)]


@rule(conv.POOL_SPREAD, reads=later_operands)
def _pool_spread(step: Step, g: Any) -> list[Any]:
    """The pool again, with the same winners."""
    _, size, stride, padding = step.settings
    if len(step.operands) == 1:
        return [apply(conv.AVG_POOL, (g,), size, stride, padding)]
    taps, (*others, height, width) = step.operands[1].astype(INT64), g.shape
    top, left = (arange(n) * s - p for n, s, p in zip(taps.shape[2:], stride, padding, strict=True))
    pixels = (top[:, None] + taps // size[1]) * width + left + taps % size[1]
    flat = pixels.reshape(*others, math.prod(taps.shape[2:]))
    return [take_along_axis(g.reshape(*others, height * width), flat, 2, mode="clip").reshape(taps.shape)]

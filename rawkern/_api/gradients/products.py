"""The gradients of matrix products, convolutions and pools."""

import itertools
import math
from typing import Any

import numpy as np

from rawkern._api.gradients.rules import RESULT, Step, apply, conj, expansion, rule, the_other_factor
from rawkern._api.nn.conv import conv2d
from rawkern._api.nn.conv_transpose import conv_transpose2d
from rawkern._api.numpy.convolution import correlate
from rawkern._api.numpy.creation import ones, zeros
from rawkern._api.numpy.linalg.matrices import adjoint
from rawkern._api.numpy.rearranging import pad
from rawkern._core.dtypes import compute_dtype
from rawkern._ops import conv, elementwise
from rawkern._ops.fft import OVERLAP_SAVE
from rawkern._ops.matmul import BIASED_MATMUL, COMPLEX_MATMUL, GRAM, MATMUL
from rawkern._scalar import functions

where: Any = np.where
_ACTIVATIONS = {
    it.formula: it for it in (elementwise.RELU, elementwise.GELU, elementwise.GELU_TANH, elementwise.SILU)
}


def _activated(x: Any, activation: Any) -> Any:
    """An epilogue as ops of its own, which the fuser puts back into the product."""
    if activation in _ACTIVATIONS:
        return apply(_ACTIVATIONS[activation], (x,))
    return x if activation is None else activation.function(x)


@expansion(MATMUL)
def _with_activation(a: Any, b: Any, activation: Any = None) -> Any:
    return NotImplemented if activation in (None, functions.widened) else _activated(a @ b, activation)


@expansion(BIASED_MATMUL)
def _with_bias(a: Any, b: Any, bias: Any, activation: Any) -> Any:
    product = a @ b
    return _activated(product + np.broadcast_to(bias, product.shape), activation)


@rule(MATMUL, COMPLEX_MATMUL, reads=the_other_factor)
def _matmul(step: Step, g: Any) -> list[Any]:
    (a, b), found = step.operands, list[Any]((None, None))
    is_row, is_column = a.ndim == 1, b.ndim == 1
    g = g[..., None] if is_column else g
    g = g[..., None, :] if is_row else g
    if step.wanted[0]:
        found[0] = g @ adjoint(b[:, None] if is_column else b)
    if step.wanted[1]:
        rows = a[None] if is_row else a
        if b.ndim <= 2 < rows.ndim:  # one product sums over the batch too
            rows, g = (it.reshape(math.prod(it.shape[:-1]), it.shape[-1]) for it in (rows, g))
        steps = getattr(b, "_spec", b).strides
        is_transposed = not is_column and abs(steps[-2]) < abs(steps[-1])  # then so is its gradient
        found[1] = ((g.mT @ conj(rows)).mT if is_transposed else adjoint(rows) @ g)[
            (..., 0) if is_column else ...
        ]
    return found


@rule(GRAM, reads=[0])
def _gram(step: Step, g: Any) -> list[Any]:
    return [(g + g.mT) @ step.operands[0]]


@rule(conv.FIR, OVERLAP_SAVE, reads=the_other_factor)
def _sliding_sums(step: Step, g: Any) -> list[Any]:
    (signal, taps), (like, odd, *_) = step.operands, step.settings
    g, padding, found = g[: like.size], like.size + taps.size - 1 - signal.size, list[Any]((None, None))
    before = (padding + (odd == "before")) // 2
    if step.wanted[0]:
        found[0] = correlate(pad(g, taps.size - 1), taps[::-1])[before:][: signal.size]
    if step.wanted[1]:
        found[1] = correlate(pad(signal, (before, padding - before)), g)
    return found


@expansion(conv.CONV, conv.BIASED_CONV)
def _conv_with_epilogue(x: Any, w: Any, *rest: Any) -> Any:
    *bias, settings = rest
    if not bias and settings.activation is None:
        return NotImplemented
    y = apply(conv.CONV, (x, w), settings._replace(activation=None))
    if bias and bias[0].shape != y.shape[1:2]:
        raise ValueError(f"a bias of shape {bias[0].shape} does not fit {y.shape[1]} filters")
    return _activated(y + bias[0][:, None, None] if bias else y, settings.activation)


@rule(conv.CONV, reads=the_other_factor)
def _conv(step: Step, g: Any) -> list[Any]:
    (x, w), (stride, padding, dilation, groups, _), found = (
        step.operands,
        step.settings[0],
        list[Any]((None, None)),
    )
    if step.wanted[0]:
        sides = zip(x.shape[2:], w.shape[2:], stride, padding, dilation, strict=True)
        unread = tuple((n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in sides)
        found[0] = conv_transpose2d(g, w, None, stride, padding, unread, groups, dilation)
    if step.wanted[1] and (*w.shape[2:], *padding, groups) == (1, 1, 0, 0, 1):  # a product over the pixels
        pixels = (it.transpose(0, 2, 3, 1) for it in (g, x[..., :: stride[0], :: stride[1]]))
        by_filter, by_channel = (it.reshape(math.prod(it.shape[:3]), it.shape[3]) for it in pixels)
        found[1] = (by_filter.T @ by_channel)[..., None, None]
    elif step.wanted[1]:  # a convolution too, in which the batch and the channels change places
        batch, channels = x.shape[0], w.shape[1]
        images = x.reshape(batch, groups, channels, *x.shape[2:]).transpose(2, 1, 0, 3, 4)
        images = images.reshape(channels, groups * batch, *x.shape[2:])
        sums = conv2d(
            images, g.swapaxes(0, 1), stride=dilation, padding=padding, dilation=stride, groups=groups
        )
        found[1] = sums.swapaxes(0, 1)[..., : w.shape[2], : w.shape[3]]
    return found


@rule(conv.MAX_POOL, reads=[0, RESULT])
@rule(conv.AVG_POOL)
def _pool(step: Step, g: Any) -> list[Any]:
    """Each place in the window adds its share to a strided part. The first maximum takes all."""
    x, (size, stride, padding) = step.operands[0], step.settings
    widths = [(0, 0), (0, 0), *((it, it) for it in padding)]
    total = zeros([n + 2 * it[0] for n, it in zip(x.shape, widths, strict=True)], compute_dtype(g.dtype))
    share, is_open = g.astype(total.dtype) / math.prod(size), True
    if step.op is conv.MAX_POOL:
        padded, is_inside = pad(x, widths), pad(ones((1, 1, *x.shape[2:]), bool), widths)
    for corner in itertools.product(*map(range, size)):
        part = (
            ...,
            *(
                slice(at, at + s * (n - 1) + 1, s)
                for at, s, n in zip(corner, stride, g.shape[2:], strict=True)
            ),
        )
        if step.op is conv.MAX_POOL:
            wins = is_open & is_inside[part] & ((padded[part] == step.result) | np.isnan(padded[part]))
            share, is_open = where(wins, g, 0), is_open & ~wins
        total[part] += share
    return [total[(..., *(slice(p, p + n) for p, n in zip(padding, x.shape[2:], strict=True)))]]

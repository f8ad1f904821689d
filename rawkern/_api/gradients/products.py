"""The gradients of matrix products and sliding sums."""

import math
from typing import Any

import numpy as np

from rawkern._api.gradients.rules import Step, apply, conj, expansion, rule, spec_of, the_other_factor
from rawkern._api.numpy.convolution import correlate
from rawkern._api.numpy.linalg.matrices import adjoint
from rawkern._api.numpy.rearranging import pad
from rawkern._ops import conv, elementwise
from rawkern._ops.fft import OVERLAP_SAVE
from rawkern._ops.matmul import BIASED_MATMUL, COMPLEX_MATMUL, GRAM, MATMUL
from rawkern._scalar import functions

where: Any = np.where
_ACTIVATIONS = {
    it.formula: it for it in (elementwise.RELU, elementwise.GELU, elementwise.GELU_TANH, elementwise.SILU)
}


def activated(x: Any, activation: Any) -> Any:
    """An epilogue as ops of its own, which the fuser puts back into the product."""
    if activation in _ACTIVATIONS:
        return apply(_ACTIVATIONS[activation], (x,))
    return x if activation is None else activation.function(x)


@expansion(MATMUL)
def _with_activation(a: Any, b: Any, activation: Any = None) -> Any:
    return NotImplemented if activation in (None, functions.widened) else activated(a @ b, activation)


@expansion(BIASED_MATMUL)
def _with_bias(a: Any, b: Any, bias: Any, activation: Any) -> Any:
    product = a @ b
    return activated(product + np.broadcast_to(bias, product.shape), activation)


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
        steps = spec_of(b).strides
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

"""Backward passes: rawkern's for any function, and those of the layers in float64 NumPy."""

import numpy as np

import rawkern as rk
from rawkern._compare.references.conv import windows


def pulled_back(function, g, *primals):
    """The gradients of all the primals, as one fused program."""
    return rk.fuse(lambda g, *given: rk.vjp(function, *given)[1](g))(g, *primals)


def norm(g, x, weight=1.0, axes=(-1,), centred=True, eps=1e-5):
    """The gradient of x, and the terms of the weight's."""
    x = x - centred * x.mean(axes, keepdims=True)
    scale = ((x * x).mean(axes, keepdims=True) + eps) ** -0.5
    u, n = g * weight, x * scale
    return (u - centred * u.mean(axes, keepdims=True) - n * (u * n).mean(axes, keepdims=True)) * scale, g * n


def cross_entropy(g, logits, labels):
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return (powers / powers.sum(-1, keepdims=True) - (np.arange(logits.shape[-1]) == labels[..., None])) * g[
        ..., None
    ]


def filters(g, x, taps, stride=1, padding=0, dilation=1):
    return np.tensordot(g, windows(x, taps, stride, padding, dilation), ((0, 2, 3), (0, 2, 3)))


def _spread(shares, x, *window):
    """Add each share, of a window and a tap, to its pixel. The padding's go nowhere."""
    pixels = windows(np.arange(1, x.size + 1).reshape(x.shape), *window)
    shares = np.broadcast_to(shares, pixels.shape)
    return np.bincount(pixels.ravel(), shares.ravel(), x.size + 1)[1:].reshape(x.shape)


def images(g, x, w, stride=1, padding=0, dilation=1, groups=1):
    pairs = zip(np.split(g, groups, 1), np.split(w, groups), strict=True)
    shares = np.concatenate([np.tensordot(a, b, (1, 0)) for a, b in pairs], 3)
    return _spread(np.moveaxis(shares, 3, 1), x, w.shape[2:], stride, padding, dilation)


def avg_pool(g, x, size, stride, padding):
    return _spread(g[..., None, None] / np.prod(np.broadcast_to(size, 2)), x, size, stride, padding)


def max_pool(g, x, size, stride, padding):
    seen = windows(np.maximum(x, -1e300), size, stride, padding, fill=-np.inf)
    taps = np.arange(seen[0, 0, 0, 0].size).reshape(seen.shape[4:])
    winners = seen.reshape(*g.shape, -1).argmax(-1)[..., None, None]
    return _spread(g[..., None, None] * (taps == winners), x, size, stride, padding)

"""Windows for spectral analysis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._api.numpy.creation import arange, ones
from rawkern._api.numpy.special import i0e
from rawkern._array import Array


def _window(M: int, shape: Callable[[Array], Any]) -> Array:
    """`shape` takes the places, from -1 to 1."""
    return ones(max(int(M), 0)) if M <= 1 else shape(arange(1 - M, M, 2.0) / (M - 1))


def bartlett(M: int) -> Array:
    """Make a triangular window of `M` points."""
    return _window(M, lambda t: 1 - abs(t))


def hanning(M: int) -> Array:
    """Make Hann's window of `M` points."""
    return _window(M, lambda t: 0.5 + 0.5 * np.cos(np.pi * t))


def hamming(M: int) -> Array:
    """Make Hamming's window of `M` points."""
    return _window(M, lambda t: 0.54 + 0.46 * np.cos(np.pi * t))


def blackman(M: int) -> Array:
    """Make Blackman's window of `M` points."""
    return _window(M, lambda t: 0.42 + 0.5 * np.cos(np.pi * t) + 0.08 * np.cos(2 * np.pi * t))


def kaiser(M: int, beta: float) -> Array:
    """Make Kaiser's window of `M` points, which is narrower for a larger `beta`."""
    peak = abs(float(beta))

    def shape(t: Any) -> Any:
        """i0(x) / i0(beta), by the scaled function so that neither overflows."""
        x = peak * np.sqrt((1 - t) * (1 + t))
        return i0e(x) / i0e(peak) * np.exp(x - peak)

    return _window(M, shape)

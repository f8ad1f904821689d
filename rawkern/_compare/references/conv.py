"""Convolution and pooling in plain NumPy, to check the kernels against."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(
    x: np.ndarray, size: Any, stride: Any, padding: Any, dilation: Any = 1, fill: Any = 0
) -> np.ndarray:
    """The axes are the image, the channel, the window's row and column, and the tap's row and column."""
    size, stride, padding, dilation = (np.broadcast_to(it, 2) for it in (size, stride, padding, dilation))
    padded = np.pad(x, [(0, 0), (0, 0), *((it, it) for it in padding)], constant_values=fill)
    view = sliding_window_view(padded, tuple((size - 1) * dilation + 1), (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(
    x: np.ndarray,
    w: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> np.ndarray:
    patches = np.split(windows(x, w.shape[2:], stride, padding, dilation), groups, 1)
    pairs = zip(patches, np.split(w, groups), strict=True)
    y = np.concatenate([np.tensordot(a, b, ((1, 4, 5), (1, 2, 3))) for a, b in pairs], -1)
    return (y if bias is None else y + bias).transpose(0, 3, 1, 2)


def max_pool2d(x: np.ndarray, size: Any, *, stride: Any = None, padding: Any = 0) -> np.ndarray:
    lowest = -np.inf if x.dtype.kind == "f" else x.min(initial=0)
    return windows(x, size, stride or size, padding, fill=lowest).max((4, 5))


def avg_pool2d(x: np.ndarray, size: Any, *, stride: Any = None, padding: Any = 0) -> np.ndarray:
    return windows(x, size, stride or size, padding).mean((4, 5))

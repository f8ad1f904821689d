"""Convolutions and pools."""

import itertools
import math

import rawkern as rk


class Windows:
    """Where a node's windows lie. Every list has an entry for each axis after the channels."""

    def __init__(
        self, x, kernel_shape, strides=None, dilations=None, pads=None, auto_pad="NOTSET", ceil_mode=0
    ):
        count = x.ndim - 2
        self.sizes, self.strides, self.dilations = (
            kernel_shape,
            strides or [1] * count,
            dilations or [1] * count,
        )
        self.spans = [(size - 1) * step + 1 for size, step in zip(self.sizes, self.dilations, strict=True)]
        self.pads, self.overhangs = [], []  # an overhang is what `ceil_mode` adds past the padding
        for at, (extent, span, stride) in enumerate(zip(x.shape[2:], self.spans, self.strides, strict=True)):
            before, after = pads[at::count] if pads else (0, 0)
            if auto_pad.startswith("SAME"):
                total = max((rk.cdiv(extent, stride) - 1) * stride + span - extent, 0)
                before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
                after = total - before
            room = before + extent + after - span
            overhang = -room % stride if ceil_mode else 0
            self.pads.append((before, after))
            self.overhangs.append((0, overhang if room + overhang < before + extent else 0))

    def padded(self, x, value, overhang):
        for widths, fill in ((self.pads, value), (self.overhangs, overhang)):
            x = rk.pad(x, [(0, 0), (0, 0), *widths], constant_values=fill)
        return x

    def pooled(self, pool, x, value, overhang):
        """One call if rawkern's pool has these windows. Otherwise it pools one axis after another."""
        plain = x.ndim == 4 and set(self.dilations) == {1}
        fits = all(a == b <= size // 2 for (a, b), size in zip(self.pads, self.sizes, strict=True))
        if plain and fits and value == overhang and not any(after for _, after in self.overhangs):
            return pool(x, self.sizes, stride=self.strides, padding=[before for before, _ in self.pads])
        x = self.padded(x, value, overhang)
        if plain:
            return pool(x, self.sizes, stride=self.strides)
        for size, stride, step, span in zip(
            self.sizes, self.strides, self.dilations, self.spans, strict=True
        ):
            # In rows of `step` elements, a dilated window is a part of a column.
            x = rk.moveaxis(x, 2, -1)
            rows = rk.pad(x.reshape(-1, x.shape[-1]), [(0, 0), (0, -x.shape[-1] % step)])
            found = pool(rows.reshape(len(rows), 1, -1, step), (size, 1), stride=1)
            x = found.reshape(*x.shape[:-1], -1)[..., : x.shape[-1] - span + 1 : stride]
        return x

    def stacked(self, x, value):
        """The elements of each window, along a new first axis."""
        x, parts = self.padded(x, value, value), []
        for place in itertools.product(*map(range, self.sizes)):
            along = zip(place, self.dilations, x.shape[2:], self.spans, self.strides, strict=True)
            parts.append(x[..., *(slice(at * d, at * d + n - span + 1, s) for at, d, n, span, s in along)])
        return rk.stack(parts)


def conv(x, w, bias=None, *, group=1, kernel_shape=None, **geometry):
    windows = Windows(x, w.shape[2:], **geometry)
    even = all(before == after for before, after in windows.pads)
    return rk.nn.conv2d(
        x if even else windows.padded(x, 0, 0),
        w,
        bias,
        stride=windows.strides,
        padding=[before for before, _ in windows.pads] if even else 0,
        dilation=windows.dilations,
        groups=group,
    )


def conv_integer(x, w, x_zero=0, w_zero=0, **attributes):
    w_zero = w_zero.reshape(-1, 1, 1, 1) if isinstance(w_zero, rk.Array) else w_zero
    return conv(x.astype(rk.float64) - x_zero, w.astype(rk.float64) - w_zero, **attributes).astype(rk.int32)


def max_pool(x, *, storage_order=0, **geometry):
    windows, lowest = Windows(x, **geometry), -math.inf if x.dtype.kind == "f" else rk.iinfo(x.dtype).min
    yield windows.pooled(rk.nn.max_pool2d, x, lowest, lowest)
    places = rk.arange(x.size)
    places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).mT if storage_order else places.reshape(x.shape)
    best = windows.stacked(x, lowest).argmax(0, keepdims=True)
    yield rk.take_along_axis(windows.stacked(places, -1), best, 0)[0]


def average_pool(x, *, count_include_pad=0, **geometry):
    windows = Windows(x, **geometry)
    counted = windows.pooled(rk.nn.avg_pool2d, rk.ones_like(x[:1, :1]), count_include_pad, 0)
    return windows.pooled(rk.nn.avg_pool2d, x, 0, 0) / counted


def lp_pool(x, *, p=2, **geometry):
    windows = Windows(x, **geometry)
    return (windows.pooled(rk.nn.avg_pool2d, abs(x) ** p, 0, 0) * math.prod(windows.sizes)) ** (1 / p)


def local_response_norm(x, *, size, alpha=1e-4, beta=0.75, bias=1.0):
    squares = rk.pad(
        rk.square(x).reshape(len(x), 1, x.shape[1], -1),
        [(0, 0), (0, 0), ((size - 1) // 2, size // 2), (0, 0)],
    )
    return x / (bias + alpha * rk.nn.avg_pool2d(squares, (size, 1), stride=1).reshape(x.shape)) ** beta


OPERATORS = {
    "Conv": conv,
    "ConvInteger": conv_integer,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "LpPool": lp_pool,
    "GlobalMaxPool": lambda x: rk.nn.max_pool2d(x, x.shape[2:]),
    "GlobalAveragePool": lambda x: rk.nn.avg_pool2d(x, x.shape[2:]),
    "LRN": local_response_norm,
}

"""conv_transpose2d, against float64 NumPy."""

import itertools

import numpy as np
import pytest
from support import assert_close, kernels_run, refused, sample

import rawkern as rk


def reference(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """Each tap adds its share of every pixel to a canvas, whose edges are then cut."""
    s, p, extra, d = (np.broadcast_to(it, 2) for it in (stride, padding, output_padding, dilation))
    spread = (np.array(x.shape[2:]) - 1) * s + 1
    size = spread + (np.array(w.shape[2:]) - 1) * d + extra
    y = np.zeros((len(x), groups * w.shape[1], *size))
    pairs = list(zip(np.split(x.astype(float), groups, 1), np.split(w.astype(float), groups), strict=True))
    for i, j in np.ndindex(w.shape[2:]):
        share = np.concatenate([np.einsum("nchw,co->nohw", a, b[:, :, i, j]) for a, b in pairs], 1)
        y[:, :, i * d[0] :, j * d[1] :][:, :, : spread[0] : s[0], : spread[1] : s[1]] += share
    y = y[:, :, p[0] : size[0] - p[0], p[1] : size[1] - p[1]]
    return y if bias is None else y + bias.astype(float)[:, None, None]


def compare(*hosts, function=rk.nn.conv_transpose2d, **keywords):
    y = function(*map(rk.asarray, hosts), **keywords)
    assert_close(
        y, reference(*hosts, **keywords), dtype=rk.result_type(*(it.dtype for it in hosts)), scale=30
    )
    return y


def test_every_geometry_of_an_axis():
    for pixels, taps, stride, padding, dilation in itertools.product(
        (1, 4), (1, 2, 5), (1, 2, 4), (0, 3), (1, 2, 3)
    ):
        for extra in {0, max(stride, dilation) - 1}:
            if (pixels - 1) * stride + (taps - 1) * dilation + extra >= 2 * padding:
                settings = {
                    "stride": stride,
                    "padding": padding,
                    "dilation": dilation,
                    "output_padding": extra,
                }
                pairs = {name: (it, int(name in ("stride", "dilation"))) for name, it in settings.items()}
                compare(sample((1, 3, pixels, 2)), sample((3, 2, taps, 1), seed=1), sample(2), **pairs)


@pytest.mark.parametrize(
    "function", [rk.nn.conv_transpose2d, rk.fuse(rk.nn.conv_transpose2d)], ids=["eager", "fused"]
)
def test_groups_and_both_axes(function):
    settings = {
        "stride": (2, 3),
        "padding": (1, 0),
        "output_padding": (1, 2),
        "dilation": (1, 2),
        "groups": 2,
    }
    compare(sample((2, 6, 4, 3)), sample((6, 2, 3, 2), seed=1), sample(4), function=function, **settings)


def test_a_wider_bias_widens_the_result():
    compare(sample((1, 3, 2, 2), np.int32), sample((3, 2, 1, 1), np.int32), sample(2, float), stride=2)


def test_there_is_a_convolution_for_each_phase_and_the_layout_is_kept():
    x, w = rk.ones((2, 4, 4, 3), rk.float32).transpose(0, 3, 1, 2), rk.ones((3, 2, 3, 3), rk.float32)
    for stride in (1, 2):
        y, kernels = kernels_run(rk.nn.conv_transpose2d, x, w, stride=stride, padding=1)
        assert y.transpose(0, 2, 3, 1).flags.c_contiguous
        assert sum(name.startswith("conv") for name in kernels) == stride**2


@pytest.mark.parametrize(("images", "channels", "filters"), [(0, 3, 2), (1, 0, 2), (1, 3, 0)])
def test_empty_operands(images, channels, filters):
    compare(sample((images, channels, 2, 2)), sample((channels, filters, 2, 2)), sample(filters), stride=2)


@pytest.mark.parametrize(
    ("change", "error", "match"),
    [
        ({"x": (4, 3, 3)}, ValueError, "takes images"),
        ({"x": (1, 4, 0, 3)}, ValueError, "with pixels"),
        ({"w": (2, 4, 3, 3)}, ValueError, "take filters"),
        ({"bias": (4,)}, ValueError, "take a bias"),
        ({"groups": 3}, ValueError, "groups must"),
        ({"groups": 1.0}, TypeError, "groups must"),
        ({"stride": 0}, ValueError, "stride must"),
        ({"stride": 1.5}, TypeError, "stride must"),
        ({"padding": -1}, ValueError, "padding must"),
        ({"padding": 3}, ValueError, "no result"),
        ({"output_padding": 1}, ValueError, "output_padding must"),
    ],
)
def test_bad_arguments(change, error, match):
    given = {"x": (1, 4, 3, 3), "w": (4, 2, 3, 3), "bias": (2,)} | change
    given |= {name: rk.empty(given[name]) for name in ("x", "w", "bias")}
    with refused(error, match):
        rk.nn.conv_transpose2d(**given)

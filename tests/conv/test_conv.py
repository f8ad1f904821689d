"""conv2d, against float64 NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import A100, H100, T4, assert_close, eps, kernels_run, make_plan, posing_as, refused, sample

import rawkern as rk
from rawkern._compare.references import conv as conv_reference
from rawkern._compare.workloads.conv import resnet50
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, is_float
from rawkern._core.plan import Access
from rawkern._core.spec import array_spec, dense_strides
from rawkern._plan.conv import wgmma as conv_wgmma
from rawkern._plan.conv.plan import Settings, plan_unbiased_conv
from rawkern.sim._device import Simulator

MODES = [
    (FLOAT16, "ieee"),
    (BFLOAT16, "ieee"),
    *((FLOAT32, it) for it in ("ieee", "tf32", "tf32x3")),
    (FLOAT64, "ieee"),
]


def channels_last(host):
    return rk.asarray(host.transpose(0, 2, 3, 1).copy()).transpose(0, 3, 1, 2)


def channels_first(host):
    return rk.asarray(host)


def reversed_with_gaps(host):
    """Backwards along every axis, at odd addresses, with NaNs between the elements."""
    wide = np.full((*host.shape[:3], 2 * host.shape[3]), np.nan, host.dtype)
    wide[..., 1::2] = host[::-1, ::-1, ::-1, ::-1]
    return rk.asarray(wide)[::-1, ::-1, ::-1, ::-2]


def compare(x, w, bias=None, *, place=channels_last, precision="ieee", **keywords):
    """Checks a convolution of host arrays. Returns its result and its kernels."""
    operands = [place(x), place(w), None if bias is None else rk.asarray(bias)]
    with rk.options(precision=precision):
        y, kernels = kernels_run(rk.nn.conv2d, *operands, **keywords)
    wide = [it.astype(float if is_float(it.dtype) else int) for it in (x, w, bias) if it is not None]
    with np.errstate(invalid="ignore"):
        expected = conv_reference.conv2d(*wide, **keywords)
    if is_float(y.dtype):
        # K roundings of a running sum near sqrt(K) add up to about K epsilons. tf32 also rounds each term.
        depth = w[0].size
        error = 2 * (depth + 8) * eps(FLOAT64 if y.dtype == FLOAT64 else FLOAT32)
        error += 4 * np.sqrt(depth) * eps(FLOAT16) * (precision == "tf32")
        assert_close(y, expected, scale=error / eps(y.dtype))
    else:
        assert_close(y, expected.astype(y.dtype))
    return y, kernels


def check(images, filters, dtype=BFLOAT16, *, biased=True, **keywords):
    bias = sample(filters[0], dtype, 2) if biased else None
    y, kernels = compare(sample(images, dtype), sample(filters, dtype, 1), bias, **keywords)
    assert y.dtype == dtype
    return y, kernels


WINDOWS = [
    ((3, 3), {"padding": 1}),
    ((1, 1), {}),
    ((1, 1), {"stride": 2, "padding": 2}),
    ((3, 2), {"stride": (2, 3), "padding": (2, 0), "dilation": (1, 4)}),
    ((2, 5), {"stride": (1, 8), "padding": (0, 3), "dilation": (5, 1)}),
    ((11, 13), {"stride": 1000}),
]


@pytest.mark.twins(dtype=FLOAT16)
@pytest.mark.twins(dtype=FLOAT64)
@pytest.mark.parametrize(("dtype", "precision"), MODES)
def test_every_dtype_and_precision_with_every_kind_of_window(backend, dtype, precision):
    kernel = (
        "conv_mma" if dtype == FLOAT64 else "conv_tiled" if (dtype, precision) == MODES[2] else "conv_wgmma"
    )
    for size, keywords in WINDOWS[:5]:
        with posing_as(90):
            _, kernels = check((3, 72, 11, 13), (56, 72, *size), dtype, precision=precision, **keywords)
        assert kernels[-1] == kernel
        assert len(kernels) == 1 or precision == "tf32x3"


@pytest.mark.twins(precision="tf32x3")
@pytest.mark.parametrize(("dtype", "precision"), [MODES[1], MODES[3], MODES[4]])
def test_the_tensor_cores_of_other_cards(backend, dtype, precision):
    with posing_as(80):
        for size, keywords in WINDOWS:
            _, kernels = check((3, 24, 11, 13), (120, 24, *size), dtype, precision=precision, **keywords)
            assert kernels == ["conv_mma"]
        check((3, 10, 11, 13), (240, 5, 3, 3), dtype, precision=precision, padding=1, groups=2)


def test_a_card_with_no_tensor_cores(backend):
    with posing_as(75):
        assert check((2, 8, 11, 13), (56, 8, 3, 3), FLOAT16, padding=1)[1] == ["conv_tiled"]


@pytest.mark.parametrize("tiling", conv_wgmma.TILINGS[1])
def test_each_tiling_on_either_side_of_its_edges(backend, tiling, monkeypatch):
    monkeypatch.setitem(conv_wgmma.TILINGS, 1, (tiling,))
    rk._dispatch.clear()
    with posing_as(90):
        for step in (-1, 0, 1):
            images = (1, 64, 1, 3 * tiling.tile_m + step)
            check(images, (tiling.tile_n + 8 * step, 64, 1, 3), padding=(0, 1))
    rk._dispatch.clear()


@pytest.mark.twins
@pytest.mark.parametrize(
    "keywords", [{"stride": 9}, {"padding": (128, 0), "stride": 8}, {"dilation": (1, 70), "padding": (0, 5)}]
)
def test_windows_beyond_im2col_mode(backend, keywords):
    with posing_as(90):
        assert check((1, 24, 3, 140), (120, 24, 3, 3), **keywords)[1] == ["conv_mma"]


def test_windows_at_the_limits_of_im2col_mode(backend):
    with posing_as(90):
        for keywords in (
            {"padding": (0, 127), "dilation": (1, 127)},
            {"dilation": (1, 64), "padding": (0, 1)},
        ):
            assert check((2, 72, 1, 150), (56, 72, 1, 3), **keywords)[1] == ["conv_wgmma"]


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32])
@pytest.mark.parametrize("place", [channels_first, reversed_with_gaps])
def test_any_strides_and_the_result_follows_the_input(backend, dtype, place):
    y, _ = check((2, 72, 11, 13), (56, 72, 3, 3), dtype, place=place, padding=1)
    assert y.strides == rk.empty(y.shape, dtype).strides
    y, _ = check((3, 72, 11, 13), (56, 72, 3, 3), dtype, padding=1)
    assert y.strides == channels_last(rk.asnumpy(y)).strides


def test_a_crop_is_read_in_place_and_a_broadcast_view_is_right(backend):
    x, w, bias = sample((3, 88, 13, 16), BFLOAT16), sample((56, 72, 3, 3), BFLOAT16, 1), sample(56, BFLOAT16)
    with posing_as(90):
        crop, others = channels_last(x)[:, 8:80, 1:12, 2:15], (channels_last(w), rk.asarray(bias))
        y, kernels = kernels_run(rk.nn.conv2d, crop, *others, padding=1)
        assert kernels == ["conv_wgmma"]
        expected = rk.asnumpy(compare(x[:, 8:80, 1:12, 2:15], w, bias, padding=1)[0])
        assert_close(y, expected, ulps=0)
        repeated = rk.nn.conv2d(rk.broadcast_to(crop[:1], crop.shape), *others, padding=1)
        assert_close(repeated, expected[[0, 0, 0]], ulps=0)


@pytest.mark.twins(channels=5)
@pytest.mark.parametrize(("channels", "filters"), [(64, 56), (72, 56), (32, 56), (5, 27)])
def test_groups_keep_a_nan_to_themselves(backend, channels, filters):
    x, w = sample((2, 3 * channels, 7, 9), BFLOAT16), sample((3 * filters, channels, 3, 3), BFLOAT16, 1)
    x[0, channels, 3, 3] = w[2 * filters, 0, 0, 0] = np.nan
    y, _ = compare(x, w, sample(3 * filters, BFLOAT16), padding=1, groups=3)
    assert not np.isnan(rk.asnumpy(y)[:, :filters]).any()


@pytest.mark.twins(precision="tf32x3")
@pytest.mark.parametrize(("dtype", "precision"), [MODES[2], MODES[4]])
def test_groups_of_float32(backend, dtype, precision):
    check((3, 144, 11, 13), (112, 72, 3, 3), dtype, precision=precision, padding=1, groups=2)


@pytest.mark.parametrize(("dtype", "precision"), [MODES[1], MODES[3]])
def test_a_stem_keeps_infinity_to_its_own_windows(backend, dtype, precision):
    x, w = sample((2, 3, 21, 23), dtype), sample((56, 3, 7, 7), dtype, 1)
    x[0, 1, 10, 10] = np.inf
    y, _ = compare(x, w, stride=2, padding=3, precision=precision)
    assert np.isinf(rk.asnumpy(y)).sum() == 3 * 3 * 56


@pytest.mark.twins(keywords={"place": reversed_with_gaps})
@pytest.mark.parametrize(
    ("images", "filters", "dtype", "keywords"),
    [
        ((2, 24, 11, 13), (24, 1, 3, 3), BFLOAT16, {"padding": 1}),
        ((2, 24, 11, 13), (24, 1, 5, 3), FLOAT32, {"padding": 2, "stride": 2}),
        ((2, 6, 11, 13), (6, 1, 9, 2), FLOAT64, {"padding": 7, "dilation": (2, 3)}),
        ((2, 3, 11, 13), (9, 1, 3, 3), FLOAT16, {"stride": (5, 1)}),
        ((2, 3, 11, 13), (3, 1, 3, 3), FLOAT32, {"place": reversed_with_gaps}),
    ],
)
def test_depthwise(backend, images, filters, dtype, keywords):
    assert check(images, filters, dtype, groups=images[1], **keywords)[1][-1] == "window_fold"


def leaky(y):
    return rk.where(y > 0, y, y / 8)


@pytest.mark.twins
@pytest.mark.parametrize(("groups", "activation"), [(1, "relu"), (72, leaky)])
def test_the_activation_follows_a_float32_bias_in_the_same_launch(backend, groups, activation):
    x, w = sample((2, 72, 7, 9), BFLOAT16), sample((72, 72 // groups, 3, 3), BFLOAT16, 1)
    bias = sample(144, FLOAT32, 2)
    operands = channels_last(x), channels_last(w), rk.asarray(bias)[::-2]
    y, kernels = kernels_run(rk.nn.conv2d, *operands, groups=groups, activation=activation)
    sums = conv_reference.conv2d(x.astype(float), w.astype(float), bias[::-2], groups=groups)
    assert_close(y, np.where(sums > 0, sums, sums / 8 * (groups > 1)), dtype=FLOAT32, ulps=16, scale=26)
    assert not kernels[-1].startswith("map")


def test_float32_is_never_silently_tf32(backend):
    x = np.full((3, 72, 11, 13), 1 + 2**-12, np.float32)
    operands = (
        channels_last(x),
        channels_last(np.eye(56, 72, dtype=np.float32)[..., None, None]),
        rk.zeros(56, FLOAT32),
    )
    for precision, value in (("ieee", 1 + 2**-12), ("tf32x3", 1 + 2**-12), ("tf32", 1)):
        with posing_as(90), rk.options(precision=precision):
            assert (rk.asnumpy(rk.nn.conv2d(*operands)) == value).all()


def test_tf32_rounds_and_does_not_truncate(backend):
    x = np.full((3, 72, 11, 13), 1 + 3 * 2**-12, np.float32)
    w = np.eye(56, 72, dtype=np.float32)[..., None, None]
    with posing_as(90):
        y, _ = compare(x, w, np.zeros(56, np.float32), precision="tf32")
    assert (rk.asnumpy(y) == 1 + 2**-10).all()


@pytest.mark.twins
def test_operands_promote_and_integers_are_exact(backend):
    assert (
        compare(sample((2, 3, 5, 6), np.uint8), sample((4, 3, 3, 3), FLOAT32), padding=1)[0].dtype == FLOAT32
    )
    check((2, 4, 5, 6), (4, 1, 3, 3), np.int32, groups=4, padding=1)


def test_empty_arrays(backend):
    assert rk.nn.conv2d(rk.zeros((0, 3, 5, 5)), rk.zeros((4, 3, 3, 3))).shape == (0, 4, 3, 3)
    assert rk.nn.conv2d(rk.zeros((2, 3, 5, 5)), rk.zeros((0, 3, 3, 3))).shape == (2, 0, 3, 3)
    bias = sample(4)
    for images, padding in (((2, 0, 5, 5), 0), ((2, 3, 0, 1), 2)):
        x, w = rk.zeros(images, FLOAT32), rk.ones((4, images[1], 3, 3), FLOAT32)
        y = rk.nn.conv2d(x, w, rk.asarray(bias), padding=padding)
        assert y.size
        assert_close(y, np.broadcast_to(bias[:, None, None], y.shape), ulps=0)


@pytest.mark.parametrize(
    ("images", "filters", "keywords", "error", "message"),
    [
        ((4, 8, 8), (6, 4, 3, 3), {}, ValueError, r"\(N, C, H, W\), not \(4, 8, 8\)"),
        ((1, 4, 8, 8), (6, 4, 3), {}, ValueError, r"\(O, I, H, W\), not \(6, 4, 3\)"),
        ((1, 4, 8, 8), (6, 3, 3, 3), {}, ValueError, r"take 3 channels.*\(1, 4, 8, 8\) have 4"),
        ((1, 4, 8, 8), (6, 1, 3, 3), {"groups": 4}, ValueError, "4 channels and 6 filters, not 4"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"groups": 0}, ValueError, "groups.*not 0"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"groups": 1.0}, TypeError, "groups.*not 1.0"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"stride": (1, 0)}, ValueError, r"stride.*\(1, 0\)"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"stride": (1, 1, 1)}, ValueError, r"stride.*\(1, 1, 1\)"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"padding": -1}, ValueError, r"padding.*\(-1, -1\)"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"padding": "same"}, TypeError, "padding.*'same'"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"dilation": 0}, ValueError, r"dilation.*\(0, 0\)"),
        (
            (1, 4, 8, 8),
            (6, 4, 3, 3),
            {"dilation": 4},
            ValueError,
            r"\(3, 3\).*\(4, 4\) does not fit.*\(8, 8\)",
        ),
        ((1, 4, 8, 8), (6, 4, 0, 3), {}, ValueError, r"window size.*\(0, 3\)"),
        ((1, 4, 8, 8), (6, 4, 3, 3), {"activation": "swish"}, ValueError, "'swish'"),
    ],
)
def test_bad_input_names_its_values(images, filters, keywords, error, message):
    x, w = rk.empty(images), rk.empty(filters)
    with refused(error, message):
        rk.nn.conv2d(x, w, **keywords)


def test_a_bad_bias_or_a_host_array_is_refused():
    x, w, bias = rk.empty((1, 4, 8, 8)), rk.empty((6, 4, 3, 3)), rk.empty(4)
    with refused(ValueError, r"bias of shape \(6,\), not \(4,\)"):
        rk.nn.conv2d(x, w, bias)
    with refused(TypeError, "asarray"):
        rk.nn.conv2d(np.zeros((1, 4, 8, 8)), w)


def spec_of(shape, dtype, last=True):
    return array_spec(shape, dtype, dense_strides(shape, (0, 2, 3, 1) if last else None))


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32])
def test_resnet_needs_no_scratch_but_for_its_stem(dtype):
    for edge, channels, filters, taps, stride, _ in resnet50():
        specs = [spec_of((128, channels, edge, edge), dtype), spec_of((filters, channels, taps, taps), dtype)]
        with rk.options(precision="tf32"):
            plan = make_plan(
                plan_unbiased_conv, specs, Settings((stride,) * 2, (taps // 2,) * 2, (1, 1), 1, None)
            )
        assert plan.launches[-1].kernel.name == "conv_wgmma"
        assert sum(it.size for it in plan.arrays[3:]) <= (1.4 * specs[0].size if channels == 3 else 0)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([H100, A100, T4]),
    st.sampled_from(MODES),
    st.booleans(),
    st.tuples(*(st.sampled_from([1, 2, 3, 8, 20, 64, 96]) for _ in range(4))),
    st.tuples(pairs(1, 7), pairs(1, 9), pairs(0, 130), pairs(1, 40), pairs(0, 300)),
)
def test_any_plan_fits_its_card_and_the_rules_of_tensor_maps(device, mode, last, counts, window):
    (images, groups, channels, filters), (size, stride, padding, dilation, spare) = counts, window
    edges = [
        max((k - 1) * d + 1 - 2 * p, 1) + more
        for k, d, p, more in zip(size, dilation, padding, spare, strict=True)
    ]
    shapes = (images, groups * channels, *edges), (groups * filters, channels, *size)
    with rk.options(precision=mode[1]):
        specs, chosen = (
            [spec_of(it, mode[0], last) for it in shapes],
            Settings(stride, padding, dilation, groups, None),
        )
        plan = make_plan(plan_unbiased_conv, specs, chosen, device=device)
    for launch in plan.launches:
        assert launch.shared_bytes <= device.shared_bytes
        for argument in itertools.chain(*launch.arguments):
            if isinstance(argument, Access) and argument.layout:
                assert Simulator(0).encode_tensor_map(argument.layout, argument.view.offset)


def sweep_case(dtype, precision, *counts):
    """Some pass the simulator's limit on a launch."""
    is_large = (dtype, counts) == (FLOAT64, (1, 130, 259)) or (
        (dtype, precision) == MODES[2] and counts[1] > 3
    )
    return pytest.param(dtype, precision, *counts, marks=[pytest.mark.gpu] * is_large)


@pytest.mark.sweep
@pytest.mark.parametrize("place", [channels_last, channels_first])
@pytest.mark.parametrize(
    ("dtype", "precision", "groups", "channels", "filters"),
    [sweep_case(*mode, *it) for mode in MODES for it in ((1, 3, 64), (1, 130, 259), (2, 64, 128))],
)
def test_sweep(backend, dtype, precision, place, groups, channels, filters):
    for size, keywords in WINDOWS[::3]:
        images, weights = (4, groups * channels, 29, 31), (groups * filters, channels, *size)
        check(images, weights, dtype, place=place, precision=precision, groups=groups, **keywords)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "groups"), [(BFLOAT16, 1), (BFLOAT16, 64), (FLOAT32, 1)])
def test_past_32_bit_indices(backend, dtype, groups):
    x = rk.ones((2**9 + 1, 256, 256, 64), dtype).transpose(0, 3, 1, 2)
    x[-1, :, -1, -1] = 2
    w = rk.ones((64, 1, 2, 64 // groups), dtype).transpose(0, 3, 1, 2)
    y = rk.nn.conv2d(x, w, groups=groups)
    assert (float(y.min()), float(y.max())) == (128 // groups, 192 // groups)
    assert rk.asnumpy(y[-1, :, -1, -1]).tolist() == [192 // groups] * 64


# ---- Narrow groups and stencils ----


@pytest.mark.twins(channels=4)
@pytest.mark.twins(channels=32)
@pytest.mark.parametrize("channels", [2, 4, 8, 16, 32])
def test_narrow_groups_of_halves_keep_infinities_to_themselves(backend, channels):
    x, w = sample((2, 96, 9, 19), BFLOAT16), sample((96, channels, 3, 3), BFLOAT16, 1)
    x[0, 5, 3, 4], x[1, 90, 8, 18], x[1, 40, 0, 0] = np.nan, np.inf, -np.inf
    w[17, 1, 1, 1] = np.inf
    with posing_as(80, sm_count=1):
        assert compare(x, w, sample(96, BFLOAT16), padding=1, groups=96 // channels)[1] == ["conv_grouped"]


@pytest.mark.parametrize("place", [channels_last, channels_first, reversed_with_gaps])
@pytest.mark.parametrize(
    ("size", "keywords"),
    [
        ((3, 3), {"stride": 2, "padding": 1}),
        ((1, 1), {"padding": (0, 9)}),
        ((2, 5), {"stride": (1, 2), "padding": (2, 0), "dilation": (3, 1)}),
    ],
)
def test_narrow_groups_with_other_windows_and_layouts(place, size, keywords):
    with posing_as(90, sm_count=1):
        kernels = check((3, 16, 23, 17), (16, 4, *size), FLOAT16, place=place, groups=4, **keywords)[1]
    assert kernels[-1] == "conv_grouped"


@pytest.mark.parametrize("place", [channels_last, reversed_with_gaps])
@pytest.mark.parametrize(
    ("dtype", "channels", "filters"), [(FLOAT32, 4, 4), (FLOAT32, 8, 4), (FLOAT64, 2, 6), (FLOAT16, 3, 1)]
)
def test_other_narrow_groups_are_folded(place, dtype, channels, filters):
    x, w = sample((2, 3 * channels, 9, 7), dtype), sample((3 * filters, channels, 6, 2), dtype, 1)
    x[0, channels, 4, 4] = np.nan
    _, kernels = compare(x, w, sample(3 * filters, dtype), place=place, groups=3, padding=2)
    assert kernels[-1] == "window_fold"


@pytest.mark.twins(filters=1)
@pytest.mark.parametrize(("filters", "size", "stride"), [(1, (9, 9), 1), (3, (17, 2), 1), (2, (4, 4), 3)])
def test_a_filter_over_one_channel_is_a_stencil(backend, filters, size, stride):
    for place in (channels_first, channels_last):
        _, kernels = check(
            (2, 1, 30, 21), (filters, 1, *size), FLOAT32, place=place, stride=stride, padding=4
        )
        assert kernels == ["window_fold"]

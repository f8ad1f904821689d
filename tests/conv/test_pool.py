"""max_pool2d and avg_pool2d, against float64 NumPy."""

import numpy as np
import pytest
from support import assert_close, kernels_run, refused, sample
from test_conv import channels_first, channels_last, reversed_with_gaps

import rawkern as rk
from rawkern._compare.references import conv as conv_reference
from rawkern._core.dtypes import ALL, BFLOAT16, FLOAT16, FLOAT32, FLOAT64, is_float

POOLS = ["max_pool2d", "avg_pool2d"]


def compare(name, x, size, place=channels_last, **keywords):
    y, kernels = kernels_run(getattr(rk.nn, name), place(x), size, **keywords)
    assert kernels == ["window_fold"]
    with np.errstate(invalid="ignore"):
        expected = getattr(conv_reference, name)(x.astype(float), size, **keywords)
    if name == "max_pool2d":
        assert_close(y, expected.astype(x.dtype), dtype=x.dtype, ulps=0)
    else:
        assert_close(
            y, expected, dtype=x.dtype if is_float(x.dtype) else FLOAT64, scale=4 * (y.itemsize > 2) + 1e-3
        )
    return y


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize(
    ("size", "keywords"),
    [
        (2, {}),
        (3, {"stride": 2, "padding": 1}),
        ((11, 13), {}),
        ((8, 2), {"stride": (1, 3), "padding": (4, 0)}),
    ],
)
def test_windows(backend, name, size, keywords):
    y = compare(name, sample((2, 24, 11, 13), BFLOAT16), size, **keywords)
    assert y.strides[1] == y.itemsize


@pytest.mark.parametrize("name", POOLS)
def test_any_strides_and_either_side_of_a_run(backend, name):
    for height in (7, 8, 9):
        for place in (channels_first, reversed_with_gaps):
            y = compare(name, sample((2, 3, height, 5)), 3, place, stride=1, padding=1)
            assert y.strides == rk.empty(y.shape, y.dtype).strides


@pytest.mark.parametrize("name", POOLS)
def test_nan_and_infinity(backend, name):
    x = sample((2, 3, 9, 9))
    x[0, 0, 2, 2], x[0, 1, 4, 4], x[0, 1, 4, 5], x[1, 2] = np.nan, np.inf, -np.inf, -np.inf
    compare(name, x, 3, channels_first, stride=1, padding=1)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, FLOAT32])
def test_padding_never_wins_the_maximum(backend, dtype):
    compare("max_pool2d", np.full((1, 3, 7, 5), -100, dtype), 3, channels_first, stride=1, padding=1)


@pytest.mark.twins
def test_an_average_counts_the_padding_and_halves_do_not_overflow(backend):
    y = rk.nn.avg_pool2d(rk.full((1, 1, 2, 2), 60000, FLOAT16), 2, stride=1, padding=1)
    assert rk.asnumpy(y)[0, 0].tolist() == (np.outer([1, 2, 1], [1, 2, 1]) * 15000).astype(FLOAT16).tolist()


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize(
    "dtype", [it if it in (np.bool_, np.int16) else pytest.param(it, marks=pytest.mark.sweep) for it in ALL]
)
def test_dtypes(backend, name, dtype):
    compare(name, sample((2, 16, 7, 6), dtype), 3, stride=2, padding=1)


@pytest.mark.parametrize("name", POOLS)
def test_empty_and_bad_input(name):
    pool, x = getattr(rk.nn, name), rk.empty((1, 2, 5, 5))
    assert pool(x[:0], 2).shape == (0, 2, 2, 2)
    assert pool(x[:, :0], 2).shape == (1, 0, 2, 2)
    for operand, size, keywords, message in [
        (x[0], 2, {}, r"not \(2, 5, 5\)"),
        (x, 0, {}, r"size.*\(0, 0\)"),
        (x, 2, {"stride": 0}, r"stride.*\(0, 0\)"),
        (x, (2, 6), {}, r"\(2, 6\).*does not fit.*\(5, 5\)"),
        (x, 3, {"padding": 2}, r"\(2, 2\) is more than half of the window \(3, 3\)"),
        (x[:, :, :0], 2, {"padding": 1}, r"\(0, 5\) have no pixels"),
    ]:
        with refused(ValueError, message):
            pool(operand, size, **keywords)
    with refused(TypeError, "size.*2.0"):
        pool(x, 2.0)


@pytest.mark.gpu
def test_past_32_bit_indices(backend):
    x = rk.zeros((2**16 + 1, 1, 256, 256), rk.uint8)
    x[-1, 0, -1, -1] = 7
    y = rk.nn.max_pool2d(x, 2)
    assert (int(y[-1, 0, -1, -1]), int(y.sum())) == (7, 7)

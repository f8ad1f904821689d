"""The reductions that skip NaN, count, or take a norm, and the comparisons that have a tolerance."""

import warnings

import numpy as np
import pytest
from support import assert_close, sample

import rawkern as rk

SKIPPING = ["nansum", "nanmean", "nanmin", "nanmax"]


def with_nans(shape, dtype):
    values = sample(shape, dtype)
    values[np.random.default_rng(1).random(shape) < 0.3] = np.nan
    values[2], values[:, 1] = np.nan, np.nan
    return values


def quietly(function, *args, **keywords):
    with warnings.catch_warnings(action="ignore"):
        return function(*args, **keywords)


@pytest.mark.parametrize("name", [*SKIPPING, "count_nonzero"])
@pytest.mark.parametrize(("dtype", "axis"), [(np.float64, None), (np.float32, 0), (np.float16, 1)])
def test_nan_is_skipped_alone_and_fused(backend, name, dtype, axis):
    values = with_nans((150, 301), dtype)
    values[5] = 0
    function, x = getattr(np, name), rk.asarray(values)
    expected = np.asarray(quietly(function, values.astype(float), axis))
    for found in (function(x, axis), rk.fuse(lambda x: function(x * 1, axis))(x)):
        assert found.dtype == (np.int64 if name == "count_nonzero" else dtype)
        assert_close(found, expected.astype(found.dtype), ulps=8, scale=20)


@pytest.mark.parametrize(
    ("name", "dtype", "working"),
    [
        ("nansum", np.float32, np.int32),
        ("nansum", np.float16, np.float64),
        ("nansum", np.complex64, None),
        ("nansum", np.float32, np.complex128),
        ("nanmean", np.complex128, None),
        ("nanmean", np.float32, np.float64),
    ],
)
def test_nan_is_skipped_before_a_conversion(name, dtype, working):
    values = 9 * with_nans((4, 7), dtype)
    expected = quietly(getattr(np, name), values, 0, working)
    found = getattr(rk, name)(rk.asarray(values), 0, working)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(rk.asnumpy(found), expected, rtol=1e-5)


@pytest.mark.parametrize("name", SKIPPING)
def test_integers_have_no_nan(name):
    values = sample((4, 7), np.int8)
    found, expected = getattr(rk, name)(rk.asarray(values), 1), getattr(np, name)(values, 1)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(rk.asnumpy(found), expected)


@pytest.mark.parametrize("name", ["nanmin", "nanmax"])
def test_an_extreme_needs_an_element(name):
    with pytest.raises(ValueError, match="zero-size"):
        getattr(rk, name)(rk.zeros((0, 3)), 0)


@pytest.mark.parametrize(("dtype", "shape"), [(np.float16, 40_000), (np.int8, 9), (np.float64, 1), (bool, 0)])
def test_a_norm_squares_in_a_wide_type(backend, dtype, shape):
    values = np.full(shape, -120).astype(dtype)
    x, expected = rk.asarray(values), np.linalg.norm(values.astype(float))
    for found in (rk.linalg.norm(x), rk.fuse(lambda x: np.linalg.norm(x))(x)):
        assert found.dtype == (dtype if dtype == np.float16 else float)
        assert_close(found, expected.astype(found.dtype), ulps=1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_isclose_agrees_with_numpy_at_the_edge(backend, dtype):
    b = sample(2000, dtype)
    edge = b + (0.013 + 0.37 * abs(b))
    a = np.stack([np.nextafter(edge, dtype(-9)), edge, np.nextafter(edge, dtype(9))])
    x, y, expected = rk.asarray(a), rk.asarray(b), np.isclose(a, b, 0.37, 0.013)
    for found in (rk.isclose(x, y, 0.37, 0.013), rk.fuse(lambda x, y: np.isclose(x, y, 0.37, 0.013))(x, y)):
        assert np.array_equal(rk.asnumpy(found), expected)


def test_comparisons_take_numbers_and_nan():
    x = rk.asarray([1.0, np.nan, np.inf])
    assert rk.isclose(x, 1).tolist() == rk.isclose(1, x).tolist() == [True, False, False]
    assert rk.isclose(x, x, rk.zeros(3), equal_nan=True).tolist() == [True] * 3
    assert [rk.allclose(1.0, 1 + it) for it in (1e-9, 1e-3)] == [True, False]
    assert [rk.array_equal(x, x, it) for it in (True, False)] == [True, False]
    assert [rk.array_equal(2, it, True) for it in (2.0, 3)] == [True, False]

"""Sorting and top-k. The default tests share a few kernels; the sweep has the other dtypes."""

import numpy as np
import pytest
from support import kernels_run, make_plan, refused, sample

import rawkern as rk
from rawkern._core import dtypes
from rawkern._core.spec import array_spec
from rawkern._plan.sort import plan as planner

only_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


def awkward(shape, dtype=np.float32):
    """Random bits, half of them replaced by a few values: both ends, both zeros, and NaNs of either sign."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype == np.bool_:
        return sample(shape, dtype)
    if dtypes.is_float(dtype):
        few = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1, -1], dtype)
    else:
        few = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    bits = rng.integers(0, 256**dtype.itemsize, shape, dtypes.unsigned(dtype.itemsize))
    return np.where(rng.random(shape) < 0.5, bits, rng.choice(few.view(bits.dtype), shape)).view(dtype)


def expected_order(x, axis=-1, direction="ascending"):
    with np.errstate(invalid="ignore"):
        x = x.astype(float) if dtypes.is_float(x.dtype) else x
    if direction == "largest":
        return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    return np.argsort(x if direction == "ascending" else -x if x.dtype == float else ~x, axis, stable=True)


def assert_same_bits(found, expected):
    found, bits = rk.asnumpy(found), dtypes.unsigned(expected.itemsize)
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found.view(bits), expected.view(bits), strict=True)


def check_sort(x, axis=-1, descending=False, view=lambda x: x, functions=(rk.sort, rk.argsort)):
    order = expected_order(view(x), axis, "descending" if descending else "ascending")
    for function in functions:
        expected = order if function is rk.argsort else np.take_along_axis(view(x), order, axis)
        assert_same_bits(function(view(rk.asarray(x)), axis, descending=descending), expected)


def check_topk(x, k, axis=-1):
    (values, indices), kernels = kernels_run(rk.topk, rk.asarray(x), k, axis)
    order = expected_order(x, axis, "largest").take(range(k), axis)
    assert_same_bits(indices, order)
    assert_same_bits(values, np.take_along_axis(x, order, axis))
    return kernels


@pytest.mark.twins
@pytest.mark.parametrize("shape", [(3, 1), (300, 7), (9, 100), (5, 1024), (1, 4096)])
def test_short_rows(backend, shape):
    check_sort(awkward(shape), descending=shape[0] == 9)


@pytest.mark.twins
def test_long_rows(backend):
    check_sort(awkward((2, 4097)), descending=True, functions=[rk.argsort])
    check_sort(awkward(12300), functions=[rk.sort])


@pytest.mark.sweep
def test_looking_back_over_many_tiles(backend):
    with rk.sim.configure(sm_count=4):
        check_sort(awkward(7 * 4096, np.int32), functions=[rk.argsort])


@only_cuda
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, rk.bfloat16, np.float64])
def test_other_keys(backend, dtype):
    x = awkward((3, 70), dtype)
    check_sort(x)
    check_sort(x, descending=True)
    check_topk(x, 60)


@only_cuda
def test_axes_and_views(backend):
    x = awkward((4, 5, 6))
    for axis in range(3):
        check_sort(x, axis)
    check_topk(x, 2, 1)
    for view in (lambda x: x[::-1, 2, 1:], lambda x: x[0, :, ::-2], lambda x: x[0].T):
        check_sort(x, view=view)
    check_sort(x[0, 0], view=lambda x: (np if isinstance(x, np.ndarray) else rk).broadcast_to(x, (3, 6)))
    assert_same_bits(rk.argsort(rk.asarray(x), None, "mergesort"), expected_order(x.ravel()))


@only_cuda
def test_negative_nans_come_last(backend):
    x = np.arange(129.0)
    x[:6] = -np.nan
    assert_same_bits(rk.sort(rk.asarray(x)), np.roll(x, -6))


@only_cuda
def test_empty_and_single(backend):
    for shape in [(0,), (3, 0), (0, 3)]:
        check_sort(sample(shape))
    assert check_topk(sample((2, 3)), 0) == []
    assert_same_bits(rk.argsort(rk.asarray(np.float32(3))), np.array([0]))


@pytest.mark.twins
def test_topk_of_long_rows(backend):
    assert check_topk(sample((2, 8192 + 20)), 50) == ["radix_select", "sort_rows"]
    check_topk(awkward(9000), 1500)
    check_topk(np.full(5000, -np.inf, np.float32), 3)


@only_cuda
def test_topk_of_many(backend):
    assert check_topk(awkward(17000, np.uint32), 2048) == ["radix_select", "radix_select", "sort_rows"]
    assert "radix_scatter" in check_topk(awkward(4100), 2049)


@only_cuda
def test_in_a_fused_function(backend):
    x = sample((3, 40))
    found = rk.fuse(lambda x, k: rk.topk(-x, k)[0] + rk.sort(x)[:, 1:5])(rk.asarray(x), 4)
    assert_same_bits(found, np.sort(x)[:, 1:5] - np.sort(x)[:, :4])


def test_bad_input():
    x = rk.empty((3, 4), rk.float32).T
    for function in (rk.sort, rk.argsort):
        with refused(np.exceptions.AxisError, "axis 2"):
            function(x, 2)
        with refused(ValueError, "sort kind"):
            function(x, None, "bubble")
        with refused(TypeError, "sort kind"):
            function(x, kind=1)
        with refused(ValueError, "kind and stable"):
            function(x, kind="stable", stable=True)
        with refused(ValueError, "no fields"):
            function(x, order="a")
        with refused(TypeError, "rk.asarray"):
            function(np.ones(3))
    with refused(np.exceptions.AxisError, "dimension 0"):
        rk.sort(x[0, 0])
    for k in (-1, 4):
        with refused(ValueError, "k must be from 0 to 3"):
            rk.topk(x, k)
    with refused(TypeError, "k must be an integer"):
        rk.topk(x, 2.0)


def test_long_rows_take_wide_indices():
    plan = make_plan(planner.plan_argsort, [array_spec((2**29,), dtypes.FLOAT32)], 0, "ascending")
    assert dict(plan.launches[-1].kernel.constants)["Index"] == dtypes.INT64


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype(backend, dtype):
    for shape in [(3, 600), (6200,)]:
        x = awkward(shape, dtype)
        check_sort(x, functions=[rk.sort])
        check_sort(x, descending=True, functions=[rk.argsort])
        check_topk(x, 500)


@pytest.mark.sweep
def test_wide_indices(backend, monkeypatch):
    monkeypatch.setattr(planner, "NARROW_COUNT", 0)
    check_sort(awkward((2, 4321), np.float64), functions=[rk.argsort])


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2**22 + 1,), (64, 50257), (2048, 1024)])
def test_a_full_gpu(backend, shape):
    check_sort(awkward(shape))
    check_topk(sample(shape), 50)


@pytest.mark.gpu
def test_past_32_bit_indices(backend):
    x = rk.ones(2**32 + 2, rk.uint8)
    x[1], x[-1] = 2, 0
    result = rk.sort(x)
    assert [int(result[at]) for at in (0, 1, -2, -1)] == [0, 1, 1, 2]
    x[-1] = 3
    assert rk.topk(x, 3)[1].tolist() == [2**32 + 1, 1, 0]

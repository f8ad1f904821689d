"""Running sums and products. The default tests share a few kernels; the sweep has the other dtypes."""

import numpy as np
import pytest
from support import assert_close, kernels_run, make_plan, poisoned, posing_as, refused, sample

import rawkern as rk
from rawkern._core import dtypes
from rawkern._core.spec import array_spec
from rawkern._plan.scan.plan import Scan, plan_scan, plan_scan_in_place

only_cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)


def whole(shape, dtype=np.float32):
    """Small integers, whose sums are exact in any order."""
    return sample(shape, np.int8).astype(dtype)


def assert_same(found, expected):
    np.testing.assert_array_equal(rk.asnumpy(found), expected, strict=True)


@pytest.mark.twins
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *(((rows, count), 1) for rows, count in [(300, 4), (37, 100), (5, 1028), (3, 8192), (2, 20000)]),
        *(((count, columns), 0) for count, columns in [(3, 1100), (300, 72), (5000, 4)]),
        ((33, 8400), None),  # two levels of posts
    ],
)
def test_every_size_of_team(backend, shape, axis):
    x = whole(shape)
    assert_same(rk.cumsum(rk.asarray(x), axis), x.cumsum(axis))


@pytest.mark.twins
@pytest.mark.parametrize("axis", [0, 1])
def test_the_bits_repeat_in_any_order_of_blocks(backend, axis):
    x, results = sample((600, 64) if axis == 0 else (1, 50000)), []
    for seed in range(3):
        with rk.sim.configure(seed=seed):
            results.append(rk.cumsum(rk.asarray(x), axis))
        assert_same(results[-1], rk.asnumpy(results[0]))
    assert_close(results[0], x.astype(float).cumsum(axis), ulps=4, scale=np.sqrt(x.shape[axis]))


@only_cuda
def test_wide_states_cross_tiles(backend):
    x = sample(9001, np.int64) * (2**40 + 12345)
    assert_same(rk.cumsum(rk.asarray(x)), x.cumsum())


@only_cuda
def test_narrow_columns_are_reduced_first(backend):
    x = whole((19000, 4))
    with posing_as(90, sm_count=4):
        result, kernels = kernels_run(rk.cumsum, rk.asarray(x), 0)
    assert kernels == ["reduce_columns", "scan_columns", "scan_columns"]
    assert_same(result, x.cumsum(0))


VIEWS = [lambda x: x[::-1, ::-2], lambda x: x.T, lambda x: x[1:, 1:], lambda x: x[:1], lambda x: x[:, :1]]


@only_cuda
@pytest.mark.parametrize("axis", [0, -1, None])
def test_views(backend, axis):
    x = whole((12, 40))
    for view in VIEWS:
        assert_same(rk.cumsum(view(rk.asarray(x)), axis), view(x).cumsum(axis))
    assert_same(
        rk.cumsum(rk.broadcast_to(rk.asarray(x[0]), (5, 40)), axis), np.tile(x[0], (5, 1)).cumsum(axis)
    )


@only_cuda
def test_out(backend):
    x = whole((12, 40))
    for view, axis in zip(VIEWS, (0, 1, 1), strict=False):
        target = view(rk.asarray(x))
        result, kernels = kernels_run(rk.cumsum, target, axis, out=target)
        assert result is target and len(kernels) == 1
        assert_same(target, view(x).cumsum(axis))
    shifted = rk.asarray(x)
    assert_same(rk.cumsum(shifted[:-1], 0, out=shifted[1:]), x[:-1].cumsum(0))
    assert_same(rk.cumsum(rk.asarray(x), 1, out=poisoned(x.shape, np.float32)), x.cumsum(1))


@only_cuda
@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0), (3, 8)])
@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
def test_include_initial(backend, name, shape):
    x, axis = whole(shape) / 4, -1 if len(shape) > 1 else None
    for initial in (False, True):
        expected = getattr(np, name)(x.astype(float), axis=axis, include_initial=initial)
        assert_close(getattr(rk, name)(rk.asarray(x), axis=axis, include_initial=initial), expected, ulps=4)


@only_cuda
def test_special_values(backend):
    x = np.array([-0.0, -0.0, 1, np.inf, 2, -np.inf, 1, np.nan], np.float32)
    result = rk.asnumpy(rk.cumsum(rk.asarray(x)))
    np.testing.assert_array_equal(result, [0, 0, 1, np.inf, np.inf, np.nan, np.nan, np.nan])
    assert np.signbit(result[:2]).all()
    halves = rk.cumsum(rk.asarray(np.ones(4096, np.float16)))
    assert_same(halves, np.arange(1, 4097).astype(np.float16))


@only_cuda
def test_in_a_fused_function(backend):
    x = whole((6, 40))
    assert_same(rk.fuse(lambda x: rk.cumsum(x * 2, 1) + 1)(rk.asarray(x)), (x * 2).cumsum(1) + 1)


def test_bad_input():
    x = rk.empty((3, 4), rk.float32).T
    with refused(np.exceptions.AxisError, "axis 2"):
        rk.cumsum(x, 2)
    with refused(TypeError, "axis must be an integer"):
        rk.cumprod(x, (0, 1))
    with refused(ValueError, "axis is required"):
        rk.cumulative_sum(x)
    for axis in (0, None):
        with refused(ValueError, "out has shape"):
            rk.cumsum(x, axis, out=rk.empty(5, rk.float32))
        with refused(TypeError, "same_kind"):
            rk.cumsum(x, axis, out=rk.empty(12 if axis is None else (4, 3), rk.int32))
    with refused(ValueError, "read-only"):
        rk.cumsum(x, 0, out=rk.broadcast_to(x[0], (4, 3)))
    with refused(TypeError, "rk.asarray"):
        rk.cumsum(np.ones(3))


def test_plans_for_large_arrays():
    for shape, axis in [((2**28,), 0), ((2**14, 2**14), 0), ((2**14, 2**14), 1)]:
        plan = make_plan(plan_scan, [array_spec(shape, dtypes.FLOAT32)], Scan("sum", axis))
        assert len(plan.launches) == 2 and plan.arrays[-1].high < 2**21
    plan = make_plan(plan_scan_in_place, [array_spec((2**32 + 1,), dtypes.INT64)], Scan("sum", 0))
    assert dict(plan.launches[-1].kernel.constants)["Index"] == dtypes.INT64


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype(backend, dtype):
    """Each takes one kernel, in turn."""
    turn = dtypes.ALL.index(dtype)
    name, (shape, axis) = ("cumsum", "cumprod")[turn // 2 % 2], [((2, 9008), 1), ((300, 24), 0)][turn % 2]
    x = (whole(shape, int) if name == "cumsum" else whole(shape, int) % 2 * 2 - 1).astype(dtype)
    floats = dtypes.is_float(dtype)
    expected = getattr(np, name)(x.astype(float) if floats else x, axis)
    assert_same(getattr(rk, name)(rk.asarray(x), axis), expected.astype(dtype) if floats else expected)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float64])
def test_a_given_dtype_in_narrow_columns(backend, dtype):
    x = whole((2, 19000, 3)) / 2
    with posing_as(90, sm_count=8):
        assert_same(rk.cumsum(rk.asarray(x), 1, dtype), x.astype(dtype).cumsum(1, dtype))


@pytest.mark.sweep
def test_three_levels_of_posts(backend):
    x = sample(1060 * 2048 + 1, np.int64)
    assert_same(rk.cumsum(rk.asarray(x)), x.cumsum())


@pytest.mark.sweep
@pytest.mark.parametrize("axis", [0, 1])
def test_wide_indices(backend, monkeypatch, axis):
    monkeypatch.setattr("rawkern._plan.scan.plan.index_dtype", lambda *_: dtypes.INT64)
    x = whole((136, 8200))
    assert_same(rk.cumsum(rk.asarray(x)[::-1], axis), x[::-1].cumsum(axis))


@pytest.mark.gpu
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_full_gpu_repeats_its_bits(backend, axis):
    x = sample((4096, 8192))
    result = rk.cumsum(rk.asarray(x), axis)
    assert_close(
        result, x.astype(float).cumsum(axis), ulps=16, scale=np.sqrt(x.size if axis is None else 8192)
    )
    assert not any(bool((rk.cumsum(rk.asarray(x), axis) != result).any()) for _ in range(3))


@pytest.mark.gpu
def test_past_32_bit_indices(backend):
    x = rk.zeros(2**32 + 1, rk.int64)
    x[1] = x[-1] = 1
    rk.cumsum(x, out=x)
    assert [int(x[at]) for at in (0, 1, -2, -1)] == [0, 1, 1, 2]

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError
from support import A100, H100, assert_close, kernels_run, make_plan, poisoned, posing_as, refused, sample

import rawkern as rk
from rawkern._core import dtypes
from rawkern._core.spec import array_spec
from rawkern._plan.norm.softmax import plan_softmax


def check(host, axis=-1, view=lambda x: x, log=False, dtype=None):
    """Compare with float64, through a poisoned `out`. Returns the kernels that ran."""
    x, exact = view(rk.asarray(host)), view(host).astype(np.float64)
    with np.errstate(all="ignore"):
        below = exact - exact.max(axis, keepdims=True)
        total = np.exp(below).sum(axis, np.longdouble, keepdims=True)
        reference = below - np.log(total).astype(np.float64)
    function = rk.nn.log_softmax if log else rk.nn.softmax
    found, kernels = kernels_run(function, x, axis)
    # Rounding `below` costs the exponential as many units in the last place as `below` is large.
    ulps = 1 if found.dtype in dtypes.HALVES else 4 if log else 16
    for result in (found, function(x, axis, out=poisoned(x.shape, found.dtype))):
        assert_close(
            result, reference if log else np.exp(reference), dtype=dtype or host.dtype, ulps=ulps, scale=log
        )
    return kernels


@pytest.mark.parametrize("count", [1, 3, 124, 128, 132, 1000, 4096, 4100])
def test_row_lengths(backend, count):
    assert check(sample((35 if count < 1000 else 3, count))) == ["softmax_block"]


@pytest.mark.parametrize(("dtype", "log"), [(rk.float16, False), (rk.bfloat16, True), (rk.float64, False)])
def test_dtypes(backend, dtype, log):
    check(sample((5, 1000), dtype), log=log)


def test_integers_are_promoted_as_by_exp(backend):
    check(sample((5, 1000), rk.int16), dtype=rk.float32)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
@pytest.mark.parametrize("count", [2, 10, 64, 257, 8192, 8200, 32769, 131072, 262144, 600_001])
def test_lengths_and_dtypes(backend, count, dtype):
    check(sample((9, count), dtype), log=count % 2 == 1)
    check(sample((count, 9), dtype), 0, log=count % 2 == 0)


@pytest.mark.twins
@pytest.mark.parametrize("dtype", [rk.float32, rk.bfloat16])
def test_rows_that_start_and_end_anywhere(backend, dtype):
    for count in (137, 143, 3001):
        check(sample((9, count), dtype))


@pytest.mark.twins
@pytest.mark.parametrize(("count", "dtype", "log"), [(50257, rk.bfloat16, False), (131072, rk.float32, True)])
def test_a_cluster_holds_a_long_row(backend, count, dtype, log):
    with posing_as(90):
        assert check(sample((2, count), dtype), log=log) == ["softmax_cluster"]


@pytest.mark.parametrize(("shape", "axis", "log"), [((2, 50256), 1, False), ((3000, 12), 0, True)])
def test_rows_too_long_to_hold_take_two_passes(backend, shape, axis, log):
    host = sample(shape)
    host[0, :7] = host[:2, 5] = -np.inf
    with posing_as(75):
        assert check(host, axis, log=log)[-1] == "map_strided"


@pytest.mark.twins
@pytest.mark.parametrize("shape", [(3, 2, 300), (2, 100, 37), (2, 300, 3)])
def test_a_middle_axis(backend, shape):
    assert check(sample(shape), 1) == ["softmax_block"]


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[::-1, ::-1], lambda x: x[:, 1:], lambda x: x[::2, ::2]],
    ids=["T", "reversed", "unaligned", "stepped"],
)
def test_strides(backend, view):
    check(sample((24, 32)), -1, view)


def test_a_broadcast_view(backend):
    x = rk.broadcast_to(rk.asarray(sample((24, 1))), (24, 32))
    assert_close(rk.nn.softmax(x), np.full(x.shape, 1 / 32), ulps=0)


@pytest.mark.twins(count=128)
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("count", [128, 4096, 140_000 * 2])
def test_logits_that_are_huge_or_not_finite(backend, count, log):
    host = np.zeros((6, count), np.float32)
    host[0, 1], host[1, 77], host[2, 5] = 3e10, np.nan, np.inf
    host[3:5], host[4, -1] = -np.inf, 10
    host[5], host[5, :2] = -3e38, 3e38
    check(host, log=log)


@pytest.mark.twins
def test_subnormal_probabilities_are_kept(backend):
    host = np.full((2, 128), -95, np.float32)
    host[:, 0] = 0
    assert rk.asnumpy(rk.nn.softmax(rk.asarray(host)))[:, 1:] == pytest.approx(math.exp(-95), rel=1e-3, abs=0)


def test_equal_logits_get_equal_bits(backend):
    host = sample((3, 4096), rk.int8).astype(np.float32) / 3
    for logits, found in zip(host, rk.asnumpy(rk.nn.softmax(rk.asarray(host))), strict=True):
        assert len(set(found)) == len(set(logits))


def test_in_place(backend):
    x = rk.asarray(sample((35, 128)))
    wanted = rk.asnumpy(rk.nn.softmax(x))
    assert rk.nn.softmax(x, out=x) is x
    assert_close(x, wanted, ulps=0)


def test_empty_and_0d(backend):
    for shape in ((0, 5), (5, 0)):
        found, kernels = kernels_run(rk.nn.softmax, rk.empty(shape, rk.float32))
        assert (found.shape, kernels) == (shape, [])
    assert_close(rk.nn.softmax(rk.asarray(np.float32(7))), 1.0, ulps=0)


def test_bad_input():
    x, turned, integers = (
        rk.empty((3, 4), rk.float32),
        rk.empty((4, 3), rk.float32),
        rk.empty((3, 4), rk.int32),
    )
    for error, match, function in [
        (AxisError, "axis 2", lambda: rk.nn.softmax(x, 2)),
        (TypeError, "axis must be an integer", lambda: rk.nn.log_softmax(x, None)),
        (TypeError, "rk.asarray", lambda: rk.nn.softmax(np.ones(3))),
        (ValueError, r"\(4, 3\).*\(3, 4\)", lambda: rk.nn.softmax(x, out=turned)),
        (TypeError, "int32", lambda: rk.nn.softmax(x, out=integers)),
    ]:
        with refused(error, match):
            function()


@given(
    st.integers(1, 2**19),
    st.integers(1, 300),
    st.sampled_from(dtypes.FLOATS),
    st.integers(0, 1),
    st.sampled_from([H100, A100]),
)
def test_plans_hold_the_whole_row_or_take_little_scratch(count, others, dtype, axis, device):
    x = array_spec((others, count) if axis else (count, others), dtype)
    plan = make_plan(plan_softmax, [x], axis, False, device=device)
    assert sum(spec.high for spec in plan.arrays[2:]) <= x.high / 8
    constants = dict(plan.launches[0].kernel.constants)
    if len(plan.launches) == 1:
        team = constants["LANES"] * constants.get("CLUSTER", 1)
        assert team * constants["VECTORS"] >= count // constants["WIDTH"]
        assert constants["BLOCKS"] >= 1 and (device.has_clusters or "CLUSTER" not in constants)
    else:
        assert axis == 0 or count > (131072 if device.has_clusters else 16384) * 2 // dtype.itemsize


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements(backend):
    x = rk.zeros((2**21 + 1, 1024), rk.bfloat16)
    x[-1, -1] = 200
    y = rk.nn.softmax(x)
    assert_close(y[-2:, -2:], [[2**-10, 2**-10], [0, 1]], ulps=0)

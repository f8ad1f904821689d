import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import AxisError
from support import T4, assert_close, eps, kernels_run, make_plan, poisoned, posing_as, refused, sample

import rawkern as rk
from rawkern._core import dtypes
from rawkern._core.spec import array_spec
from rawkern._plan.reduce import launch as reduce
from rawkern._plan.reduce.plan import MOMENTS, Reduction, plan_reduction

NAMES = ("sum", "prod", "min", "max", "mean", "var", "std", "argmin", "argmax", "any", "all")


def expected_dtype(name, dtype):
    if dtype == rk.bfloat16:
        found = expected_dtype(name, np.float16)
        return np.dtype(rk.bfloat16) if found == np.float16 else found
    return getattr(np, name)(np.ones(1, dtype)).dtype


def check(name, host, axis=None, view=lambda x: x, **keywords):
    """Compare a reduction of a view with NumPy's in its widest float. Returns the kernels that ran."""
    x, host = view(rk.asarray(host)), view(host)
    found, kernels = kernels_run(getattr(rk, name), x, axis, **keywords)
    rounds = dtypes.is_float(host.dtype) or name in MOMENTS
    exact = host.astype(np.float64).astype(np.longdouble) if rounds else host
    with warnings.catch_warnings(action="ignore"):
        reference = getattr(np, name)(exact, axis, **keywords)
        reference = reference.astype(np.float64) if reference.dtype == np.longdouble else reference
        count = host.size / max(reference.size, 1)
    # A sum of random signs is judged by the size of its partial sums, and a product rounds at each factor.
    scale = {"sum": math.sqrt(count), "mean": 1 / math.sqrt(max(count, 1))}.get(name, 0)
    ulps = (
        0 if name in ("min", "max") else 1 if found.dtype in dtypes.HALVES else 8 + count * (name == "prod")
    )
    assert_close(found, reference, dtype=expected_dtype(name, host.dtype), ulps=ulps, scale=scale)
    return kernels


def suited(name, shape, dtype):
    """Data on which a reduction has more than one likely answer."""
    if name == "prod":
        noise = sample(shape, np.float64)
        return (1 + noise / 64 if dtypes.is_float(np.dtype(dtype)) else 1 + 2 * (noise > 1)).astype(dtype)
    if name in ("any", "all"):
        return ((sample(shape) > 2.4) ^ (name == "all")).astype(dtype)
    return sample(shape, dtype)


@pytest.mark.parametrize(
    ("name", "dtype", "axis"),
    [
        ("sum", rk.float16, 1),
        ("sum", rk.int8, 0),
        ("prod", rk.float32, 0),
        ("prod", rk.uint16, 1),
        ("min", rk.int64, 1),
        ("max", rk.bfloat16, 0),
        ("mean", rk.int32, 1),
        ("std", rk.float64, 0),
        ("argmin", rk.uint8, 1),
        ("any", rk.float32, 0),
        ("all", rk.bool, 1),
    ],
)
def test_each_function(backend, name, dtype, axis):
    check(name, suited(name, (48, 80), dtype), axis)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_every_dtype(backend, name, dtype):
    for axis in (0, 1):
        check(name, suited(name, (48, 80), dtype), axis)


@pytest.mark.parametrize("name", ["sum", "var", "argmax"])
@pytest.mark.parametrize("axis", [0, 1])
def test_lengths_around_each_edge(backend, name, axis):
    for count in (4, 12, 16, 20, 28, 32, 36, 508, 512, 516, 4092, 4096, 4100):
        for others in (4, 36):
            kernels = check(name, sample((others, count) if axis else (count, others)), axis)
            assert kernels[0] == ("reduce_rows" if axis else "reduce_columns")


@pytest.mark.parametrize(
    ("name", "shape", "axis"), [("sum", (70_004,), 0), ("var", (2052, 132), 0), ("argmax", (2, 70_004), 1)]
)
def test_few_long_results_are_split_over_blocks(backend, name, shape, axis):
    with posing_as(80):  # which has no clusters
        assert len(check(name, sample(shape), axis)) == 2


@pytest.mark.twins
def test_many_short_rows_share_a_thread(backend):
    with posing_as(75):
        check("sum", sample((8200, 4)), 1)
        check("sum", sample((8200, 4)), 0)


@pytest.mark.twins
@pytest.mark.parametrize(("name", "dtype"), [("sum", rk.float32), ("argmax", rk.bfloat16)])
def test_rows_that_start_and_end_anywhere(backend, name, dtype):
    for count in (257, 263, 1001):
        check(name, sample((9, count), dtype), 1)
        check(name, sample((9, count + 3), dtype), 1, lambda x: x[:, 3:])


def test_a_long_row_with_ends(backend):
    for place in (0, 2, 3, 70_001, 70_002):
        host = np.zeros(70_004, np.float32)
        host[1 + place :] = 1
        check("sum", host, None, lambda x: x[1:])


VIEWS = {
    "reversed": lambda x: x[::-1, :, ::-1],
    "permuted": lambda x: x.transpose(2, 0, 1),
    "stepped": lambda x: x[:, 1::2, ::3],
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_axes_of_any_strides(backend, view):
    for axis in (None, 0, 1, -1, (0, 2), (2, 1), ()):
        check("sum", sample((5, 7, 19)), axis, VIEWS[view], keepdims=axis == 1)


def test_a_broadcast_view(backend):
    host = sample((1, 19))
    x = rk.broadcast_to(rk.asarray(host), (7, 19))
    for axis in (0, 1):
        assert_close(rk.sum(x, axis), np.broadcast_to(host, x.shape).sum(axis, np.float64), ulps=4, scale=4)


@pytest.mark.sweep
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ["var", "argmin"])
def test_large_views(backend, name, view):
    for axis in (None, 0, 1, 2):
        check(name, sample((67, 301, 259)), axis, VIEWS[view])


def test_a_flat_index_counts_in_c_order_whatever_the_memory(backend):
    host = np.zeros((12, 20), np.float32)
    host[3, 15] = host[9, 2] = 1
    check("argmax", host, None, lambda x: x.T)


@pytest.mark.twins
@pytest.mark.parametrize("axis", [0, 1])
def test_ties_and_nans_give_the_first_index(backend, axis):
    host = sample((64, 1028), np.int8).astype(np.float32)
    host[:4], host[:, :4] = -np.inf, -np.inf
    host[0], host[:, 0] = -np.inf, -np.inf
    host[[9, 9, 40, 41], [700, 90, 700, 1027]] = np.nan
    check("argmax", host, axis)


def test_values_that_are_not_finite(backend):
    host = np.array(
        [[np.nan, -1, 0, 1], [1, 0, -1, np.nan], [-np.inf] * 4, [0, np.inf, 1, 2], [3e38, -3e38] * 2], "f"
    )
    for name in ("max", "argmax", "var"):
        check(name, host, 1)
    check("argmax", np.array([-np.inf], "f"))


def test_long_float32_sums_stay_accurate(backend):
    tenth = np.float32(0.1)
    for shape, axis in (((2**20,), 0), ((2**18, 4), 0)):
        found = rk.sum(rk.asarray(np.full(shape, tenth)), axis)
        assert_close(found, np.full(shape[1:], float(tenth) * shape[0]), ulps=16)


def test_halves_accumulate_in_float32(backend):
    assert_close(rk.sum(rk.asarray(np.ones((2, 8192), np.float16)), 1), [8192, 8192], ulps=0)
    assert_close(rk.mean(rk.asarray(np.full((2, 1024), 10000, np.float16)), 1), [10000, 10000], ulps=0)


@pytest.mark.parametrize("axis", [0, 1])
def test_variance_does_not_cancel(backend, axis):
    check("var", (sample((260, 1028), np.float64) + 1e6).astype(np.float32), axis)
    check("var", np.full((260, 1028), 0.1, np.float32), axis)
    check("var", np.add.outer(np.arange(4), np.arange(4)).astype(np.float32) + 40000, axis)


def test_degrees_of_freedom(backend):
    host = sample((4, 8))
    check("var", host, 1, ddof=1)
    check("var", host, 1, correction=2.5)
    with pytest.warns(RuntimeWarning, match="Degrees of freedom"):
        check("var", host, 1, ddof=9)


def test_the_same_input_gives_the_same_bits(backend):
    x = rk.asarray(sample((70_004,)))
    assert len({rk.asnumpy(rk.sum(x)).tobytes() for _ in range(4)}) == 1


def test_dtype_converts_each_element_first(backend):
    host = np.array([[100.9, 100.9, 100.9, 0.9]] * 2, np.float32)
    assert_close(rk.sum(rk.asarray(host), 1, rk.int8), np.sum(host, 1, np.int8), dtype=rk.int8)


def test_initial_and_where(backend):
    host, mask = sample((12, 20)), sample((20,), rk.bool)
    x, where, exact = rk.asarray(host), rk.asarray(mask), host.astype(np.float64)
    check("sum", host, 1, initial=3)
    assert_close(rk.max(x, 0, initial=0.5, where=where), exact.max(0, initial=0.5, where=mask), ulps=0)
    assert_close(rk.var(x, 1, where=where), exact.var(1, where=mask), ulps=8)


def test_out(backend):
    host = sample((12, 20))
    x, reference = rk.asarray(host), host.sum(1, np.float64)
    for out in (poisoned(12, rk.float32), poisoned(24, rk.float32)[::2], poisoned(12, rk.float64), x[:, 0]):
        assert rk.sum(x, 1, out=out) is out
        assert_close(out, reference, ulps=4, scale=4)


def test_empty_and_0d(backend):
    empty, scalar = np.zeros((0, 3), np.float32), np.array(2.5, np.float32)
    for axis in (0, 1, None):
        check("sum", empty, axis)
    assert check("max", empty, 1) == []
    check("max", empty, 0, initial=2)
    with pytest.warns(RuntimeWarning, match="empty slice"):
        check("mean", empty, 0)
    for axis in (None, (), 0, -1):
        check("sum", scalar, axis)
    check("argmax", scalar, 0)


def test_bad_input():
    x, empty = rk.asarray(sample((3, 4))), rk.empty((0, 4))
    three, flags = rk.empty(3, rk.float32), rk.empty(5, rk.bool)
    for error, match, function in [
        (AxisError, "axis 2", lambda: rk.sum(x, 2)),
        (ValueError, "repeated axis", lambda: rk.sum(x, (1, -1))),
        (TypeError, "axis must be an integer", lambda: rk.sum(x, 1.0)),
        (TypeError, "axis must be an integer", lambda: rk.argmax(x, (0, 1))),
        (TypeError, "rk.asarray", lambda: rk.sum(np.ones(3))),
        (TypeError, "float128", lambda: rk.sum(x, dtype=np.longdouble)),
        (TypeError, "int32", lambda: rk.var(x, dtype=rk.int32)),
        (TypeError, "initial", lambda: rk.sum(x, initial="1")),
        (ValueError, "ddof and correction", lambda: rk.std(x, ddof=1, correction=1)),
        (ValueError, r"zero-size.*\(0, 4\)", lambda: rk.min(empty, 0)),
        (ValueError, r"zero-size.*\(0, 4\)", lambda: rk.argmax(empty)),
        (ValueError, r"\(3,\).*\(4,\)", lambda: rk.sum(x, 0, out=three)),
        (ValueError, "read-only", lambda: rk.sum(x, 0, out=rk.broadcast_to(three[:1], (4,)))),
        (TypeError, "float32", lambda: rk.argmax(x, 1, out=three)),
        (TypeError, "where.*float32", lambda: rk.sum(x, where=x)),
        (ValueError, r"\(5,\).*\(3, 4\)", lambda: rk.sum(x, where=flags)),
        (ValueError, "initial", lambda: rk.max(x, where=flags[:4])),
    ]:
        with refused(error, match):
            function()


@given(st.data(), st.sampled_from(NAMES), st.sampled_from(dtypes.ALL))
def test_plans_have_numpys_results_and_little_scratch(data, name, dtype):
    extents = st.lists(st.sampled_from([1, 2, 3, 16, 129, 1000, 4096, 100_003]), max_size=4)
    shape = tuple(data.draw(extents.filter(lambda shape: math.prod(shape) < 2**36)))
    axes = tuple(axis for axis in range(len(shape)) if data.draw(st.booleans()))
    plan = make_plan(plan_reduction, [array_spec(shape, dtype)], Reduction(name, axes, False))
    x, result, *scratch = plan.arrays
    assert result.shape == tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
    assert result.dtype == expected_dtype(name, dtype) and result.contiguous
    assert sum(spec.high for spec in scratch) <= min(1.1 * reduce.SCRATCH_BYTES, x.size)
    assert len(plan.launches) <= 3


def test_a_new_size_needs_no_new_kernel():
    plans = [
        make_plan(
            plan_reduction, [array_spec(shape, dtypes.FLOAT32)], Reduction("sum", (1,), False), device=T4
        )
        for shape in ((10, 64), (3000, 20_000))
    ]
    assert plans[0].launches[0].kernel == plans[1].launches[0].kernel


@pytest.mark.gpu
def test_more_than_2_to_the_32_elements(backend):
    x = rk.zeros(2**32, rk.uint8)
    x[-1] = 1
    assert int(rk.argmax(x)) == 2**32 - 1
    assert int(rk.sum(x)) == 1
    assert_close(rk.argmax(x.reshape(-1, 16), 0), [0] * 15 + [2**28 - 1])


@pytest.mark.gpu
def test_a_span_of_more_than_2_to_the_31_bytes(backend):
    assert float(rk.sum(rk.ones(2**29 + 2, rk.float32)[::2], dtype=rk.float64)) == 268435457


@pytest.mark.gpu
def test_a_gibibyte_sums_accurately(backend):
    x, exact = rk.full(2**28, 0.1, rk.float32), float(np.float32(0.1))
    assert float(rk.sum(x)) == pytest.approx(exact * 2**28, rel=16 * eps(rk.float32))
    assert_close(rk.mean(x.reshape(2**14, -1), 0), np.full(2**14, exact), ulps=16)


@pytest.mark.twins(count=41003)
@pytest.mark.parametrize("count", [33000, 41003, 70000])
def test_a_cluster_reduces_a_middling_row_in_one_launch(backend, count):
    host = sample((2, count), rk.float32)
    x = rk.asarray(host)[:, 1:]
    with posing_as(90), rk.profile() as profile:
        total, place = x.sum(1), x.argmax(1)
    assert len(profile.launches) == 2
    np.testing.assert_allclose(rk.asnumpy(total), host[:, 1:].sum(1, dtype=float), atol=1e-3)
    assert place.tolist() == host[:, 1:].argmax(1).tolist()

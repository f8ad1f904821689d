"""Every scalar operation against NumPy. Many share one fused kernel, which keeps the compiling short."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from support import assert_close, in_few_kernels, poisoned, posing_as, refused

import rawkern as rk
from rawkern._core import dtypes
from rawkern._scalar.ufuncs import UFUNCS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# CUDA's libm promises these many units in the last place, or fewer. Every other operation is exact.
APPROXIMATE = {
    *("cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "hypot", "power", "logaddexp"),
    *("logaddexp2", "float_power"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "deg2rad", "rad2deg"),
    *(name for name in UFUNCS if name.startswith("arc")),
}
ULPS = 4


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 8, 33, 100, -1, -2, -7, limits.min, limits.min + 1, limits.max]
        return np.array([value for value in values if value >= limits.min], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 1, 0.5, 0.3, 2.5, 3, 77.7, float(limits.smallest_subnormal), float(limits.max), math.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), math.nan]).astype(dtype)


def supported(name, dtype):
    ufunc = getattr(np, name)
    try:
        ufunc(*[np.ones(1, np.float16 if dtype == rk.bfloat16 else dtype)] * ufunc.nin)
    except TypeError:
        return False
    return True


def reference(name, operands, dtype):
    """NumPy's result: in float64 where that is the better one."""
    ufunc = getattr(np, name)
    if name == "power" and dtype.kind == "i":
        base, exponent = operands
        return np.where(
            (exponent < 0) & (abs(base) != 1), 0, base ** np.where(exponent < 0, exponent & 1, exponent)
        )
    if name in APPROXIMATE and dtypes.is_float(dtype):
        return ufunc(*(operand.astype(np.float64) for operand in operands))
    if operands[0].dtype in dtypes.HALVES and name != "nextafter":
        operands = [operand.astype(np.float32) for operand in operands]
    if name == "floor_divide" and dtypes.is_float(dtype):  # the Array API standard's, at infinity
        return np.where(np.isinf(operands[0]), np.divide(*operands), ufunc(*operands))
    return ufunc(*operands)


def cases(quick):
    return [
        pytest.param(it, id=it.name, marks=() if it.name in quick else pytest.mark.sweep) for it in dtypes.ALL
    ]


@pytest.mark.twins(dtype=np.int64)
@pytest.mark.twins(dtype=np.float32)
@pytest.mark.parametrize("dtype", cases(("bool", "int8", "int64", "uint32", "float16", "float32", "float64")))
def test_every_ufunc_on_edge_values(backend, dtype):
    a, b = map(np.array, zip(*itertools.product(edge_values(dtype), repeat=2), strict=True))
    names = [name for name in UFUNCS if supported(name, dtype) and getattr(np, name).nout == 1]
    if dtype.kind in "biu" and dtype != np.int8:  # the others would repeat the float tests
        names = [name for name in names if name not in APPROXIMATE or name == "power"]
    # Reversed views take the narrowest kernel.
    results = in_few_kernels([getattr(np, name) for name in names], rk.asarray(a)[::-1], rk.asarray(b)[::-1])
    for name, result in zip(names, results, strict=True):
        operands = (a, b)[: getattr(np, name).nin]
        stand_in = [np.ones(1, np.float16 if dtype == rk.bfloat16 else dtype)] * len(operands)
        expected_dtype = getattr(np, name)(*stand_in).dtype
        if dtype == rk.bfloat16 and expected_dtype == np.float16:
            expected_dtype = dtype
        found, expected = rk.asnumpy(result)[::-1], reference(name, operands, expected_dtype)
        assert found.dtype == expected_dtype, name
        if name == "reciprocal" and not dtypes.is_float(found.dtype):
            expected = np.where(a == 0, 0, expected)  # NumPy's depends on the processor
        if name in APPROXIMATE and dtypes.is_float(found.dtype):
            # An error of a few units may take the very largest results over the edge.
            largest = float(ml_dtypes.finfo(found.dtype).max)
            found = np.where(np.isinf(found) & (abs(expected) == largest), expected, found).astype(
                found.dtype
            )
            try:
                assert_close(found, expected, ulps=ULPS, scale=float(name.startswith("logaddexp")))
            except AssertionError as error:
                raise AssertionError(name) from error
            continue
        expected = expected.astype(found.dtype)
        wide = np.float64 if dtypes.is_float(found.dtype) else found.dtype
        np.testing.assert_array_equal(found.astype(wide), expected.astype(wide), name)
        if dtypes.is_float(found.dtype) and not name.endswith(("max", "min", "imum", "sign", "after")):
            zeros = found == 0
            np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), name)


@pytest.mark.twins
@pytest.mark.parametrize("source", cases(("bool", "int32", "uint64", "bfloat16", "float64")))
def test_conversions_between_all_dtypes(backend, source):
    host = edge_values(source)
    results = rk.fuse(lambda x: [x.astype(target) for target in dtypes.ALL])(rk.asarray(host)[::-1])
    for target, result in zip(dtypes.ALL, results, strict=True):
        defined = np.ones(len(host), bool)
        if dtypes.is_float(source) and target.kind in "iu":  # out of range, NumPy's depends on the processor
            defined = (abs(host.astype(float)) < 100) & ((host.astype(float) > -1) | (target.kind == "i"))
        expected = (host.astype(np.float32) if source == rk.bfloat16 else host).astype(target)
        assert_close(rk.asnumpy(result)[::-1][defined], expected[defined], dtype=target, ulps=0)


@pytest.mark.twins
def test_float64_rounds_to_float16_once(backend):
    host = np.array([1 + 2.0**-11 + 2.0**-40])
    assert float(rk.asarray(host).astype(rk.float16)) == 1 + 2.0**-10


@pytest.mark.twins
def test_bfloat16_rounds_to_even_on_turing_too(backend):
    host = np.array(
        [1 + 2.0**-8, 1 + 3 * 2.0**-8, 1 + 2.0**-8 + 2.0**-20, np.nan, 3.4e38, -1e-40], np.float32
    )
    with posing_as(75):
        assert_close(rk.asarray(host).astype(rk.bfloat16), host.astype(rk.bfloat16), ulps=0)


@pytest.mark.twins
def test_subnormals_are_kept(backend):
    assert float(rk.full(1, 1.1754944e-38, rk.float32) / 2) == np.float32(5.877472e-39)


@pytest.mark.parametrize("ufunc", [np.degrees, np.radians])
def test_numpys_second_names_for_angles_run_too(ufunc):
    host = np.array([0.5, -90.0])
    for function in (ufunc, rk.fuse(lambda x: ufunc(x))):
        assert_close(function(rk.asarray(host)), ufunc(host), ulps=2)


@pytest.mark.twins
def test_mixed_signs_compare_exactly(backend):
    a, b = np.array([-1, 2**63 - 1, 5, -(2**63)]), np.array([2**64 - 1, 2**63, 5, 0], np.uint64)
    compare = lambda a, b: (a < b, a == b, b <= a, a != b)  # noqa: E731
    for found, expected in zip(rk.fuse(compare)(rk.asarray(a), rk.asarray(b)), compare(a, b), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("number", [-1, 0, 255, 256, 2**70, -(2**70)])
def test_a_python_int_of_any_size_compares(backend, number):
    host = np.array([0, 7, 255], np.uint8)
    compare = lambda x, n: (x < n, x == n, n <= x, x.clip(0, n) if number >= 0 else x)  # noqa: E731
    for found, expected in zip(
        rk.fuse(compare)(rk.asarray(host), number), compare(host, number), strict=True
    ):
        assert_close(found, expected)


@pytest.mark.parametrize("first", dtypes.ALL, ids=str)
def test_promotion_is_numpys(first):
    for second in (*dtypes.ALL, 1, 1.0, True):
        kinds = [
            np.dtype("f2") if isinstance(it, np.dtype) and it == rk.bfloat16 else it for it in (first, second)
        ]
        expected = np.result_type(*kinds)
        if rk.bfloat16 in (first, second) and expected == np.float16:
            expected = np.float32 if np.dtype("f2") in (first, second) else rk.bfloat16
        assert rk.result_type(first, second) == expected
        operand = rk.empty(0, second) if isinstance(second, np.dtype) else second
        assert (rk.empty(0, first) * operand).dtype == expected


def test_where_clip_round_and_divmod(backend):
    host = np.array([-2.5, -0.125, 0.5, 1.375, 250.0, np.nan])
    x = rk.asarray(host)
    assert_close(rk.where(x > 0, x, 7), np.where(host > 0, host, 7), ulps=0)
    assert_close(rk.clip(x, -1, 1), host.clip(-1, 1), ulps=0)
    assert_close(x.clip(max=1), host.clip(max=1), ulps=0)
    rounded = lambda x: (np.round(x), x.round(2), np.round(x, -2))  # noqa: E731
    for found, expected in zip(
        (*rk.fuse(rounded)(x), *divmod(x, 2)), (*rounded(host), *divmod(host, 2)), strict=True
    ):
        assert_close(found, expected, ulps=0)


@pytest.mark.twins
def test_activations(backend):
    host = np.array([-np.inf, -30, -5, -1, 0, 0.5, 4, 30, np.inf, np.nan])
    finite = np.where(host == -np.inf, -1e3, host)
    logistic, erfc = (lambda x: 1 / (1 + np.exp(-x))), np.vectorize(math.erfc)
    expected = (
        np.maximum(host, 0),
        logistic(host),
        finite * logistic(finite),
        finite * erfc(-finite / math.sqrt(2)) / 2,
        finite * (1 + np.tanh(math.sqrt(2 / math.pi) * (finite + 0.044715 * finite**3))) / 2,
        1 - erfc(host),
    )
    nn = rk.nn
    together = rk.fuse(
        lambda x: (nn.relu(x), nn.sigmoid(x), nn.silu(x), nn.gelu(x), nn.gelu(x, True), rk.erf(x))
    )
    for found, wanted in zip(together(rk.asarray(host, rk.float32)), expected, strict=True):
        assert_close(found, wanted, dtype=np.float32, ulps=4, scale=1e-3)


@pytest.mark.parametrize("dtype", dtypes.HALVES, ids=str)
def test_gelu_of_every_half(backend, dtype):
    host = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = np.maximum(host.astype(np.float64), -1e3)
    exact = wide * np.vectorize(math.erfc)(-wide / math.sqrt(2)) / 2
    found = rk.nn.gelu(rk.asarray(host))
    assert_close(found, exact, dtype=dtype, ulps=0.52)
    assert (np.signbit(rk.asnumpy(found)) == np.signbit(host))[~np.isnan(wide)].all()


def test_out_dtype_and_numpys_own_ufuncs(backend):
    x, out = rk.asarray(np.array([100, 120], np.int8)), poisoned(2, rk.float32)
    assert rk.add(x, x, out) is out
    assert_close(out, [-56, -16], ulps=0)  # the sum is int8's, as in NumPy
    assert_close(rk.add(x, x, dtype=rk.float32), [200, 240], dtype=np.float32, ulps=0)
    assert_close(np.float32(2) * x, [200, 240], dtype=np.float32, ulps=0)


def test_bad_operands_are_refused():
    floats, small = rk.empty(3, rk.float32), rk.empty(3, rk.uint8)
    with refused(TypeError, "bitwise_and is not supported for float32"):
        floats & floats
    with refused(TypeError, "subtract is not supported for bool"):
        rk.empty(3, bool) - rk.empty(3, bool)
    with refused(OverflowError, "300"):
        small + 300
    with refused(ValueError, "negative integer powers"):
        rk.empty(3, int) ** -1
    with refused(TypeError, "complex"):
        floats // 1j
    with refused(TypeError, "missing 1 required .* 'x2'"):
        rk.add(floats)

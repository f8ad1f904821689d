"""No bound or length wraps in a narrow type, no argument is dropped, and an error names its true cause."""

import numpy as np
import pytest
from support import assert_close, refused

import rawkern as rk

LOW, HIGH = np.int8(-100), np.int8(100)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (LOW, HIGH, np.float64),
        (np.int64(-(2**62) - 9), np.int64(2**62), np.float64),
        (np.float16(-6e4), np.float16(6e4), np.float32),
        (np.float32(-3e38), np.float32(3e38), np.float32),
        (np.False_, np.True_, np.float32),
    ],
)
def test_uniform_between_narrow_arrays(low, high, dtype):
    unit = rk.asnumpy(rk.random.default_rng(1).random(50, dtype)).astype(np.float64)
    span = float(high) - float(low)
    for start in (rk.asarray(low), low):
        found = rk.random.default_rng(1).uniform(start, rk.asarray(high), 50, dtype)
        assert_close(found, float(low) + span * unit, dtype=dtype, ulps=2, scale=span)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.arange(xp.asarray(3)),
        lambda xp, x: xp.arange(np.array(1), xp.asarray(2.5)),
        lambda xp, x: xp.linspace(LOW, HIGH, np.int8(5)),
        lambda xp, x: xp.diagonal(x.reshape(20, 10), np.uint8(1)),
        lambda xp, x: xp.diagonal(x[:, None], np.int8(-128)),
        lambda xp, x: xp.repeat(x, HIGH),
        lambda xp, x: xp.repeat(x[:3], xp.asarray([HIGH] * 3)),
        lambda xp, x: xp.pad(x, HIGH),
        lambda xp, x: xp.take(x, xp.asarray([LOW, HIGH]), mode="wrap"),
        lambda xp, x: xp.bincount(xp.asarray([255], np.uint8)),
    ],
)
def test_narrow_integers_as_arguments(call):
    expected = call(np, np.arange(200))
    assert_close(call(rk, rk.arange(200)), expected, dtype=expected.dtype)


def test_narrow_integers_where_numpy_wraps_or_has_no_such_call():
    x = rk.arange(200)
    assert rk.roll(x, np.int8(-128)).tolist() == np.roll(np.arange(200), -128).tolist()
    assert rk.linspace(rk.asarray([LOW]), rk.asarray(HIGH), 3).tolist() == [[-100], [0], [100]]
    assert rk.arange(LOW, HIGH, np.int8(90)).tolist() == [-100, -10, 80]
    assert rk.tile(x, np.uint8(2)).shape == (400,)
    assert rk.cdiv(np.uint8(200), 3) == 67
    assert np.ravel_multi_index([rk.asarray(2**63, np.uint64)], 5, mode="clip").item() == 4


@pytest.mark.parametrize("keywords", [{}, {"endpoint": False, "axis": -1}, {"dtype": np.int32}])
def test_linspace_of_arrays(keywords):
    start, stop = np.float32([[-1], [2]]), np.float32([3, 8, -9])
    expected = np.linspace(start, stop, 5, **keywords)
    found = np.linspace(rk.asarray(start), rk.asarray(stop), 5, **keywords)
    assert_close(found, expected, dtype=expected.dtype, scale=9)


def test_the_variance_of_complex_numbers_takes_a_dtype():
    assert_close(rk.var(rk.asarray([1 + 2j, 3 - 1j]), dtype=rk.float32), 3.25, dtype=np.float32)


def test_numpys_defaults_mean_what_they_do_there():
    x = rk.arange(3)
    assert np.sum(x, keepdims=np._NoValue).shape == ()
    assert np.add(x, x, where=True, casting="same_kind", order="K", subok=True).tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: rk.where(x, out=x), TypeError, "out only with x and y"),
        (lambda x: rk.clip(x, 0, 1, a_max=2), ValueError, "each bound once"),
        (lambda x: rk.pad(x, 1, "edge", constant_values=3), ValueError, "constant_values"),
        (lambda x: np.add(x, x, where=x), TypeError, "where must hold booleans"),
        (lambda x: np.matmul(x, x, casting="no"), TypeError, "no casting="),
        (lambda x: rk.asarray(x[::2], order="C", copy=False), ValueError, "order 'C' takes a copy"),
        (lambda x: rk.asarray([1], order="X"), ValueError, "order must be"),
        (lambda x: rk.arange(np.complex64(3)), TypeError, "complex"),
        (lambda x: rk.arange(2**63 - 1, 2**63 + 1), OverflowError, "in int64"),
        (lambda x: rk.var(x.view(rk.complex128), dtype=int), TypeError, "floating-point dtype"),
        (lambda x: rk.add(x, 1, out=np.ones(4)), TypeError, "out must be on the device"),
        (lambda x: rk.sum(x, out=np.ones(())), TypeError, "out must be on the device"),
        (lambda x: rk.arange(), TypeError, "needs a stop"),
        (lambda x: rk.linspace(0, 1, 3, axis=1), np.exceptions.AxisError, "axis 1"),
        (lambda x: rk.abs(x.view("c8"), dtype="f8", casting="unsafe"), TypeError, "convert them first"),
        (lambda x: rk.sum(None), TypeError, "an array on the device, not NoneType$"),
        (lambda x: rk.busday_count, AttributeError, "numpy.busday_count is not in rawkern.*rk.ascupy"),
        (lambda x: rk.linalg.eig, AttributeError, "numpy.linalg.eig is not in rawkern"),
        (lambda x: rk.random.PCG64, AttributeError, "numpy.random.PCG64 is not in rawkern.*default_rng"),
        (lambda x: rk.put([1, 2], 0, 5), TypeError, "only an array on the device can be changed"),
        (
            lambda x: rk.put_along_axis([1], [0], 5, 0),
            TypeError,
            "only an array on the device can be changed",
        ),
        (lambda x: rk.add.at([1, 2], 0, 5), TypeError, "only an array on the device can be changed"),
        (
            lambda x: rk.add(x, 1, out=[0, 0, 0]),
            (TypeError, ValueError),
            "out has 3|must be an|on the device",
        ),
        (lambda x: rk.sum(x, out=0), TypeError, "only an array on the device can be changed"),
        (lambda x: rk.sum(x, out=[0]), TypeError, "only an array on the device can be changed"),
        (lambda x: rk.copyto([0, 0, 0], x), TypeError, "only an array on the device can be changed"),
        (lambda x: rk.lib.stride_tricks.as_strided(x, (99,)), ValueError, "reaches outside"),
        (lambda x: rk.no_such_name, AttributeError, "has no attribute 'no_such_name'$"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_cause(call, error, message):
    x = rk.empty(4)
    with refused(error, message):
        call(x)


def test_a_distribution_refuses_complex_parameters():
    generator, z = rk.random.default_rng(0), rk.empty(2, rk.complex64)
    for draw in (generator.normal, generator.uniform):
        with refused(TypeError, "real numbers"):
            draw(z)

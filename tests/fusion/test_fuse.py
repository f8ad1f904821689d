"""rk.fuse: its arguments, results and errors."""

import functools
import math

import numpy as np
import pytest
from support import assert_close, kernels_run, on_the_simulator, poisoned, refused, sample

import rawkern as rk


@rk.fuse
def root(x):
    """Documented."""
    return np.sqrt(x + 1)


def test_a_chain_is_one_kernel(backend):
    host = abs(sample((40, 50)))
    result, names = kernels_run(root, rk.asarray(host))
    assert names == ["map_strided"]
    assert_close(result, np.sqrt(host.astype(float) + 1), dtype=np.float32)
    assert (root.__name__, root.__doc__) == ("root", "Documented.")


def test_python_scalars_stay_weak_and_do_not_recompile(backend):
    seen, host = [], sample(9)
    closed, logged = (
        rk.fuse(lambda x, h: x * (2.5 * h)),
        rk.fuse(lambda x, h: seen.append(h) or x * (2.5 * h)),
    )
    with rk.profile() as profile:
        for h in (0.1, -3.5, 1e-3):
            for scale in (closed, logged):
                assert_close(scale(rk.asarray(host), h), host * np.float32(2.5 * h), dtype=np.float32, ulps=0)
    assert len({launch._launch.kernel for launch in profile.launches}) == 1
    assert seen == [0.1, -3.5, 1e-3]


def test_a_rebound_variable_is_seen():
    factor = 2
    inner = rk.fuse(lambda x: x * factor)
    outer, x = rk.fuse(lambda x: inner(x) + 1), rk.ones(1)
    assert (float(inner(x)), float(outer(x))) == (2, 3)
    factor = 5
    assert (float(inner(x)), float(outer(x))) == (5, 6)


def test_a_vectorized_function_sees_its_variables_as_they_are_when_it_is_called():
    @rk.fuse
    def scaled(x):
        for factor in (2, 3, 4j):
            x = rk.vectorize(lambda it: it * rk.add(factor, 0))(x)  # noqa: B023
        return x

    assert scaled(rk.asarray([1.0, 5.0])).tolist() == [24j, 120j]


def test_one_one_point_zero_and_true_differ():
    x = rk.empty(0, bool)
    for function in (rk.add, rk.fuse(lambda x, y: x + y)):
        assert [function(x, one).dtype for one in (1, 1.0, True, np.float32(1))] == ["i8", "f8", "?", "f4"]


def test_settings_keywords_and_nesting(backend):
    @rk.fuse
    def step(x, *, by, mode="root"):
        y = root(x) if mode == "root" else x.copy()
        y *= by
        return y + rk.sqrt(4.0).astype(x.dtype)

    host = abs(sample(9))
    assert_close(step(rk.asarray(host), by=3), np.sqrt(host.astype(float) + 1) * 3 + 2, ulps=2)
    assert_close(step(rk.asarray(host), mode="plain", by=3), host.astype(float) * 3 + 2, ulps=2)


def test_results_of_different_shapes(backend):
    a, b = sample((3, 1)), sample(5)
    out = poisoned((3, 5), rk.float32)
    both, doubled = rk.fuse(lambda a, b: (a + b, b * 2))(rk.asarray(a), rk.asarray(b), out=(out, None))
    assert both is out
    assert_close(both, a + b, ulps=0)
    assert_close(doubled, b * 2, ulps=0)


def test_outputs_may_be_the_inputs(backend):
    a, b = sample(3000), sample(3000, seed=1)
    x, y = rk.asarray(a), rk.asarray(b)
    rk.fuse(lambda x, y: (y, x))(x, y, out=(x, y))
    assert_close(x, b, ulps=0)
    assert_close(y, a, ulps=0)


def test_astype_rounds_inside_a_function(backend):
    x = rk.full(2, 1 + 2**-10, rk.float32)
    assert_close(rk.fuse(lambda x: x.astype(rk.bfloat16).astype(rk.float32) - 1)(x), [0, 0], ulps=0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else -x, "rk.where"),
        (math.sqrt, "NumPy's functions"),
        (lambda x: np.linalg.eig(x), "numpy.linalg.eig"),
        (lambda x: np.spacing(x), "the ufunc spacing"),
        (lambda x: x + np.ones(3), "upload it with rk.asarray"),
        (lambda x: x[x.argmax()], 'mode="clip"'),
        (lambda x: np.asarray(x), "rk.asarray for np.asarray"),
        (lambda x: x * float(rk.empty(())), "on the host"),
        (lambda x: x[x > 0], "rk.where"),
        (lambda x: round(x.sum()), "on the host"),
    ],
)
def test_what_a_strict_function_cannot_do_says_why(function, message):
    with refused(rk.TraceError, message):
        rk.fuse(function, strict=True)(rk.empty(3))


def test_bad_arguments_are_refused():
    with refused(TypeError, "rk.asarray"):
        root(np.ones(3))
    with refused(TypeError, "unsupported operand"):
        root({})
    with refused(ValueError, "2 arrays, but there are 1"):
        root(rk.empty(3), out=(rk.empty(3), rk.empty(3)))
    with refused(TypeError, "takes a function"):
        rk.fuse(3)


def test_an_error_names_the_users_line():
    def clipped(x):
        return x if x.max() < 1 else x / 2

    with refused(
        rk.TraceError, rf"^test_fuse.py:{clipped.__code__.co_firstlineno + 1}: a traced .* rk.where"
    ):
        rk.fuse(lambda x: rk.fuse(clipped, strict=True)(x) + 1)(rk.empty(3))


def test_an_element_is_a_scalar_that_cannot_be_stored_in():
    with refused(ValueError, "read-only"):
        rk.fuse(lambda x: rk.sum(x, out=x[0]))(rk.empty(3))


def test_a_tracer_of_a_call_that_failed_has_no_values():
    kept, x = [], rk.ones(3)
    with pytest.raises(ZeroDivisionError):
        rk.fuse(lambda x: kept.append(x + 1) or 1 / 0)(x)
    for use in (
        rk.sum,
        rk.exp,
        rk.asnumpy,
        float,
        lambda it: it + x,
        lambda it: x + it,
        lambda it: it[0],
        rk.fuse(lambda y: y + kept[0]),
        lambda it: rk.fuse(lambda y: y @ it)(x),
    ):
        with refused(rk.TraceError, "traced value"):
            use(kept[0])


def test_a_captured_array_is_read_on_every_call():
    w, x = rk.ones(4), rk.ones((2, 4))
    fused = rk.fuse(lambda x: x * (w + w)[::-1] + w.sum() + rk.arange(4.0) + rk.ones(4))
    assert_close(w + w, np.full(4, 2))  # a call that is cached must be traced all the same
    assert_close(fused(x), [[7, 8, 9, 10]] * 2, ulps=0)
    w[0] = 3
    assert_close(fused(x), [[9, 10, 11, 16]] * 2, ulps=0)


def test_a_number_that_python_needs_becomes_a_setting():
    host = sample((6, 6))
    x = rk.asarray(host)
    fused = rk.fuse(lambda x, axis, h: x.sum(axis=axis) * math.exp(h) if h > 0 else x[axis])
    with rk.profile() as profile:
        for axis, h in ((1, 0.5), (1, 0.7), (0, 0.5), (1, -1.0), (1, 0.5)):
            expected = host.astype(float).sum(axis) * math.exp(h) if h > 0 else host[axis]
            assert_close(fused(x, axis, h), expected, ulps=4, scale=4)
    assert profile.launches[0]._launch.kernel == profile.launches[1]._launch.kernel


def test_names_cannot_reach_the_generated_source(backend):
    def function(x, **settings):
        return x + len(settings)

    function.__name__ = function.__qualname__ = 'a"; }\nint b'
    assert float(rk.fuse(function)(rk.ones(1), **{"*/ #error\n": '"""', "values": None})) == 3


@pytest.mark.parametrize("exponent", [3, 4, -2, 1.5, -0.5, -1.5])
def test_constant_powers_are_as_exact_as_pow(exponent):
    host = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, -3, 1e-20, 1e20, 1e-42, *abs(sample(40))])
    with np.errstate(all="ignore"):
        expected = np.float_power(host, exponent)
    assert_close(rk.fuse(lambda x: x**exponent)(rk.asarray(host)), expected, ulps=2)


@on_the_simulator
def test_a_loop_past_the_simulators_limit_is_refused():
    def long(x):
        for _ in range(10**9):
            x = x * x
        return x

    with refused(rk.sim.TooLargeError, "1,000,000,000"):
        rk.fuse(long)(rk.empty(3))


def _scalars_never_change(x, n):
    total = kept = x.sum()
    first = x[0]
    total += n
    first += x[1]
    return kept * total + first


def _multiplies_in_place(x, n):
    y = alias = x * n
    y @= x[:, None] * x
    return alias


def _newton(x, n):
    root = n
    for _ in range(600):
        root = 0.5 * (root + n / root)
    return x * root


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * {1: 3.0, 2: 4.0}.get(n, 1.0) * (n in {2, 5}) * isinstance(n, int) * len(f"{n}{n!s}"),
        lambda x, n: x * ((n > 0) + (n > 1)) * -(n > 0) * 2**-n * n.bit_length() * round(n / 3) * x.itemsize,
        lambda x, n: np.round(x, n) * np.float32(n) + np.tensordot(x, x, n - 1).sum(),
        *(_scalars_never_change, _multiplies_in_place, _newton),
    ],
)
def test_python_means_the_same_inside(function):
    host, fused = sample(4), rk.fuse(function)
    for n in (2, 1):
        assert_close(fused(rk.asarray(host), n), function(host, n), dtype=np.float32, ulps=8, scale=1)


def test_a_numpy_scalar_can_be_a_setting():
    fused, x = rk.fuse(lambda x, axis, flag: x.sum(axis) if flag else x), rk.ones((2, 3))
    calls = (np.int64(0), np.True_), (np.int64(1), np.True_), (np.int64(1), np.False_)
    assert [fused(x, *call).shape for call in calls] == [(3,), (2,), (2, 3)]


class Layer:
    def __init__(self):
        self.w = rk.ones(1)

    @property
    def weight(self):
        return self.w

    def __call__(self, x):
        return x * self.weight

    @rk.fuse
    def forward(self, x):
        return self(x)


@pytest.mark.parametrize(
    "fuse",
    [
        rk.fuse,
        lambda layer: layer.forward,
        lambda layer: rk.fuse(layer.__call__),
        lambda layer: rk.fuse(functools.partial(Layer.__call__, layer)),
        lambda layer: functools.partial(rk.fuse(lambda f, x: f(x)), lambda x: layer(x)),
    ],
)
def test_a_rebound_attribute_is_seen(fuse):
    layer, x = Layer(), rk.ones(1)
    fused = fuse(layer)
    assert float(fused(x)) == 1
    layer.w = layer.w * 3
    assert (float(fused(x)), float(Layer().forward(x))) == (3, 1)

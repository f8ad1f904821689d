"""rk.fuse on elementwise functions."""

import math

import numpy as np
import pytest
from support import assert_close, kernels_run, poisoned, refused, sample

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
    traces, host = [], sample(9)
    scale = rk.fuse(lambda x, h: traces.append(h) or x * (2.0 * h))
    for h in (0.1, -3.5, 1e-3):
        assert_close(scale(rk.asarray(host), h), host * np.float32(2 * h), dtype=np.float32, ulps=0)
    assert len(traces) == 1


def test_a_rebound_variable_is_seen():
    factor = 2
    inner = rk.fuse(lambda x: x * factor)
    outer, x = rk.fuse(lambda x: inner(x) + 1), rk.ones(1)
    assert (float(inner(x)), float(outer(x))) == (2, 3)
    factor = 5
    assert (float(inner(x)), float(outer(x))) == (5, 6)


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


def _changes_its_argument(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else -x, "rk.where"),
        (math.sqrt, "NumPy's functions"),
        (lambda x: np.linalg.det(x), "numpy.det"),
        (lambda x: np.add.accumulate(x), "add.accumulate"),
        (lambda x: x + np.ones(3), "pass it as an argument"),
        (lambda x: None, "must return"),
        (_changes_its_argument, "cannot change its arguments"),
    ],
)
def test_what_cannot_be_fused_says_why(function, message):
    with refused(rk.TraceError, message):
        rk.fuse(function)(rk.empty(3))


def test_bad_arguments_are_refused():
    with refused(TypeError, "rk.asarray"):
        root(np.ones(3))
    with refused(TypeError, "hashable constant, not dict"):
        root({})
    with refused(ValueError, "2 arrays, but there are 1"):
        root(rk.empty(3), out=(rk.empty(3), rk.empty(3)))
    with refused(TypeError, "takes a function"):
        rk.fuse(3)

"""`rk.special` gives SciPy's values, and `scipy.stats` gets its p-values from it."""

import numpy as np
import pytest
import scipy.special
from support import run_python

import rawkern as rk
from bench.special_errors import cases, error

EDGES = [-np.inf, -3, -2, -1.5, -1, -0.0, 0, 0.5, 1, 2, 3, np.inf, np.nan]
CASES = [(name, *rest) for names, _, *rest in cases(len(EDGES) ** 2) for name in names.split()]


def skip_on_older_scipy():
    pytest.importorskip("scipy", "1.17")  # its own values have changed


@pytest.mark.parametrize(("name", "arguments", "floor"), CASES, ids=[it[0] for it in CASES])
def test_the_error_is_small(name, arguments, floor):
    if name in ("fdtr", "fdtrc", "gammainc", "betainc"):
        skip_on_older_scipy()
    assert error(name, arguments, floor, np.float64) < 1e-10


@pytest.mark.parametrize("name", sorted({it[0] for it in CASES}))
def test_poles_and_the_ends_of_the_domain(name):
    if name in ("fdtr", "fdtrc", "stdtrit"):
        skip_on_older_scipy()
    theirs = getattr(scipy.special, name)
    arguments = [it.ravel() for it in np.meshgrid(*[EDGES] * theirs.nin)]
    found, expected = rk.asnumpy(getattr(rk.special, name)(*map(rk.asarray, arguments))), theirs(*arguments)
    # The manual lists these differences.
    if name in ("beta", "betaln"):
        expected = np.where(np.isinf(expected), abs(expected) if name == "beta" else expected, expected)
        expected[np.isnan(arguments).any(0)] = np.nan
    elif name == "binom":
        expected[(arguments[0] == np.inf) & (arguments[1] == 0.5)] = np.inf
    elif name == "stdtrit":
        expected[(arguments[0] > 0) & (arguments[1] == 0)] = -np.inf
    np.testing.assert_allclose(found, expected, 1e-12, 1e-15)


@pytest.mark.parametrize("axis", [None, 0, (2, 0)])
def test_the_softmax_family(axis):
    host, weights = np.random.default_rng(0).normal(size=(2, 2, 3, 4)) * 30
    for name in ("softmax", "log_softmax", "logsumexp"):
        found = getattr(rk.special, name)(rk.asarray(host), axis)
        np.testing.assert_allclose(found.tolist(), getattr(scipy.special, name)(host, axis), 1e-12, 1e-14)
    found = rk.special.logsumexp(rk.asarray(host), axis, rk.asarray(weights), True, return_sign=True)
    expected = scipy.special.logsumexp(host, axis, weights, True, True)
    np.testing.assert_allclose([it.tolist() for it in found], expected, 1e-12)


def test_logsumexp_at_its_edges():
    skip_on_older_scipy()
    inf = np.inf
    a = np.array([[0, -50], [-inf, -inf], [inf, 1], [inf, 1], [np.nan, 1], [1, 1], [1, 2], [1, 2]])
    b = np.array([[1.0, 1], [1, 1], [1, 1], [0, 1], [1, 1], [1, -1], [1, -1], [0, 0]])
    for signed in (False, True):
        found = rk.special.logsumexp(rk.asarray(a), 1, rk.asarray(b), return_sign=signed)
        expected = scipy.special.logsumexp(a, 1, b, return_sign=signed)
        np.testing.assert_allclose([it.tolist() for it in found], expected, 1e-14)


STATISTICS = """
import numpy as np
from scipy import stats

generator = np.random.default_rng(0)
x, noise = generator.normal(size=(2, 200))
hosts = x, x + 0.3 * noise + 3, generator.integers(20, 200, 200).astype(float)
for test in (
    lambda x, y, n: stats.ttest_ind(x, y, equal_var=False),
    lambda x, y, n: stats.ttest_1samp(y, 1.0).confidence_interval(),
    lambda x, y, n: stats.pearsonr(x, y),
    lambda x, y, n: stats.chisquare(n[:20]),
    lambda x, y, n: stats.normaltest(n),
    lambda x, y, n: stats.f_oneway(x, y),
    lambda x, y, n: [stats.entropy(n)],
):
    found = list(test(*map(rk.asarray, hosts)))
    assert all(type(it) is rk.Array for it in found)
    np.testing.assert_allclose([float(it) for it in found], list(test(*hosts)), 1e-10)
    print("right")
"""


def test_scipys_statistical_tests():
    """SciPy reads its switch when it is imported, so this takes a process of its own."""
    assert run_python(STATISTICS, SCIPY_ARRAY_API="1").stdout.split() == ["right"] * 7

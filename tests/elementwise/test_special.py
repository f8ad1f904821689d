"""`rk.special` against closed forms and known values. The comparison with SciPy is in tests/integration."""

import math
import pickle

import numpy as np
import pytest
from support import kernels_run, refused

import rawkern as rk
from rawkern import special

# Each row has the arguments and then the value. Those in digits are from mpmath, at 60 places.
KNOWN = {
    "gammainc": [
        (1e8, 99954000, 2.1056486712389221e-6),
        (1e8, 99999900, 0.49602393977007736),
        (1e8, 99700000, 1.9908822896467062e-198),
        (1, 1e-300, 1e-300),
        (0.5, 2, math.erf(2**0.5)),
        (1e12, 1e12, math.nan),  # the fraction does not converge within its bound
    ],
    "betaincc": [(1, 1e8, 2e-6, math.exp(1e8 * math.log1p(-2e-6))), (1e-20, 1, 0.25, 1e-20 * math.log(4))],
    "stdtrit": [
        (1, 1e-200, -1e200 / math.pi),
        (1, 0.5 + 2**-50, math.pi * 2**-50),
        (2, 0.9, 0.8 / 0.18**0.5),
        (1e-3, 0.01, -math.inf),
    ],
    "binom": [(1000, 500, math.comb(1000, 500)), (-0.5, 200, math.comb(400, 200) / 4**200), (3, 200, 0)],
}


def check_known(name):
    *arguments, expected = np.array(KNOWN[name], float).T
    found = getattr(special, name)(*map(rk.asarray, arguments))
    np.testing.assert_allclose(rk.asnumpy(found), expected, 1e-12)


@pytest.mark.twins
@pytest.mark.parametrize("name", KNOWN)
def test_tails_and_large_parameters(backend, name):
    check_known(name)


@pytest.mark.twins
def test_the_primitives_of_libdevice(backend):
    @rk.fuse
    def ones(x):
        wronskian = special.j1(x) * special.y0(x) - special.j0(x) * special.y1(x)
        return (
            wronskian * x * (math.pi / 2),
            special.gamma(x) / rk.exp(special.gammaln(x)),
            special.erfcx(x) / rk.exp(x * x) / special.erfc(x),
            special.erfinv(special.erf(x)) / special.erfcinv(special.erfc(x)),
            special.ndtri(special.ndtr(x)) / x,
        )

    found = ones(rk.asarray([0.25, 1.5], rk.float32))
    np.testing.assert_allclose([it.tolist() for it in found], 1, 1e-5)


def test_small_binomials_are_exact():
    n, k = np.indices((50, 53), float).reshape(2, -1)
    expected = [math.comb(int(a), int(b)) for a, b in zip(n, k, strict=True)]
    assert special.binom(rk.asarray(n), rk.asarray(k)).tolist() == expected


def test_a_p_value_is_part_of_one_kernel():
    found, kernels = kernels_run(rk.fuse(lambda x: 1 - special.chdtr(2, x * x)), rk.asarray([1.0, 2.0]))
    assert len(kernels) == 1
    np.testing.assert_allclose(found.tolist(), np.exp([-0.5, -2]), 1e-13)


def test_dtypes_out_and_pickles():
    for given, made in ((rk.int8, rk.float64), (rk.float16, rk.float16), (rk.float32, rk.float32)):
        found = special.gamma(rk.asarray([4, 6], given))
        assert found.dtype == made and found.tolist() == [6, 120]
    x = rk.asarray([0.0, 2.0])
    assert special.xlogy(x, x, x) is x and x.tolist() == pytest.approx([0, math.log(4)])
    with refused(TypeError, "complex"):
        special.gamma(rk.empty(2, rk.complex64))
    assert all(pickle.loads(pickle.dumps(it)) is it for it in (special.digamma, special.stdtr, rk.i0))

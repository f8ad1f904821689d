"""`convolve` and `correlate` by direct sums."""

import numpy as np
import pytest
from support import sample

import rawkern as rk


@pytest.mark.twins(count=1900, taps=300)
@pytest.mark.parametrize(("count", "taps"), [(1, 1), (9, 8), (897, 7), (1900, 300), (12, 1000), (2000, 101)])
def test_every_mode_matches_float64(backend, count, taps):
    x, v = sample((count,), rk.float64), sample((2 * taps,), rk.float64, 1)
    for function in (np.convolve, np.correlate):
        for mode in ("full", "same", "valid"):
            found = function(rk.asarray(x)[::-1], rk.asarray(v)[::2], mode)
            np.testing.assert_allclose(rk.asnumpy(found), function(x[::-1], v[::2], mode), atol=1e-12)


def test_padding_is_not_multiplied_and_an_infinity_spreads_no_further_than_the_taps():
    x, v = np.ones(1000), np.ones(16)
    for where in (x[500:], v):
        where[0] = np.inf
        np.testing.assert_array_equal(
            rk.asnumpy(rk.convolve(rk.asarray(x), rk.asarray(v))), np.convolve(x, v)
        )


def test_integers_wrap_as_in_numpy():
    x, v = np.arange(-100, 100, dtype=np.int8), np.arange(-9, 12, dtype=np.int8)
    np.testing.assert_array_equal(
        rk.asnumpy(rk.convolve(rk.asarray(x), rk.asarray(v))), np.convolve(x, v), strict=True
    )

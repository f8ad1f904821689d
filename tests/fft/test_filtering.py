"""`convolve` and `correlate` by transforms."""

import numpy as np
import pytest
from spectra import error_of, signal, swept, widened
from support import kernels_run, refused

import rawkern as rk
from rawkern._api.numpy import convolution
from rawkern._plan.fft.filtering import is_faster_by_transforms


@pytest.mark.parametrize(
    ("count", "taps"),
    [(3000, 40), *swept((1, 1), (37, 1500), (1024, 1024), (1971, 40), (1970, 40), (9000, 5000))],
)
def test_every_mode(backend, count, taps):
    x, v = signal(count, "f4"), signal(2 * taps, "f4", 1)
    for name in ("convolve", "correlate"):
        for mode in ("full", "same", "valid"):
            found = getattr(rk, name)(rk.asarray(x)[::-1], rk.asarray(v)[::2], mode, method="fft")
            expected = getattr(np, name)(widened(x)[::-1], widened(v)[::2], mode)
            assert found.dtype == "f4" and error_of(found, expected) < (3 if found.size > 1 else 30)


@pytest.mark.parametrize(
    ("first", "second"),
    [("c8", "c8"), *swept(("f4", "c8"), ("c16", "f4"), ("f2", "f2"), ("i4", "f4"), (rk.bfloat16, "?"))],
)
def test_dtypes_are_those_of_direct_sums(first, second):
    x, v = signal(3000, first), signal(40, second, 1)
    found = rk.correlate(rk.asarray(x), rk.asarray(v), method="fft")
    assert found.dtype == rk.result_type(x.dtype, v.dtype)
    assert error_of(found, np.correlate(x.astype(np.clongdouble), v.astype(np.clongdouble))) < 3


def test_nan_infinity_and_overflow_reach_no_further_than_the_taps():
    x, v = np.ones(7000, "f4"), np.ones(40, "f4")
    x[[100, 3000, 6999]], x[5000:5100:50] = (np.nan, np.inf, -np.inf), 3e38
    for _ in range(2):
        found = rk.convolve(rk.asarray(x), rk.asarray(v), method="fft")
        np.testing.assert_allclose(rk.asnumpy(found), np.convolve(x, v), 1e-5)
        v[-1] = np.inf


def test_the_choice(monkeypatch):
    assert is_faster_by_transforms(2**25, 1000) and is_faster_by_transforms(10**5, 10**5)
    assert not any(is_faster_by_transforms(*it) for it in ((2**25, 30), (30, 2**25), (1000, 1000)))
    monkeypatch.setattr(convolution, "is_faster_by_transforms", lambda results, taps: True)
    x, v = rk.asarray(signal(3000, "f4")), rk.asarray(signal(40, "f4"))
    assert "fft_stockham" in kernels_run(np.convolve, x, v)[1]
    assert kernels_run(rk.convolve, x, v, method="direct")[1] == ["fir"]
    assert kernels_run(rk.convolve, x.view("i4"), v.view("i4"))[1] == ["fir"]
    assert "fft_stockham" not in kernels_run(rk.polymul, x, v)[1]


def test_inside_a_fused_function():
    x, v = signal(3000, "f4"), signal(40, "f4", 1)
    found = rk.fuse(lambda x, v: rk.convolve(x * 2, v, method="fft") + 1)(rk.asarray(x), rk.asarray(v))
    assert error_of(found, np.convolve(widened(x) * 2, widened(v)) + 1) < 3


def test_bad_methods():
    x = rk.empty(4, "i4")
    with refused(ValueError, "method must be"):
        rk.convolve(x, x, method="fast")
    with refused(TypeError, "would round"):
        rk.correlate(x, x, method="fft")

"""Under `rk.fuse`, elementwise work goes into a transform's loads and stores."""

import numpy as np
import pytest
from spectra import error_of, signal, widened
from support import kernels_run, poisoned

import rawkern as rk

fft, ifft, rfft, irfft = np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft


def twice_used(z, h):
    spectrum = fft(z * h)
    return spectrum * 2, abs(spectrum)


def chained(z, h):
    between = fft(z) * h + 1
    return between, ifft(between)


# Each has its function of z, h and x, w (complex and real; rows and one row), and its number of launches.
CASES = {
    "round trip": (lambda z, h, **_: ifft(fft(z) * h), 1),
    "windowed power": (lambda x, w, **_: abs(rfft(x * w)) ** 2, 1),
    "real filter": (lambda x, h, **_: irfft(rfft(x) * h[:25]) + x, 2),
    "two results": (lambda z, h, **_: twice_used(z, h), 1),
    "prime": (lambda z, h, **_: fft(z * h, 53) * 1j, 1),
    "reduced": (lambda z, **_: abs(fft(z + 1)).sum(0), 2),
}
MORE = {
    "reversed": (lambda z, h, **_: ifft(fft(z)[:, ::-1] * h), 2),
    "plane": (lambda z, h, **_: np.fft.ifft2(np.fft.fft2(z) * h), 3),
    "two spectra": (lambda x, w, **_: ifft(fft(x, 64) * fft(w, 64).conj()).real, 2),
    "alone": (lambda z, **_: fft(z), 1),
    "transposed": (lambda z, h, **_: fft((z * h).T, axis=0) * 3, 1),
    "returned between": (lambda z, h, **_: chained(z, h), 3),
    "shared input": (lambda x, w, **_: (lambda y: (rfft(y), fft(y, axis=0)))(x * w), 3),
    "sliced": (lambda z, **_: ifft(fft(z, 96) ** 2)[:, :50], 1),
    "product of inverses": (lambda z, h, **_: irfft(z) * irfft(z * h), 2),
    "long": (lambda x, w, **_: abs(rfft(x * w, 2**16)), 4),
    "long round trip": (lambda z, **_: ifft(fft(z[:2], 2**15) * 2).imag, 4),
    "constant": (lambda z, **_: fft(np.ones_like(z)) + z, 1),
    "mask": (lambda z, x, **_: np.where(x > 0, fft(z), z), 1),
    "three in a row": (lambda z, h, **_: fft(ifft(fft(z) * h) * z), 2),
    "product": (lambda z, **_: fft(z) @ ifft(z * 2).T, None),
    "shared sum": (lambda z, x, h, **_: (lambda y: (fft(y * h), ifft(y)))(z + z[::-1] * x), 3),
    "apart": (lambda z, x, **_: (fft(z), z + 1, ifft(x) * 2), None),
    "shifted": (lambda z, **_: np.fft.fftshift(fft(z)), None),
}


def operands():
    return {
        "z": signal((6, 48)),
        "h": signal(48, seed=1),
        "x": signal((6, 48), "f4"),
        "w": signal(48, "f4", 2),
    }


@pytest.mark.twins(name="prime")
@pytest.mark.parametrize("name", [*CASES, *(pytest.param(it, marks=pytest.mark.sweep) for it in MORE)])
def test_results_and_launches(backend, name):
    (function, launches), hosts = (CASES | MORE)[name], operands()
    fused, arrays = rk.fuse(function), rk.tree.map(rk.asarray, hosts)
    fused(**arrays)  # which makes any table
    found, kernels = kernels_run(fused, **arrays)
    expected = function(**rk.tree.map(widened, hosts))
    assert max(map(error_of, rk.tree.leaves(found), rk.tree.leaves(expected))) < 6
    assert launches in (None, len(kernels)), kernels


def test_numbers_are_run_time_values_and_out_may_be_the_input():
    fused, host = rk.fuse(lambda z, a, b, c: ifft(fft(z * a) * b) + c), signal((6, 48))
    z = rk.asarray(host)
    for out, numbers in ((poisoned(z.shape, "c8"), (2.0, 3j, 1.0)), (z, (-1.0, 0.5 + 1j, 4.0))):
        assert fused(z, *numbers, out=out) is out
        assert error_of(out, widened(host) * numbers[0] * numbers[1] + numbers[2]) < 3


def test_half_types_on_either_side():
    def function(x):
        power = abs(rfft((x * 3).astype(np.float16)))
        return power.astype(np.float16), power > 20

    host = signal((6, 48), "f4")
    (power, is_loud), kernels = kernels_run(rk.fuse(function), rk.asarray(host))
    expected = abs(rfft(widened((host * 3).astype(np.float16))))
    assert error_of(power, expected) < 0.5 and (rk.asnumpy(is_loud) == (expected > 20)).all()
    assert kernels == ["fft_stockham"]

"""What the tests of transforms share."""

import numpy as np
import pytest
from support import eps, sample

import rawkern as rk


def swept(*cases):
    return [pytest.param(*it if isinstance(it, tuple) else (it,), marks=pytest.mark.sweep) for it in cases]


def signal(shape, dtype="c8", seed=0):
    dtype = np.dtype(dtype)
    if dtype.kind != "c":
        return sample(shape, dtype, seed)
    return (sample(shape, float, seed) + 1j * sample(shape, float, seed + 100)).astype(dtype)


def widened(host):
    """NumPy transforms long doubles as they are."""
    return host.astype(np.clongdouble if host.dtype.kind == "c" else np.longdouble)


def error_of(found, reference):
    """The distance from the reference over its norm, in epsilons."""
    found = rk.asnumpy(found)
    assert found.shape == reference.shape
    return float(np.linalg.norm((found - reference).ravel()) / np.linalg.norm(reference.ravel())) / eps(
        found.dtype
    )


def assert_transforms(name, host, *args, view=lambda x: x, epsilons=5, **keywords):
    """Bluestein's algorithm comes to about 4 epsilons, and all else to 2."""
    x = rk.asarray(host)
    found = getattr(rk.fft, name)(view(x), *args, **keywords)
    assert error_of(found, getattr(np.fft, name)(view(widened(host)), *args, **keywords)) < epsilons
    np.testing.assert_array_equal(rk.asnumpy(x), host)
    return found

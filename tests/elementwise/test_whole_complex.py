"""Kernels that move or scan complex numbers take both parts in one launch, fused or not."""

import numpy as np
import pytest
from support import eps, kernels_run, sample

import rawkern as rk

sweep = pytest.mark.sweep


def numbers(shape, dtype="c8", seed=0):
    return (sample(shape, float, seed) + 1j * sample(shape, float, seed + 9)).astype(dtype)


def turns(shape, dtype):
    """Numbers of size 1, whose products neither grow nor vanish."""
    return np.exp(1j * sample(shape, float)).astype(dtype)


def assert_near(found, expected, epsilons=8):
    found = rk.asnumpy(found)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 0, epsilons * eps(found.dtype) * abs(expected).max(initial=0))


# Each has its launches under `rk.fuse`, where they are a promise.
QUICK = {"z[i]": 1, "np.concatenate([z * 2, z])": 2, "abs(np.fft.fftshift(np.fft.fft(z) * x))": 3}
SWEPT = {
    "np.roll(z, 1, 0)": 1,
    "np.pad(z[::-1], 1)": 1,
    "np.cumsum(z.T, 1)": 1,
    "np.cumprod(z * x, 1) + 1": 3,
    "np.stack([z, x], -1)": None,
    "np.roll(np.cumsum(z[i], 0)[1:, ::-2], 1, 1)": 3,
    "np.roll((z * x)[1:, ::-1], 1, 1)": None,
    "np.roll((z * x).T, 1, 1)": 2,
    "np.roll(z.conj(), 1, 1)": 2,
    "np.roll(np.broadcast_to(z[0], (2, 4)), 1, 1)": 1,
    "np.cumsum(np.broadcast_to(z[0] * 2, (2, 4)), 0)": 2,
    "np.cumsum((z * z).real, 1)": 2,
    "np.roll(z.sum(1), 1)": None,
    "np.roll(x @ x.T * 1j + 1, 1, 1)": None,
    "np.roll(x[:1] @ x[:1].T * (1 + 1j), 1, 1)": None,
    "np.roll(z @ z.T, 1, 1) @ z": None,
    "np.roll(z[:0] * 2, 1, 1)": 0,
    "np.concatenate([z[:0] * 2, z, np.ones_like(z)])": None,
    "(lambda y: (y, y[i], np.fft.fft(y)))(z * x)": None,
    "(lambda y: (y, y[i], abs(y)))(np.fft.fft(z) * x)": None,
    "(lambda y: (y.real * 2, np.roll(y * 1j, 1, 1)))(np.fft.fft(z))": 2,
    "np.roll(np.fft.fft(z).real + 1j * x, 1, 1)": None,
    "(np.fft.fft(z) * x) @ z.T": None,
    "np.pad(z, 1, constant_values=1 + 2j)": None,
    "np.nan_to_num(z * 2)": 1,
    "z.prod(1)": 2,
}


@pytest.mark.parametrize("dtype", ["c8", pytest.param("c16", marks=sweep)])
@pytest.mark.parametrize("source", [*QUICK, *(pytest.param(it, marks=sweep) for it in SWEPT)])
def test_fused_results_and_launches(source, dtype):
    z, i = numbers((3, 4), dtype), np.array([2, 0, 2])
    x, function = sample((3, 4), z.real.dtype, 5), eval(f"lambda z, x, i: {source}")
    found, kernels = kernels_run(rk.fuse(function), *map(rk.asarray, (z, x, i)))
    expected = function(np.complex128(z), np.float64(x), i)
    for ours, wide in zip(rk.tree.leaves(found), rk.tree.leaves(expected), strict=True):
        assert_near(ours, wide)
    if "[i]" not in source and not (dtype == "c16" and "cumprod" in source):  # indices are checked first
        assert (QUICK | SWEPT)[source] in (None, len(kernels)), kernels


@pytest.mark.twins(name="cumprod", shape=(3, 70))
@pytest.mark.parametrize(
    ("name", "shape", "axis", "dtype"),
    [
        ("cumprod", (3, 70), 1, "c8"),
        ("cumsum", (70, 3), 0, "c8"),
        ("cumsum", (2, 70), 1, "c16"),
        *(
            pytest.param(name, shape, axis, dtype, marks=sweep)
            for name, dtype in (("cumsum", "c8"), ("cumprod", "c8"), ("cumsum", "c16"))
            for shape, axis in (((2, 9001), 1), ((40000, 2), 0), ((3, 5, 4), 1), ((1,), 0), ((0, 3), 1))
        ),
    ],
)
def test_a_scan_is_one_pass(backend, name, shape, axis, dtype):
    host = turns(shape, dtype)
    found, kernels = kernels_run(getattr(rk, name), rk.asarray(host), axis)
    assert found.dtype == dtype
    assert_near(found, getattr(np, name)(host.astype(np.clongdouble), axis), 8 + shape[axis] ** 0.5)
    assert len(kernels) == bool(host.size) or shape[axis] > 1000  # whose tiles pass on totals


@sweep
@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
def test_a_scan_with_each_argument(name, dtype):
    host, ours, theirs = turns((3, 9), dtype), getattr(rk, name), getattr(np, name)
    z, wide = rk.asarray(host), np.complex128(host)
    assert_near(ours(z, axis=1, include_initial=True), theirs(wide, axis=1, include_initial=True))
    assert_near(ours(z.real, axis=0, dtype=dtype), theirs(wide.real, axis=0))
    assert_near(ours(z[::-1].T, axis=0, out=rk.empty((9, 3), "c8")), theirs(wide[::-1].T, axis=0))
    assert ours(z * 3, axis=1, dtype="i4").dtype == "i4"
    assert ours(z, axis=1, out=z) is z
    assert_near(z, theirs(wide, axis=1))


@pytest.mark.parametrize("name", ["cumprod", pytest.param("cumsum", marks=sweep)])
def test_a_scan_leaves_the_first_number_as_it_is(name):
    host = turns((3, 70), "c8")
    host[:, 0] = np.inf, complex(-0.0, -0.0), complex(2, -0.0)
    assert rk.asnumpy(getattr(rk, name)(rk.asarray(host), 1))[:, 0].tobytes() == host[:, 0].tobytes()


def test_nan_to_num_is_one_launch():
    host = np.complex64([complex(np.nan, np.inf), complex(-np.inf, 2), 1j])
    z = rk.asarray(host)
    found, kernels = kernels_run(rk.nan_to_num, z, False, 3.0, neginf=-7.0)
    assert found is z and kernels == ["map_strided"]
    assert z.tolist() == np.nan_to_num(host, nan=3.0, neginf=-7.0).tolist()

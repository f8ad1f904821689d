"""Complex numbers, against NumPy in complex128."""

import pickle
import warnings

import numpy as np
import pytest
from support import eps, in_few_kernels, kernels_run, refused, sample

import rawkern as rk
from rawkern._scalar.complex_ufuncs import COMPLEX_UFUNCS

C64, C128 = rk.complex64, rk.complex128
sweep = pytest.mark.sweep


def numbers(shape, dtype=C64, seed=0):
    return (sample(shape, float, seed) + 1j * sample(shape, float, seed + 9)).astype(dtype)


def assert_near(found, expected, dtype, ulps=8, scale=0.0):
    """Relative to each number's magnitude."""
    found = rk.asnumpy(found)
    assert (found.dtype, found.shape) == (dtype, np.shape(expected))
    tolerance = ulps * eps(dtype) if found.dtype.kind in "fc" else 0
    np.testing.assert_allclose(found, expected, tolerance, tolerance * scale)


# Small and large numbers, and both sides of every branch cut.
CUTS = [
    complex(*parts)
    for x in (-2.0, -0.5, 0.5, 2.0)
    for zero in (0.0, -0.0)
    for parts in ((x, zero), (zero, x))
]
EDGES = [*CUTS, 1e-9 + 2e-9j, -3e-5j, 1 + 1e-4j, 30 - 2j, -0.6 + 0.8j]


@pytest.mark.parametrize(
    ("language", "dtype"),
    [
        ("cuda", C64),
        *(pytest.param(*it, marks=sweep) for it in (("cuda", C128), ("numba", C64), ("numba", C128))),
    ],
)
def test_every_ufunc(language, dtype):
    a = np.array([*EDGES, *numbers(40)], dtype)
    b = numbers(len(a), dtype, 1)
    ufuncs = [getattr(np, name) for name in COMPLEX_UFUNCS]

    def each(*operands):
        return [ufunc(*operands[: ufunc.nin]) for ufunc in ufuncs]

    with rk.options(backend=language):
        found = in_few_kernels(ufuncs, rk.asarray(a), rk.asarray(b), at_once=6)
    for ufunc, ours, typed, wide in zip(ufuncs, found, each(a, b), each(C128(a), C128(b)), strict=True):
        if ufunc is np.log1p:  # NumPy's loses the digits of a small number
            wide = np.where(abs(a) < 0.1, 2 * np.arctanh(C128(a) / (2 + C128(a) + (a == -2))), wide)
        print(ufunc.__name__)
        assert_near(ours, wide, typed.dtype, ulps=64 if ufunc in (np.power, np.exp2) else 8)


def test_nothing_overflows_on_the_way():
    z = C64([3e38 + 3e38j, 1e-44 - 1e-44j, 0, complex(np.inf, 0), complex(-4, np.inf)])
    with np.errstate(all="ignore"):
        assert_near(rk.sqrt(rk.asarray(z)), np.sqrt(C128(z)), C64)
        assert_near(rk.log(rk.asarray(z[[0, 2, 3]])), np.log(C128(z[[0, 2, 3]])), C64)
    assert_near(rk.asarray(z[:1] / 4) / rk.asarray(z[:1] / 2), [0.5], C64)


@sweep
@pytest.mark.parametrize(
    "name", ["exp", "sqrt", "log", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctanh"]
)
def test_infinities_and_nans_are_as_in_c(name):
    parts = [0.0, 1.5, -1.5, np.inf, -np.inf, np.nan]
    z = np.array([complex(x, y) for x in parts for y in parts if x or np.isfinite(y) or name != "tanh"])
    with np.errstate(all="ignore"):
        found, expected = rk.asnumpy(getattr(np, name)(rk.asarray(z))), getattr(np, name)(z)
    np.testing.assert_allclose(abs(found.view(float)), abs(expected.view(float)), 1e-15, 1e-15)


QUICK = [
    "z * 2j + x",
    "z.sum(0)",
    "z @ z.T.conj()",
    "z.T[[2, 0]]",
    "np.concatenate([z, x])",
    "z.T.copy().imag",
]
SWEPT = [
    *(
        "z.prod(1)",
        "z.mean()",
        "z.std(1)",
        "z.any(0)",
        "x.sum(1, dtype='c8')",
        "z.sum(where=x > 0, initial=2)",
    ),
    *(
        "z[:0].prod(0)",
        "np.vecdot(z, z[::-1])",
        "np.vecdot(x, z, axis=0)",
        "x @ z.T",
        "np.einsum('ij,ij->i', z, z)",
    ),
    *(
        "np.where(x > 0, z, 1j)",
        "np.round(z, 1)",
        "np.angle(z)",
        "z.astype('c16')",
        "x.astype('c8')",
        "z.astype(bool)",
    ),
    *(
        "z ** 2",
        "x * np.complex64(1j)",
        "z == z[0]",
        "np.linalg.norm(z)",
        "np.unique(np.round(z))",
        "np.nonzero(np.round(z))[1]",
    ),
    *(
        "np.full_like(z, 1 - 2j)",
        "np.triu(z)",
        "np.diff(z)",
        "np.roll(z, 1)",
        "np.take_along_axis(z, x.argsort(1), 1)",
    ),
    *("np.cumsum(z, 1)", "np.cumprod(z, 1)", "np.isclose(z, z + 1e-9)", "np.tensordot(z, z)", "np.nansum(z)"),
]


@pytest.mark.parametrize("source", [*QUICK, *(pytest.param(it, marks=sweep) for it in SWEPT)])
def test_numpy_source_runs_as_it_is_and_fused(source):
    z, x = numbers((3, 4)), sample((3, 4), seed=5)
    function = eval(f"lambda z, x: {source}")
    wide, dtype = function(C128(z), np.float64(x)), function(z, x).dtype
    waits = "unique" in source or "nonzero" in source or "take_along" in source
    for ours in [function] if waits else [function, rk.fuse(function)]:
        assert_near(ours(rk.asarray(z), rk.asarray(x)), wide, dtype, scale=2 if dtype != C128 else 0)


def test_a_chain_is_one_launch_and_may_be_in_place():
    host = numbers(50)
    z, step = rk.asarray(host), rk.fuse(lambda z, c: z * z + c)
    found, names = kernels_run(step, z, 0.5 - 1j)
    assert names == ["map_strided"]
    step(z, 0.5 - 1j, out=z)
    for result in (found, z):
        assert_near(result, C128(host) ** 2 + (0.5 - 1j), C64, scale=2)


def test_stores():
    z, host = rk.zeros((2, 3), C64), np.zeros((2, 3), C64)
    for module, array in ((rk, z), (np, host)):
        array[0] = 1 + 2j
        array.imag[1] = 5
        array[[1], [2]] = 3j
        module.add.at(array, (0, [1, 1]), 1j)
        array *= 1j
        array.real *= -1
        array.real = -array.real
    assert_near(pickle.loads(pickle.dumps(z.T)), host.T, C64, ulps=0)
    assert (complex(z[0, 1]), repr(z[1, :1])) == (-4 + 1j, "Array([-5.+0.j], dtype=complex64)")


def test_whole_powers_are_exact():
    found = rk.asarray(C64([-2, 1 + 2j, 2j, 0, 0])) ** rk.asarray(C64([3, 5, -2, 4, 0]))
    assert found.tolist() == [-8, 41 - 38j, -0.25, 0, 1]


@sweep
def test_other_dtypes_see_the_whole_number():
    z, flags = rk.asarray(C64([1e10, 1, -1e10, 1j])), rk.zeros(2, bool)
    flags[[1]] = z[3:]
    assert flags.tolist() == [False, True]
    assert (
        complex(np.cumsum(z, out=rk.empty(4, C128))[-1]) == complex(z.sum(out=rk.empty((), C128))) == 1 + 1j
    )


def test_creation():
    assert_near(rk.linspace(1j, 2, 3), np.linspace(1j, 2, 3), C128)
    assert_near(rk.eye(2, dtype=C64), np.eye(2), C64)


@pytest.mark.parametrize(
    "action",
    [
        *(
            rk.max,
            rk.argmin,
            np.sort,
            rk.floor,
            rk.erf,
            rk.nn.relu,
            rk.nn.softmax,
            rk.fuse(rk.nn.softmax),
            lambda z: z < z,
        ),
        *(lambda z: rk.nn.linear(z, z), lambda z: rk.add(z, 1, out=z.real), lambda z: z.real.fill(1j)),
        lambda z: rk.bincount(rk.empty(2, int), z[0]),
        lambda z: rk.kernel("__global__ void k(void* z) {}", "k")[1, 1](z),
    ],
)
def test_what_is_real_only_says_so(action):
    with refused(TypeError, "complex"), warnings.catch_warnings(action="error"):
        action(rk.empty((2, 2), C64))

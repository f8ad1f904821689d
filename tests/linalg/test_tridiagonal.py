"""The eigensolvers: reduction to tridiagonal form, QL or divide and conquer, and the way back."""

import numpy as np
import pytest
from support import A100, H100, T4, make_plan, posing_as

import rawkern as rk
from rawkern import _dispatch
from rawkern._core.spec import array_spec
from rawkern._ops import linalg as ops
from rawkern._ops.op import Op
from rawkern._plan.linalg import tridiagonal as reduction
from rawkern._plan.linalg.eigh import plan_large_eigh

EIGH = Op("large_eigh", planner=plan_large_eigh, takes_complex=True)
DTYPES = ["float32", "float64", "complex64", "complex128"]
sweep = pytest.mark.sweep


def tridiagonal(diagonal, off_diagonal):
    return np.diag(diagonal) + np.diag(off_diagonal, -1) + np.diag(np.conj(off_diagonal), 1)


def matrices(n, dtype):
    """Hermitian matrices by name, each scaled so that its largest entry is 1."""
    rng, eps, rows = np.random.default_rng(n), float(np.finfo(dtype).eps), np.arange(n)

    def normal(*shape):
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else 0)

    basis, grades, ones = np.linalg.qr(normal(n, n))[0], np.geomspace(1, eps, n), np.ones(n - 1)
    tiny = np.geomspace(1, float(np.finfo(dtype).smallest_subnormal), n)
    spectra = {
        "graded spectrum": grades * rng.choice([-1, 1], n),
        "deficient": (rows < n // 3 + 1) * rng.normal(size=n),
        "repeated": rows % 3 - 1.0,
        "clustered": 1 + 4 * eps * rows,
        "two clusters": rows % 2 + eps**0.5 * rng.normal(size=n),
    }
    found = {name: basis * values @ basis.conj().T for name, values in spectra.items()} | {
        "random": normal(n, n),
        "graded down": normal(n, n) * np.outer(grades, grades),
        "graded up": normal(n, n) * np.outer(grades, grades)[::-1, ::-1],
        "underflowing down": normal(n, n) * np.outer(tiny, tiny) ** 0.5,
        "underflowing up": normal(n, n) * np.outer(tiny, tiny)[::-1, ::-1] ** 0.5,
        "nearly diagonal": np.diag(rng.normal(size=n)) + normal(n, n) * tiny,
        "zero": np.zeros((n, n)),
        "identity": np.eye(n),
        "diagonal": np.diag(rng.normal(size=n)),
        "ones": np.ones((n, n)),
        "tridiagonal": tridiagonal(rng.normal(size=n), normal(n - 1)),
        "toeplitz": tridiagonal(np.full(n, 2.0), -ones),
        "barely coupled": tridiagonal(np.ones(n), 3 * eps * ones),
        "clement": tridiagonal(np.zeros(n), np.sqrt(rows[1:] * rows[:0:-1])),
        "wilkinson": tridiagonal(abs(rows - (n - 1) / 2), ones),
        "glued wilkinson": tridiagonal(abs(rows % 11 - 5.0), np.where(rows[1:] % 11, 1, eps**0.5)),
    }
    found = {name: a + a.conj().T for name, a in found.items()}
    return {name: (a / (abs(a).max() or 1)).astype(dtype) for name, a in found.items()}


def eigh(a, vectors=True, op=EIGH):
    return [rk.asnumpy(it) for it in _dispatch.call(op, [rk.asarray(a)], vectors)]


def errors(a, values, vectors):
    """Of the eigenvalues, the residual and orthogonality, in units of n eps."""
    n, unit = len(a), len(a) * float(np.finfo(a.dtype).eps)
    a, vectors = a.astype(complex), vectors.astype(complex)
    norm = np.linalg.norm(a, 1) or 1
    return (
        abs(values - np.linalg.eigvalsh(a)).max() / norm / unit,
        np.linalg.norm(a - vectors * values @ vectors.conj().T, 1) / norm / unit,
        np.linalg.norm(np.eye(n) - vectors.conj().T @ vectors, 1) / unit,
    )


def check(n, dtype, *names, op=EIGH):
    cases = {name: a for name, a in matrices(n, dtype).items() if name in names or not names}
    values, vectors = eigh(np.stack(list(cases.values())), op=op)
    assert (values.dtype, vectors.dtype) == (np.finfo(dtype).dtype, dtype)
    assert (np.diff(values) >= 0).all()
    for (name, a), *pair in zip(cases.items(), values, vectors, strict=True):
        assert all(it < 5 for it in errors(a, *pair)), name


@pytest.mark.twins(n=13, dtype="complex64")
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("n", [2, 13])
def test_hard_matrices(backend, n, dtype):
    check(n, dtype)


@sweep
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [3, 5, 9, 17, 32, 33, 34, 67])
def test_hard_matrices_of_many_sizes(backend, n, dtype):
    check(n, dtype)


@pytest.mark.twins(name="random")
@pytest.mark.parametrize("name", ["random", "glued wilkinson"])
def test_several_panels_shared_by_blocks(backend, name):
    check(67, "float64", name)


@sweep
@pytest.mark.parametrize(("dtype", "n"), list(zip(DTYPES, [257, 211, 129, 140], strict=True)))
def test_several_levels_of_products(backend, dtype, n):
    with rk.sim.configure(sm_count=7):
        check(n, dtype, "random", "repeated", "wilkinson")


@sweep
def test_full_blocks_and_more_of_them_than_a_warp_has_lanes(backend, monkeypatch):
    monkeypatch.setattr(reduction, "MIN_THREADS", reduction.MAX_THREADS)
    monkeypatch.setattr(reduction, "MIN_BLOCK_ROWS", 1)
    with posing_as(75, sm_count=35):
        check(37, "float64", "random")


@sweep
@pytest.mark.parametrize("arch", [75, 80])
def test_older_cards(arch):
    with posing_as(arch):
        check(67, "float32", "random")


@sweep
def test_the_precision_option_changes_nothing():
    with rk.options(precision="tf32"):
        check(129, "float32", "random")


def test_results_repeat_and_the_values_need_no_vectors():
    a = np.stack([matrices(19, "float64")[name] for name in ("random", "repeated")])
    with rk.sim.configure(sm_count=5, seed=1):
        values, vectors = eigh(a)
    with rk.sim.configure(sm_count=5, seed=2):
        np.testing.assert_array_equal(eigh(a)[1], vectors)
        np.testing.assert_array_equal(eigh(a, vectors=False), [values])


def test_a_graph_replays():
    first, second = (matrices(13, "float64")[name][None] for name in ("ones", "random"))
    operand, expected = rk.asarray(first), eigh(second)
    graph = rk.capture(lambda: _dispatch.call(EIGH, [operand], True))
    graph()
    operand[...] = rk.asarray(second)
    for found, wanted in zip(graph(), expected, strict=True):
        np.testing.assert_array_equal(rk.asnumpy(found), wanted)


def test_a_diagonal_matrix_is_exact():
    a = matrices(13, "float64")["diagonal"]
    values, vectors = eigh(a[None])
    order = np.argsort(np.diag(a))
    np.testing.assert_array_equal(values[0], np.diag(a)[order])
    np.testing.assert_array_equal(vectors[0], np.eye(13)[:, order])


def test_a_strided_operand_is_left_as_it_was():
    a = matrices(13, "float64")["random"]
    host = np.repeat(a[None], 2, axis=2)
    operand = rk.asarray(host)
    values, vectors = map(rk.asnumpy, _dispatch.call(EIGH, [operand[:, :, ::2]], True))
    assert all(it < 5 for it in errors(a, values[0], vectors[0]))
    np.testing.assert_array_equal(rk.asnumpy(operand), host)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_ends_and_harms_no_other(bad):
    good = matrices(13, "float64")["random"]
    a = np.stack([good, good, good, np.full_like(good, bad)])
    a[0, 6, 6] = a[2, 11, 12] = a[2, 12, 11] = bad
    values, vectors = eigh(a)
    assert all(it < 5 for it in errors(good, values[1], vectors[1]))


@pytest.mark.parametrize("device", [H100, A100, T4], ids=lambda device: device.name)
def test_a_large_plan_has_few_launches_and_grids_that_fit(device):
    plan = make_plan(plan_large_eigh, [array_spec((1, 3000, 3000), np.dtype("float64"))], True, device=device)
    assert len(plan.launches) < 600
    assert all(it.grid[0] <= device.sm_count for it in plan.launches if it.is_cooperative)


@pytest.mark.twins(n=12)
@pytest.mark.parametrize(
    ("n", "dtype"),
    [(2, "float32"), (12, "complex64"), (23, "float64")]
    + [pytest.param(n, dtype, marks=sweep) for n in (3, 5, 33, 64) for dtype in DTYPES],
)
def test_hard_matrices_on_chip(backend, n, dtype):
    with rk.sim.configure(limit=2**27):
        check(n, dtype, op=ops.EIGH)

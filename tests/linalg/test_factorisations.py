"""Each factorisation, judged as LAPACK's tests do: by scaled residuals and orthogonality."""

import itertools

import numpy as np
import pytest
from hard_matrices import (
    DTYPES,
    adjoint,
    assert_orthonormal,
    assert_small,
    batches,
    definite,
    general,
    noise,
    regular,
    size,
    wide,
)
from support import H100, kernels_run, make_plan, posing_as

import rawkern as rk
from rawkern._compare.harness import dry_run
from rawkern._core.spec import array_spec
from rawkern._ops import linalg as ops
from rawkern._plan.linalg import cholesky

pytestmark = pytest.mark.usefixtures("_roomy")


@pytest.fixture
def _roomy():
    with rk.sim.configure(limit=2**27):
        yield


def cases(quick, shapes):
    """The `quick` pairs of a shape and a dtype and, in the sweep, every other."""
    others = (it for it in itertools.product(shapes, DTYPES) if it not in quick)
    every = [*quick, *(pytest.param(*it, marks=pytest.mark.sweep) for it in others)]
    return pytest.mark.parametrize(("shape", "dtype"), every, ids=str)


def assert_solves(a, x, b, what):
    scale = size(wide(a))[..., None, None]
    assert_small(wide(a) / scale @ wide(x) - wide(b) / scale, size(wide(x)), a, what)


@pytest.mark.twins(shape=(33, 40))
@cases(
    [((1, 1), "float32"), ((4, 4), "float32"), ((33, 40), "complex64"), ((131, 2), "float64")],
    [(2, 1), (3, 3), (8, 200), (17, 1), (64, 64), (100, 3), (129, 70), (200, 1)],
)
def test_solve(shape, dtype, backend):
    for name, a in batches(regular(shape[0], dtype), dtype):
        b = (a @ noise(shape, dtype)).astype(dtype)
        x = rk.linalg.solve(rk.asarray(a), rk.asarray(b))
        assert x.dtype == dtype
        assert_solves(a, x, b, name)


def assert_lu(a, what):
    (m, n), count = a.shape[-2:], min(a.shape[-2:])
    lu, pivots = map(rk.asnumpy, rk.linalg.lu_factor(rk.asarray(a), check=False))
    lower, swapped = np.tril(wide(lu), -1)[..., :count] + np.eye(m, count), wide(a)
    for matrix, (k, row) in (
        (it, pair) for it, own in zip(swapped, pivots, strict=True) for pair in enumerate(own)
    ):
        matrix[[k, row]] = matrix[[row, k]]
    assert abs(lower).max() <= 1.0001 * (2**0.5 if a.dtype.kind == "c" else 1)
    assert_small(lower @ np.triu(wide(lu))[:, :count, :n] - swapped, size(swapped), a, what)


@cases(
    [((5, 9), "float32"), ((40, 23), "complex64"), ((140, 37), "float64")],
    [(1, 7), (7, 1), (32, 32), (37, 140), (130, 130)],
)
def test_lu_factor(shape, dtype, backend):
    for name, a in batches(general(*shape, dtype), dtype):
        assert_lu(a, name)


@pytest.mark.twins(shape=(19, 19))
@cases(
    [((1, 1), "float64"), ((3, 3), "float32"), ((19, 19), "complex64"), ((203, 203), "float64")],
    [(it, it) for it in (2, 8, 32, 48, 65, 128, 139, 200)],
)
def test_cholesky_reads_one_triangle(shape, dtype, backend):
    for (name, a), upper in zip(batches(definite(shape[0], dtype), dtype), itertools.cycle([False, True])):
        given = np.where(np.tri(*shape, dtype=bool), a, np.nan)
        factor = wide(rk.linalg.cholesky(rk.asarray(adjoint(given) if upper else given), upper=upper))
        lower = adjoint(factor) if upper else factor
        assert not np.triu(lower, 1).any() and (np.diagonal(lower, 0, 1, 2).real > 0).all()
        assert_small(np.tril(lower @ adjoint(lower) - a), size(wide(a)), a, name)


def assert_qr(a, what, mode="reduced"):
    q, r = map(wide, rk.linalg.qr(rk.asarray(a), mode))
    assert q.shape[-1] == (a.shape[-2] if mode == "complete" else min(a.shape[-2:]))
    assert not np.tril(r, -1).any() and not np.diagonal(r, 0, 1, 2).imag.any()
    assert_orthonormal(q, a, what)
    assert_small(q @ r - a, size(wide(a)), a, what)


@pytest.mark.twins(shape=(9, 5))
@cases(
    [((3, 3), "float32"), ((9, 5), "complex64"), ((5, 9), "float32"), ((130, 37), "float64")],
    [(1, 1), (1, 6), (6, 1), (32, 32), (70, 45), (45, 170), (150, 140)],
)
def test_qr(shape, dtype, backend):
    for name, a in batches(general(*shape, dtype), dtype):
        assert_qr(a, name)
        assert_qr(a, name, "complete")


@pytest.mark.twins(rows=800)
@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "arch", "sm_count"),
    [
        (800, 9, "float64", 90, 3),
        pytest.param(1100, 37, "complex64", 90, 4, marks=pytest.mark.sweep),
        (3000, 9, "float64", 75, 4),  # in narrow panels
        (4000, 9, "float64", 75, 2),  # in global memory
    ],
)
def test_a_tall_panel_is_shared_among_blocks(rows, columns, dtype, arch, sm_count, backend):
    with posing_as(arch, sm_count):
        for name, a in batches(general(rows, columns, dtype), dtype, ("graded", "ones", "zero rows")):
            assert_lu(a, name)
            assert_qr(a, name)
        assert_lu(noise((2, rows, columns), dtype).astype(dtype), "a batch")
        assert_qr(noise((2, rows, columns), dtype).astype(dtype), "a batch")


@pytest.mark.twins(shape=(7, 7))
@cases(
    [((3, 3), "float32"), ((7, 7), "complex64"), ((20, 20), "float64")],
    [(it, it) for it in (1, 2, 4, 16, 33, 64, 65, 130)],
)
def test_eigh_reads_one_triangle(shape, dtype, backend):
    for name, a in batches(general(*shape, dtype, hermitian=True), dtype):
        a = np.tril(a, -1) + adjoint(np.tril(a, -1)) + a.real * np.eye(*shape, dtype=dtype)
        given, scale = np.where(np.tri(*shape, dtype=bool), a, np.nan), size(wide(a))
        values, vectors = map(wide, rk.linalg.eigh(rk.asarray(given)))
        assert (np.diff(values) >= 0).all()
        assert_orthonormal(vectors, a, name)
        assert_small(wide(a) @ vectors - vectors * values[:, None], scale, a, name)
        alone = wide(rk.linalg.eigvalsh(rk.asarray(adjoint(given)), "U"))
        assert_small((alone - np.linalg.eigvalsh(wide(a)))[:, None], scale, a, name)


@pytest.mark.twins(shape=(9, 6))
@cases(
    [((3, 3), "float32"), ((9, 6), "complex64"), ((6, 9), "float64"), ((50, 12), "float64")],
    [(1, 1), (1, 5), (2, 2), (32, 32), (64, 64), (65, 65), (70, 90), (300, 66)],
)
def test_svd(shape, dtype, backend):
    count = min(shape)
    for (name, a), full in zip(2 * batches(general(*shape, dtype), dtype), itertools.cycle([True, False])):
        u, s, vh = map(wide, rk.linalg.svd(rk.asarray(a), full))
        assert (u.shape[-1], vh.shape[-2]) == (shape if full else (count, count))
        assert (np.diff(s) <= 0).all() and (s >= 0).all()
        assert_orthonormal(u, a, name)
        assert_orthonormal(adjoint(vh), a, name)
        assert_small(u[..., :count] * s[:, None] @ vh[:, :count] - a, size(wide(a)), a, name)
        alone = wide(rk.linalg.svdvals(rk.asarray(a))) if full else s
        assert_small((alone - np.linalg.svdvals(wide(a)))[:, None], size(wide(a)), a, name)


@pytest.mark.sweep
def test_jacobi_converges_on_rows_of_very_different_sizes(backend):
    a = np.geomspace(1, 1e-140, 64)[:, None] * noise((64, 64), "float64")
    assert_small((wide(rk.linalg.svdvals(rk.asarray(a))) - np.linalg.svdvals(a))[None], size(a), a, "svdvals")


def test_a_large_svd_has_orthonormal_vectors_for_its_zeros():
    ((name, a),) = batches(general(65, 65, "float32"), "float32", ("deficient",))
    u, s, vh = map(wide, rk.linalg.svd(rk.asarray(a)))
    assert_orthonormal(u, a, name)
    assert_orthonormal(vh, a, name)
    assert_small(u * s[:, None] @ vh - a, size(wide(a)), a, name)


@pytest.mark.parametrize("trans", ["N", "T", "C"])
@cases([((9, 3), "complex64"), ((70, 35), "float64")], [(1, 1), (64, 32), (200, 1)])
def test_solves_with_factors(shape, dtype, trans, backend):
    n, linalg = shape[0], rk.linalg
    a, b = (noise(it, dtype).astype(dtype) for it in ((2, n, n), shape))
    turned = {"N": lambda it: it, "T": lambda it: it.mT, "C": adjoint}[trans]
    assert_solves(turned(a), linalg.lu_solve(linalg.lu_factor(rk.asarray(a)), rk.asarray(b), trans), b, "lu")
    t = (a / n + 2 * np.eye(n)).astype(dtype)
    for lower, unit in itertools.product([False, True], repeat=2):
        triangle = np.tril(t, -unit) if lower else np.triu(t, unit)
        x = linalg.solve_triangular(rk.asarray(t), rk.asarray(b), trans, lower, unit)
        assert_solves(turned(triangle + unit * np.eye(n, dtype=dtype)), x, b, (lower, unit))
    h = t @ adjoint(t)
    assert_solves(
        h, linalg.cho_solve(linalg.cho_factor(rk.asarray(h), trans == "T"), rk.asarray(b)), b, "cho"
    )


@pytest.mark.parametrize("batch", [33, 1500])
def test_a_large_batch_has_a_thread_or_a_few_for_each_matrix(batch):
    a = noise((batch, 3, 3), "float32").astype("float32")
    inverse, launched = kernels_run(rk.linalg.inv, rk.asarray(a), check=False)
    assert launched[-1:] == ["lu_team"] and len(launched) <= 2
    assert_solves(a, inverse, np.eye(3), "inv")
    h = a @ a.mT + np.eye(3, dtype="float32")
    lower, (values, vectors) = (
        wide(rk.linalg.cholesky(rk.asarray(h))),
        map(wide, rk.linalg.eigh(rk.asarray(h))),
    )
    assert_small(lower @ lower.mT - h, size(h), h, "cholesky")
    assert_small(vectors * values[:, None] @ vectors.mT - h, size(h), h, "eigh")


def scratch_of(function, shape, dtype, **keywords):
    """The most memory that a call holds at once on an H100, but for its results, in sizes of its input."""
    with dry_run.staged(H100) as stage:
        a, held, allocate = rk.empty(shape, dtype), [], stage.allocate

        def watched(nbytes):
            memory = allocate(nbytes)
            held.append(sum(size for it, size in stage.allocations if it()))
            return memory

        stage.allocate = watched
        with rk.Stream():  # whose state takes the allocator as it is now
            results = rk.tree.leaves(function(a, **keywords))
        return (max(held) - sum(it.nbytes for it in results)) / a.nbytes - 1


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(1000, 1000), (2**17, 200), (50, 200, 200), (10**5, 3, 3)], ids=str)
def test_scratch_is_at_most_three_times_the_input(shape, dtype):
    names = ["qr", "lu_factor"] + ["cholesky", "inv", "det"] * (shape[-1] == shape[-2])
    for name in names:
        keywords = {} if name in ("qr", "det") else {"check": False}
        assert -1 < scratch_of(getattr(rk.linalg, name), shape, dtype, **keywords) <= 3, name


def test_sizes_past_32_bits_are_planned_or_refused():
    with dry_run.staged(H100):
        huge = rk.empty((2, 50000, 50000), "float32")
        rk.linalg.cholesky(huge[:1, :9, :9], check=False)
        with pytest.raises(ValueError, match="too many rows"):
            rk.linalg.lu_factor(huge.reshape(-1, 1), check=False)


def test_the_results_of_blocked_plans_are_dense_as_a_fused_function_assumes():
    a, row = (array_spec(it, np.dtype("float32")) for it in ((2, 131, 131), (2, 131)))
    for op, specs, *settings in [
        *((it, [a]) for it in (ops.LU, ops.SOLVE, ops.CHOLESKY)),
        (ops.SOLVE_TRIANGULAR, [a, a], True, "own"),
        (ops.HOUSEHOLDER, [a, array_spec((2, 1, 131), a.dtype)]),
        (ops.REFLECTED, [a, row, a], True),
        (ops.FORM_Q, [a, row], 131),
        (ops.EIGH, [a], True),
    ]:
        plan = make_plan(op.planner, specs, *settings)
        assert all(plan.arrays[slot].contiguous for slot in plan.results), op


def test_cholesky_in_several_strips(monkeypatch):
    monkeypatch.setattr(cholesky, "STRIP", 64)
    a = np.stack([definite(141, "complex128")[it] for it in ("graded", "clustered")])
    lower = wide(rk.linalg.cholesky(rk.asarray(a)))
    assert_small(lower @ adjoint(lower) - a, size(a), a, "strips")


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "dtype"), [(1301, "float64"), (1101, "float32"), (645, "complex128")])
def test_a_matrix_that_many_blocks_share_is_right_and_repeats_in_a_graph(n, dtype, backend):
    a, b = (noise(it, dtype).astype(dtype) for it in ((1, n, n), (1, n, 3)))
    h = a @ adjoint(a) / n + np.eye(n, dtype=dtype)

    def factor(a, b, h):
        linalg = rk.linalg
        return linalg.solve(a, b, check=False), linalg.cholesky(h, check=False), *linalg.eigh(h, check=False)

    operands = [rk.asarray(it) for it in (a, b, h)]
    x, lower, values, vectors = plain = [wide(it) for it in factor(*operands)]
    assert_solves(a, x, b, "solve")
    assert_small(lower @ adjoint(lower) - h, size(h), h, "cholesky")
    assert_small(h @ vectors - vectors * values[:, None], size(h), h, "eigh")
    assert_orthonormal(vectors, h, "eigh")
    assert_qr(a, "qr")
    graph = rk.capture(factor, *operands)
    for _ in range(5):
        assert all((wide(found) == it).all() for found, it in zip(graph(), plain, strict=True))

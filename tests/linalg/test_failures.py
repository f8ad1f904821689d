"""What a matrix that cannot be factored gives, and the functions under options, fusion and graphs."""

import warnings

import numpy as np
import pytest
from hard_matrices import noise, wide
from support import assert_close, refused

import rawkern as rk
from rawkern import linalg

# Each takes a batch of positive definite matrices, and whether to check.
CALLS = {
    "solve": lambda a, **check: linalg.solve(a, a[0, 0], **check),
    "inv": linalg.inv,
    "matrix_power": lambda a, **check: linalg.matrix_power(a, -3, **check),
    "cholesky": linalg.cholesky,
    "solve_triangular": lambda a, **check: linalg.solve_triangular(a, a[0], **check),
    "cho_solve": lambda a, **check: linalg.cho_solve((a, True), a[0, 0], **check),
    "lu_solve": lambda a, **check: linalg.lu_solve(linalg.lu_factor(a, check=False), a[0], 2, **check),
}
ITERATIVE = {
    "eigh": linalg.eigh,
    "eigvalsh": linalg.eigvalsh,
    "svd": linalg.svd,
    "svdvals": linalg.svdvals,
    "pinv": linalg.pinv,
}
NEVER_FAIL = {
    "qr": lambda a, **check: linalg.qr(a),
    "det": lambda a, **check: (linalg.det(a), linalg.slogdet(a)),
    "cond": lambda a, **check: (linalg.cond(a), linalg.cond(a, 1), linalg.matrix_norm(a, ord="nuc")),
    "lstsq": lambda a, **check: linalg.lstsq(a[0, :, :3], a[1], **check),
    "matrix_rank": linalg.matrix_rank,
}
EVERY = CALLS | ITERATIVE | NEVER_FAIL


def definite(batch, n, dtype="float64"):
    x = noise((*batch, n, n), dtype)
    return (x @ x.conj().mT / n + np.eye(n)).astype(dtype)


def leaves(results):
    return [rk.asnumpy(it) for it in rk.tree.leaves(results)]


def assert_only_that_matrix_is_nan(call, good, bad, place):
    for found, expected in zip(
        *(leaves(call(rk.asarray(it), check=False)) for it in (bad, good)), strict=True
    ):
        expected[place] = np.nan
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "n"),
    [*((it, 5) for it in CALLS), ("solve", 130), ("cholesky", 130)],
)
def test_a_singular_matrix_is_named_or_gives_nan(name, n, backend):
    good = definite((3,), n)
    bad = good.copy()
    bad[2, n - 2] = bad[2, :, n - 2] = 0
    number = f" {n - 1} " if name in ("solve", "inv", "cholesky") else ""
    with pytest.raises(np.linalg.LinAlgError, match=rf"{number}.*in matrix \[2\] of the batch$"):
        CALLS[name](rk.asarray(bad))
    assert_only_that_matrix_is_nan(CALLS[name], good, bad, 2)


def test_the_error_counts_the_failures_of_a_batch():
    a = definite((2, 3), 2)
    a[1, 0] = a[1, 2] = -1
    with pytest.raises(
        linalg.LinAlgError, match=r"order 1 is not, in matrix \[1, 0\] of the batch and 1 more"
    ):
        linalg.cholesky(rk.asarray(a))
    with pytest.raises(linalg.LinAlgError, match=r"^Singular matrix: pivot 2 is zero$"):
        linalg.solve(rk.ones((2, 2)), rk.ones((4, 2, 1)))
    with pytest.warns(RuntimeWarning, match="Singular matrix") as caught:
        linalg.lu_factor(rk.ones((2, 2)))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("name", ITERATIVE)
@pytest.mark.parametrize("n", [5, pytest.param(66, marks=pytest.mark.sweep)])
def test_no_iteration_hangs_on_what_is_not_finite(name, poison, n):
    good = definite((3,), n)
    bad = good.copy()
    bad[1, 3, 2] = poison
    with pytest.raises(linalg.LinAlgError, match=r"not finite, in matrix \[1\]"):
        ITERATIVE[name](rk.asarray(bad))
    assert_only_that_matrix_is_nan(ITERATIVE[name], good, bad, 1)


@pytest.mark.parametrize("n", [4, 130])
def test_nan_spreads_through_the_direct_methods(n):
    a = definite((), n)
    a[2, 1] = np.nan
    x = rk.asarray(a)
    for result in (linalg.inv(x), linalg.det(x), linalg.qr(x, "r"), linalg.cholesky(x, check=False)):
        assert np.isnan(rk.asnumpy(result)).any()


def test_scipys_functions_refuse_what_scipy_does():
    a, b = rk.asarray(definite((), 3)), rk.asarray([1, np.inf, 2])
    lu, pivots = linalg.lu_factor(a)
    for call in (linalg.solve_triangular, lambda a, b, **given: linalg.lu_solve((lu, pivots), b, **given)):
        with pytest.raises(ValueError, match="infs or NaNs"):
            call(a, b)
        assert not np.isfinite(rk.asnumpy(call(a, b, check_finite=False))).all()
    strays = rk.asarray([0, 2**32 + 1, 2])
    with pytest.raises(ValueError, match="a pivot is no row"):
        linalg.lu_solve((lu, strays), a)
    assert np.isnan(rk.asnumpy(linalg.lu_solve((lu, -strays), a, check=False))).all()
    with refused(ValueError, "trans must be"):
        linalg.solve_triangular(a, b, "H")
    with refused(ValueError, "pivots must be integers"):
        linalg.lu_solve((lu, b), a)
    with refused(TypeError, "bfloat16 is unsupported"):
        linalg.inv(rk.empty((2, 2), rk.bfloat16))


def test_the_unsymmetric_eigenproblem_is_handed_over():
    with pytest.raises(AttributeError, match=r"rk\.ascupy"):
        linalg.eig  # noqa: B018
    with pytest.raises(TypeError, match=r"rk\.ascupy"):
        np.linalg.eigvals(rk.eye(2))


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex64", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", EVERY)
def test_plain_fused_and_replayed_calls_agree(name, dtype):
    call, (first, second) = EVERY[name], definite((2, 3), 6, dtype)
    x = rk.asarray(first)
    graph = rk.capture(call, x, check=False)
    x[...] = rk.asarray(second)
    plain = leaves(call(x))
    np.testing.assert_array_equal(rk.asnumpy(x), second)
    for found, expected in zip(leaves(graph()), plain, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    for fused in (rk.fuse(lambda a: call(a + 0)), rk.fuse(lambda a: call(a, check=False), strict=True)):
        for found, expected in zip(leaves(fused(x)), plain, strict=True):
            np.testing.assert_allclose(
                found, expected, atol=200 * np.finfo(dtype).eps, rtol=1e-5, strict=True
            )


def test_reflectors_of_an_odd_width_pass_between_the_pieces_of_a_fused_function():
    a = noise((6, 3), "float64")
    found = rk.fuse(lambda x: linalg.qr(x, "raw"))(rk.asarray(a))
    np.testing.assert_allclose(leaves(found)[0], np.linalg.qr(a, "raw")[0], atol=1e-13)


def test_a_check_is_refused_where_the_host_cannot_wait():
    x = rk.eye(2)
    with pytest.raises(RuntimeError, match="check=False"):
        rk.capture(linalg.inv, x)
    with pytest.raises(rk.TraceError, match="check=False"):
        rk.fuse(linalg.cholesky, strict=True)(x)


def test_results_repeat_whatever_the_precision_option_and_the_order_of_threads():
    x = rk.asarray(definite((), 130, "float32"))

    def run():
        return leaves(
            [linalg.solve(x, x[:, :40]), linalg.pinv(x[:, :20], 1e-4), linalg.matrix_power(x[:40, :40], 3)]
        )

    expected = run()
    with rk.options(precision="tf32"), rk.sim.configure(seed=5):
        for found, model in zip(run(), expected, strict=True):
            np.testing.assert_array_equal(found, model)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_determinant_overflows_only_if_its_value_does(dtype):
    large = float(np.finfo(dtype).max) ** 0.75
    a = np.diag([large, -large, 1 / large, 3 / large])[::-1].astype(dtype)
    np.testing.assert_allclose(wide(linalg.det(rk.asarray(a))), -3, 1e-6 if dtype == "float32" else 1e-12)
    assert wide(linalg.det(rk.asarray(a[2:, :2]))) == np.inf
    assert linalg.det(rk.asarray([[1, 2], [3, 4]], dtype)).item() == pytest.approx(
        -2, 2 * float(np.finfo(dtype).eps)
    )
    assert [it.item() for it in linalg.slogdet(rk.ones((3, 3), dtype))] == [0, -np.inf]


@pytest.mark.parametrize("shape", [(6, 6), (40, 7), (7, 40)])
def test_single_precision_finds_the_rank_that_numpy_does(shape):
    """NumPy's cutoffs are for double precision, in which it works."""
    a = np.outer(np.arange(shape[0]) % 5, np.arange(shape[1]) + 1).astype("float32")
    x, b = rk.asarray(a), np.arange(shape[0], dtype="float32")
    assert_close(linalg.pinv(x), np.linalg.pinv(a.astype(float), 1e-12), dtype="float32", scale=1e-3)
    solution, _, rank, _ = linalg.lstsq(x, rk.asarray(b))
    assert_close(solution, np.linalg.lstsq(a.astype(float), b)[0], dtype="float32", ulps=2)
    assert int(rank) == int(linalg.matrix_rank(x)) == 1


def test_unchecked_residuals_count_what_a_deficient_rank_leaves():
    _, residuals, rank, _ = linalg.lstsq(rk.ones((5, 2)), rk.arange(5.0), check=False)
    assert (int(rank), residuals.item()) == (1, pytest.approx(10))


def test_a_singular_value_that_overflows_gives_nan_and_not_a_zero_solution():
    a = rk.full((2, 2), 1e308)
    assert all(np.isnan(it).all() for it in leaves([linalg.pinv(a), linalg.lstsq(a, a[0])[0]]))


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_a_condition_number_does_not_depend_on_the_scale(scale):
    a = definite((), 3, "float32")
    assert linalg.cond(rk.asarray(a * scale), "fro").item() == pytest.approx(np.linalg.cond(a, "fro"), 1e-5)


@pytest.mark.twins
def test_the_largest_complex_numbers_divide(backend):
    a, b = (rk.asarray([[it]], "complex64") for it in (3e38 + 3e38j, 3e38j))
    assert linalg.solve(a, b).item() == pytest.approx(0.5 + 0.5j)


@pytest.mark.parametrize("shape", [(300, 9), pytest.param((300, 70), marks=pytest.mark.sweep)])
def test_the_default_cutoff_of_pinv_is_above_the_rounding(shape):
    with rk.sim.configure(limit=2**27):
        assert_close(linalg.pinv(rk.ones(shape)), np.full(shape[::-1], 1 / np.prod(shape)), ulps=300)


def test_polyfit_warns_of_a_deficient_rank():
    with pytest.warns(np.exceptions.RankWarning) as caught:
        rk.polyfit([1, 1, 1], [1, 2, 3], 1)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert_close(np.polyfit(rk.arange(4), rk.arange(4) ** 2 - 1, 2), [1, 0, -1], ulps=30, scale=1)

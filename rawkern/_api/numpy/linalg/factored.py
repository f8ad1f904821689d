"""SciPy's functions that keep a factorisation, to solve with it again."""

from __future__ import annotations

import warnings
from typing import Any, Literal, TypeAlias

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.creation import as_arrays, astype, empty
from rawkern._api.numpy.linalg.matrices import (
    as_floats,
    as_matrices,
    check_matrices,
    nan_where,
    raise_if_any,
    solve_stacks,
    stacked,
    unstacked,
)
from rawkern._api.numpy.linalg.solvers import SINGULAR, cholesky
from rawkern._api.numpy.views import diagonal
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import INT32
from rawkern._dispatch import call
from rawkern._ops.linalg import LU, SOLVE_TRIANGULAR, SWAPPED
from rawkern.typing import Operand

Transpose: TypeAlias = Literal[0, 1, 2, "N", "T", "C"]

_is_not_finite = Fused(lambda x: ~np.isfinite(x).all())
_has_zero_diagonal = Fused(lambda t: (diagonal(t, 0, -2, -1) == 0).any(-1))
_has_stray_pivot = Fused(lambda pivots: ((pivots < 0) | (pivots >= pivots.shape[-1])).any(-1))


def _refuse_not_finite(checks: bool, *arrays: Array) -> None:
    for x in arrays if checks else ():
        raise_if_any(_is_not_finite(x), (), lambda _: "array must not contain infs or NaNs", ValueError)


def _turned(t: Array, trans: Any) -> tuple[Array, bool]:
    """The matrices that `trans` stands for, and whether they are transposed."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    if trans in (0, "N"):
        return t, False
    return (t.conj() if trans in (2, "C") and t.dtype.kind == "c" else t).mT, True


def _unless_singular(x: Array, t: Array, b: Array, check: bool, failed: Array | bool = False) -> Array:
    """The solutions `x` for the right side `b`, or an error or NaN where `t` has a zero on its diagonal."""
    singular = _has_zero_diagonal(t)
    if not check:
        return nan_where((singular | failed)[(..., None, None)[: min(b.ndim, 2) + 1]], x)
    raise_if_any(singular, t.shape[:-2], lambda _: "Singular matrix: its triangle has a zero on the diagonal")
    return x


@on_operands_gpu
def solve_triangular(
    a: Operand,
    b: Operand,
    trans: Transpose = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    check: bool = True,
) -> Array:
    """Solve `a @ x = b` for triangular matrices, as `scipy.linalg.solve_triangular` does.

    Args:
        a: square matrices, of which one triangle counts.
        b: one vector, or matrices whose batch axes broadcast with those of `a`.
        trans: 1 or "T" solves with the transpose of `a`, and 2 or "C" with its conjugate transpose.
        lower: take the lower triangle, and not the upper.
        unit_diagonal: take the diagonal to be ones.
        overwrite_b: is ignored, as no operand is ever changed.
        check_finite: with `check`, raise `ValueError` for an operand that is not finite.
        check: wait for the device, and raise `LinAlgError` for a singular matrix. Otherwise it gives NaN.
    """
    given, right = as_floats(a, b)
    check_matrices(given, square=True)
    t, is_turned = _turned(given, trans)
    _refuse_not_finite(check and check_finite, given, right)
    settings = bool(lower) != is_turned, "ones" if unit_diagonal else "own"
    x = solve_stacks(lambda t, b: call(SOLVE_TRIANGULAR, (t, b), *settings), [t], right)
    return x if unit_diagonal else _unless_singular(x, given, right, check)


@on_operands_gpu
def lu_factor(
    a: Operand, overwrite_a: bool = False, check_finite: bool = True, *, check: bool = True
) -> tuple[Array, Array]:
    """Factor matrices with partial pivoting, as `scipy.linalg.lu_factor` does.

    Returns `l` and `u` in one array, without the ones on the diagonal of `l`, and for each row the one that
    it was swapped with.

    Args:
        a: matrices of any shape.
        overwrite_a: is ignored, as no operand is ever changed.
        check_finite: with `check`, raise `ValueError` for a matrix that is not finite.
        check: wait for the device, and warn of a singular matrix.
    """
    x = as_matrices(a)
    batch = x.shape[:-2]
    if not x.size:
        return x.copy(), empty((*batch, min(x.shape[-2:])), INT32)
    _refuse_not_finite(check and check_finite, x)
    lu, pivots, info = call(LU, (stacked(x),))
    if check:
        raise_if_any(info, batch, SINGULAR.format, lambda text: warnings.warn(text, RuntimeWarning, 5))
    return unstacked(lu, batch), unstacked(pivots, batch)


@on_operands_gpu
def lu_solve(
    lu_and_piv: tuple[Operand, Operand],
    b: Operand,
    trans: Transpose = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    check: bool = True,
) -> Array:
    """Solve `a @ x = b`, given `lu_and_piv` from `lu_factor(a)`. See `rk.linalg.solve_triangular`."""
    (lu, right), (pivots,) = as_floats(lu_and_piv[0], b), as_arrays(lu_and_piv[1:])
    check_matrices(lu, square=True)
    if pivots.shape != lu.shape[:-1] or (pivots.dtype.kind not in "iu" and pivots.size):
        raise ValueError(
            f"the pivots must be integers of shape {lu.shape[:-1]}, not {pivots.dtype} of {pivots.shape}"
        )
    t, is_turned = _turned(lu, trans)
    _refuse_not_finite(check and check_finite, right)
    strays = _has_stray_pivot(pivots)
    if check:
        raise_if_any(strays, lu.shape[:-2], lambda _: "a pivot is no row of the matrix", ValueError)

    def solver(t: Array, pivots: Array, x: Array) -> Array:
        if not is_turned:
            x = call(SWAPPED, (x, pivots[:, 0]), False)
        for lower in (True, False):
            x = call(SOLVE_TRIANGULAR, (t, x), lower, "own" if lower == is_turned else "ones")
        return call(SWAPPED, (x, pivots[:, 0]), True) if is_turned else x

    x = solve_stacks(solver, [t, astype(pivots, INT32, copy=False)[..., None, :]], right)
    return _unless_singular(x, lu, right, check, strays)


@on_operands_gpu
def cho_factor(
    a: Operand,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    check: bool = True,
) -> tuple[Array, bool]:
    """Return `cholesky(a, upper=not lower)` and `lower`, for `cho_solve`. See `rk.linalg.lu_factor`."""
    x = as_matrices(a, square=True)
    _refuse_not_finite(check and check_finite, x)
    return cholesky(x, upper=not lower, check=check), lower


@on_operands_gpu
def cho_solve(
    c_and_lower: tuple[Operand, bool],
    b: Operand,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    check: bool = True,
) -> Array:
    """Solve `a @ x = b`, given `c_and_lower`: the Cholesky factor of `a`, and whether it is the lower one.

    See `rk.linalg.solve_triangular` for the other arguments.
    """
    c, right = as_floats(c_and_lower[0], b)
    check_matrices(c, square=True)
    _refuse_not_finite(check and check_finite, c, right)

    def solver(lower: Array, upper: Array, x: Array) -> Array:
        x = call(SOLVE_TRIANGULAR, (lower, x), True, "own")
        return call(SOLVE_TRIANGULAR, (upper, x), False, "own")

    triangles = [c, _turned(c, "C")[0]][:: 1 if c_and_lower[1] else -1]
    return _unless_singular(solve_stacks(solver, triangles, right), c, right, check)

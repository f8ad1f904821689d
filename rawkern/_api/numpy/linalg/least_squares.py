"""What depends on a matrix's numerical rank: least squares, the pseudo-inverse and the rank itself."""

from __future__ import annotations

import operator
import warnings
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.building import vander
from rawkern._api.numpy.complex_parts import by_parts
from rawkern._api.numpy.creation import asarray, astype, empty, zeros
from rawkern._api.numpy.elementwise import where
from rawkern._api.numpy.linalg.factored import solve_triangular
from rawkern._api.numpy.linalg.matrices import (
    adjoint,
    as_floats,
    as_matrices,
    epsilon,
    times,
)
from rawkern._api.numpy.linalg.norms import norm
from rawkern._api.numpy.linalg.orthogonal import Reflectors
from rawkern._api.numpy.linalg.solvers import inv
from rawkern._api.numpy.linalg.spectral import from_lower, svd
from rawkern._api.operands import LEFT_OUT, as_operand
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core.dtypes import FLOAT64, INT32, INT64, DType, part_of, result_type
from rawkern._graph.trace import has_own_rule, is_differentiated
from rawkern.typing import ArrayLike, Operand

_unknown_if_nan = scalar_function(lambda rank, value: pick(value == value, rank, -1))


@scalar_function
def _over_kept(x: Any, value: Any, largest: Any, cutoff: Any) -> Any:
    """`x` over a singular value, or 0 if that is too small to keep. It is NaN if the largest overflowed."""
    return by_parts(lambda part: pick(value <= cutoff * largest, 0 * largest, part / value), x)


def _resolving_dtype(x: Array, cutoff: Any) -> DType:
    """A dtype for `x` whose rounding is under the relative `cutoff`, if double precision is one.

    NumPy works in double precision throughout. In single, its cutoffs would keep noise as singular values.
    """
    is_enough = isinstance(cutoff, int | float) and cutoff >= epsilon(x.dtype) * max(x.shape[-2:])
    return x.dtype if is_enough else result_type(x.dtype, FLOAT64)


def resolving(x: Array, cutoff: Any) -> Array:
    return astype(x, _resolving_dtype(x, cutoff), copy=False)


def default_cutoff(x: Array) -> float:
    """That of `pinv`. NumPy's 1e-15 alone would keep rounding errors as singular values."""
    return max(1e-15, epsilon(FLOAT64) * max(x.shape[-2:]))


def _per_matrix(tolerance: Any) -> Any:
    """A number, or an array of one for each matrix, that broadcasts to their singular values."""
    return (
        float(tolerance)
        if isinstance(tolerance, int | float | np.number)
        else as_operand(tolerance)[..., None]
    )


class _Fit(NamedTuple):
    """The results of `lstsq` in its working precision, with a column for each problem."""

    solution: Array
    residuals: Array | None
    rank: Array
    values: Array


def _squares(columns: Array) -> Array:
    return norm(columns, axis=0) ** 2


def _rank(values: Array, cutoff: float) -> Array:
    return (values > cutoff * values[0]).sum(dtype=INT32)


def _fit_by_svd(x: Array, columns: Array, cutoff: float, check: bool) -> tuple[_Fit, Array, Array]:
    """Also returns the parts of `columns` along the left singular vectors, and which of those are kept."""
    u, values, vh = svd(x, full_matrices=False, check=check)
    along, is_kept = times(adjoint(u), columns), values > cutoff * values[0]
    solution = times(adjoint(vh), _over_kept(along, values[:, None], values[0], cutoff))
    return _Fit(solution, None, is_kept.sum(dtype=INT32), values), along, is_kept


def _fit_by_qr(x: Array, columns: Array, cutoff: float, check: bool) -> _Fit:
    """Reduce a tall matrix to its triangle, which at full rank needs no singular vectors.

    A checked call finds the rank from the values alone, so only a deficient one pays for a whole SVD too.
    An unchecked call cannot wait for the rank, and so solves both ways.
    """
    n, reflectors = x.shape[1], Reflectors(x[None], columns.dtype)
    columns = reflectors.apply(columns[None], adjoint=True)[0]
    triangle, columns, rest = reflectors.r[0], columns[:n], columns[n:]
    direct = solve_triangular(triangle, columns, check=False)
    if check:
        residuals, values = _squares(rest), svd(triangle, compute_uv=False)
        if int(rank := _rank(values, cutoff)) == n:
            return _Fit(direct, residuals, rank, values)
    fit, along, is_kept = _fit_by_svd(triangle, columns, cutoff, check)
    if check:  # the two SVDs may round a value to either side of the cutoff
        return fit._replace(residuals=_squares(rest) if int(fit.rank) == n else None)
    residuals = _squares(rest) + _squares(along * ~is_kept[:, None])
    return fit._replace(solution=where(fit.rank == n, direct, fit.solution), residuals=residuals)


def _fit_by_pseudo_inverse(x: Array, columns: Array, cutoff: float, check: bool) -> _Fit:
    """For a gradient, which the singular vectors lack where two values are equal."""
    (m, n), solution = x.shape, times(pseudo_inverse(x, cutoff, False, check), columns)
    rest, values = columns - times(x, solution), svd(x, compute_uv=False, check=False)
    rank = _rank(values, cutoff)
    has_residuals = m > n and (not check or int(rank) == n)
    return _Fit(solution, _squares(rest) if has_residuals else None, rank, values)


@on_operands_gpu
def lstsq(
    a: Operand, b: Operand, rcond: float | None = None, *, check: bool = True
) -> tuple[Array, Array, Array, Array]:
    """Find the `x` of least norm among those that bring `a @ x` nearest to `b`.

    Returns `x`, the sums of squared residuals, the rank of `a`, and its singular values. As in NumPy, the
    residuals are empty unless `a` is tall and of full rank.

    Args:
        a: one matrix.
        b: a vector, or a column for each problem.
        rcond: singular values up to this share of the largest count as zero. By default it is float64's
            epsilon times the longer side of `a`.
        check: wait for the device, and raise `LinAlgError` if `a` is not finite. Otherwise that gives NaN,
            and a tall matrix has residuals whatever its rank.
    """
    given, right = as_floats(a, b)
    if given.ndim != 2 or right.ndim not in (1, 2) or len(right) != len(given):
        raise LinAlgError(
            f"Incompatible dimensions: lstsq cannot take shapes {given.shape} and {right.shape}"
        )
    (m, n), dtype, real = given.shape, given.dtype, part_of(given.dtype)
    cutoff = epsilon(FLOAT64) * max(m, n) if rcond is None else float(rcond)
    cutoff = cutoff if rcond is None or 0 < cutoff < 1 else epsilon(FLOAT64) / 2  # as in LAPACK
    working = _resolving_dtype(given, cutoff)
    columns = astype(right if right.ndim == 2 else right[:, None], working, copy=False)

    if not given.size:
        solution, rank = zeros((n, columns.shape[1]), dtype), zeros((), INT32)
        fit = _Fit(solution, _squares(columns) if m > n else None, rank, empty(0))
    elif is_differentiated(given, columns):
        fit = _fit_by_pseudo_inverse(resolving(given, cutoff), columns, cutoff, check)
    elif m > n:
        fit = _fit_by_qr(given, columns, cutoff, check)  # which widens it as it scales it
    else:
        fit = _fit_by_svd(resolving(given, cutoff), columns, cutoff, check)[0]
    solution = astype(fit.solution if right.ndim == 2 else fit.solution[:, 0], dtype, copy=False)
    residuals = astype(empty(0) if fit.residuals is None else fit.residuals, real, copy=False)
    return solution, residuals, fit.rank, astype(fit.values, real, copy=False)


@on_operands_gpu
def pinv(
    a: Operand,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = LEFT_OUT,
    check: bool = True,
) -> Array:
    """Compute the Moore–Penrose pseudo-inverses of the matrices `a`.

    Args:
        a: matrices of any shape.
        rcond, rtol: two names for the share of the largest singular value up to which the others count as
            zero. It may be one for each matrix. By default it is float64's epsilon times the longer side of
            `a`, and at least NumPy's 1e-15. An `rtol` of None takes the epsilon of `a` instead.
        hermitian, check: as for `svd`.
    """
    x = as_matrices(a)
    if rcond is not None and rtol is not LEFT_OUT:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None and rtol is LEFT_OUT:
        rcond = default_cutoff(x)
    elif rcond is None:
        rcond = epsilon(x.dtype) * max(x.shape[-2:]) if rtol is None else rtol
    if not x.size:
        return x.mT.copy()
    if hermitian and is_differentiated(x):  # so that the triangle which is read has all of the gradient
        x = from_lower(as_matrices(x, square=True))
    return pseudo_inverse(x, _per_matrix(rcond), hermitian, check)


@has_own_rule
def pseudo_inverse(x: Array, cutoff: Any, hermitian: bool, check: bool) -> Array:
    u, values, vh = svd(resolving(x, cutoff), full_matrices=False, hermitian=hermitian, check=check)
    cutoff = cutoff if isinstance(cutoff, float) else astype(cutoff, values.dtype)[..., None]
    kept = _over_kept(adjoint(u), values[..., None], values[..., :1, None], cutoff)
    return astype(times(adjoint(vh), kept), x.dtype, copy=False)


@on_operands_gpu
def matrix_rank(
    A: Operand,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand | None = None,
    check: bool = True,
) -> Array:
    """Count the singular values of matrices that are above a tolerance.

    Args:
        A: matrices, or a vector.
        tol: the tolerance, which may be one for each matrix.
        rtol: the same as a share of the largest singular value. By default it is the epsilon of `A` times its
            longer side.
        hermitian: as for `svd`.
        check: wait for the device, and raise `LinAlgError` for a matrix that is not finite. Otherwise its
            rank is -1.
    """
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    x = as_operand(A)
    if x.ndim < 2:
        return (x != 0).any().astype(INT64)
    x = as_matrices(x)
    if not x.size:
        return zeros(x.shape[:-2], INT64)
    share = epsilon(x.dtype) * max(x.shape[-2:]) if rtol is None else _per_matrix(rtol)
    values = svd(
        resolving(x, share if tol is None else 0), compute_uv=False, hermitian=hermitian, check=check
    )
    rank = (values > (values[..., :1] * share if tol is None else _per_matrix(tol))).sum(-1)
    return rank if check else _unknown_if_nan(rank, values[..., 0])


@on_operands_gpu
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | Literal["unscaled"] = False,
) -> Any:
    """Fit a polynomial by least squares, and return its coefficients. This waits for the device.

    Args:
        x, y: the points. `y` may have a column for each fit.
        deg: the degree.
        rcond: as for `lstsq`. By default it is the epsilon of `x` times the number of points.
        full: also return the residuals, rank and singular values of the scaled problem, and `rcond`.
        w: a weight for each point's residual, such as one over its standard deviation.
        cov: also return the coefficients' covariance. It is scaled by the residuals, unless "unscaled".
    """
    points, heights, count = asarray(x) + 0.0, asarray(y) + 0.0, operator.index(int(deg)) + 1
    if count < 1:
        raise ValueError(f"expected deg >= 0, not {deg}")
    if points.ndim != 1 or not points.size or heights.ndim not in (1, 2) or len(heights) != len(points):
        raise TypeError(
            f"expected a vector x and a y of its length, not shapes {points.shape} and {heights.shape}"
        )
    rcond = len(points) * epsilon(points.dtype) if rcond is None else rcond
    powers, each = vander(points, count), (..., None)[: heights.ndim]
    if w is not None:
        weights = asarray(w) + 0.0
        if weights.shape != points.shape:
            raise TypeError(f"expected a weight for each of {len(points)} points, not shape {weights.shape}")
        powers, heights = powers * weights[:, None], heights * weights[each]
    lengths = norm(powers, axis=0)
    powers = powers / lengths
    found, residuals, rank, values = lstsq(powers, heights, rcond)
    found = found / lengths[each]
    if full:
        return found, residuals, rank, values, rcond
    if int(rank) != count:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=3)
    if not cov:
        return found
    if cov != "unscaled" and len(points) <= count:
        raise ValueError("the number of data points must exceed order to scale the covariance matrix")
    spread = (inv(times(powers.mT, powers)) / (lengths[:, None] * lengths))[each]
    return found, spread if cov == "unscaled" else spread * (residuals / (len(points) - count))

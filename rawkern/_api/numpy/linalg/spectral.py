"""Eigenvalues of Hermitian matrices, and singular values.

Each matrix is first scaled by a power of two, so that no square overflows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.complex_parts import parts_of
from rawkern._api.numpy.creation import arange, empty, zeros
from rawkern._api.numpy.gathers import take_along_axis
from rawkern._api.numpy.linalg.matrices import (
    adjoint,
    as_matrices,
    nan_where,
    raise_if_any,
    scaled_down,
    scales_of,
    stacked,
    unstacked,
)
from rawkern._api.numpy.linalg.orthogonal import Reflectors, identities, orthonormal, with_sign_of
from rawkern._api.numpy.sorting import argsort
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core.dtypes import part_of
from rawkern._core.spec import Shape
from rawkern._dispatch import call
from rawkern._graph.trace import has_own_rule, is_differentiated
from rawkern._ops.linalg import EIGH, JACOBI
from rawkern._plan.linalg.jacobi import suits_jacobi
from rawkern._runtime.devices import get_device
from rawkern._scalar.trace import TraceError
from rawkern.typing import Operand


class EighResult(NamedTuple):
    """The `eigenvalues` from the least up, and in `eigenvectors` a column of unit length for each."""

    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    """A matrix as `U * S @ Vh`, with the singular values `S` from the largest down."""

    U: Array
    S: Array
    Vh: Array


@scalar_function
def _mirrored(own: Any, opposite: Any, row: Any, column: Any) -> Any:
    return pick(row > column, own, pick(row == column, parts_of(own)[0], np.conj(opposite)))


_not_negative = scalar_function(lambda x: pick(x <= 0, 0, x))


def from_lower(x: Array) -> Array:
    """The Hermitian matrices that have the lower triangles of `x`."""
    places = arange(x.shape[-1])
    return _mirrored(x, x.mT, places[:, None], places)


def _suits_jacobi(x: Array) -> bool:
    return suits_jacobi(get_device(x._spec.device).info, x.shape[1], x.shape[2], x.dtype)


def _singular(x: Array, columns: int) -> Sequence[Array]:
    """The singular values of matrices that are not wide and, unless `u` has 0 `columns`, `u` and `v`."""
    batch, m, n = x.shape
    if _suits_jacobi(x):
        values, *found = call(JACOBI, (x,), bool(columns))
        return (values, orthonormal(found[1], columns), found[0]) if found else (values,)
    if m > n:
        reflectors = Reflectors(x)
        values, *found = _singular(reflectors.r, columns and n)
        if not found:
            return (values,)
        padded = identities((batch,), m, columns, x)
        padded[:, :n, :n] = found[0]
        return values, reflectors.apply(padded), found[1]
    # [[0, x], [adjoint(x), 0]] has the eigenvalues ±s, and u above v is an eigenvector for s. Those for the
    # smallest s mix with those for -s. Making each half orthonormal, from the largest s down, undoes that.
    doubled = zeros((batch, 2 * n, 2 * n), x.dtype)
    doubled[:, :n, n:], doubled[:, n:, :n] = x, adjoint(x)
    values, *found = (it[..., : n - 1 : -1] for it in call(EIGH, (doubled,), bool(columns)))
    halves = (both[:, rows] for both in found for rows in (slice(n), slice(n, None)))
    return _not_negative(values), *(orthonormal(it, n) for it in halves)


@has_own_rule
def thin_svd(x: Array) -> tuple[Array, ...]:
    return tuple(_singular(x, x.shape[-1]))


def _finish(found: Sequence[Array], scales: Array, batch: Shape, check: bool, what: str) -> list[Array]:
    """Undo the scaling of the values. They are NaN for a matrix that failed, and its vectors become so."""
    values, *vectors = found
    values = values * scales[:, 0]
    failed = values[:, 0] != values[:, 0] if check or vectors else values
    if check:
        raise_if_any(
            failed, batch, lambda _: f"{what} did not converge, as happens where an entry is not finite"
        )
    else:
        vectors = [nan_where(failed[:, None, None], it) for it in vectors]
    return [unstacked(it.copy() if not it._spec.contiguous else it, batch) for it in (values, *vectors)]


def _eigh(a: Any, triangle: str, vectors: bool, check: bool) -> list[Array]:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO argument must be 'L' or 'U', not {triangle!r}")
    x = as_matrices(a, square=True)
    if not x.size:
        return [empty(x.shape[:-1], part_of(x.dtype)), x.copy()]
    whole = from_lower(stacked(x if triangle.upper() == "L" else adjoint(x)))
    scales = scales_of(whole, (1, 2))
    whole = scaled_down(whole, scales)
    return _finish(call(EIGH, (whole,), vectors), scales, x.shape[:-2], check, "Eigenvalues")


@on_operands_gpu
def eigh(a: Operand, UPLO: Literal["L", "U", "l", "u"] = "L", *, check: bool = True) -> EighResult:
    """Compute the eigenvalues and eigenvectors of Hermitian or real symmetric matrices.

    Args:
        a: square matrices.
        UPLO: the triangle that is read, "L" for the lower and "U" for the upper.
        check: wait for the device, and raise `LinAlgError` for a matrix that is not finite. Otherwise it
            gives NaN.

    Example:
        >>> rk.linalg.eigh(rk.asarray([[2.0, 1.0], [1.0, 2.0]])).eigenvalues
        Array([1., 3.])
    """
    return EighResult(*_eigh(a, UPLO, True, check))


@on_operands_gpu
def eigvalsh(a: Operand, UPLO: Literal["L", "U", "l", "u"] = "L", *, check: bool = True) -> Array:
    """Compute the eigenvalues of Hermitian matrices, from the least up. See `rk.linalg.eigh`."""
    return _eigh(a, UPLO, False, check)[0]


def _hermitian_svd(x: Array, vectors: bool, check: bool) -> list[Array]:
    values, *found = _eigh(x, "L", vectors, check)
    order = argsort(abs(values), -1)[..., ::-1]
    values = take_along_axis(values, order, -1, mode="clip")
    if not vectors:
        return [abs(values)]
    u = take_along_axis(found[0], order[..., None, :], -1, mode="clip")
    return [abs(values), u, adjoint(with_sign_of(u, values[..., None, :])).copy()]


def _svd(x: Array, full: bool, vectors: bool, check: bool) -> list[Array]:
    """The values, and then any `u` and `vh`."""
    batch, (m, n) = x.shape[:-2], x.shape[-2:]
    if not x.size:
        inner = (m, n) if full else (min(m, n),) * 2
        sides = (identities(batch, *it, x) for it in ((m, inner[0]), (inner[1], n)) if vectors)
        return [empty((*batch, min(m, n)), part_of(x.dtype)), *sides]
    tall = stacked(x if m >= n else x.mT)
    scales = scales_of(tall, (1, 2))
    tall, columns = scaled_down(tall, scales), vectors * (max(m, n) if full else min(m, n))
    if not is_differentiated(tall):
        values, *found = _singular(tall, columns)
    elif columns <= min(m, n):
        values, *found = thin_svd(tall)[: 3 if vectors else 1]
    else:
        raise TraceError(
            "the further vectors of a matrix that is not square have no gradient: pass full_matrices=False"
        )
    if found:
        u, vh = found[0], adjoint(found[1])
        found = [u, vh] if m >= n else [vh.mT, u.mT]
    return _finish([values, *found], scales, batch, check, "SVD")


@overload
def svd(
    a: Operand,
    full_matrices: bool = ...,
    compute_uv: Literal[True] = ...,
    hermitian: bool = ...,
    *,
    check: bool = ...,
) -> SVDResult: ...
@overload
def svd(
    a: Operand,
    full_matrices: bool = ...,
    *,
    compute_uv: Literal[False],
    hermitian: bool = ...,
    check: bool = ...,
) -> Array: ...
@on_operands_gpu
def svd(
    a: Operand,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    check: bool = True,
) -> Any:
    """Compute the singular value decomposition.

    Args:
        a: matrices of m rows and n columns.
        full_matrices: make `U` and `Vh` square. Otherwise they have a vector for each singular value.
        compute_uv: return the vectors too. Otherwise the result is `S` alone.
        hermitian: `a` is Hermitian, so that `eigh` can do the work.
        check: as for `eigh`.
    """
    x, vectors = as_matrices(a), bool(compute_uv)
    values, *found = (
        _hermitian_svd(x, vectors, check) if hermitian else _svd(x, full_matrices, vectors, check)
    )
    return SVDResult(found[0], values, found[1]) if found else values


def svdvals(x: Operand, /, *, check: bool = True) -> Array:
    """Compute the singular values of the matrices `x`, from the largest down. See `eigh` for `check`."""
    return svd(x, compute_uv=False, check=check)

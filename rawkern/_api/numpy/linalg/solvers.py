"""Square systems: NumPy's functions that rest on the LU and Cholesky factorisations."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.complex_parts import by_parts
from rawkern._api.numpy.creation import arange, eye, ones, zeros
from rawkern._api.numpy.linalg.matrices import (
    as_floats,
    as_matrices,
    check_matrices,
    raise_if_any,
    solve_stacks,
    stacked,
    times,
    unstacked,
)
from rawkern._api.numpy.views import broadcast_to, diagonal, moveaxis, reshape
from rawkern._api.operands import as_operand
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64
from rawkern._core.spec import broadcast_shapes
from rawkern._dispatch import call
from rawkern._graph.trace import has_own_rule
from rawkern._ops.linalg import CHOLESKY, LU, SOLVE
from rawkern.typing import Operand

SINGULAR = "Singular matrix: pivot {} is zero"
MAX_LOG = 700  # of a float64 that is safely in range


class SlogdetResult(NamedTuple):
    """A determinant, as `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


@on_operands_gpu
def solve(a: Operand, b: Operand, *, check: bool = True) -> Array:
    """Solve `a @ x = b`, by LU factorisation with partial pivoting.

    Args:
        a: square matrices.
        b: one vector, or matrices whose batch axes broadcast with those of `a`.
        check: wait for the device, and raise `LinAlgError` for a singular matrix. Otherwise it gives NaN.

    Example:
        >>> rk.linalg.solve(rk.asarray([[1.0, 2.0], [4.0, 4.0]]), rk.asarray([5.0, 12.0]))
        Array([1., 2.])
    """
    matrices, right = as_floats(a, b)
    check_matrices(matrices, square=True)

    def solver(a: Array, b: Array) -> Array:
        x, info = call(SOLVE, (a, b))
        if check:
            batch = broadcast_shapes(matrices.shape[:-2], right.shape[:-2])
            raise_if_any(info, batch, SINGULAR.format)
        return x

    return solve_stacks(solver, [matrices], right)


@on_operands_gpu
def inv(a: Operand, *, check: bool = True) -> Array:
    """Invert the square matrices `a`. See `rk.linalg.solve` for `check`."""
    x = as_matrices(a, square=True)
    if not x.size:
        return x.copy()
    inverse, info = call(SOLVE, (stacked(x),))
    if check:
        raise_if_any(info, x.shape[:-2], SINGULAR.format)
    return unstacked(inverse, x.shape[:-2])


@Fused
def _determinants(lu: Any, pivots: Any, rows: Any, as_log: bool) -> Any:
    """They are worked out in double precision, where the logarithm loses no digit of a single one."""
    entries: Any = diagonal(lu, 0, -2, -1).astype(dtypes.result_type(lu.dtype, FLOAT64))
    entries = np.where(pivots == rows, entries, -entries)
    sizes = abs(entries)
    logs, units = np.log(sizes), by_parts(lambda part: np.where(sizes == 0, 0, part / sizes), entries)
    sign, total = (np.sign(entries) if lu.dtype.kind != "c" else units).prod(-1), logs.sum(-1)
    if as_log:
        return (sign + 0).astype(lu.dtype), total.astype(dtypes.part_of(lu.dtype))
    # The plain product rounds less, if no part of it can overflow.
    is_safe = abs(logs).sum(-1) < MAX_LOG
    size = np.exp(total)  # 0 stays 0 even if this overflows. Otherwise it is a product, with its gradient.
    by_logs = by_parts(lambda part: np.where((part == 0) & ~np.isfinite(size), 0, part * size + 0), sign)
    return np.where(is_safe, entries.prod(-1), by_logs).astype(lu.dtype)


@has_own_rule
def determinants(x: Array) -> Array:
    lu, pivots, _ = call(LU, (x,))
    return _determinants(lu, pivots, arange(x.shape[-1]), False)


@on_operands_gpu
def det(a: Operand) -> Array:
    """Compute the determinants of the square matrices `a`."""
    x = as_matrices(a, square=True)
    if not x.size:
        return ones(x.shape[:-2], x.dtype)
    return unstacked(determinants(stacked(x)), x.shape[:-2])


@on_operands_gpu
def slogdet(a: Operand) -> SlogdetResult:
    """Compute the signs of the determinants of `a`, and the logarithms of their absolute values."""
    x = as_matrices(a, square=True)
    batch = x.shape[:-2]
    if not x.size:
        return SlogdetResult(ones(batch, x.dtype), zeros(batch, dtypes.part_of(x.dtype)))
    lu, pivots, _ = call(LU, (stacked(x),))
    return SlogdetResult(
        *(unstacked(it, batch) for it in _determinants(lu, pivots, arange(x.shape[-1]), True))
    )


@on_operands_gpu
def cholesky(a: Operand, /, *, upper: bool = False, check: bool = True) -> Array:
    """Factor Hermitian positive definite matrices as `l @ l.mT.conj()`, and return the lower triangle `l`.

    Args:
        a: square matrices, of which only the lower triangle is read.
        upper: read the upper triangle, and return `l.mT.conj()`.
        check: wait for the device, and raise `LinAlgError` for a matrix that is not positive definite.
            Otherwise it gives NaN.
    """
    x = as_matrices(a, square=True)
    if not x.size:
        return x.copy()
    factor, info = call(CHOLESKY, (stacked(x.mT if upper else x),))
    if check:
        problem = "Matrix is not positive definite: its leading minor of order {} is not"
        raise_if_any(info, x.shape[:-2], problem.format)
    return unstacked(factor.mT.copy() if upper else factor, x.shape[:-2])


@on_operands_gpu
def matrix_power(a: Operand, n: int, *, check: bool = True) -> Array:
    """Raise the square matrices `a` to the integer power `n`. A negative one inverts them, with `check`."""
    x = as_operand(a)
    check_matrices(x, square=True)
    if not hasattr(n, "__index__"):
        raise TypeError(f"exponent must be an integer, not {n!r}")
    n = operator.index(n)
    if n in (0, 1):
        return x if n else broadcast_to(eye(x.shape[-1], dtype=x.dtype), x.shape).copy()
    x = result = inv(x, check=check) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = times(result, result)
        result = times(result, x) if bit == "1" else result
    return result


def tensorsolve(a: Operand, b: Operand, axes: Sequence[int] | None = None, *, check: bool = True) -> Array:
    """Solve `tensordot(a, x, x.ndim) = b`. Any `axes` of `a` go last first. See `solve` for `check`."""
    x, right = as_floats(a, b)
    if axes is not None:
        x = moveaxis(x, tuple(axes), tuple(range(-len(axes), 0)))
    shape = x.shape[right.ndim - x.ndim :]
    size = math.prod(shape)
    if x.size != size**2:
        raise LinAlgError(
            f"a tensor of shape {x.shape} is not square, for a right side of shape {right.shape}"
        )
    return reshape(solve(reshape(x, (size, size)), reshape(right, -1), check=check), shape)


def tensorinv(a: Operand, ind: int = 2, *, check: bool = True) -> Array:
    """Invert `a` for `tensordot` over its first `ind` axes. See `rk.linalg.solve` for `check`."""
    x = as_operand(a)
    if ind <= 0:
        raise ValueError(f"ind must be positive, not {ind}")
    rows, columns = x.shape[:ind], x.shape[ind:]
    return reshape(inv(reshape(x, (math.prod(columns), -1)), check=check), columns + rows)

"""The gradients of factorisations and solves. Each operand has one batch axis.

The formulas are from Giles, "Collected matrix derivative results" (2008), and for complex numbers from Wan
and Zhang, "Automatic differentiation for complex valued SVD" (2019).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._api.gradients.rules import RESULT, Step, apply, expansion, or_zeros, rule
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import arange, eye
from rawkern._api.numpy.linalg import least_squares, orthogonal, solvers, spectral
from rawkern._api.numpy.linalg.matrices import adjoint, epsilon, times
from rawkern._api.numpy.rearranging import tril, triu
from rawkern._api.numpy.views import broadcast_to, diagonal
from rawkern._ops.linalg import CHOLESKY, EIGH, LU, SOLVE, SOLVE_TRIANGULAR, SWAPPED

where: Any = np.where
TIED_ULPS = 16


def _left_divided(t: Any, b: Any, lower: bool, diagonal: str = "own") -> Any:
    """`inverse(t) @ b`, for a triangle."""
    return apply(SOLVE_TRIANGULAR, (t, b), lower, diagonal)


def _right_divided(b: Any, t: Any, lower: bool, diagonal: str = "own") -> Any:
    """`b @ inverse(t)`."""
    return _left_divided(t.mT, b.mT, not lower, diagonal).mT


def _on_diagonal(matrices: Any) -> Any:
    return eye(matrices.shape[-1], dtype=bool)


@rule(SOLVE, reads=[0, RESULT])
def _solve(step: Step, gs: Sequence[Any]) -> list[Any]:
    by_b = apply(SOLVE, (adjoint(step.operands[0]), gs[0]))[0]
    return [-times(by_b, adjoint(step.result[0])) if step.wanted[0] else None, by_b]


@rule(SOLVE_TRIANGULAR, reads=[0, RESULT])
def _solve_triangular(step: Step, g: Any) -> list[Any]:
    lower, ones = step.settings[0], step.settings[1] == "ones"
    by_b = _left_divided(adjoint(step.operands[0]), g, not lower, step.settings[1])
    by_t = -times(by_b, adjoint(step.result))
    return [tril(by_t, -ones) if lower else triu(by_t, int(ones)), by_b]


@rule(SWAPPED, reads=[1])
def _swapped(step: Step, g: Any) -> list[Any]:
    return [apply(SWAPPED, (g, step.operands[1]), not step.settings[0])]


@rule(LU, reads=[RESULT])
def _lu(step: Step, gs: Sequence[Any]) -> list[Any]:
    """The factors of a square come first. Any further rows or columns are solves with those."""
    (lu, pivots, _), g, k = step.result, gs[0], min(step.result[0].shape[1:])
    square, below, beside = lu[:, :k, :k], lu[:, k:, :k], lu[:, :k, k:]
    turned, by_square, rest = adjoint(square), g[:, :k, :k], []
    if below.size:
        rest = [_right_divided(g[:, k:], turned, True)]
        by_square = by_square - triu(times(adjoint(below), rest[0]))
    if beside.size:
        rest = [_left_divided(turned, g[:, :, k:], False, "ones")]
        by_square = by_square - tril(times(rest[0], adjoint(beside)), -1)
    lower = where(_on_diagonal(square), 1, tril(square))
    inner = tril(times(adjoint(lower), tril(by_square, -1)), -1) + triu(times(triu(by_square), tril(turned)))
    found = _right_divided(_left_divided(turned, inner, False, "ones"), turned, True)
    return [apply(SWAPPED, (concatenate([found, *rest], 1 if below.size else 2), pivots), True)]


@rule(solvers.determinants, reads=[0, RESULT])
def _determinants(step: Step, g: Any) -> list[Any]:
    """The cofactors, from those of LU's upper triangle, with no division by a pivot of 0.

    If that triangle is singular, its adjugate is one cofactor times its two null vectors. With ones for those
    pivots, they are the inverse's column at the first such pivot, and its row at the last. Otherwise it is
    the inverse times the determinant or, if that is out of range, times the least pivot and then the others.
    """
    lu, pivots, _ = apply(LU, step.operands)
    at, values = arange(lu.shape[-1]), diagonal(lu, 0, 1, 2)
    is_zero, first = values == 0, abs(values).argmin(1, keepdims=True)
    is_first = (at == first)[:, None]
    is_last = (at == where(is_zero, at, first).max(1, keepdims=True))[..., None]
    least = where(is_first, values[:, None], 0).sum(2, keepdims=True)
    identities = broadcast_to(eye(len(at), dtype=lu.dtype), lu.shape)
    inverse = _left_divided(where(_on_diagonal(lu) & is_zero[:, None], 1, lu), identities, False)
    column, row = (
        where(it, inverse, 0).sum(axis, keepdims=True) for it, axis in ((is_first, 2), (is_last, 1))
    )
    signs = where(pivots == at, 1, -1).prod(1).astype(lu.dtype)
    others = (solvers.determinants(where(is_last, is_first, triu(lu))) * signs)[:, None, None]
    whole = step.result[:, None, None]
    is_normal = (abs(whole) >= float(np.finfo(lu.dtype).tiny)) & (abs(whole) < np.inf)
    unscaled = where(is_zero.any(1)[:, None, None], column * row, inverse * where(is_normal, 1, least))
    adjugate = unscaled * where(is_normal, whole, others)
    found = _left_divided(adjoint(lu), adjoint(adjugate) * g[:, None, None], False, "ones")
    return [apply(SWAPPED, (found, pivots), True)]


@rule(CHOLESKY, reads=[RESULT])
def _cholesky(step: Step, gs: Sequence[Any]) -> list[Any]:
    """Only the lower triangle is read, so it has all of the gradient."""
    factor = step.result[0]
    inner = tril(times(adjoint(factor), gs[0]))
    inner = where(_on_diagonal(inner), inner.real, inner + adjoint(inner))
    found = _right_divided(_left_divided(adjoint(factor), inner, False), factor, True)
    return [where(_on_diagonal(found), found.real / 2, tril(found))]


@expansion(EIGH)
def _with_vectors(x: Any, vectors: bool) -> Any:
    return NotImplemented if vectors else apply(EIGH, (x,), True)[:1]


def _over_gaps(x: Any, values: Any, by_values: Any, *by_vectors: Any) -> Any:
    """`x` over each column's value less each row's, and 0 on the diagonal.

    Between two values that only rounding parts it is NaN, as for a function of the matrix `x` has cancelled
    too. They are harmless if the result depends on other vectors only, and on both values alike.
    """
    gaps = values[:, None] - values[..., None]
    is_tied = abs(gaps) <= TIED_ULPS * epsilon(values.dtype) * abs(values[:, None])
    is_used = concatenate([it != 0 for it in by_vectors if it is not None], 1).any(1, keepdims=True)
    matters = (
        is_used | is_used.mT | ~is_used.any(2, keepdims=True) | (by_values[:, None] != by_values[..., None])
    )
    return where(is_tied, where(matters & ~_on_diagonal(gaps), math.nan, 0 * x), x / where(is_tied, 1, gaps))


@rule(EIGH, reads=[RESULT])
def _eigh(step: Step, gs: Sequence[Any]) -> list[Any]:
    (values, v), (by_values, by_v) = step.result, gs
    if by_v is None:
        return [times(v * by_values[:, None], adjoint(v))]
    turns, own = times(adjoint(v), by_v), or_zeros(by_values, values)
    inner = _over_gaps((turns - adjoint(turns)) / 2, values, own, by_v)
    inner = where(_on_diagonal(inner), own[:, None], inner)
    return [times(times(v, inner), adjoint(v))]


@rule(spectral.thin_svd, reads=[RESULT])
def _svd(step: Step, gs: Sequence[Any]) -> list[Any]:
    """For a matrix that is not wide."""
    (s, u, v), (by_s, by_u, by_v) = step.result, gs
    if by_u is None and by_v is None:
        return [times(u * by_s[:, None], adjoint(v))]
    projected, turns = times(adjoint(u), or_zeros(by_u, u)), times(adjoint(v), or_zeros(by_v, v))
    left, right = projected - adjoint(projected), turns - adjoint(turns)
    own = or_zeros(by_s, s)
    inner = _over_gaps(left * s[:, None] + s[..., None] * right, s * s, own, by_u, by_v)
    own = own + diagonal(left, 0, 1, 2) / (2 * s) if u.dtype.kind == "c" else own
    found = times(u, where(_on_diagonal(inner), own[:, None], inner))
    if by_u is not None and u.shape[1] > u.shape[2]:
        found = found + (by_u - times(u, projected)) / s[:, None]
    return [times(found, adjoint(v))]


@rule(orthogonal.thin_qr, reads=[0, RESULT])
def _qr(step: Step, gs: Sequence[Any]) -> list[Any]:
    """For a matrix of full rank. The further columns of a wide one are only multiplied by q."""
    (q, r), k = step.result, step.result[0].shape[-1]
    by_q, by_r = or_zeros(gs[0], q), triu(or_zeros(gs[1], r))
    if is_wide := r.shape[-1] > k:
        by_q = by_q + times(step.operands[0][..., k:], adjoint(by_r[..., k:]))
    inner = tril(times(r[..., :k], adjoint(by_r[..., :k])) - times(adjoint(by_q), q))
    inner = where(_on_diagonal(inner), inner.real, inner + adjoint(inner))
    found = _right_divided(by_q + times(q, inner), adjoint(r[..., :k]), True)
    return [concatenate([found, times(q, by_r[..., k:])], -1) if is_wide else found]


@rule(least_squares.pseudo_inverse, reads=[0, 1, RESULT])
def _pinv(step: Step, g: Any) -> list[Any]:
    """Golub and Pereyra's, which holds while the rank stays the same."""
    (a, cutoff, *_), x = step.operands, step.result
    turned = adjoint(x)
    found = times(times(turned, g), turned)
    outer = times(adjoint(g), times(x, turned))
    inner = times(times(turned, x), adjoint(g))
    found = outer - times(a, times(x, outer)) + inner - times(times(inner, x), a) - found
    noise = least_squares.default_cutoff(a)
    return [found if isinstance(cutoff, float) and cutoff <= noise else _truncated(a, cutoff, noise, found)]


def _truncated(a: Any, cutoff: Any, noise: float, g: Any) -> Any:
    """The gradient of `a`, from that of its part above the `cutoff`.

    They differ where a dropped singular value is more than `noise`, as its vectors turn the kept ones.
    """
    u, s, vh = spectral.svd(least_squares.resolving(a, cutoff), full_matrices=False, check=False)
    is_kept = s > s[..., :1] * (cutoff if isinstance(cutoff, float) else cutoff.astype(s.dtype))
    is_pair = is_kept[..., None] & (~is_kept & (s > s[..., :1] * noise))[..., None, :]
    ratios = where(is_pair, s[..., None, :], 0) / where(is_pair, s[..., None], 1)
    ratios, inner = ratios + ratios.mT, times(times(adjoint(u), g), adjoint(vh))
    return g + times(times(u, (ratios * inner + adjoint(inner)) * ratios / (1 - ratios * ratios)), vh)

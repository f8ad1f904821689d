"""The QR factorisation."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.creation import empty, eye
from rawkern._api.numpy.linalg.matrices import as_matrices, scales_of, stacked, unstacked
from rawkern._api.numpy.rearranging import pad, tril
from rawkern._api.numpy.views import broadcast_to, diagonal
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core.dtypes import DType, part_of
from rawkern._dispatch import call
from rawkern._graph.trace import has_own_rule, is_differentiated
from rawkern._ops.linalg import FORM_Q, HOUSEHOLDER, REFLECTED, SMALL_QR
from rawkern._plan.linalg.small_qr import suits_small_qr
from rawkern._runtime.devices import get_device
from rawkern.typing import Operand

with_sign_of = scalar_function(lambda x, sign: pick(sign < 0, -x, x))


class QRResult(NamedTuple):
    """A matrix as `Q @ R`, where `Q` has orthonormal columns and `R` is an upper triangle."""

    Q: Array
    R: Array


class Reflectors:
    """The Householder factorisation of matrices along one batch axis, in their own or a wider `dtype`."""

    def __init__(self, x: Array, dtype: DType | None = None) -> None:
        scales = scales_of(x, (1,)).astype(part_of(x.dtype if dtype is None else dtype), copy=False)
        self.r, self.y, self.tau = call(HOUSEHOLDER, (x, scales))

    def q(self, columns: int) -> Array:
        return call(FORM_Q, (self.y, self.tau), columns)

    def apply(self, c: Array, *, adjoint: bool = False) -> Array:
        """`q @ c` for the square q, or the same with its conjugate transpose."""
        return call(REFLECTED, (self.y, self.tau, c), adjoint)


def _is_small(x: Array, columns: int) -> bool:
    return suits_small_qr(get_device(x._spec.device).info, x.shape[1], x.shape[2], columns, x.dtype)


def orthonormal(x: Array, columns: int) -> Array:
    """What Gram–Schmidt makes of a tall matrix's columns. Where they run out, any others fill in."""
    if _is_small(x, columns):
        return call(SMALL_QR, (x,), columns, 0, True)[0]
    reflectors = Reflectors(x)
    q = reflectors.q(columns)
    own = q[..., : x.shape[-1]]
    with_sign_of(own, diagonal(reflectors.r, 0, 1, 2).real[:, None], out=own)
    return q


def _factors(x: Array, columns: int, rows: int) -> tuple[Array, Array]:
    """So many `columns` of q, which may be none, and `rows` of r."""
    if _is_small(x, columns):
        return call(SMALL_QR, (x,), columns, rows, False)
    reflectors = Reflectors(x)
    return reflectors.q(columns) if columns else x, _with_rows(reflectors.r, rows)


@has_own_rule
def thin_qr(x: Array) -> tuple[Array, Array]:
    return _factors(x, min(x.shape[1:]), min(x.shape[1:]))


def _with_rows(r: Array, rows: int) -> Array:
    return r if r.shape[1] == rows else pad(r, ((0, 0), (0, rows - r.shape[1]), (0, 0)))


def identities(batch: tuple[int, ...], rows: int, columns: int, like: Array) -> Array:
    return broadcast_to(eye(rows, columns, dtype=like.dtype), (*batch, rows, columns)).copy()


@overload
def qr(a: Operand, mode: Literal["reduced", "complete"] = ...) -> QRResult: ...
@overload
def qr(a: Operand, mode: Literal["r"]) -> Array: ...
@overload
def qr(a: Operand, mode: Literal["raw"]) -> tuple[Array, Array]: ...
@on_operands_gpu
def qr(a: Operand, mode: str = "reduced") -> Any:
    """Factor matrices as `Q @ R` by Householder reflections, with LAPACK's signs.

    Args:
        a: matrices of m rows and n columns.
        mode: "reduced" gives `Q` the lesser of m and n columns, and "complete" m. "r" returns `R` alone, and
            "raw" the reflectors as NumPy does.
    """
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"mode must be 'reduced', 'complete', 'r' or 'raw', not {mode!r}")
    x = as_matrices(a)
    batch, (m, n) = x.shape[:-2], x.shape[-2:]
    inner = m if mode == "complete" else min(m, n)
    if mode == "raw" and not x.size:
        return x.copy().mT, empty((*batch, inner), x.dtype)
    if not x.size:
        r = empty((*batch, inner, n), x.dtype)
        return r if mode == "r" else QRResult(identities(batch, m, inner, x), r)
    x, columns = stacked(x), 0 if mode == "r" else inner
    if mode == "raw":
        reflectors = Reflectors(x)
        r = _with_rows(reflectors.r, m)
        r[..., :inner] += tril(reflectors.y, -1)
        return unstacked(r, batch).mT.copy(), unstacked(reflectors.tau, batch)
    q, r = thin_qr(x) if inner <= n and is_differentiated(x) else _factors(x, columns, inner)
    return QRResult(unstacked(q, batch), unstacked(r, batch)) if columns else unstacked(r, batch)

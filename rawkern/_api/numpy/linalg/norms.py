"""Norms of vectors and of matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.linalg import LinAlgError

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.linalg.matrices import as_matrices, scaled_down, scales_of
from rawkern._api.numpy.linalg.solvers import inv
from rawkern._api.numpy.linalg.spectral import svdvals
from rawkern._api.numpy.reductions import reduce_by
from rawkern._api.numpy.views import as_rows, moveaxis, reshape
from rawkern._api.operands import as_operand
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import as_axes, reduced_shape
from rawkern.typing import Axes, DeviceArray, Operand

NormOrder: TypeAlias = float | Literal["fro", "nuc"] | None


def _norm_of(x: Any, axes: Any, keepdims: bool, ord: Any) -> Any:
    (order,) = ord
    x = abs(x if dtypes.is_float(dtypes.part_of(x.dtype)) else x.astype(float))
    if order in (None, "fro") or (order == 2 and len(axes) == 1):
        return np.sqrt((x * x).sum(axes, keepdims=keepdims))
    if len(axes) == 2:
        x = x.sum(axes[abs(order) != 1], keepdims=True)
    if len(axes) == 2 or abs(order) == math.inf:
        return x.max(axes, keepdims=keepdims, initial=0) if order > 0 else x.min(axes, keepdims=keepdims)
    if order == 0:
        return (x != 0).astype(x.dtype).sum(axes, keepdims=keepdims)
    return (x**order).sum(axes, keepdims=keepdims) ** (1 / order)


_norm = Fused(_norm_of)


def norm(x: DeviceArray, ord: NormOrder = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """Compute the norms of vectors or of matrices.

    Args:
        x: the array.
        ord: any number for vectors; "fro", "nuc", ±1, ±2 or ±inf for matrices. None is Euclidean. Those
            that need singular values are NaN for a matrix that is not finite.
        axis: one axis for vectors, two for matrices, or None for all of `x`.
        keepdims: keep the reduced axes, with extent 1.
    """
    x = as_operand(x)
    axes = as_axes(axis, x.ndim)
    count = len(axes)
    if count == 2 and ord in (2, -2, "nuc"):
        values = svdvals(moveaxis(x, axes, (-2, -1)), check=False)
        found = values.sum(-1) if ord == "nuc" else values.max(-1, initial=0) if ord == 2 else values.min(-1)
        return reshape(found, reduced_shape(x.shape, axes, keepdims))
    is_vectors = count == 1 and not isinstance(ord, str)
    if not (
        is_vectors
        or (count == 2 and ord in (None, "fro", 1, -1, math.inf, -math.inf))
        or (ord is axis is None)
    ):
        raise ValueError(f"there is no norm of order {ord!r} over {count} axes")
    if (ord is None or ord == "fro" or ord == 2) and x.dtype.kind != "c":
        return reduce_by("norm", x, axis, None, None, keepdims)
    return _norm(x, axes, bool(keepdims), (ord if ord is None or isinstance(ord, str) else float(ord),))


def vector_norm(x: DeviceArray, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    """Compute the norms of vectors, which may lie along several axes.

    Args:
        x: the array.
        axis: one axis, several, or None for all.
        keepdims: keep the reduced axes, with extent 1.
        ord: any number, or ±inf.
    """
    x = as_operand(x)
    axes = as_axes(axis, x.ndim)
    found = norm(as_rows(x, axes), ord, -1)
    return reshape(found, reduced_shape(x.shape, axes, keepdims=True)) if keepdims else found


def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: NormOrder = "fro") -> Array:
    """Compute the norms of the matrices in the last two axes of `x`. See `rk.linalg.norm`."""
    return norm(as_operand(x), ord, (-2, -1), keepdims)


@Fused
def _infinite_if_singular(ratio: Any, x: Any) -> Any:
    return np.where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), math.inf, ratio)


@on_operands_gpu
def cond(x: Operand, p: NormOrder = None) -> Array:
    """Compute the condition numbers of the matrices `x`, in the norm of order `p`, which is 2 by default.

    That of a singular matrix is infinite or very large, and that of one with a NaN is NaN.
    """
    matrices = as_matrices(x, square=p not in (None, 2, -2))
    if 0 in matrices.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    # A norm may overflow where the ratio does not. `svdvals` scales too, but undoes that in its result.
    scaled = scaled_down(matrices, scales_of(matrices, (-2, -1)))
    if p in (None, 2, -2):
        values = svdvals(scaled, check=False)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        ratio = matrix_norm(scaled, ord=p) * matrix_norm(inv(scaled, check=False), ord=p)
    return _infinite_if_singular(ratio, matrices)

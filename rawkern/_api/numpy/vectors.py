"""More products of vectors."""

from __future__ import annotations

from rawkern._api.numpy.concatenation import stack
from rawkern._api.numpy.creation import as_arrays
from rawkern._api.numpy.elementwise import in_c_order
from rawkern._api.numpy.matmul import matmul
from rawkern._api.numpy.products import tensordot, vecdot
from rawkern._api.numpy.views import moveaxis, reshape
from rawkern._api.operands import stored_in
from rawkern._api.transforms.operation import scalar_function
from rawkern._array import Array
from rawkern.typing import DeviceArray, Operand

_determinant = scalar_function(lambda a, b, c, d: a * d - b * c)


def inner(a: Operand, b: Operand, /) -> Array:
    """Sum products over the last axes of `a` and `b`, for every pair of their vectors."""
    x, y = as_arrays([a, b])
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


def vdot(a: Operand, b: Operand, /) -> Array:
    """Sum the products of the conjugate of `a` with `b`, both flattened."""
    x, y = as_arrays([a, b])
    return vecdot(reshape(x, -1), reshape(y, -1))


def matvec(x1: Operand, x2: Operand, /, out: DeviceArray | None = None) -> Array:
    """Multiply the matrices in `x1` by the vectors in `x2`, into any `out`. Their stacks broadcast."""
    matrices, vectors = as_arrays([x1, x2])
    if matrices.ndim < 2 or not vectors.ndim:
        raise ValueError(
            f"matvec takes matrices and vectors, not shapes {matrices.shape} and {vectors.shape}"
        )
    return stored_in(out, matmul(matrices, vectors[..., None])[..., 0])


def vecmat(x1: Operand, x2: Operand, /, out: DeviceArray | None = None) -> Array:
    """Multiply the conjugates of the vectors in `x1` by the matrices in `x2`, into any `out`."""
    vectors, matrices = as_arrays([x1, x2])
    return matvec(matrices.mT, vectors.conj(), out)


def cross(
    a: Operand, b: Operand, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """Compute cross products. A vector of two lies in the plane, and two such give their product's height.

    Args:
        a, b: arrays of vectors, whose other axes broadcast.
        axisa, axisb, axisc: the axis of the vectors in `a`, in `b` and in the result.
        axis: that of all three.
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    given = as_arrays([a, b])
    x, y = (moveaxis(it, along, 0) for it, along in zip(given, (axisa, axisb), strict=True))
    if not {len(x), len(y)} <= {2, 3}:
        raise ValueError(f"a cross product takes vectors of 2 or 3 elements, not of {len(x)} and {len(y)}")
    u, v = ([*it, it.dtype.type(0)][:3] for it in (x, y))
    if len(x) == len(y) == 2:
        return in_c_order(_determinant(u[0], u[1], v[0], v[1]))
    parts = [_determinant(u[i], u[j], v[i], v[j]) for i, j in ((1, 2), (2, 0), (0, 1))]
    return moveaxis(in_c_order(stack(parts, -1)), -1, axisc)

"""Matrix products."""

from __future__ import annotations

from typing import Any

from rawkern._api.numpy.complex_parts import exactly, joined
from rawkern._api.numpy.elementwise import astype, result_type
from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import BYTES, FLOAT32, HALVES, INTEGERS, as_dtype, check_same_kind
from rawkern._dispatch import call
from rawkern._ops.matmul import MATMUL, MATMUL_AS
from rawkern._scalar.functions import widened
from rawkern.typing import DeviceArray, DTypeLike


def converted(x: Any, dtype: Any) -> Array:
    """Take an operand of a product, converted to that function's `dtype` argument if there is one."""
    x = as_operand(x)
    if dtype is None:
        return x
    check_same_kind(x.dtype, as_dtype(dtype))
    return astype(x, dtype, copy=False)


def matmul(
    a: DeviceArray, b: DeviceArray, out: DeviceArray | None = None, *, dtype: DTypeLike | None = None
) -> Array:
    """Multiply matrices, as `a @ b` does.

    Half types are summed in float32, and float32 follows the `precision` option. Integers wrap around.

    Args:
        a, b: matrices, or stacks of them that broadcast. A vector is a row as `a`, and a column as `b`.
        out: an array to store the result in.
        dtype: the operands are converted to it first. For half types, float32 here or in `out` keeps the
            sums as they are, in one launch on the tensor cores, where NumPy would round them. 8-bit integers
            are not copied for it either, so int32 gives their exact product on the tensor cores.

    Example:
        >>> x = rk.asarray([[1.0, 2.0], [3.0, 4.0]])
        >>> rk.matmul(x, x).tolist()
        [[7.0, 10.0], [15.0, 22.0]]
    """
    x, y, target = as_operand(a), as_operand(b), as_out(out)
    if (dtype is not None or target is not None) and _widens(x, y, target, dtype):
        return call(MATMUL, (x, y), widened, out=target)
    if dtype is not None:
        if x.dtype == y.dtype in BYTES and (wide := as_dtype(dtype)) in INTEGERS:
            check_same_kind(x.dtype, wide)
            return call(MATMUL_AS, (x, y), wide, out=target)
        x, y = converted(x, dtype), converted(y, dtype)
    if x._spec.dtype.kind == "c" or y._spec.dtype.kind == "c":
        return exactly(_complex_product, x, y, out=target)
    return call(MATMUL, (x, y), out=target)


def _widens(x: Array, y: Array, out: Array | None, dtype: Any) -> bool:
    """Whether a product of half types is wanted in float32, or in an `out` that holds that."""
    if result_type(x, y) not in HALVES:
        return False
    return as_dtype(dtype) == FLOAT32 if dtype is not None else out is not None and out.itemsize >= 4


@Fused
def _complex_product(a: Any, b: Any) -> Array:
    dtype = result_type(a, b)
    a, b = a.astype(dtype), b.astype(dtype)
    return joined(a.real @ b.real - a.imag @ b.imag, a.real @ b.imag + a.imag @ b.real)

"""Matrix products."""

from __future__ import annotations

from typing import Any

from rawkern._api.numpy.complex_parts import exactly, is_complex, joined
from rawkern._api.numpy.elementwise import astype, result_type
from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import as_dtype, check_same_kind
from rawkern._dispatch import call
from rawkern._ops.matmul import MATMUL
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
        dtype: the operands are converted to it first.

    Example:
        >>> x = rk.asarray([[1.0, 2.0], [3.0, 4.0]])
        >>> rk.matmul(x, x).tolist()
        [[7.0, 10.0], [15.0, 22.0]]
    """
    x, y = converted(a, dtype), converted(b, dtype)
    if is_complex(x, y):
        return exactly(_complex_product, x, y, out=as_out(out))
    return call(MATMUL, (x, y), out=as_out(out))


@Fused
def _complex_product(a: Any, b: Any) -> Array:
    dtype = result_type(a, b)
    a, b = a.astype(dtype), b.astype(dtype)
    return joined(a.real @ b.real - a.imag @ b.imag, a.real @ b.imag + a.imag @ b.real)

"""Matrix products."""

from typing import Any

from rawkern._api.numpy.complex_parts import exactly, is_complex, joined
from rawkern._api.numpy.elementwise import astype, result_type
from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import as_dtype, check_same_kind
from rawkern._dispatch import call
from rawkern._ops.matmul import MATMUL


def converted(x: Any, dtype: Any) -> Array:
    """An operand of a product that was given NumPy's `dtype`."""
    x = as_operand(x)
    if dtype is None:
        return x
    check_same_kind(x.dtype, as_dtype(dtype))
    return astype(x, dtype, copy=False)


def matmul(a: Any, b: Any, out: Any = None, *, dtype: Any = None) -> Array:
    """The matrix product `a @ b`, by NumPy's rules for vectors, batches and dtypes.

    Half types are summed in float32, and float32 in IEEE float32. Integers wrap around, as in NumPy.
    With `dtype`, the operands are converted to it first.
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

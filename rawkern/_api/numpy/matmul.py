"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rawkern._api.numpy.complex_parts import exactly, joined
from rawkern._api.numpy.creation import as_arrays
from rawkern._api.numpy.elementwise import astype, result_type
from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import (
    BYTES,
    COMPLEX64,
    FLOAT32,
    FLOAT64,
    HALVES,
    INTEGERS,
    as_dtype,
    check_same_kind,
)
from rawkern._core.options import current_options
from rawkern._dispatch import call
from rawkern._graph.trace import Tracer, tracing
from rawkern._ops.matmul import COMPLEX_MATMUL, GRAM, MATMUL, MATMUL_AS
from rawkern._ops.views import TRANSPOSE
from rawkern._scalar.functions import widened
from rawkern.typing import DeviceArray, DTypeLike


def as_pair(a: Any, b: Any) -> Sequence[Array]:
    """Take the operands of a product, with a list on the GPU of the other."""
    return (a, b) if type(a) is type(b) is Array else as_arrays((a, b))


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
    (x, y), target = as_pair(a, b), as_out(out)
    if (dtype is not None or target is not None) and _widens(x, y, target, dtype):
        return call(MATMUL, (x, y), widened, out=target)
    if dtype is not None:
        if x.dtype == y.dtype in BYTES and (wide := as_dtype(dtype)) in INTEGERS:
            check_same_kind(x.dtype, wide)
            return call(MATMUL_AS, (x, y), wide, out=target)
        x, y = converted(x, dtype), converted(y, dtype)
    if x._spec.dtype.kind == "c" or y._spec.dtype.kind == "c":
        return _complex_product(x, y, target)
    if _are_transposes(x, y):
        return call(GRAM, (x,), out=target)
    return call(MATMUL, (x, y), out=target)


def _are_transposes(x: Array, y: Array) -> bool:
    """Whether they are the same float64 matrices, once transposed. Then the product is symmetric."""
    first, second = x._spec, y._spec
    if (
        first.size != second.size
        or not 2 <= len(first.shape) == len(second.shape)
        or first.strides[-2] != second.strides[-1]
    ):
        return False
    flipped = ((*it[:-2], it[-1], it[-2]) for it in (first.shape, first.strides))
    if (FLOAT64, FLOAT64, first.device, *flipped) != (
        first.dtype,
        second.dtype,
        second.device,
        second.shape,
        second.strides,
    ):
        return False
    trace = tracing()
    if type(x) is not Tracer or type(y) is not Tracer or trace is None:
        return type(x) is type(y) is Array and trace is None and x._address == y._address
    made = ((trace.record[trace.node_of(one)], trace.node_of(other)) for one, other in ((x, y), (y, x)))
    return any(type(entry) is tuple and entry[0].op is TRANSPOSE and entry[1] == node for entry, node in made)


def _widens(x: Array, y: Array, out: Array | None, dtype: Any) -> bool:
    """Whether a product of half types is wanted in float32, or in an `out` that holds that."""
    if result_type(x, y) not in HALVES:
        return False
    return as_dtype(dtype) == FLOAT32 if dtype is not None else out is not None and out.itemsize >= 4


def _complex_product(x: Array, y: Array, out: Array | None) -> Array:
    if current_options().precision != "ieee" and result_type(x, y) == COMPLEX64:
        return exactly(_by_real_products, x, y, out=out)
    return call(COMPLEX_MATMUL, (x, y), out=out)


@Fused
def _by_real_products(a: Any, b: Any) -> Array:
    """The way to tf32, as the kernels that take complex64 have no tensor cores."""
    dtype = result_type(a, b)
    a, b = a.astype(dtype), b.astype(dtype)
    return joined(a.real @ b.real - a.imag @ b.imag, a.real @ b.imag + a.imag @ b.real)

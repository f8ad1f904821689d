"""Matrix products."""

from collections.abc import Callable
from typing import Any

from rawkern._api.numpy.complex_parts import exactly, is_complex, joined
from rawkern._api.numpy.elementwise import astype, result_type
from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import as_dtype, check_same_kind
from rawkern._dispatch import call
from rawkern._plan.matmul.plan import plan_biased, plan_matmul
from rawkern._scalar.functions import ACTIVATIONS
from rawkern._scalar.surroundings import Snapshot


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
    return call(plan_matmul, (x, y), out=as_out(out))


@Fused
def _complex_product(a: Any, b: Any) -> Array:
    dtype = result_type(a, b)
    a, b = a.astype(dtype), b.astype(dtype)
    return joined(a.real @ b.real - a.imag @ b.imag, a.real @ b.imag + a.imag @ b.real)


def as_activation(activation: str | Callable[[Any], Any] | None) -> Callable[[Any], Any] | None:
    if isinstance(activation, str):
        if activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {activation!r}: the names are {', '.join(ACTIVATIONS)}")
        return ACTIVATIONS[activation]
    if activation is not None and not callable(activation):
        raise TypeError(f"an activation must be a name or an elementwise function, not {activation!r}")
    return None if activation is None else Snapshot(activation)


def linear(
    x: Any, w: Any, bias: Any = None, *, activation: str | Callable[[Any], Any] | None = None
) -> Array:
    """`activation(x @ w + bias)` in one launch, rounded once at the end.

    `bias` broadcasts to the product's shape. `activation` is "relu", "gelu", "gelu_tanh", "silu" or an
    elementwise function of one array, which is traced as `rk.fuse` would trace it.
    """
    activation = as_activation(activation)
    if bias is None:
        return call(plan_matmul, (as_operand(x), as_operand(w)), activation)
    return call(plan_biased, (as_operand(x), as_operand(w), as_operand(bias)), activation)

"""A matrix product with a bias and an activation."""

from collections.abc import Callable
from typing import Any

from rawkern._api.operands import as_operand
from rawkern._api.transforms.activations import as_activation
from rawkern._array import Array
from rawkern._dispatch import call
from rawkern._ops.matmul import BIASED_MATMUL, MATMUL


def linear(
    x: Any, w: Any, bias: Any = None, *, activation: str | Callable[[Any], Any] | None = None
) -> Array:
    """`activation(x @ w + bias)` in one launch, rounded once at the end.

    `bias` broadcasts to the product's shape. `activation` is "relu", "gelu", "gelu_tanh", "silu" or an
    elementwise function of one array, which is traced as `rk.fuse` would trace it.
    """
    if bias is None:
        operands = as_operand(x), as_operand(w)
        return call(MATMUL, operands, as_activation(activation, *operands))
    biased = as_operand(x), as_operand(w), as_operand(bias)
    return call(BIASED_MATMUL, biased, as_activation(activation, *biased))

"""A matrix product with a bias and an activation."""

from __future__ import annotations

from rawkern._api.operands import as_operand, as_out
from rawkern._api.transforms.activations import as_activation
from rawkern._array import Array
from rawkern._dispatch import call
from rawkern._ops.matmul import BIASED_MATMUL, MATMUL
from rawkern.typing import Activation, DeviceArray


def linear(
    x: DeviceArray,
    w: DeviceArray,
    bias: DeviceArray | None = None,
    *,
    activation: Activation | None = None,
    out: DeviceArray | None = None,
) -> Array:
    """Compute `activation(x @ w + bias)` in one launch, and round once at the end.

    Args:
        x: the inputs, (..., features).
        w: the weights, (features, outputs). For PyTorch's layout pass `w.T`, which copies nothing.
        bias: it broadcasts to the product's shape.
        activation: "relu", "gelu", "gelu_tanh", "silu", or an elementwise function of one array, which is
            traced.
        out: an array to store the result in.

    Example:
        >>> x = rk.asarray([[1.0, -2.0], [3.0, 4.0]])
        >>> rk.nn.linear(x, x, activation="relu").tolist()
        [[0.0, 0.0], [15.0, 10.0]]
    """
    if bias is None:
        operands = as_operand(x), as_operand(w)
        return call(MATMUL, operands, as_activation(activation, *operands), out=as_out(out))
    biased = as_operand(x), as_operand(w), as_operand(bias)
    return call(BIASED_MATMUL, biased, as_activation(activation, *biased), out=as_out(out))

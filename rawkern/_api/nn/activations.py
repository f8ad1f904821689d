"""The activation functions of `rk.nn`. Each is one kernel, and can be part of a fused function."""

from __future__ import annotations

from rawkern._api.numpy.elementwise import UnaryFunction
from rawkern._api.transforms.operation import Operation
from rawkern._array import Array
from rawkern._ops.elementwise import GELU, GELU_TANH, RELU, SIGMOID, SILU
from rawkern.typing import DeviceArray, Operand

relu = UnaryFunction(RELU, "Replace each negative element by 0. NaN stays NaN.")
sigmoid = UnaryFunction(SIGMOID, "Compute 1 / (1 + exp(-x)) of each element.")
silu = UnaryFunction(SILU, "Compute x * sigmoid(x) of each element.")
_gelus = {False: Operation(GELU), True: Operation(GELU_TANH)}


def gelu(x: Operand, approximate: bool = False, *, out: DeviceArray | None = None) -> Array:
    """Multiply each element by the normal distribution function at that element.

    Args:
        x: the array.
        approximate: use the approximation by tanh, as GPT-2 does.
        out: an array to store the result in.
    """
    if approximate not in _gelus:
        raise ValueError(f"approximate must be True or False, not {approximate!r}")
    return _gelus[approximate](x, out=out)

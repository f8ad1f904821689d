"""The activation functions of `rk.nn`. Each is one kernel, and can be part of a fused function."""

from typing import Any

from rawkern._api.transforms.fused import Operation
from rawkern._ops.elementwise import GELU, GELU_TANH, RELU, SIGMOID, SILU

relu = Operation(RELU, "relu(x, out=None)\n\nmax(x, 0). NaN stays NaN.")
sigmoid = Operation(SIGMOID, "sigmoid(x, out=None)\n\n1 / (1 + exp(-x)).")
silu = Operation(SILU, "silu(x, out=None)\n\nx * sigmoid(x).")
_gelus = {False: Operation(GELU), True: Operation(GELU_TANH)}


def gelu(x: Any, approximate: bool = False, *, out: Any = None) -> Any:
    """x times the normal distribution function of x or, with `approximate`, its tanh approximation."""
    if approximate not in _gelus:
        raise ValueError(f"approximate must be True or False, not {approximate!r}")
    return _gelus[approximate](x, out=out)

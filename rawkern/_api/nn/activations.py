"""The activation functions of `rk.nn`. Each is one kernel, and can be part of a fused function."""

from typing import Any

from rawkern._api.transforms.fused import Operation
from rawkern._scalar import functions

relu = Operation("relu", functions.relu, "relu(x, out=None)\n\nmax(x, 0). NaN stays NaN.")
sigmoid = Operation("sigmoid", functions.sigmoid, "sigmoid(x, out=None)\n\n1 / (1 + exp(-x)).")
silu = Operation("silu", functions.silu, "silu(x, out=None)\n\nx * sigmoid(x).")
_gelus = {False: Operation("gelu", functions.gelu, ""), True: Operation("gelu", functions.gelu_tanh, "")}


def gelu(x: Any, approximate: bool = False, *, out: Any = None) -> Any:
    """x times the normal distribution function of x or, with `approximate`, its tanh approximation."""
    if approximate not in _gelus:
        raise ValueError(f"approximate must be True or False, not {approximate!r}")
    return _gelus[approximate](x, out=out)

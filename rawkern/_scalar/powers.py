"""Powers whose exponent is known while tracing."""

import math
from collections.abc import Callable
from typing import Any

from rawkern._core import dtypes
from rawkern._core.dtypes import DType
from rawkern._scalar.term import Term


def _unsigned(x: Term) -> Term:
    """The base of a fractional power, for which -0.0 is 0 and -inf is inf."""
    return x.equals(-math.inf).select(math.inf, x + 0.0)


# Constant powers, in a few instructions and no less exactly than by pow.
POWERS: dict[float, Callable[[Term], Term]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    -2: lambda x: (x.like(1) / x) * (x.like(1) / x),
    1.5: lambda x: _unsigned(x) * _unsigned(x).apply("sqrt"),
    -0.5: lambda x: _unsigned(x).apply("rsqrt"),
    -1.5: lambda x: _unsigned(x).apply("rsqrt") / _unsigned(x),
}


def power_shortcut(dtype: DType, exponent: Any) -> str | None:
    """The exact ufunc that NumPy's `**` uses in place of `power`, if there is one."""
    if type(exponent) not in (int, float):
        return None
    if dtypes.is_float(dtypes.part_of(dtype)):
        return {2: "square", 0.5: "sqrt", -1: "reciprocal", 1: "positive"}.get(exponent)
    if exponent == 0.5 and dtype.itemsize >= 4:  # narrower integers have a narrower root than power
        return "sqrt"
    return "square" if exponent == 2 and type(exponent) is int else None

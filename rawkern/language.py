"""What an `rk.jit` kernel is written with, under Triton's names: `import rawkern.language as rl`."""

from builtins import range as static_range

from ml_dtypes import bfloat16
from numpy import bool_ as int1
from numpy import float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64

from rawkern._jit.operations import (
    arange,
    argmax,
    argmin,
    atomic_add,
    cdiv,
    constexpr,
    full,
    load,
    max,
    maximum,
    min,
    minimum,
    num_programs,
    program_id,
    store,
    sum,
    where,
    zeros,
)
from rawkern._jit.operations import unary as _unary

exp, exp2, log, log2, sqrt, rsqrt = map(_unary, ("exp", "exp2", "log", "log2", "sqrt", "rsqrt"))
sin, cos, erf, sigmoid = map(_unary, ("sin", "cos", "erf", "sigmoid"))
abs, floor, ceil = map(_unary, ("abs", "floor", "ceil"))

__all__ = [  # noqa: RUF022
    "constexpr", "program_id", "num_programs", "arange", "full", "zeros", "cdiv", "static_range",
    "load", "store", "atomic_add", "sum", "max", "min", "argmax", "argmin", "where", "maximum", "minimum",
    "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "erf", "sigmoid", "abs", "floor", "ceil",
    "int1", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64",
]  # fmt: skip

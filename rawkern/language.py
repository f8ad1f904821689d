"""What an `rk.jit` kernel is written with, under Triton's names: `import rawkern.language as rl`."""

import sys as _sys
from builtins import range as static_range

from ml_dtypes import bfloat16
from ml_dtypes import float8_e5m2 as float8e5  # only to compare with: no array has it
from numpy import bool_ as int1
from numpy import float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64

from rawkern._jit.atomics import (
    atomic_and,
    atomic_cas,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_xchg,
    atomic_xor,
    debug_barrier,
)
from rawkern._jit.hints import assume, max_contiguous, multiple_of, range, static_assert
from rawkern._jit.operations import (
    arange,
    argmax,
    argmin,
    atomic_add,
    cdiv,
    constexpr,
    cumprod,
    cumsum,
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
    zeros_like,
)
from rawkern._jit.operations import unary as _unary
from rawkern._jit.random import rand, randint, randn
from rawkern._jit.tiles import broadcast_to, dot, make_tensor_descriptor, tensor_descriptor, trans
from rawkern._jit.values import Block as _Block

__all__ = [  # noqa: RUF022
    "constexpr", "program_id", "num_programs", "arange", "full", "zeros", "zeros_like", "broadcast_to",
    "load", "store", "make_tensor_descriptor", "tensor_descriptor", "dot", "trans",
    "atomic_add", "atomic_max", "atomic_min", "atomic_and", "atomic_or", "atomic_xor", "atomic_xchg",
    "atomic_cas", "debug_barrier", "rand", "randint", "randn",
    "sum", "max", "min", "argmax", "argmin", "cumsum", "cumprod", "where", "maximum", "minimum", "cdiv",
    "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "erf", "sigmoid", "abs", "floor", "ceil",
    "range", "static_range", "static_assert", "assume", "multiple_of", "max_contiguous",
    "int1", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float8e5", "float16", "bfloat16", "float32", "float64",
]  # fmt: skip

math = _sys.modules[__name__]  # `rl.math.exp2` is `rl.exp2`


def exp(x: _Block | float) -> _Block:
    """Compute e to the power of each element of `x`."""
    return _unary("exp")(x)


def exp2(x: _Block | float) -> _Block:
    """Compute 2 to the power of each element of `x`."""
    return _unary("exp2")(x)


def log(x: _Block | float) -> _Block:
    """Compute the natural logarithm of each element of `x`."""
    return _unary("log")(x)


def log2(x: _Block | float) -> _Block:
    """Compute the logarithm to base 2 of each element of `x`."""
    return _unary("log2")(x)


def sqrt(x: _Block | float) -> _Block:
    """Compute the square root of each element of `x`."""
    return _unary("sqrt")(x)


def rsqrt(x: _Block | float) -> _Block:
    """Compute 1 / sqrt(x) for each element of `x`."""
    return _unary("rsqrt")(x)


def sin(x: _Block | float) -> _Block:
    """Compute the sine of each element of `x`, in radians."""
    return _unary("sin")(x)


def cos(x: _Block | float) -> _Block:
    """Compute the cosine of each element of `x`, in radians."""
    return _unary("cos")(x)


def erf(x: _Block | float) -> _Block:
    """Compute the error function of each element of `x`."""
    return _unary("erf")(x)


def sigmoid(x: _Block | float) -> _Block:
    """Compute 1 / (1 + exp(-x)) for each element of `x`."""
    return _unary("sigmoid")(x)


def abs(x: _Block | float) -> _Block:
    """Take the absolute value of each element of `x`."""
    return _unary("abs")(x)


def floor(x: _Block | float) -> _Block:
    """Round each element of `x` down."""
    return _unary("floor")(x)


def ceil(x: _Block | float) -> _Block:
    """Round each element of `x` up."""
    return _unary("ceil")(x)

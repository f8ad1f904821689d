"""What every kernel uses: types, loads and stores, unrolled loops and scalar helpers.

Numba widens silently: int32 arithmetic gives int64, a float literal is float64, and uint64 with a
signed integer is float64. So indices are signed, and kernels cast wherever the width matters.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from numba import cuda
from numba.cuda.types import boolean, float32, float64, int32, int64, uint8, uint32, uint64

from rawkern.numba_src.lib.llvm.elements import (
    bfloat16,
    compute_type,
    float16,
    from_bits,
    pack_halves,
    quotient,
    round_to_bfloat16,
    round_to_float16,
    select,
    size_of,
)
from rawkern.numba_src.lib.llvm.loops import strided, unrolled
from rawkern.numba_src.lib.llvm.memory import (
    Pack,
    advance,
    carve,
    load,
    make_pack,
    named_registers,
    read,
    registers,
    store,
    write,
)
from rawkern.numba_src.lib.llvm.ptx import cluster_dims, ptx, shared_address

__all__ = [
    "Function",
    "Group",
    "Kernel",
    "Pack",
    "Pointer",
    "Type",
    "advance",
    "bfloat16",
    "boolean",
    "carve",
    "cluster_dims",
    "compute_type",
    "device",
    "fast_logistic",
    "float16",
    "float32",
    "float64",
    "from_bits",
    "int32",
    "int64",
    "load",
    "make_load_if",
    "make_pack",
    "named_registers",
    "pack_halves",
    "ptx",
    "quotient",
    "read",
    "registers",
    "reused",
    "round_to_bfloat16",
    "round_to_float16",
    "select",
    "shared_address",
    "size_of",
    "store",
    "strided",
    "sum_type",
    "uint8",
    "uint32",
    "uint64",
    "unrolled",
    "unsigned_gcd",
    "unsigned_power",
    "write",
]

# For annotations, which Numba does not read: a kernel's types come from its launch.
Type: TypeAlias = Any  # a Numba type
Pointer: TypeAlias = Any  # a CPointer, or `registers`
Group: TypeAlias = Any  # a tuple
Function: TypeAlias = Callable[..., Any]  # a device function
Kernel: TypeAlias = Any  # a @cuda.jit kernel


# For a factory of device functions. Numba takes 20 ms or more to compile each, so kernels share them.
reused = functools.lru_cache(maxsize=256, typed=True)


def device(function: Function) -> Function:
    """A device function that is always inlined, so that the `registers` passed to it stay registers."""
    return cuda.jit(device=True, forceinline=True)(function)


@reused
def make_load_if(T: Type, WIDTH: int) -> Function:
    Value = compute_type(T)

    @device
    def load_if(wanted: bool, source: Pointer, offset: int) -> Pack:
        """Load a vector if it is wanted, and otherwise give zeros."""
        zeros = registers(Value, WIDTH)
        for i in unrolled(WIDTH):
            zeros[i] = Value(0)
        return load(source, offset, WIDTH) if wanted else make_pack(T, zeros, WIDTH)

    return load_if


def sum_type(element: Type) -> Type:
    """The type in which tensor cores add up an element's products."""
    return uint32 if size_of(element) == 1 else compute_type(element)


_power_of_two = ptx("ex2.approx.ftz.f32 $result, $x;", returns="f", pure=True, x="f")
_reciprocal = ptx("rcp.approx.ftz.f32 $result, $x;", returns="f", pure=True, x="f")


@device
def fast_logistic(x: float) -> float:
    """1 / (1 + exp(-x)) by the hardware's approximations, which is ample for a half type.

    The quarters keep the reciprocal from flushing a subnormal result.
    """
    quarter = float32(0.25)
    return quarter * _reciprocal(quarter + _power_of_two(x * float32(-1.44269504) - float32(2)))


@device
def unsigned_power(base: int, exponent: int) -> int:
    power = uint64(1)
    while exponent:
        if exponent & uint64(1):
            power *= base
        base *= base
        exponent >>= uint64(1)
    return power


@device
def unsigned_gcd(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return a

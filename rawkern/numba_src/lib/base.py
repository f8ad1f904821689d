"""What every kernel uses: types, loads and stores, unrolled loops and scalar helpers.

Numba widens silently: int32 arithmetic gives int64, a float literal is float64, and uint64 with a
signed integer is float64. So indices are signed, and kernels cast wherever the width matters.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from numba import cuda
from numba.cuda.types import uint64

__all__ = [
    *("boolean", "float16", "bfloat16", "float32", "float64", "int32", "int64", "uint8", "uint32", "uint64"),
    *(
        "compute_type",
        "size_of",
        "from_bits",
        "pack_halves",
        "round_to_bfloat16",
        "round_to_float16",
        "select",
    ),
    *("Pack", "advance", "carve", "load", "make_pack", "read", "registers", "store", "write"),
    *("cluster_dims", "ptx", "shared_address", "unrolled"),
    *("Function", "Group", "Kernel", "Pointer", "Type", "device", "unsigned_power"),
]

# For annotations, which Numba does not read: a kernel's types come from its launch.
Type: TypeAlias = Any  # a Numba type
Pointer: TypeAlias = Any  # a CPointer, or `registers`
Group: TypeAlias = Any  # a tuple
Function: TypeAlias = Callable[..., Any]  # a device function
Kernel: TypeAlias = Any  # a @cuda.jit kernel


def device(function: Function) -> Function:
    """A device function that is always inlined, so that the `registers` passed to it stay registers."""
    return cuda.jit(device=True, forceinline=True)(function)


@device
def unsigned_power(base: int, exponent: int) -> int:
    power = uint64(1)
    while exponent:
        if exponent & uint64(1):
            power *= base
        base *= base
        exponent >>= uint64(1)
    return power

"""Number: an element of a real or a complex matrix, so that one kernel serves both.

A kernel gets pointers to Real, and a complex number is two neighbouring ones. Strides count Numbers. Numba's
real and complex numbers both have `.real`, `.imag` and `.conjugate()`.
"""

import math
from typing import Any, NamedTuple, TypeAlias

from numba.cuda import libdevice, types

from rawkern.numba_src.lib.base import Function, Pointer, Type, carve, device, float32, reused

Value: TypeAlias = Any  # a Number


class Arithmetic(NamedTuple):
    Number: Type
    EPSILON: float
    TINY: float  # a sum of squares below this may have lost bits to underflow
    numbers: Function  # a pointer to Reals as one to Numbers
    scaled: Function  # a Number times a Real
    squared: Function  # the square of the absolute value
    magnitude: Function  # the sum of the parts' absolute values, which LAPACK pivots by
    divided: Function
    ratio: Function  # of two Reals. Numba's `/` branches on a divisor of 0.
    root: Function
    inverse_root: Function
    not_a_number: Function


@device
def add(a: Value, b: Value) -> Value:
    return a + b


@reused
def arithmetic_of(Real: Type, COMPLEX: bool) -> Arithmetic:
    is_single = Real == float32
    Number = (types.complex64 if is_single else types.complex128) if COMPLEX else Real
    ratio = libdevice.fdiv_rn if is_single else libdevice.ddiv_rn

    @device
    def numbers(pointer: Pointer) -> Pointer:
        return carve(pointer, 0, Number)

    @device
    def scaled(a: Value, factor: float) -> Value:
        return complex(a.real * factor, a.imag * factor) if COMPLEX else a * factor

    @device
    def squared(a: Value) -> float:
        return a.real * a.real + a.imag * a.imag if COMPLEX else a * a

    @device
    def magnitude(a: Value) -> float:
        return abs(a.real) + abs(a.imag) if COMPLEX else abs(a)

    @device
    def divided(a: Value, b: Value) -> Value:
        """Smith's division forms no square, which could overflow. Near overflow, its sums are halved."""
        if magnitude(a) + magnitude(b) == Real(math.inf):
            a, b = scaled(a, Real(0.5)), scaled(b, Real(0.5))
        if abs(b.imag) > abs(b.real):
            a, b = complex(a.imag, -a.real), complex(b.imag, -b.real)
        slope = ratio(b.imag, b.real)
        size = b.real + b.imag * slope
        return complex(ratio(a.real + a.imag * slope, size), ratio(a.imag - a.real * slope, size))

    @device
    def not_a_number() -> Value:
        return scaled(Number(1), Real(math.nan))

    return Arithmetic(
        Number,
        *((2.0**-23, 2.0**-100) if is_single else (2.0**-52, 2.0**-960)),
        numbers,
        scaled,
        squared,
        magnitude,
        divided if COMPLEX else ratio,
        ratio,
        libdevice.sqrtf if is_single else libdevice.sqrt,
        libdevice.rsqrtf if is_single else libdevice.rsqrt,
        not_a_number,
    )

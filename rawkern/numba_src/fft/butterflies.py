"""Small discrete Fourier transforms in one thread's registers, and the twiddle factors before them."""

import math

from numba.cuda import libdevice
from numba.cuda.types import complex64, complex128

from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    device,
    float32,
    registers,
    reused,
    unrolled,
)


def complex_of(Real: Type) -> Type:
    return complex64 if Real == float32 else complex128


def sine_of_turn(k: int, n: int) -> float:
    """sin(2 pi k / n) at compile time, from the angle's distance to the nearest axis."""
    quarters = (8 * k + n) // (2 * n)
    x = math.pi / 2 * (4 * k - quarters * n) / n
    return (1 if quarters % 4 < 2 else -1) * (math.cos(x) if quarters % 2 else math.sin(x))


def first_factor(radix: int) -> int:
    """A in radix = A * B: the whole power of the least prime if there are other primes, or else 4 or that."""
    prime = next(it for it in range(2, radix + 1) if radix % it == 0)
    power = math.gcd(radix, prime**radix)
    return power if power < radix else 4 if radix % 8 == 0 else prime


@reused
def make_butterfly(Real: Type, RADIX: int) -> Function:
    """`butterfly(v)` makes v[k] the sum of v[r] exp(-2 pi i r k / RADIX), in place."""
    if RADIX == 1:
        return device(lambda v: None)
    Complex, A = complex_of(Real), first_factor(RADIX)
    B, HALF = RADIX // A, RADIX // 2
    COSINES = tuple(sine_of_turn(4 * k + RADIX, 4 * RADIX) for k in range(RADIX))
    SINES = tuple(sine_of_turn(k, RADIX) for k in range(RADIX))

    @device
    def of_two(v: Pointer) -> None:
        v[0], v[1] = v[0] + v[1], v[0] - v[1]

    @device
    def of_odd_prime(v: Pointer) -> None:
        """Terms r and RADIX - r share a cosine and a sine, and so do results k and RADIX - k."""
        sums, differences, first = registers(Complex, HALF), registers(Complex, HALF), v[0]
        for r in unrolled(HALF):
            sums[r], differences[r] = v[r + 1] + v[RADIX - 1 - r], v[r + 1] - v[RADIX - 1 - r]
            v[0] += sums[r]
        for k in unrolled(HALF):
            even, odd = first, complex(Real(-0.0), Real(-0.0))
            for r in unrolled(HALF):
                at = (r + 1) * (k + 1) % RADIX
                cosine, sine = Real(COSINES[at]), Real(SINES[at])
                even += complex(cosine * sums[r].real, cosine * sums[r].imag)
                odd += complex(sine * differences[r].imag, -sine * differences[r].real)
            v[k + 1], v[RADIX - 1 - k] = even + odd, even - odd

    if B == 1:
        return of_two if RADIX == 2 else of_odd_prime
    of_column, of_row, COPRIME = make_butterfly(Real, A), make_butterfly(Real, B), math.gcd(A, B) == 1

    @device
    def of_product(v: Pointer) -> None:
        """Cooley-Tukey. Where A and B are coprime, Good and Thomas's order of the terms needs no twiddles."""
        rows, column = registers(Complex, RADIX), registers(Complex, A)
        for b in unrolled(B):
            for a in unrolled(A):
                column[a] = v[(a * B + b * (A if COPRIME else 1)) % RADIX]
            of_column(column)
            for a in unrolled(A):
                z = column[a]
                if not COPRIME and 4 * a * b == RADIX:
                    z = complex(z.imag, -z.real)
                elif not COPRIME and a * b:
                    z *= complex(Real(COSINES[a * b]), -Real(SINES[a * b]))
                rows[a * B + b] = z
        for a in unrolled(A):
            of_row(advance(rows, a * B))
        for k in unrolled(RADIX):
            v[k] = rows[k % A * B + (k % B if COPRIME else k // A)]

    return of_product


@reused
def make_twiddle(Real: Type) -> Function:
    """`twiddle(v, x, radix)` does v[r] *= exp(i pi x r).

    Rounding errors add up in a chain of products, so each fourth power starts afresh.
    """
    Complex, sincospi = complex_of(Real), libdevice.sincospif if Real == float32 else libdevice.sincospi

    @device
    def half_turns(x: float) -> complex:
        sine, cosine = sincospi(x)
        return complex(cosine, sine)

    @device
    def twiddle(v: Pointer, x: float, radix: int) -> None:
        low, high = registers(Complex, 4), registers(Complex, 16)
        low[1] = half_turns(x)
        low[2] = low[1] * low[1]
        low[3] = low[2] * low[1]
        for r in unrolled(radix):
            h = r >> 2
            if r & 3:
                v[r] *= high[h] * low[r & 3] if h else low[r & 3]
            elif r:
                if h == 1 or h & 3 == 0:
                    high[h] = half_turns(Real(r) * x)
                else:
                    high[h] = high[h - 1] * high[1] if h < 4 else high[h & ~3] * high[h & 3]
                v[r] *= high[h]

    return twiddle

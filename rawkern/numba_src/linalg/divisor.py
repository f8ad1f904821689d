"""Many divisions by one number, with no branch.

A product with the reciprocal, corrected once, is as good as a quotient.
"""

from typing import NamedTuple

from rawkern.numba_src.lib.base import Function, Type, device, reused, select
from rawkern.numba_src.lib.number import Value, arithmetic_of


class Divisor(NamedTuple):
    """Both sides are multiplied by `boost`, a power of two that keeps the reciprocal in range."""

    value: Value
    reciprocal: Value
    boost: float


@reused
def make_division(Real: Type, COMPLEX: bool) -> tuple[Function, Function]:
    """Returns `divisor_of(value)` and `over(x, divisor)`."""
    own = arithmetic_of(Real, COMPLEX)
    Number, TINY, scaled, magnitude, divided = own.Number, own.TINY, own.scaled, own.magnitude, own.divided

    @device
    def divisor_of(value: Value) -> Divisor:
        size, small, large = magnitude(value), Real(TINY), Real(1 / TINY)
        boost = select(size < small, large, select(size > large, small, Real(1)))
        return Divisor(scaled(value, boost), divided(Number(1), scaled(value, boost)), boost)

    @device
    def over(x: Value, divisor: Divisor) -> Value:
        boosted = scaled(x, divisor.boost)
        guess = boosted * divisor.reciprocal
        return guess + (boosted - guess * divisor.value) * divisor.reciprocal

    return divisor_of, over

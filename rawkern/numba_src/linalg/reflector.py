"""The Householder reflector 1 - tau * outer(y, conj(y)) for a column (alpha, x), with LAPACK's signs.

Its conjugate transpose takes the column to a real (beta, 0), and y is (1, scale * x). A column whose squares
underflow counts as zero, and so needs none.
"""

from rawkern.numba_src.lib.base import Function, Group, Pointer, Type, device, int32, reused, strided
from rawkern.numba_src.lib.number import Value, arithmetic_of


@reused
def make_reflector_for(Real: Type, COMPLEX: bool) -> Function:
    own = arithmetic_of(Real, COMPLEX)
    Number, TINY, squared, divided, root = own.Number, own.TINY, own.squared, own.divided, own.root

    @device
    def reflector_for(alpha: Value, rest: float) -> Group:
        """Returns beta, tau and scale. `rest` is the square of the length of x."""
        total = squared(alpha) + rest
        if total < Real(TINY) or (rest == Real(0) and alpha.imag == Real(0)):
            return Number(alpha.real), Number(0), Number(0)
        beta = Number(root(total) if alpha.real < Real(0) else -root(total))
        return beta, divided(beta - alpha, beta), divided(Number(1), alpha - beta)

    return reflector_for


@reused
def make_reflect(Real: Type, COMPLEX: bool) -> Function:
    Number = arithmetic_of(Real, COMPLEX).Number

    @device
    def reflect(x: Pointer, pitch: int, y: Pointer, step: int, rows: int, tau: Value, scale: Value) -> None:
        """Multiplies the column x by 1 - tau * outer(y, conj(y)), where y is (1, scale * y[1:])."""
        total = Number(0)
        for row in strided(1, rows, 1):
            total += y[int32(row * step)].conjugate() * x[int32(row * pitch)]
        change = tau * (x[0] + scale.conjugate() * total)
        x[0], factor = x[0] - change, scale * change
        for row in strided(1, rows, 1):
            x[int32(row * pitch)] -= y[int32(row * step)] * factor

    return reflect

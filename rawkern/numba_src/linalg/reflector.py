"""The Householder reflector 1 - tau * outer(y, conj(y)) for a column (alpha, x), with LAPACK's signs.

Its conjugate transpose takes the column to a real (beta, 0), and y is (1, scale * x). A column whose squares
underflow counts as zero, and so needs none.
"""

from rawkern.numba_src.lib.base import Function, Group, Type, device, reused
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

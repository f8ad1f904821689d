"""The softmax normaliser of some logits: their `maximum`, and the `total` of exp(logit - maximum).

`maximum` is never below the lowest finite number, so logits of -inf add 0 to the total and not NaN.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numba.cuda import libdevice

from rawkern.numba_src.lib.base import Function, Type, device, float32, ptx, reused, select

Normaliser: TypeAlias = tuple[float, float]

LOG2_E = math.log2(math.e)
exp2_flushed = ptx("ex2.approx.ftz.f32 $result, $power;", returns="f", pure=True, power="f")


@device
def exponential(below_max: float) -> float:
    """exp(logit - maximum), given that difference.

    The logit is scaled only after `maximum` is subtracted, which keeps large logits exact.
    """
    return libdevice.exp2f(below_max * float32(LOG2_E))


@device
def exponential_term(below_max: float) -> float:
    """Like exponential, but it may flush subnormals: its result joins a total of at least 1."""
    return exp2_flushed(below_max * float32(LOG2_E))


class Arithmetic(NamedTuple):
    """The constants and functions of one float type, which C picks by overloading."""

    LOWEST: float
    fmax: Function
    exponential: Function
    exponential_term: Function


def arithmetic_of(Real: Type) -> Arithmetic:
    if Real == float32:
        return Arithmetic(float(np.finfo(np.float32).min), libdevice.fmaxf, exponential, exponential_term)
    return Arithmetic(float(np.finfo(np.float64).min), libdevice.fmax, libdevice.exp, libdevice.exp)


@reused
def make_merge_normalisers(Real: Type) -> Function:
    """`merge_normalisers(a, b)` is the step of online softmax.

    Their order does not change a bit of the result.
    """
    term = arithmetic_of(Real).exponential_term

    @device
    def merge_normalisers(a: Normaliser, b: Normaliser) -> Normaliser:
        high, low = select(a[0] > b[0], a, b), select(a[0] > b[0], b, a)
        return high[0], high[1] + low[1] * term(low[0] - high[0])

    return merge_normalisers

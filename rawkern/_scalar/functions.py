"""Elementwise functions that are no NumPy ufunc, written over tracers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT64, INTEGERS, compute_dtype
from rawkern._scalar.term import Pair, Term
from rawkern._scalar.tracer import (
    TRACED_FUNCTIONS,
    Tracer,
    apply_ufunc,
    as_term,
    as_tracer,
    clamped,
    joint_shape,
    kind_of,
    trace_of,
)

# log2 Φ(-t), highest power first. Φ's relative error is 1.2e-5 up to t = 6, where float16 ends, and
# 1.2e-4 up to 14, where bfloat16 does. At _TAIL_END it is 0 in float32.
_LOG2_TAIL = (
    *(-1.9938782e-09, 1.4574148e-07, -4.664233e-06, 8.6580614e-05, -0.0010453557),
    *(0.008783406, -0.054262117, -0.45839548, -1.1511786, -1.0000147),
)
_TAIL_END = 15.0


def where(condition: Any, x: Any, y: Any) -> Tracer:
    x, y = trace_of([condition, x, y]).weakened([x, y])
    operands = (condition, x, y)
    trace, dtype = trace_of(operands), dtypes.result_type(kind_of(x), kind_of(y))
    term = as_term(trace, condition, BOOL).select(as_term(trace, x, dtype), as_term(trace, y, dtype))
    return Tracer(trace, term, joint_shape(operands))


def ndtr(x: Any) -> Tracer:
    return apply_ufunc("multiply", 0.5, erfc(x * -math.sqrt(0.5)))


def isclose(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool) -> Tracer:
    """Each step is rounded, as in NumPy, since the last bit can decide."""
    b = b * 1.0
    is_near = np.less_equal(abs(_rounded(a - b)), _rounded(atol + _product(rtol, abs(b))))
    close = (is_near & np.isfinite(b)) | np.equal(a, b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _rounded(x: Any) -> Any:
    return x.astype(x.dtype) if isinstance(x, Tracer) else x


def _product(a: Any, b: Any) -> Any:
    """`a * b`, rounded, in a form that the compiler does not join with an add."""
    if not (isinstance(a, Tracer) or isinstance(b, Tracer)):
        return a * b
    trace, dtype = trace_of([a, b]), dtypes.result_type(kind_of(a), kind_of(b))
    term = as_term(trace, a, dtype).apply(f"{compute_dtype(dtype)}_product", as_term(trace, b, dtype))
    return Tracer(trace, term.astype(dtype), joint_shape([a, b]))


def clip(x: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Tracer:
    bounds = {"maximum": a_min if min is None else min, "minimum": a_max if max is None else max}
    result = as_tracer(trace_of([x, *bounds.values()]), x).copy()
    for name, bound in bounds.items():
        if bound is not None:
            roomy = result.dtype in INTEGERS and kind_of(bound) is int
            result = apply_ufunc(name, result, clamped(bound, result.dtype) if roomy else bound)
    return result


def round(x: Any, decimals: int = 0) -> Tracer:
    x = as_tracer(trace_of([x]), x)
    if isinstance(x.term, Pair):
        return Tracer(
            x.trace, Pair(*(round(Tracer(x.trace, it, ()), decimals).term for it in x.terms)), x.shape
        )
    if not x.term.is_float and decimals >= 0:
        return x.copy()
    term = x.term.to(compute_dtype(x.dtype) if x.term.is_float else FLOAT64)
    if abs(decimals) > 308:
        raise ValueError(f"decimals must be from -308 to 308, not {decimals}")
    scale = 10.0 ** abs(decimals)
    term = (term * scale).apply("rint") / scale if decimals > 0 else (term / scale).apply("rint") * scale
    return Tracer(x.trace, term.to(x.dtype), x.shape)


def astype(x: Any, dtype: Any, *, copy: bool = True) -> Tracer:
    return as_tracer(trace_of([x]), x).astype(dtype)


def _on_floats(formula: Callable[[Term], Term]) -> Callable[[Any], Tracer]:
    """A function of one float, which promotes integers as `exp` does."""

    def function(x: Any) -> Tracer:
        trace, dtype = trace_of([x]), dtypes.ufunc_signature(np.exp, [kind_of(x)])[0]
        dtypes.refuse_complex("this function", [dtype])
        return Tracer(trace, formula(as_term(trace, x, dtype)), joint_shape([x]))

    return function


def _logistic(x: Term) -> Term:
    if x.dtype in dtypes.HALVES:
        return x.apply("fast_logistic")
    return x.like(1) / ((-x).apply("exp") + 1)


def _gated(x: Term, gate: Term) -> Term:
    """x * gate, where the gate's tail to 0 outruns x = -inf."""
    return x.equals(-math.inf).select(-0.0, x * gate)


def _gelu(x: Term) -> Term:
    """x * Φ(x). For a half type the tail Φ(-|x|) is a fitted power of two, at a third of erfc's cost."""
    if x.dtype not in dtypes.HALVES:
        return _gated(x, (x * -math.sqrt(0.5)).apply("erfc") * 0.5)
    size = (abs(x) < _TAIL_END).select(abs(x), _TAIL_END)
    exponent = size.polynomial(_LOG2_TAIL[::-1])
    return (-size).apply("fma", exponent.apply("exp2"), (x < 0).select(-0.0, x))


def divide_by_shared(x: Term, divisor: Term) -> Term:
    """x / divisor in float32, at half the cost where many share the divisor, and with no branch.

    One Newton step mends the product with the reciprocal, so a quotient that float32 holds is exact.
    The scale makes the divisor positive, and its reciprocal a normal number.
    """
    size = abs(divisor)
    scale = (size > 2.0**100).select(2.0**-32, (size < 2.0**-100).select(x.like(2.0**32), 1))
    x, size = x * scale.apply("copysign", divisor), size * scale
    reciprocal = size.like(1) / size
    rough = x * reciprocal
    mended = (-size.apply("fma", rough, -x)).apply("fma", reciprocal, rough)
    return mended.equals(mended).select(mended, rough)


def widened(x: Tracer) -> Tracer:
    """A value in the dtype that holds it in registers, with no rounding to a half type on the way."""
    return Tracer(x.trace, x.term.to(compute_dtype(x.dtype)), x.shape)


def fast_sigmoid(x: Tracer) -> Tracer:
    """Of float32 that stands for a half type, to which the approximation is ample."""
    return Tracer(x.trace, x.term.apply("fast_logistic"), x.shape)


def relu(x: Any) -> Tracer:
    x = as_tracer(trace_of([x]), x)
    dtypes.refuse_complex("relu", [x.dtype])
    return Tracer(x.trace, (x.term < 0).select(0, x.term), x.shape)


erf = _on_floats(lambda x: x.apply("erf"))
erfc = _on_floats(lambda x: x.apply("erfc"))
sigmoid = _on_floats(_logistic)
silu = _on_floats(lambda x: _gated(x, _logistic(x)))
gelu = _on_floats(_gelu)
# (1 + tanh(u)) / 2 is logistic(2u), which does not cancel in the tail.
gelu_tanh = _on_floats(lambda x: _gated(x, _logistic(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))))

ACTIVATIONS: dict[str, Callable[[Any], Tracer]] = {
    "relu": relu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "silu": silu,
}

TRACED_FUNCTIONS.update({np.clip: clip, np.round: round, np.around: round, np.astype: astype})

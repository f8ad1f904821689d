"""NumPy's ufuncs in terms of primitives. NumPy itself gives the type rules, so operands arrive cast."""

import math
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes

from rawkern._core.dtypes import BOOL, HALVES, INT32, UINT8, UINT64
from rawkern._scalar.primitives import LIBM_BINARY, LIBM_UNARY
from rawkern._scalar.term import Term


def _primitive(op: str) -> Callable[..., Term]:
    return lambda first, *others: first.apply(op, *others)


def _rounding(op: str) -> Callable[[Term], Term]:
    return lambda x: x.apply(op) if x.is_float else x


def _logical(combine: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    return lambda a, b: combine(a.to(BOOL), b.to(BOOL))


def _comparison(compare: Callable[[Term, Any], Term]) -> Callable[[Term, Term], Term]:
    def exact(a: Term, b: Term) -> Term:
        if a.dtype == b.dtype:
            return compare(a, b)
        # int64 against uint64: a negative value compares with the other operand as it does with 0.
        signed = a if a.is_signed else b
        below = compare(a, 0) if a.is_signed else compare(b.like(0), b)
        return (signed < 0).select(below, compare(a.to(UINT64), b.to(UINT64)))

    return exact


def _isnan(x: Term) -> Term:
    return x.differs(x)


def _isinf(x: Term) -> Term:
    return abs(x).equals(math.inf) if x.is_float else x.differs(x)


def _isfinite(x: Term) -> Term:
    return abs(x) < math.inf if x.is_float else x.equals(x)


def _sign(x: Term) -> Term:
    unit = (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
    return _isnan(x).select(x, unit)


def _magnitude(x: Term) -> Term:
    return (x < 0).select(-x.widened(), x.widened()) if x.is_signed else x.widened()


def _truncated_divmod(a: Term, b: Term) -> tuple[Term, Term]:
    """C's integer division, but 0 for a zero divisor."""
    by_zero = b.equals(0)
    top, bottom = _magnitude(a), by_zero.select(1, _magnitude(b))
    quotient, rest = (top.apply(op, bottom).to(a.dtype) for op in ("quotient", "modulo"))
    if a.is_signed:
        quotient, rest = ((a < 0) ^ (b < 0)).select(-quotient, quotient), (a < 0).select(-rest, rest)
    return by_zero.select(0, quotient), by_zero.select(0, rest)


def _divmod(a: Term, b: Term) -> tuple[Term, Term]:
    if a.is_float:
        rest = a.apply("fmod", b)
        quotient = (a - rest) / b
    else:
        quotient, rest = _truncated_divmod(a, b)
    # Python's remainder has the divisor's sign.
    crossed = rest.differs(0) & ((rest < 0) ^ (b < 0))
    quotient, rest = crossed.select(quotient - 1, quotient), crossed.select(rest + b, rest)
    if not a.is_float:
        return quotient, rest
    whole = quotient.apply("floor")
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    whole = quotient.equals(0).select(a.like(0).apply("copysign", a / b), whole)
    # An infinite dividend gives an infinity, as the Array API standard has it. NumPy gives NaN.
    whole = (b.equals(0) | abs(a).equals(math.inf)).select(a / b, whole)
    return whole, rest.equals(0).select(a.like(0).apply("copysign", b), rest)


def _power(base: Term, exponent: Term) -> Term:
    if base.is_float:
        return base.apply("pow", exponent)
    power = base.to(UINT64).apply("unsigned_power", exponent.to(UINT64)).to(base.dtype)
    # A negative exponent gives the fraction truncated: 0, unless the base is 1 or -1.
    return ((exponent < 0) & abs(base).differs(1)).select(0, power)


def _shift_fits(x: Term, count: Term) -> Term:
    return count.widened() < 8 * x.dtype.itemsize


def _left_shift(x: Term, count: Term) -> Term:
    fits = _shift_fits(x, count)
    return fits.select(x.arithmetic("shift_left", fits.select(count, 0)), 0)


def _right_shift(x: Term, count: Term) -> Term:
    fits = _shift_fits(x, count)
    shifted = x.apply("shift_right", fits.select(count, 8 * x.dtype.itemsize - 1))
    return shifted if x.is_signed else fits.select(shifted, 0)


def _logaddexp(a: Term, b: Term) -> Term:
    apart = (a > b).select(a, b) + (-abs(a - b)).apply("exp").apply("log1p")
    return a.equals(b).select(a + math.log(2), apart)  # equal infinities have no difference


def _logaddexp2(a: Term, b: Term) -> Term:
    apart = (a > b).select(a, b) + (-abs(a - b)).apply("exp2").apply("log1p") * math.log2(math.e)
    return a.equals(b).select(a + 1, apart)


def _gcd(a: Term, b: Term) -> Term:
    return _magnitude(a).to(UINT64).apply("unsigned_gcd", _magnitude(b).to(UINT64))


def _lcm(a: Term, b: Term) -> Term:
    gcd = _gcd(a, b)
    part = _magnitude(a).to(UINT64).apply("quotient", gcd.equals(0).select(1, gcd))
    return (part * _magnitude(b).to(UINT64)).to(a.dtype)


def _ldexp(x: Term, exponent: Term) -> Term:
    limit = 2**20  # past any float's range, and within int32's
    near = (exponent > limit).select(limit, (exponent < -limit).select(-limit, exponent))
    return near.to(INT32).apply("scale", x)


def _frexp(x: Term) -> tuple[Term, Term]:
    exponent = (_isfinite(x) & x.differs(0)).select(x.apply("logb") + 1, 0).to(INT32)
    return (-exponent).apply("scale", x), exponent


def _modf(x: Term) -> tuple[Term, Term]:
    whole = x.apply("trunc")
    return _isinf(x).select(0, x - whole).apply("copysign", x), whole


def _nextafter(x: Term, toward: Term) -> Term:
    if x.dtype not in HALVES:
        return x.apply("nextafter", toward)
    # Step a little over half a unit in the last place, and let rounding finish the move.
    limits = ml_dtypes.finfo(x.dtype)
    x, toward = x.astype(x.dtype), toward.astype(x.dtype)
    step = abs(x) * (float(limits.eps) * 0.52)
    step = (step > float(limits.smallest_subnormal)).select(step, float(limits.smallest_subnormal))
    moved = (x < toward).select(x + step, x - step).astype(x.dtype)
    moved = _isinf(x).select(x.like(float(limits.max)).apply("copysign", x), moved)
    moved = moved.equals(0).select(moved.apply("copysign", x), moved)
    return ((x < toward) | (x > toward)).select(moved, _isnan(x).select(x, toward))


def _reciprocal(x: Term) -> Term:
    return x.like(1) / x if x.is_float else _truncated_divmod(x.like(1), x)[0]


COMPARISONS: dict[str, Callable[[Term, Any], Term]] = {
    "equal": Term.equals,
    "not_equal": Term.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

_NOT_IN_NUMPY = ("erf", "erfc", "pow")

# Keyed by the name of the NumPy ufunc.
UFUNCS: dict[str, Callable[..., Term | tuple[Term, ...]]] = {
    **{
        "arc" + op[1:] if op.startswith("a") else op: _primitive(op)
        for op in (*LIBM_UNARY, *LIBM_BINARY)
        if op not in _NOT_IN_NUMPY
    },
    **{op: _rounding(op) for op in ("floor", "ceil", "trunc")},
    **{name: _comparison(compare) for name, compare in COMPARISONS.items()},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "absolute": abs,
    "sign": _sign,
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "power": _power,
    "divmod": _divmod,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "fmod": lambda a, b: a.apply("fmod", b) if a.is_float else _truncated_divmod(a, b)[1],
    "maximum": lambda a, b: ((a > b) | _isnan(a)).select(a, b),
    "minimum": lambda a, b: ((a < b) | _isnan(a)).select(a, b),
    "fmax": lambda a, b: ((a > b) | _isnan(b)).select(a, b),
    "fmin": lambda a, b: ((a < b) | _isnan(b)).select(a, b),
    "logaddexp": _logaddexp,
    "logaddexp2": _logaddexp2,
    "float_power": _power,
    "gcd": lambda a, b: _gcd(a, b).to(a.dtype),
    "lcm": _lcm,
    "ldexp": _ldexp,
    "frexp": _frexp,
    "modf": _modf,
    "bitwise_count": lambda x: _magnitude(x).to(UINT64).apply("popcount").to(UINT8),
    "nextafter": _nextafter,
    "heaviside": lambda x, at_zero: x.equals(0).select(at_zero, _isnan(x).select(x, (x > 0).to(x.dtype))),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "isnan": _isnan,
    "isinf": _isinf,
    "isfinite": _isfinite,
    "signbit": lambda x: x.like(1).apply("copysign", x) < 0,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": lambda x: ~x.to(BOOL),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
}

"""NumPy's ufuncs of complex numbers, over pairs of real Terms. The inverse functions are Kahan's.

Infinities and NaNs give what Annex G of the C standard says.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from rawkern._core.dtypes import INT32
from rawkern._scalar.term import Pair, Term
from rawkern._scalar.ufuncs import UFUNCS


def _magnitude(z: Pair) -> Term:
    return z.real.apply("hypot", z.imag)


def _scaled(z: Pair, factor: Any) -> Pair:
    return Pair(z.real * factor, z.imag * factor)


def _times(x: Term, factor: Term) -> Term:
    """Multiply, so that a factor of zero wins over an infinity."""
    return factor.equals(0).select(factor * _signed(1, x), x * factor)


def _unless(general: Pair, *cases: tuple[Term, Any, Any]) -> Pair:
    """A complex value, replaced in some special cases.

    Each case is a condition and the two parts that it gives. A later one wins.
    """
    for condition, real, imag in cases:
        general = condition.select(Pair(general.real.like(real), general.real.like(imag)), general)
    return general


def _is_inf(x: Term) -> Term:
    return abs(x).equals(math.inf)


def _has_no_angle(z: Pair) -> Term:
    return ~(abs(z.imag) < math.inf)


def _signed(size: float, sign: Term) -> Term:
    return sign.like(size).apply("copysign", sign)


def _divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which squares nothing."""
    upright = abs(b.real) >= abs(b.imag)
    (x, y), (large, small) = (upright.select(z, Pair(z.imag, -z.real)).parts for z in (a, b))
    ratio = large.equals(0).select(0, small / large)
    size = large.equals(0).select(0, large + small * ratio)
    return Pair((x + y * ratio) / size, (y - x * ratio) / size)


def _sqrt(z: Pair) -> Pair:
    scale = (_magnitude(z) < 1).select(z.real.like(2.0**64), 1 / 16)  # away from both ends of the range
    x, y = _scaled(z, scale).parts
    large = ((abs(x) + x.apply("hypot", y)) * 0.5).apply("sqrt") * (scale < 1).select(x.like(4), 2.0**-32)
    large = _is_inf(y).select(math.inf, large)
    small = (large.equals(0) | _is_inf(y)).select(large, abs(z.imag) / large * 0.5)
    right = x >= 0
    return Pair(right.select(large, small), right.select(small, large).apply("copysign", y))


def _exp(z: Pair) -> Pair:
    (x, y), lost = z.parts, _has_no_angle(z)
    general = Pair(x.apply("exp") * y.apply("cos"), _times(x.apply("exp"), y.apply("sin")))
    return _unless(general, (lost & x.equals(-math.inf), 0, 0), (lost & x.equals(math.inf), x, math.nan))


def _expm1(z: Pair) -> Pair:
    half, whole = (z.imag * 0.5).apply("sin"), _exp(z)
    near = z.real.apply("expm1") * z.imag.apply("cos") - half * half * 2 + 0.0
    return Pair(_is_inf(z.real).select(whole.real - 1, near), whole.imag)


def _log_of(z: Pair, excess: Term) -> Pair:
    """The logarithm of a complex number.

    `excess` is the squared magnitude less 1, without its cancellation.
    """
    halved = _magnitude(_scaled(z, 0.5)).apply("log") + math.log(2)
    far = _magnitude(z).equals(math.inf).select(halved, _magnitude(z).apply("log"))
    return Pair((abs(excess) < 0.5).select(excess.apply("log1p") * 0.5, far), z.imag.apply("atan2", z.real))


def _log(z: Pair) -> Pair:
    large, small = (abs(z.real) >= abs(z.imag)).select(z, Pair(z.imag, z.real)).parts
    return _log_of(z, (large - 1) * (large + 1) + small * small)


def _log1p(z: Pair) -> Pair:
    return _log_of(Pair(z.real + 1, z.imag), z.real * (z.real + 2) + z.imag * z.imag)


def _whole_power(z: Pair, exponent: Term) -> Pair:
    """Raise to a whole exponent below 128 in size by squaring, so that (-2) ** 3 is real."""
    power, bits = z.like(1), abs(exponent).to(INT32)
    for bit in range(7):
        power, z = (bits & 2**bit).differs(0).select(power * z, power), z * z
    return (exponent < 0).select(_divide(z.like(1), power), power)


def _power(z: Pair, exponent: Pair) -> Pair:
    n = exponent.real
    is_whole = exponent.imag.equals(0) & n.equals(n.apply("rint")) & (abs(n) < 100)
    general = z.equals(z.like(0)).select(
        z.like(0), is_whole.select(_whole_power(z, n), _exp(exponent * _log(z)))
    )
    undefined = z.equals(z.like(0)) & ~(exponent.real > 0)
    return exponent.equals(z.like(0)).select(
        z.like(1), undefined.select(z.like(complex("nan+nanj")), general)
    )


def _sinh(z: Pair) -> Pair:
    x, y = z.parts
    general = Pair(x.apply("sinh") * y.apply("cos"), _times(x.apply("cosh"), y.apply("sin")))
    return _unless(general, (_has_no_angle(z) & (x.equals(0) | _is_inf(x)), x, math.nan))


def _cosh(z: Pair) -> Pair:
    (x, y), lost = z.parts, _has_no_angle(z)
    general = Pair(x.apply("cosh") * y.apply("cos"), _times(x.apply("sinh"), y.apply("sin")))
    return _unless(general, (lost & x.equals(0), math.nan, 0), (lost & _is_inf(x), math.inf, math.nan))


def _tanh(z: Pair) -> Pair:
    (x, y), lost = z.parts, _has_no_angle(z)
    slope, rise = y.apply("tan"), x.apply("sinh")
    steep = slope * slope + 1
    below = steep * rise * rise + 1
    return _unless(
        Pair(steep * x.apply("cosh") * rise / below, slope / below),
        ((abs(x) > 20) & ~lost, x.apply("tanh"), slope / steep * 4 * (abs(x) * -2).apply("exp")),
        (y.equals(0) | _is_inf(x), x.apply("tanh"), _signed(0, y)),
        (lost & x.equals(0), x, math.nan),
    )


def _roots(z: Pair) -> tuple[Term, ...]:
    """The parts of the square roots of 1 - z and of 1 + z."""
    return *_sqrt(Pair(-z.real + 1, -z.imag)).parts, *_sqrt(Pair(z.real + 1, z.imag)).parts


def _arcsin(z: Pair) -> Pair:
    (x, y), (a, b, c, d) = z.parts, _roots(z)
    return _unless(
        Pair(x.apply("atan2", a * c - b * d), (a * d - b * c).apply("asinh")),
        (_is_inf(x) | _is_inf(y), x.apply("atan2", abs(y)), _signed(math.inf, y)),
        (x.equals(0) & y.differs(y), x, y),
    )


def _arccos(z: Pair) -> Pair:
    (x, y), (a, b, c, d) = z.parts, _roots(z)
    return _unless(
        Pair(a.apply("atan2", c) * 2, (c * b - d * a).apply("asinh")),
        (_is_inf(x) | _is_inf(y), abs(y).apply("atan2", x), -_signed(math.inf, y)),
        (x.equals(0) & y.differs(y), math.pi / 2, y),
    )


def _arccosh(z: Pair) -> Pair:
    angle = _arccos(z)
    return Pair(abs(angle.imag), angle.real.apply("copysign", z.imag))


def _arctanh(z: Pair) -> Pair:
    x, y = z.parts
    return _unless(
        _scaled(_log1p(z) - _log1p(-z), 0.5),
        (_is_inf(x) | _is_inf(y), _signed(0, x), y.differs(y).select(y, _signed(math.pi / 2, y))),
        (x.equals(0) & y.differs(y), x, y),
    )


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """function(iz) / i, which makes a circular function of a hyperbolic one, and the other way round."""

    def turned(z: Pair) -> Pair:
        x, y = function(Pair(-z.imag, z.real)).parts
        return Pair(y, -x)

    return turned


def _sign(z: Pair) -> Pair:
    size = _magnitude(z)
    return _unless(Pair(z.real / size, z.imag / size), (size.equals(0), 0, 0))


def _of_parts(name: str, join: Callable[..., Any]) -> Callable[[Pair], Any]:
    return lambda z: join(*map(UFUNCS[name], z.parts))


# Keyed by the name of the NumPy ufunc. Complex numbers have no order here, as in the Array API standard.
COMPLEX_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: UFUNCS[name] for name in ("add", "subtract", "multiply", "negative", "positive", "square")},
    **{name: _of_parts(name, operator.or_) for name in ("isnan", "isinf")},
    "isfinite": _of_parts("isfinite", operator.and_),
    "rint": _of_parts("rint", Pair),
    "equal": Pair.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "divide": _divide,
    "reciprocal": lambda z: _divide(z.like(1), z),
    "power": _power,
    "float_power": _power,
    "sqrt": _sqrt,
    "absolute": _magnitude,
    "sign": _sign,
    "conjugate": lambda z: Pair(z.real, -z.imag),
    "exp": _exp,
    "exp2": lambda z: _exp(_scaled(z, math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "log2": lambda z: _scaled(_log(z), 1 / math.log(2)),
    "log10": lambda z: _scaled(_log(z), 1 / math.log(10)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(Pair(-z.imag, z.real)),
    "tan": _turned(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _turned(_arctanh),
    "arcsinh": _turned(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
}

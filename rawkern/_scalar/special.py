"""SciPy's special functions in terms of primitives, with SciPy's values at poles and outside their domains.

A formula has no branches: it computes each case and selects one. What needs a loop is in `lib/special`.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from math import factorial, inf, nan, pi
from typing import Any

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64
from rawkern._scalar.term import Term
from rawkern._scalar.tracer import Tracer, as_term, joint_shape, kind_of, trace_of

FORMULAS: dict[str, Callable[..., Tracer]] = {}  # by SciPy's names

_ROOT_HALF = math.sqrt(0.5)
# B(2k) / 2k, for Bernoulli's numbers B.
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
_MAX_FACTORS = 100  # of a binomial that is computed as a product
_NORMAL_DF = 1e25  # from here on, Student's distribution is the normal one to the last bit
# A gamma variable is a beta variable times b, as b grows. This b is large enough for every a and x up to
# _GAMMA_STEP. Past that, the distribution is narrower than the space between two floats.
_GAMMA_AS_BETA, _GAMMA_STEP = 2.0**500, 1e60


def _define(name: str, formula: Callable[..., Term], *, in_float64: bool = True) -> None:
    """Add a function of real numbers. Integers give float64, and floats their own type."""

    def function(*operands: Any) -> Tracer:
        dtype, trace = dtypes.result_type(*map(kind_of, operands)), trace_of(operands)
        dtypes.refuse_complex(name, [dtype])
        dtype = dtype if dtypes.is_float(dtype) else FLOAT64
        terms = [as_term(trace, it, FLOAT64 if in_float64 else dtype) for it in operands]
        return Tracer(trace, formula(*terms).to(dtype), joint_shape(operands))

    FORMULAS[name] = function


def _cases(*cases: Any) -> Term:
    """The value of the first (condition, value) that holds, or else the last argument."""
    *pairs, result = cases
    for condition, value in reversed(pairs):
        result = condition.select(value, result)
    return result


def _log(x: Term) -> Term:
    return x.apply("log")


def _exp(x: Term) -> Term:
    return x.apply("exp")


def _inverse(x: Term) -> Term:
    return x.like(1) / x


def _is_whole(x: Term) -> Term:
    return x.equals(x.apply("floor"))


def _has_nan(a: Term, b: Term) -> Term:
    return a.differs(a) | b.differs(b)


# ---- The normal, logistic and entropy families ----


def _log_ndtr(x: Term) -> Term:
    scaled = (abs(x) * _ROOT_HALF).apply("erfcx") * 0.5  # the tail, without its factor exp(-x² / 2)
    exponent = x * -0.5 * x
    return (x < 0).select(_log(scaled) + exponent, (-scaled * _exp(exponent)).apply("log1p"))


def _logit(x: Term) -> Term:
    """The smaller of x and 1 - x is exact, and so is 1 less twice that wherever the result is small."""
    least = (x < 0.5).select(x, -x + 1)
    size = (least < 1e-30).select(-_log(least), ((least * -2 + 1) / least).apply("log1p"))
    return size.apply("copysign", x - 0.5)


def _times(x: Term, logarithm: Term, y: Term) -> Term:
    return (x.equals(0) & y.equals(y)).select(0, x * logarithm)


def _rel_entr(x: Term, y: Term) -> Term:
    ratio = x / y
    logarithm = _cases(
        ((ratio > 0.5) & (ratio < 2), ((x - y) / y).apply("log1p")),
        ((ratio > sys.float_info.min) & (ratio < inf), _log(ratio)),
        _log(x) - _log(y),
    )
    return _cases(
        (_has_nan(x, y), nan), (x.equals(0) & (y >= 0), 0), ((x <= 0) | (y <= 0), inf), x * logarithm
    )


def _kl_div(x: Term, y: Term) -> Term:
    is_outside = ((x < 0) | (y < 0) | (y.equals(0) & (x > 0))) & ~_has_nan(x, y)
    return is_outside.select(inf, _rel_entr(x, y) + (y - x))


# ---- The gamma and beta families ----


def _is_pole(x: Term) -> Term:
    """Whether x is a negative integer or -inf, where Γ has no sign."""
    return (x < 0) & _is_whole(x)


def _gamma(x: Term) -> Term:
    """Rounding makes the small factorials exact."""
    found = x.apply("tgamma")
    return _cases((_is_pole(x), nan), (_is_whole(x), found.apply("rint")), found)


def _gammasgn(x: Term) -> Term:
    sign = x.like(1).apply("copysign", (x < 0).select(x.apply("sinpi"), x))
    return (_is_pole(x) | x.differs(x)).select(nan, sign)


def _digamma(x: Term) -> Term:
    """Reflect a negative x, step up by ψ(x) = ψ(x + 1) - 1/x, and end with the asymptotic series."""
    start = (x < 0).select(-x + 1, x)
    far = _inverse(start + 10)
    result = _log(start + 10) - far * (far * (far * far).polynomial(_DIGAMMA_SERIES) + 0.5)
    for step in range(9, 0, -1):
        result -= _inverse(start + step)
    result -= _inverse(start)
    return _cases((_is_pole(x), nan), (x < 0, result - x.apply("cospi") / x.apply("sinpi") * pi), result)


def _sinpi_of_sum(a: Term, b: Term) -> Term:
    """sin π(a + b). The whole parts give only its sign, so that they round no digits off the rest."""
    whole_a, whole_b = a.apply("rint"), b.apply("rint")
    return ((a - whole_a) + (b - whole_b)).apply("sinpi") * whole_a.apply("cospi") * whole_b.apply("cospi")


def _signed_log_beta(a: Term, b: Term, total: Term, sines: Sequence[Term]) -> tuple[Term, Term]:
    """log |B(a, b)| and its sign. `total` is a + b, and `sines` are sin πa, sin πb and sin π(a + b).

    Γ(x) Γ(1 - x) = π / sin πx turns each case with a negative argument into a B of positive ones.
    """
    sin_a, sin_b, sin_total = sines
    low, high = (a < b).select(a, b), (a < b).select(b, a)
    sin_low, sin_high = (a < b).select(sin_a, sin_b), (a < b).select(sin_b, sin_a)
    # For two integers, the poles of Γ(low) and Γ(total) cancel.
    sine_ratio = (sin_low.equals(0) & sin_high.equals(0)).select(high.apply("cospi"), sin_total / sin_low)
    cases = [  # B is factor * B(first, second) ** power
        (low > 0, (1, low, high, 1)),
        (high <= 0, (sin_total / sin_low / sin_high / (-total + 1) * pi, -low + 1, -high + 1, -1)),
        (total > 0, (_inverse(sin_low * high) * pi, total, -low + 1, -1)),
    ]
    factor, first, second, power = (
        _cases(*((test, values[at]) for test, values in cases), a.like(otherwise))
        for at, otherwise in enumerate((sine_ratio, -total + 1, high, 1))
    )
    is_infinite = ((low <= 0) & sin_low.equals(0) & ((total > 0) | sin_high.differs(0))) | (
        (high <= 0) & sin_high.equals(0)
    )
    size = _log(abs(factor)) + first.apply("log_beta", second) * power
    size = _cases(
        (_has_nan(a, b), nan),
        (is_infinite | low.equals(-inf), inf),
        (high.equals(inf) & (low < inf), (low > 0).select(-inf, a.like(inf))),
        size,
    )
    return size, ((factor < 0) & ~is_infinite).select(-1, a.like(1))


def _log_beta_and_sign(a: Term, b: Term) -> tuple[Term, Term]:
    return _signed_log_beta(a, b, a + b, (a.apply("sinpi"), b.apply("sinpi"), _sinpi_of_sum(a, b)))


def _beta(a: Term, b: Term) -> Term:
    size, sign = _log_beta_and_sign(a, b)
    return _exp(size) * sign


def _binom(n: Term, k: Term) -> Term:
    """A product where that is short, and otherwise 1 / ((n + 1) B(k + 1, n - k + 1))."""
    count = (_is_whole(n) & (n - k < k)).select(n - k, k)
    is_short = _is_whole(k) & (count >= 0) & (count <= _MAX_FACTORS)
    product = n.apply("choose", is_short.select(count, 0))
    sines = (-k.apply("sinpi"), -_sinpi_of_sum(n, -k), n.apply("sinpi"))
    size, sign = _signed_log_beta(k + 1, n - k + 1, n + 2, sines)
    return _cases(
        (_is_pole(n) | _has_nan(n, k) | k.equals(inf), nan),
        (is_short & ((abs(product) < inf) | n.equals(inf)), product),
        (n.equals(inf) & (k > 0), inf),
        _exp(-size - _log(abs(n + 1))) * sign * n.like(1).apply("copysign", n + 1),
    )


# ---- Distribution functions, which are all the incomplete beta function ----


def _beta_tail(a: Term, b: Term, x: Term, y: Term, log_odds: Term, upper: bool) -> Term:
    """I_x(a, b), or 1 less that if `upper`. y is 1 - x, and `log_odds` is log(x / y)."""
    first, *others = (b, a, y, x, -log_odds) if upper else (a, b, x, y, log_odds)
    return _exp(first.apply("log_incomplete_beta", *others))


def _tail_by_odds(a: Term, b: Term, odds: Term, log_odds: Term, upper: bool) -> Term:
    return _beta_tail(a, b, _inverse(_inverse(odds) + 1), _inverse(odds + 1), log_odds, upper)


def _with_ends(tail: Term, is_valid: Term, is_below: Term, is_above: Term, upper: bool) -> Term:
    """`is_below` and `is_above` say where a point lies below, or else above, the whole distribution."""
    return _cases((~is_valid, nan), (is_below, int(upper)), (is_above, int(not upper)), tail)


def _betainc(a: Term, b: Term, x: Term, *, upper: bool) -> Term:
    y = -x + 1
    all_at_0, all_at_1 = a.equals(0) | b.equals(inf), b.equals(0) | a.equals(inf)
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(all_at_0 & all_at_1)
    tail = _beta_tail(a, b, x, y, _log(x / y), upper)
    return _with_ends(tail, is_valid, x.equals(0) | (all_at_1 & (x < 1)), x.equals(1) | all_at_0, upper)


def _gammainc(a: Term, x: Term, *, upper: bool) -> Term:
    is_step = (a > _GAMMA_STEP) | (x > _GAMMA_STEP) | a.equals(0) | x.equals(0)
    is_valid = (a >= 0) & (x >= 0) & ~(a.equals(x) & (a.equals(0) | a.equals(inf)))
    point, log_odds = is_step.select(0, x / _GAMMA_AS_BETA), _log(x) - math.log(_GAMMA_AS_BETA)
    tail = is_step.select(0.5, _beta_tail(a, a.like(_GAMMA_AS_BETA), point, a.like(1), log_odds, upper))
    return _with_ends(tail, is_valid, is_step & (x < a), is_step & (x > a), upper)


def _chdtr(v: Term, x: Term, *, upper: bool) -> Term:
    return _gammainc(v * 0.5, x * 0.5, upper=upper)


def _fdtr(dfn: Term, dfd: Term, x: Term, *, upper: bool) -> Term:
    tail = _tail_by_odds(dfn * 0.5, dfd * 0.5, dfn / dfd * x, _log(dfn) - _log(dfd) + _log(x), upper)
    # Past these limits, the odds would be out of range, or their rounding would decide the result.
    is_extreme = (
        (dfn < 1e-100) | (dfd < 1e-100) | (dfn > 1e100) | (dfd > 1e100) | ((dfn > 1e15) & (dfd > 1e15))
    )
    tail = is_extreme.select(nan, tail)
    is_below = x.equals(0) & (dfn < inf) & (dfd < inf)
    return _with_ends(tail, (dfn > 0) & (dfd > 0) & (x >= 0), is_below, x.equals(inf), upper)


def _stdtr(df: Term, t: Term) -> Term:
    df = (df > _NORMAL_DF).select(_NORMAL_DF, df)
    tail = _tail_by_odds(df * 0.5, df.like(0.5), df / t / t, _log(df) - _log(abs(t)) * 2, False) * 0.5
    return (t < 0).select(tail, -tail + 1)


def _stdtrit(df: Term, p: Term) -> Term:
    tail = (p < 0.5).select(p, -p + 1)
    size = (df > _NORMAL_DF).select(_NORMAL_DF, df).apply("student_quantile", tail)
    size = _cases((~(df > 0), nan), (tail.equals(0), inf), (tail.equals(0.5), 0), size)
    return size.apply("copysign", p - 0.5)


# ---- Bessel functions of orders 0 and 1 ----


def _bessel(name: str, x: Term) -> Term:
    return abs(x).equals(inf).select(nan, x.apply(name))


def _i_series(order: int, count: int) -> list[float]:
    """The coefficients of I(x) / (x/2)^order, in (x/2)²."""
    return [1 / (factorial(k) * factorial(k + order)) for k in range(count)]


def _bessel_i(order: int, x: Term, *, scaled: bool) -> Term:
    """Scaled, it is the power series up to 20, whose terms are all positive, and then Hankel's expansion."""
    if not scaled:
        return (abs(x) < inf).select(x.apply(f"bessel_i{order}"), math.nan)
    size = abs(x)
    near = (x * x * 0.25).polynomial(_i_series(order, 36))
    near = near * size * 0.5 if order else near
    hankel = [1 / math.sqrt(2 * pi)]
    for k in range(1, 26):
        hankel.append(hankel[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    far = _inverse(size).polynomial(hankel) * size.apply("rsqrt")
    result = (size < 20).select(near * _exp(-size), far)
    return result.apply("copysign", x) if order else result


def _bessel_k(order: int, x: Term, *, scaled: bool) -> Term:
    """The power series up to 2, and from there on the trapezoid rule, whose error falls exponentially.

    Over all u, exp(x) K(x) is the integral of exp(-u²) (1 + u²/x)^order / sqrt(2x + u²).
    """
    series, square = _i_series(order, 14), x * x * 0.25
    digamma = [sum(1 / j for j in range(1, k + 1)) - np.euler_gamma for k in range(15)]  # of k + 1
    weighted = [it * (digamma[k] + digamma[k + order]) / 2 for k, it in enumerate(series)]
    near = square.polynomial(weighted) - (_log(x) - math.log(2)) * square.polynomial(series)
    near = _inverse(x) - near * x * 0.5 if order else near
    far, step = x.like(0), 0.28
    for node in range(22, -1, -1):
        u_squared = (node * step) ** 2
        weight = (2 if node else 1) * step * math.exp(-u_squared) * _ROOT_HALF
        height = (x + u_squared / 2).apply("rsqrt") * weight
        far += height * (_inverse(x) * u_squared + 1) if order else height
    result = (x < 2).select(near * _exp(x), far) if scaled else (x < 2).select(near, far * _exp(-x))
    return x.equals(0).select(inf, result)


# These lose nothing in float32.
for _name, _formula in dict[str, Callable[..., Term]](
    erfcx=lambda x: x.apply("erfcx"),
    erfinv=lambda x: x.apply("erfinv"),
    erfcinv=lambda x: x.apply("erfcinv"),
    ndtri=lambda x: x.apply("normcdfinv"),
    logit=_logit,
    log_expit=lambda x: (x < 0).select(x, 0) - _exp(-abs(x)).apply("log1p"),
    entr=lambda x: _cases((x < 0, -inf), (x.equals(0), 0), -x * _log(x)),
    xlogy=lambda x, y: _times(x, _log(y), y),
    xlog1py=lambda x, y: _times(x, y.apply("log1p"), y),
    gammasgn=_gammasgn,
).items():
    _define(_name, _formula, in_float64=False)

for _name, _formula in dict[str, Callable[..., Term]](
    log_ndtr=_log_ndtr,
    rel_entr=_rel_entr,
    kl_div=_kl_div,
    gamma=_gamma,
    gammaln=lambda x: x.equals(-inf).select(x, x.apply("lgamma")),
    rgamma=lambda x: _cases((_is_pole(x), 0), (abs(x) < 1e-300, x), _inverse(_gamma(x))),
    psi=_digamma,
    beta=_beta,
    betaln=lambda a, b: _log_beta_and_sign(a, b)[0],
    binom=_binom,
    stdtr=_stdtr,
    stdtrit=_stdtrit,
    **{name: functools.partial(_bessel, name) for name in ("j0", "j1", "y0", "y1")},
).items():
    _define(_name, _formula)

for _upper, _suffix in ((False, ""), (True, "c")):
    _define(f"betainc{_suffix}", functools.partial(_betainc, upper=_upper))
    _define(f"gammainc{_suffix}", functools.partial(_gammainc, upper=_upper))
    _define(f"chdtr{_suffix}", functools.partial(_chdtr, upper=_upper))
    _define(f"fdtr{_suffix}", functools.partial(_fdtr, upper=_upper))

for _order in (0, 1):
    for _scaled, _suffix in ((False, ""), (True, "e")):
        _define(f"i{_order}{_suffix}", functools.partial(_bessel_i, _order, scaled=_scaled))
        _define(f"k{_order}{_suffix}", functools.partial(_bessel_k, _order, scaled=_scaled))

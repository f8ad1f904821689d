"""The distributions that `random_sampler` draws, each as one trial in float64.

These formulas define `rk.random`'s streams, down to the order in which they ask for random bits.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._core.dtypes import FLOAT64, INT64, UINT32, UINT64
from rawkern._scalar.distributions import wide_integers
from rawkern._scalar.sampling import Rule, Search, Trial, law
from rawkern._scalar.term import Term

MAX_MEAN = 2.0**63 - 10 * 2.0**31.5  # of a count, so that ten deviations more still fit int64
MAX_SEARCHED_MEAN = 20

REAL = Rule("{} to be a number", lambda x: x >= -math.inf)
POSITIVE = Rule("{} > 0", lambda x: x > 0)
NOT_NEGATIVE = Rule("{} >= 0", lambda x: x >= 0)
CHANCE = Rule("0 <= {} <= 1", lambda p: (p >= 0) & (p <= 1))
SOME_CHANCE = Rule("0 < {} <= 1", lambda p: (p > 0) & (p <= 1))
INTEGER = Rule("{} to fit int64", lambda n: n >= -(2**63), INT64)
COUNT = Rule("{} >= 0", lambda n: n >= 0, INT64)
URN = Rule("0 <= {} < 10**9", lambda n: (n >= 0) & (n < 10**9), INT64)


def _log(x: Term) -> Term:
    return x.apply("log")


def _exp(x: Term) -> Term:
    return x.apply("exp")


def _sqrt(x: Any) -> Any:
    return x.apply("sqrt") if isinstance(x, Term) else np.sqrt(x)  # a rule also runs on the host


def _over(numerator: float, x: Term) -> Term:
    return x.like(numerator) / x


def _least(a: Term, b: Any) -> Term:
    return (a > b).select(b, a)


# ---- By a formula ----


@law(scale=NOT_NEGATIVE)
def exponential(trial: Trial, scale: Term) -> Term:
    return trial.exponential() * scale


@law(scale=NOT_NEGATIVE)
def rayleigh(trial: Trial, scale: Term) -> Term:
    return _sqrt(trial.exponential() * 2) * scale


@law(a=NOT_NEGATIVE)
def weibull(trial: Trial, a: Term) -> Term:
    return (a > 0).select(_exp(_log(trial.exponential()) / a), 0)


@law(a=POSITIVE)
def pareto(trial: Trial, a: Term) -> Term:
    return (trial.exponential() / a).apply("expm1")


@law(a=POSITIVE)
def power(trial: Trial, a: Term) -> Term:
    return _exp(-trial.exponential() / a)


@law(loc=REAL, scale=NOT_NEGATIVE)
def gumbel(trial: Trial, loc: Term, scale: Term) -> Term:
    return loc - scale * _log(trial.exponential())


@law(loc=REAL, scale=NOT_NEGATIVE)
def laplace(trial: Trial, loc: Term, scale: Term) -> Term:
    return loc + scale * trial.exponential().apply("copysign", trial.uniform() - 0.5)


@law(loc=REAL, scale=NOT_NEGATIVE)
def logistic(trial: Trial, loc: Term, scale: Term) -> Term:
    u = trial.uniform()
    return loc + scale * _log(u / (-u + 1))


@law(mean=REAL, sigma=NOT_NEGATIVE)
def lognormal(trial: Trial, mean: Term, sigma: Term) -> Term:
    return _exp(mean + sigma * trial.normal())


@law()
def standard_cauchy(trial: Trial) -> Term:
    turn = trial.uniform() - 0.5
    return turn.apply("sinpi") / turn.apply("cospi")


@law(
    Rule("left <= mode <= right", lambda left, mode, right: (left <= mode) & (mode <= right)),
    Rule("left < right", lambda left, right: left < right),
    left=REAL,
    mode=REAL,
    right=REAL,
)
def triangular(trial: Trial, left: Term, mode: Term, right: Term) -> Term:
    left, mode, right = left * 0.5, mode * 0.5, right * 0.5  # so that the width cannot overflow
    u, width = trial.uniform(), right - left
    rising, falling = (mode - left) / width, (right - mode) / width
    reach = width * _sqrt((u < rising).select(u * rising, (-u + 1) * falling))
    return (u < rising).select(left + reach, right - reach) * 2


@law(mean=POSITIVE, scale=POSITIVE)
def wald(trial: Trial, mean: Term, scale: Term) -> Term:
    """Michael, Schucany and Haas (1976): one of the two roots of a quadratic, mean / w or mean * w."""
    z = trial.normal()
    y = z * z * (mean / scale * 0.5)
    w = y + 1 + _sqrt(y) * _sqrt(y + 2)
    return (trial.uniform() * (w + 1) <= w).select(mean / w, mean * w)


@law(mu=REAL, kappa=NOT_NEGATIVE)
def vonmises(trial: Trial, mu: Term, kappa: Term) -> Term:
    """Best and Fisher (1979), in terms of t = tan(angle / 2), where nothing cancels at any kappa."""
    least = _over(0.25, kappa.apply("hypot", 0.5) + kappa) + 0.5
    t = standard_cauchy.formula(trial) * _sqrt(least / (least + kappa * 2))
    c = least + kappa * 2 * (t * t / (t * t + 1))
    trial.require(~(trial.uniform() > c * _exp(-c + 1)))  # an infinite kappa makes c NaN, and passes
    angle = mu + t.apply("atan") * 2
    angle -= (angle / math.tau).apply("rint") * math.tau
    return _least(abs(angle), math.pi).apply("copysign", angle)


# ---- From gamma values ----

# Logarithms of gamma values are held times this, which keeps them finite at the smallest shapes.
LOG_SCALE = 2.0**-64


def _gamma(trial: Trial, shape: Term) -> tuple[Term, Term]:
    """Marsaglia and Tsang (2000). The gamma value is `base * exp(shrink / LOG_SCALE)`, which may underflow.

    A shape under 1 takes the value for shape + 1, and shrinks it by a power of a uniform one.
    """
    is_small = shape < 1
    d = is_small.select(shape + 1, shape) - 1 / 3
    z = trial.normal()
    w = z * _over(1 / 3, _sqrt(d))
    # With v = (1 + w)**3 this is z**2 / 2 + d * (1 - v + log v), in a form that suits a large d.
    bound = z * z * 0.5 + d * ((w.apply("log1p") - w) * 3 - w * w * (w + 3))
    trial.require((w > -1) & ~(_log(trial.uniform()) >= bound))  # an infinite shape makes it NaN, and passes
    shrink = is_small.select(_log(trial.uniform()) / (abs(shape) / LOG_SCALE), 0)
    return d * ((w + 1) * (w + 1) * (w + 1)), shrink


def _standard_gamma(trial: Trial, shape: Term) -> Term:
    base, shrink = _gamma(trial, shape)
    return base * _exp(shrink * (1 / LOG_SCALE))


def _gamma_ratio(trial: Trial, above: Term, below: Term) -> Term:
    """One gamma value over another. A trial stands only if both do, which most do."""
    (top, top_shrink), (bottom, bottom_shrink) = _gamma(trial, above), _gamma(trial, below)
    return top / bottom * _exp((top_shrink - bottom_shrink) * (1 / LOG_SCALE))


@law(shape=NOT_NEGATIVE, scale=NOT_NEGATIVE)
def gamma(trial: Trial, shape: Term, scale: Term) -> Term:
    return _standard_gamma(trial, shape) * scale


@law(alpha=NOT_NEGATIVE)
def dirichlet(trial: Trial, alpha: Term) -> Term:
    """One component before all are divided by their sum, as its logarithm times LOG_SCALE."""
    base, shrink = _gamma(trial, alpha)
    return _log(base) * LOG_SCALE + shrink


@law(df=POSITIVE)
def chisquare(trial: Trial, df: Term) -> Term:
    return _standard_gamma(trial, df * 0.5) * 2


@law(a=POSITIVE, b=POSITIVE)
def beta(trial: Trial, a: Term, b: Term) -> Term:
    return _over(1, _gamma_ratio(trial, b, a) + 1)


@law(dfnum=POSITIVE, dfden=POSITIVE)
def f(trial: Trial, dfnum: Term, dfden: Term) -> Term:
    return _gamma_ratio(trial, dfnum * 0.5, dfden * 0.5) * (dfden / dfnum)


@law(df=POSITIVE)
def standard_t(trial: Trial, df: Term) -> Term:
    base, shrink = _gamma(trial, df * 0.5)
    return trial.normal() * _sqrt(df * 0.5 / base) * _exp(shrink * (-0.5 / LOG_SCALE))


# ---- Counts ----


def _whole(x: Term) -> Term:
    """The floor of a value that is not negative, or the largest int64 if that is less."""
    return (x < 2.0**63).select(x.to(INT64), 2**63 - 1)


@law(p=SOME_CHANCE, dtype=INT64)
def geometric(trial: Trial, p: Term) -> Term:
    return _whole((-trial.exponential() / (-p).apply("log1p")).apply("floor") + 1)


@law(p=Rule("0 <= {} < 1", lambda p: (p >= 0) & (p < 1)), dtype=INT64)
def logseries(trial: Trial, p: Term) -> Term:
    """Kemp (1981): a geometric value whose chance of success is (1 - p) ** u."""
    return geometric.formula(trial, _exp(trial.uniform() * (-p).apply("log1p")))


@law(a=Rule("{} > 1", lambda a: a > 1), dtype=INT64)
def zipf(trial: Trial, a: Term) -> Term:
    """Devroye (1986): rejection from the floor of a Pareto value, here cut off where int64 ends."""
    slope = a - 1
    within = (slope * (-63 * math.log(2))).apply("expm1")
    x = _exp(-(trial.uniform() * within).apply("log1p") / slope).apply("floor")
    here, at_one = (-(-slope * it).apply("expm1") for it in (_over(1, x).apply("log1p"), math.log(2)))
    trial.require((x < 2.0**63) & (trial.uniform() * x * here <= at_one))
    return _whole(x)


def _stirling_error(x: Term) -> Term:
    """log Γ(x) less Stirling's approximation, for a whole x from 1 up."""
    inverse = _over(1, x)
    error = (inverse * inverse).polynomial((1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)) * inverse
    for n, exact in enumerate(_SMALL_STIRLING_ERRORS, 1):
        error = x.equals(n).select(exact, error)
    return error


# Where the series is too rough. They are written out, as the host's lgamma differs between systems.
_SMALL_STIRLING_ERRORS = (
    *(0.08106146679532726, 0.0413406959554093, 0.02767792568499834, 0.020790672103765093),
    *(0.016644691189821193, 0.013876128823070748, 0.01189670994589177, 0.010411265261972096),
)


def _count(
    trial: Trial, mode: Term, mean: Term, variance: Term, odds: Term, factorials: Sequence[tuple[Term, int]]
) -> Term:
    """Stadlober's ratio of uniforms (1990), for Poisson, binomial and hypergeometric counts.

    P(mode + j) is proportional to odds ** j over the product of (n + sign * j)! for each (n, sign) of
    `factorials`. Only ratios of factorials are formed, so counts near 2**63 keep their accuracy.
    """
    width = _sqrt((variance + 0.5) * (8 / math.e)) + (3 - 2 * math.sqrt(3 / math.e))
    u = trial.uniform()
    j = (mean - mode + 0.5 + width * (trial.uniform() - 0.5) / u).apply("floor")
    log_ratio = u.like(0)  # of P(mode + j) to P(mode)
    for n, sign in factorials:
        x, step = n + 1, j * sign
        trial.require(x + step >= 1)
        # log Γ(x + step) - log Γ(x), but for step * log(x), which goes into the odds.
        log_ratio -= (x + step - 0.5) * (step * _over(1, x)).apply("log1p") - step
        log_ratio -= _stirling_error(x + step) - _stirling_error(x)
        odds = odds / x if sign > 0 else odds * x
    trial.require(_log(u) * 2 <= log_ratio + j * _log(odds))
    return mode.to(INT64) + j.to(INT64)


@law(lam=Rule("0 <= {} <= 9.2e18", lambda lam: (lam >= 0) & (lam <= MAX_MEAN)), dtype=INT64)
def poisson(trial: Trial, lam: Term) -> Term:
    k, mode = trial.count, lam.apply("floor")
    trial.search = Search(lam < MAX_SEARCHED_MEAN, _exp(-lam), lam / (k + 1).to(FLOAT64), k)
    trial.require(lam <= MAX_MEAN)  # as a mixture's mean is itself drawn
    return _count(trial, mode, lam, lam, lam, [(mode, 1)])


@law(n=COUNT, first_weight=NOT_NEGATIVE, second_weight=NOT_NEGATIVE, dtype=INT64)
def split(trial: Trial, n: Term, first_weight: Term, second_weight: Term) -> Term:
    """How many of n trials go to the first of two sides. The rarer side is the one that is counted."""
    is_flipped, rare = first_weight > second_weight, _least(first_weight, second_weight)
    p, k, size = (rare > 0).select(rare / (first_weight + second_weight), 0), trial.count, n.to(FLOAT64)
    mean, odds, mode = size * p, p / (-p + 1), ((size + 1) * p).apply("floor")
    trial.search = Search(
        mean < MAX_SEARCHED_MEAN,
        _exp(size * (-p).apply("log1p")),
        (n - k).to(FLOAT64) * odds / (k + 1).to(FLOAT64),
        is_flipped.select(n - k, k),
    )
    drawn = _count(trial, mode, mean, mean * (-p + 1), odds, [(mode, 1), (size - mode, -1)])
    return is_flipped.select(n - drawn, drawn)


@law(n=COUNT, p=CHANCE, dtype=INT64)
def binomial(trial: Trial, n: Term, p: Term) -> Term:
    return split.formula(trial, n, p, -p + 1)


@law(
    Rule("nsample <= ngood + nbad", lambda ngood, nbad, nsample: nsample <= ngood + nbad),
    ngood=URN,
    nbad=URN,
    nsample=COUNT,
    dtype=INT64,
)
def hypergeometric(trial: Trial, ngood: Term, nbad: Term, nsample: Term) -> Term:
    above, below = ((nsample + 1) * (ngood + 1)).to(UINT64), (ngood + nbad + 2).to(UINT64)
    mode = above.apply("quotient", below.equals(0).select(1, below)).to(FLOAT64)
    good, bad, sample = (it.to(FLOAT64) for it in (ngood, nbad, nsample))
    total = good + bad
    mean = (total > 0).select(sample * good / total, 0)
    variance = (total > 1).select(mean * bad * (total - sample) / (total * (total - 1)), 0)
    factorials = [(mode, 1), (good - mode, -1), (sample - mode, -1), (bad - sample + mode, 1)]
    return _count(trial, mode, mean, variance, mean.like(1), factorials)


@law(
    Rule("a range that is not empty", lambda low, high, gap: (low < high) | (low <= high) & (gap < 1)),
    Rule("low to fit the dtype", lambda low, least: low >= least),
    Rule("high to fit the dtype", lambda high, gap, most: high - gap <= most),
    low=INTEGER,
    high=INTEGER,
    gap=INTEGER,
    least=INTEGER,
    most=INTEGER,
    dtype=INT64,
)
def integers(trial: Trial, low: Term, high: Term, gap: Term, least: Term, most: Term) -> Term:
    """From `low` to `high - gap`, inclusive. The dtype holds the integers from `least` to `most`."""
    span, wide = (high - gap - low).to(UINT64), (trial.word(), trial.word())
    words = [it.to(UINT32) for word in wide for it in (word, word.apply("shift_right", 32))]
    scalars = [low.to(UINT64), (span & 0xFFFFFFFF) + 1, span.apply("shift_right", 32)]
    return wide_integers(words, scalars, INT64)[0]


# ---- Mixtures, in two launches ----


@law(n=POSITIVE, p=SOME_CHANCE)
def _gamma_mean(trial: Trial, n: Term, p: Term) -> Term:
    return _standard_gamma(trial, n) * ((-p + 1) / p)


@law(
    Rule("a smaller n or a larger p", lambda n, p: (-p + 1) / p * (n + _sqrt(n) * 10) <= MAX_MEAN),
    n=POSITIVE,
    p=SOME_CHANCE,
    dtype=INT64,
    first=_gamma_mean,
)
def negative_binomial(trial: Trial, n: Term, p: Term, lam: Term) -> Term:
    return poisson.formula(trial, lam)


NONCENTRALITY = Rule("0 <= {} <= 1.8e19", lambda nonc: (nonc >= 0) & (nonc <= 2 * MAX_MEAN))


@law(nonc=NONCENTRALITY, dtype=INT64)
def _extra_pairs(trial: Trial, nonc: Term) -> Term:
    """A noncentral chi-square value is a central one with this many more pairs of degrees of freedom."""
    return poisson.formula(trial, nonc * 0.5)


@law(nonc=NONCENTRALITY, df=POSITIVE, first=_extra_pairs)
def noncentral_chisquare(trial: Trial, nonc: Term, df: Term, pairs: Term) -> Term:
    return _standard_gamma(trial, df * 0.5 + pairs.to(FLOAT64)) * 2


@law(nonc=NONCENTRALITY, dfnum=POSITIVE, dfden=POSITIVE, first=_extra_pairs)
def noncentral_f(trial: Trial, nonc: Term, dfnum: Term, dfden: Term, pairs: Term) -> Term:
    return _gamma_ratio(trial, dfnum * 0.5 + pairs.to(FLOAT64), dfden * 0.5) * (dfden / dfnum)

"""The special functions that need a loop, all in float64. Only a formula that calls one imports this.

Every loop is bounded, and one that has not converged by its bound gives NaN.
"""

import math

from numba import cuda
from numba.cuda.libdevice import exp, expm1, fabs, fma, fmax, fmin, lgamma, log, log1p, normcdfinv

from rawkern.numba_src.lib.base import device
from rawkern.numba_src.lib.llvm.libdevice import of_float64

# The compiler may keep one copy for a whole kernel, however far that is unrolled.
called = cuda.jit(device=True)

NOT_A_NUMBER = math.nan
TINY, LARGEST = 1e-300, 1.7976931348623157e308
LOG_ROOT_TWO_PI = 0.9189385332046728
STIRLING_START = 10.0  # from here on, seven terms of Stirling's series are enough
MAX_FRACTION_STEPS, MAX_NEWTON_STEPS = 20000, 60

bessel_i0, bessel_i1 = of_float64("cyl_bessel_i0"), of_float64("cyl_bessel_i1")

# ---- The gamma and beta functions ----


@device
def stirling_slope(u: float, v: float) -> float:
    """(S(u) - S(v)) / (u - v), without the subtraction.

    S is Stirling's series u/12 - u^3/360 + ..., in u = 1/x.
    """
    value = slope = 0.0  # of S(v) / v, by Horner's rule in the squares
    for term in (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        slope = slope * (u * u) + value
        value = value * (v * v) + term
    return value + u * (u + v) * slope


@called
def stirling_error(x: float) -> float:
    """What Stirling's formula lacks of log Gamma(x)."""
    if x >= STIRLING_START:
        return stirling_slope(0.0, 1 / x) / x
    return lgamma(x) - (x - 0.5) * log(x) + x - LOG_ROOT_TWO_PI


@called
def log_gamma_step(x: float, h: float) -> float:
    """log(Gamma(x + h) / Gamma(x) / (x + h)^h), which keeps its digits for a tiny h and for a huge x."""
    end, total = x + h, 0.0
    while x < STIRLING_START:
        total -= log1p(h / x) if h < 1e300 * x else log(h) - log(x)
        x += 1
    u, v, growth = 1 / (x + h), 1 / x, h / x
    leading = -0.5 * growth * (1 + h) if growth < 1e-17 else (x - 0.5) * log1p(growth) - h
    return total + leading + h * (log(x + h) - log(end)) - h * u * v * stirling_slope(u, v)


@called
def log_beta(a: float, b: float) -> float:
    """log B(a, b), for positive a and b."""
    if not (a > 0 and b > 0):
        return NOT_A_NUMBER
    if a + b < STIRLING_START:
        return lgamma(a) + lgamma(b) - lgamma(a + b)
    least = fmin(a, b)
    return lgamma(least) - least * log(a + b) - log_gamma_step(fmax(a, b), least)


@device
def choose(n: float, k: float) -> float:
    """n choose k for a small whole k. Each partial result is a binomial too, so whole numbers stay exact."""
    product, i = 1.0, 0.0
    while i < k:
        product = product * (n - i) / (i + 1)
        i += 1
    return product


# ---- The incomplete beta function ----
# A point is given three ways: as x, as y = 1 - x, and as log(x / y) for where one of those underflows.


@device
def shortfall(a: float, b: float, x: float, y: float) -> float:
    """a - (a + b) x, which says how far x is below the mean.

    It comes from the smaller of x and y, which has more of the digits, and makes up for the rounding of
    a + b.
    """
    total = a + b
    lost = fmin(a, b) - (total - fmax(a, b))
    return fma(-total, x, a) - lost * x if x < y else fma(total, y, -b) + lost * y


@called
def log_share(x: float, log_odds: float, total: float, a: float) -> float:
    """log(x * total / a), even if that ratio is out of range."""
    ratio = x * (total / a)
    if x > TINY and TINY < ratio <= LARGEST:
        return log(ratio)
    return (log(x) if x > TINY else log_odds) + log(total) - log(a)


@device
def deviance(a: float, excess: float, logarithm: float) -> float:
    """excess - a log(1 + excess / a), given that logarithm. Where the two would cancel, atanh's series."""
    v = 0.5 * excess / (a + 0.5 * excess)
    if not fabs(v) < 1 / 3:
        return excess - a * logarithm
    series = 0.0
    for odd in range(35, 1, -2):
        series = (series + 1 / odd) * (v * v)
    return v * (excess - 2 * series * a)


@called
def log_beta_weight(a: float, b: float, x: float, y: float, log_odds: float) -> float:
    """log(x^a y^b / B(a, b)) in Loader's saddle-point form, where no large terms cancel."""
    total, gap = a + b, shortfall(a, b, x, y)
    peak = 0.5 * log(fmin(a, b) * (fmax(a, b) / total)) - LOG_ROOT_TWO_PI
    peak += stirling_error(total) - stirling_error(a) - stirling_error(b)
    peak -= deviance(a, -gap, log_share(x, log_odds, total, a))
    return peak - deviance(b, gap, log_share(y, -log_odds, total, b))


@device
def beta_fraction(a: float, b: float, x: float, y: float, gap: float) -> float:
    """x^a y^b / B(a, b) / I_x(a, b), by DiDonato and Morris's continued fraction, summed by Steed's method.

    It takes the most steps at the mean: some multiple of the cube root of min(a, b).
    """
    value, change, ratio, m = a / (a + 1) * (gap + 1), 0.0, 0.0, 1.0
    while m <= MAX_FRACTION_STEPS:
        inverse, shared = 1 / (a + (2 * m - 1)), (b - m) * x * m
        above = (a + (m - 1)) * inverse * ((a + b + (m - 1)) * x * inverse) * shared
        below = m + shared * inverse + (a + m) / (a + (2 * m + 1)) * (gap + 1 + m * (1 + y))
        following = 1 / (below + above * ratio)
        change = above * following if m == 1 else -change * (above * ratio * following)
        ratio = following
        value += change
        if not fabs(change) > 1e-17 * value:
            return value
        m += 1
    return NOT_A_NUMBER


@device
def beta_complement(a: float, b: float, x: float, log_odds: float) -> float:
    """1 - I_x(a, b) for a small a, where I is too close to 1 to subtract.

    It integrates the series of y^(b - 1).
    """
    log_first = a * (log_share(x, log_odds, a + b, 1.0) - log1p(a))
    log_first = log_first + log_gamma_step(b, a) - log_gamma_step(1.0, a)
    term, series, n = 1.0, 0.0, 1.0
    while n <= 80 and fabs(term) > 1e-18:  # x is below 0.55, and b x below 0.6
        term *= (n - b) * x / n
        series += term / (a + n)
        n += 1
    return -expm1(log_first) - exp(log_first) * a * series


@called
def log_incomplete_beta(a: float, b: float, x: float, y: float, log_odds: float) -> float:
    """log I_x(a, b), for positive a and b. The upper tail is I_y(b, a)."""
    if not (a > 0 and b > 0 and a + b <= LARGEST and x >= 0 and y >= 0):
        return NOT_A_NUMBER
    gap = shortfall(a, b, x, y)
    is_past_mean = gap < 0.5 * (x - y)  # then the fraction converges for the other tail
    if is_past_mean and b < 0.1:
        return log(beta_complement(b, a, y, -log_odds))
    fraction = beta_fraction(b, a, y, x, -gap) if is_past_mean else beta_fraction(a, b, x, y, gap)
    tail = log_beta_weight(a, b, x, y, log_odds) - log(fraction)
    return log1p(-exp(tail)) if is_past_mean else 0.0 if tail > 0 else tail


@called
def student_quantile(df: float, tail: float) -> float:
    """The t > 0 beyond which Student's distribution has the probability `tail`, which is below a half.

    log |T| has a log-concave density, so Newton's method on log P against log t converges from any start.
    """
    if not (df > 0 and 0 < tail < 0.5):
        return NOT_A_NUMBER
    is_central = tail > 0.25  # then P(|T| < t) has more digits than P(|T| > t)
    target, a = log(1 - 2 * tail if is_central else 2 * tail), 0.5 * df
    t = -normcdfinv(tail)
    for _ in range(MAX_NEWTON_STEPS):
        odds, log_odds = df / t / t, log(df) - 2 * log(t)
        x, y = 1 / (1 + 1 / odds), 1 / (1 + odds)
        if is_central:
            found = log_incomplete_beta(0.5, a, y, x, -log_odds)
        else:
            found = log_incomplete_beta(a, 0.5, x, y, log_odds)
        slope = (2 if is_central else -2) * exp(log_beta_weight(a, 0.5, x, y, log_odds) - found)
        step = (target - found) / slope
        following = t * exp(step)
        if not fabs(step) > 1e-9 or (t == LARGEST and step > 0):
            return following
        t = fmin(following, LARGEST)
    return NOT_A_NUMBER

// The special functions that need a loop, all in float64. Only a kernel whose formula calls one includes this.
// Every loop is bounded, and one that has not converged by its bound gives NaN.
#pragma once
#include "lib/base.cuh"

// One copy serves a whole kernel, however far that is unrolled.
#define CALLED __device__ __noinline__
#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000)

namespace special {

constexpr double TINY = 1e-300, LARGEST = 1.7976931348623157e308;
constexpr double LOG_ROOT_TWO_PI = 0.9189385332046728;
constexpr double STIRLING_START = 10;  // from here on, seven terms of Stirling's series are enough
constexpr int MAX_FRACTION_STEPS = 20000, MAX_NEWTON_STEPS = 60;

DEVICE double bessel_i0(double x) { return cyl_bessel_i0(x); }
DEVICE double bessel_i1(double x) { return cyl_bessel_i1(x); }

// ---- The gamma and beta functions ----

// (S(u) - S(v)) / (u - v), without the subtraction. S is Stirling's series u/12 - u^3/360 + ..., in u = 1/x.
DEVICE double stirling_slope(double u, double v) {
    const double terms[] = {1. / 156, -691. / 360360, 1. / 1188, -1. / 1680, 1. / 1260, -1. / 360, 1. / 12};
    double value = 0, slope = 0;  // of S(v) / v, by Horner's rule in the squares
#pragma unroll
    for (const double term : terms) {
        slope = slope * (u * u) + value;
        value = value * (v * v) + term;
    }
    return value + u * (u + v) * slope;
}

// What Stirling's formula lacks of log Gamma(x).
CALLED double stirling_error(double x) {
    if (x >= STIRLING_START) return stirling_slope(0, 1 / x) / x;
    return lgamma(x) - (x - 0.5) * log(x) + x - LOG_ROOT_TWO_PI;
}

// log(Gamma(x + h) / Gamma(x) / (x + h)^h), which keeps its digits for a tiny h and for a huge x.
CALLED double log_gamma_step(double x, double h) {
    const double end = x + h;
    double sum = 0;
    for (; x < STIRLING_START; x += 1) sum -= h < 1e300 * x ? log1p(h / x) : log(h) - log(x);
    const double u = 1 / (x + h), v = 1 / x, growth = h / x;
    const double leading = growth < 1e-17 ? -0.5 * growth * (1 + h) : (x - 0.5) * log1p(growth) - h;
    return sum + leading + h * (log(x + h) - log(end)) - h * u * v * stirling_slope(u, v);
}

// log B(a, b), for positive a and b.
CALLED double log_beta(double a, double b) {
    if (!(a > 0 && b > 0)) return NOT_A_NUMBER;
    if (a + b < STIRLING_START) return lgamma(a) + lgamma(b) - lgamma(a + b);
    const double least = fmin(a, b);
    return lgamma(least) - least * log(a + b) - log_gamma_step(fmax(a, b), least);
}

// n choose k for a small whole k. Each partial result is a binomial too, so whole numbers stay exact.
DEVICE double choose(double n, double k) {
    double product = 1;
    for (double i = 0; i < k; i += 1) product = product * (n - i) / (i + 1);
    return product;
}

// ---- The incomplete beta function ----
// A point is given three ways: as x, as y = 1 - x, and as log(x / y) for where one of those underflows.

// a - (a + b) x, which says how far x is below the mean. It comes from the smaller of x and y, which has
// more of the digits, and makes up for the rounding of a + b.
DEVICE double shortfall(double a, double b, double x, double y) {
    const double sum = a + b, lost = fmin(a, b) - (sum - fmax(a, b));
    return x < y ? fma(-sum, x, a) - lost * x : fma(sum, y, -b) + lost * y;
}

// log(x * sum / a), even if that ratio is out of range.
CALLED double log_share(double x, double log_odds, double sum, double a) {
    const double ratio = x * (sum / a);
    if (x > TINY && ratio > TINY && ratio <= LARGEST) return log(ratio);
    return (x > TINY ? log(x) : log_odds) + log(sum) - log(a);
}

// excess - a log(1 + excess / a), given that logarithm. Where the two would cancel, it is atanh's series.
DEVICE double deviance(double a, double excess, double logarithm) {
    const double v = 0.5 * excess / (a + 0.5 * excess);
    if (!(fabs(v) < 1. / 3)) return excess - a * logarithm;
    double series = 0;
#pragma unroll
    for (int odd = 35; odd > 1; odd -= 2) series = (series + 1. / odd) * (v * v);
    return v * (excess - 2 * series * a);
}

// log(x^a y^b / B(a, b)) in Loader's saddle-point form, where no large terms cancel.
CALLED double log_beta_weight(double a, double b, double x, double y, double log_odds) {
    const double sum = a + b, gap = shortfall(a, b, x, y);
    const double peak = 0.5 * log(fmin(a, b) * (fmax(a, b) / sum)) - LOG_ROOT_TWO_PI
        + (stirling_error(sum) - stirling_error(a) - stirling_error(b));
    return peak - deviance(a, -gap, log_share(x, log_odds, sum, a))
        - deviance(b, gap, log_share(y, -log_odds, sum, b));
}

// x^a y^b / B(a, b) / I_x(a, b), by DiDonato and Morris's continued fraction, summed by Steed's method.
// It takes the most steps at the mean: some multiple of the cube root of min(a, b).
DEVICE double beta_fraction(double a, double b, double x, double y, double gap) {
    double value = a / (a + 1) * (gap + 1), change = 0, ratio = 0;
    for (double m = 1; m <= MAX_FRACTION_STEPS; m += 1) {
        const double inverse = 1 / (a + (2 * m - 1)), shared = (b - m) * x * m;
        const double above = (a + (m - 1)) * inverse * ((a + b + (m - 1)) * x * inverse) * shared;
        const double below = m + shared * inverse + (a + m) / (a + (2 * m + 1)) * (gap + 1 + m * (1 + y));
        const double next = 1 / (below + above * ratio);
        change = m == 1 ? above * next : -change * (above * ratio * next);
        ratio = next;
        value += change;
        if (!(fabs(change) > 1e-17 * value)) return value;
    }
    return NOT_A_NUMBER;
}

// 1 - I_x(a, b) for a small a, where I is too close to 1 to subtract. It integrates the series of y^(b - 1).
DEVICE double beta_complement(double a, double b, double x, double log_odds) {
    const double log_first = a * (log_share(x, log_odds, a + b, 1) - log1p(a))
        + log_gamma_step(b, a) - log_gamma_step(1, a);
    double term = 1, series = 0;
    for (double n = 1; n <= 80 && fabs(term) > 1e-18; n += 1) {  // x is below 0.55, and b x below 0.6
        term *= (n - b) * x / n;
        series += term / (a + n);
    }
    return -expm1(log_first) - exp(log_first) * a * series;
}

// log I_x(a, b), for positive a and b. The upper tail is I_y(b, a).
CALLED double log_incomplete_beta(double a, double b, double x, double y, double log_odds) {
    if (!(a > 0 && b > 0 && a + b <= LARGEST && x >= 0 && y >= 0)) return NOT_A_NUMBER;
    const double gap = shortfall(a, b, x, y);
    const bool is_past_mean = gap < 0.5 * (x - y);  // then the fraction converges for the other tail
    if (is_past_mean && b < 0.1) return log(beta_complement(b, a, y, -log_odds));
    const double fraction = is_past_mean ? beta_fraction(b, a, y, x, -gap) : beta_fraction(a, b, x, y, gap);
    const double tail = log_beta_weight(a, b, x, y, log_odds) - log(fraction);
    return is_past_mean ? log1p(-exp(tail)) : tail > 0 ? 0 : tail;
}

// The t > 0 beyond which Student's distribution has the probability `tail`, which is below a half.
// log |T| has a log-concave density, so Newton's method on log P against log t converges from any start.
CALLED double student_quantile(double df, double tail) {
    if (!(df > 0 && tail > 0 && tail < 0.5)) return NOT_A_NUMBER;
    const bool is_central = tail > 0.25;  // then P(|T| < t) has more digits than P(|T| > t)
    const double target = log(is_central ? 1 - 2 * tail : 2 * tail), a = 0.5 * df;
    double t = -normcdfinv(tail);
    for (int count = 0; count < MAX_NEWTON_STEPS; count++) {
        const double odds = df / t / t, log_odds = log(df) - 2 * log(t);
        const double x = 1 / (1 + 1 / odds), y = 1 / (1 + odds);
        const double found = is_central ? log_incomplete_beta(0.5, a, y, x, -log_odds)
                                        : log_incomplete_beta(a, 0.5, x, y, log_odds);
        const double slope = (is_central ? 2 : -2) * exp(log_beta_weight(a, 0.5, x, y, log_odds) - found);
        const double step = (target - found) / slope, next = t * exp(step);
        if (!(fabs(step) > 1e-9) || (t == LARGEST && step > 0)) return next;
        t = fmin(next, LARGEST);
    }
    return NOT_A_NUMBER;
}

}  // namespace special

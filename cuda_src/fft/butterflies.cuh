// Small discrete Fourier transforms in one thread's registers, and the twiddle factors that go before them.
//
// Needs the constant Real.
#pragma once
#include "lib/base.cuh"

struct alignas(2 * sizeof(Real)) Complex { Real real, imag; };

DEVICE Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imag + b.imag}; }
DEVICE Complex operator-(Complex a, Complex b) { return {a.real - b.real, a.imag - b.imag}; }
DEVICE Complex operator*(Complex a, Complex b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

// sin(2 pi k / n) at compile time: a Taylor series, for the angle's distance from the nearest axis.
constexpr double sine_of_turn(int k, int n) {
    const int quarters = (8 * k + n) / (2 * n);
    const double x = 1.5707963267948966 * (4 * k - quarters * n) / n;
    double sum = 1;
    for (int power = 20 + (quarters % 2 == 0); power > 1; power -= 2) sum = 1 - sum * x * x / (power * (power - 1));
    return (quarters % 4 < 2 ? 1 : -1) * (quarters % 2 ? sum : x * sum);
}

template <int RADIX> struct Roots {
    Real cosines[RADIX] = {}, sines[RADIX] = {};
    constexpr Roots() {
        for (int k = 0; k < RADIX; k++) {
            cosines[k] = sine_of_turn(4 * k + RADIX, 4 * RADIX);
            sines[k] = sine_of_turn(k, RADIX);
        }
    }
};

// A in radix = A * B: the whole power of the least prime if there are other primes, or else 4 or that prime.
constexpr int first_factor(int radix) {
    int prime = 2, power = 1;
    while (radix % prime) prime++;
    while (radix % (power * prime) == 0) power *= prime;
    return power < radix ? power : radix % 8 == 0 ? 4 : prime;
}

// v[k] = the sum of v[r] exp(-2 pi i r k / RADIX), in place.
template <int RADIX> DEVICE void butterfly(Complex* v) {
    constexpr int A = RADIX > 1 ? first_factor(RADIX) : 1, B = RADIX / A;
    constexpr Roots<RADIX> roots;
    if constexpr (RADIX == 2) {
        const Complex first = v[0];
        v[0] = first + v[1];
        v[1] = first - v[1];
    } else if constexpr (B == 1) {
        // An odd prime. Terms r and RADIX - r share a cosine and a sine, and so do results k and RADIX - k.
        constexpr int HALF = RADIX / 2;
        Complex sums[HALF + 1], differences[HALF + 1];
        const Complex first = v[0];
#pragma unroll
        for (int r = 1; r <= HALF; r++) {
            sums[r] = v[r] + v[RADIX - r];
            differences[r] = v[r] - v[RADIX - r];
            v[0] = v[0] + sums[r];
        }
#pragma unroll
        for (int k = 1; k <= HALF; k++) {
            Complex even = first, odd = {-0.0f, -0.0f};
#pragma unroll
            for (int r = 1; r <= HALF; r++) {
                const Real cosine = roots.cosines[r * k % RADIX], sine = roots.sines[r * k % RADIX];
                even = even + Complex{cosine * sums[r].real, cosine * sums[r].imag};
                odd = odd + Complex{sine * differences[r].imag, -sine * differences[r].real};
            }
            v[k] = even + odd;
            v[RADIX - k] = even - odd;
        }
    } else {
        // Cooley-Tukey. Where A and B are coprime, Good and Thomas's order of the terms needs no twiddles.
        constexpr bool COPRIME = B % A != 0 && A % B != 0;
        Complex rows[RADIX];
#pragma unroll
        for (int b = 0; b < B; b++) {
            Complex column[A];
#pragma unroll
            for (int a = 0; a < A; a++) column[a] = v[(a * B + b * (COPRIME ? A : 1)) % RADIX];
            butterfly<A>(column);
#pragma unroll
            for (int a = 0; a < A; a++) {
                const Complex z = column[a];
                if (COPRIME || a * b == 0) rows[a * B + b] = z;
                else if (4 * a * b == RADIX) rows[a * B + b] = {z.imag, -z.real};
                else rows[a * B + b] = z * Complex{roots.cosines[a * b], -roots.sines[a * b]};
            }
        }
#pragma unroll
        for (int a = 0; a < A; a++) butterfly<B>(rows + a * B);
#pragma unroll
        for (int k = 0; k < RADIX; k++) v[k] = rows[k % A * B + (COPRIME ? k % B : k / A)];
    }
}

// exp(i pi x).
DEVICE Complex half_turns(Real x) {
    Complex w;
    if constexpr (is_same<Real, float32>) sincospif(x, (float*)&w.imag, (float*)&w.real);
    else sincospi(x, (double*)&w.imag, (double*)&w.real);
    return w;
}

// v[r] *= exp(i pi x r). Rounding errors add up in a chain of products, so each fourth power starts afresh.
template <int RADIX> DEVICE void twiddle(Complex* v, Real x) {
    Complex low[4], high[(RADIX + 3) / 4 + 1];
    low[1] = half_turns(x);
    low[2] = low[1] * low[1];
    low[3] = low[2] * low[1];
#pragma unroll
    for (int h = 1; 4 * h < RADIX; h++) {
        if (h == 1 || h % 4 == 0) high[h] = half_turns(4 * h * x);
        else high[h] = h < 4 ? high[h - 1] * high[1] : high[h - h % 4] * high[h % 4];
    }
#pragma unroll
    for (int r = 1; r < RADIX; r++) v[r] = v[r] * (r < 4 ? low[r] : r % 4 ? high[r / 4] * low[r % 4] : high[r / 4]);
}

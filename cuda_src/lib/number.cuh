// Number: an element of a real or a complex matrix, so that one kernel serves both.
//
// A kernel gets pointers to Real, and a complex number is two neighbouring ones. Strides count Numbers.
//
// Constants: Real, COMPLEX.
#pragma once
#include "lib/block_reduce.cuh"

struct Complex {
    Real real, imag;
    Complex() = default;
    DEVICE Complex(Real real, Real imag = 0) : real(real), imag(imag) {}
};

using Number = choose<COMPLEX, Complex, Real>;
constexpr Real EPSILON = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
// A sum of squares below this may have lost bits to underflow.
constexpr Real TINY = sizeof(Real) == 4 ? 0x1p-100 : 0x1p-960;

DEVICE Number* numbers(Real* pointer) { return reinterpret_cast<Number*>(pointer); }
DEVICE const Number* numbers(const Real* pointer) { return reinterpret_cast<const Number*>(pointer); }

DEVICE Complex operator-(Complex a) { return {-a.real, -a.imag}; }
DEVICE Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imag + b.imag}; }
DEVICE Complex operator-(Complex a, Complex b) { return {a.real - b.real, a.imag - b.imag}; }
DEVICE Complex operator*(Complex a, Complex b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}
DEVICE void operator+=(Complex& a, Complex b) { a = a + b; }
DEVICE void operator-=(Complex& a, Complex b) { a = a - b; }
DEVICE Complex shuffle_xor(Complex a, int distance) {
    return {shuffle_xor(a.real, distance), shuffle_xor(a.imag, distance)};
}

DEVICE Real real_part(Real a) { return a; }
DEVICE Real real_part(Complex a) { return a.real; }
DEVICE Real imag_part(Real a) { return 0; }
DEVICE Real imag_part(Complex a) { return a.imag; }
DEVICE Real conj(Real a) { return a; }
DEVICE Complex conj(Complex a) { return {a.real, -a.imag}; }
DEVICE Real scaled(Real a, Real factor) { return a * factor; }
DEVICE Complex scaled(Complex a, Real factor) { return {a.real * factor, a.imag * factor}; }

// The square of the absolute value, and the sum of the parts' absolute values, which LAPACK pivots by.
DEVICE Real squared(Real a) { return a * a; }
DEVICE Real squared(Complex a) { return a.real * a.real + a.imag * a.imag; }
DEVICE Real magnitude(Real a) { return fabs(a); }
DEVICE Real magnitude(Complex a) { return fabs(a.real) + fabs(a.imag); }

// Smith's division forms no square, which could overflow. Its sums could too, so the largest numbers are halved.
DEVICE Real divided(Real a, Real b) { return a / b; }
DEVICE Complex divided(Complex a, Complex b) {
    if (isinf(magnitude(a) + magnitude(b))) a = scaled(a, 0.5f), b = scaled(b, 0.5f);
    if (fabs(b.imag) > fabs(b.real)) a = {a.imag, -a.real}, b = {b.imag, -b.real};
    const Real ratio = b.imag / b.real, size = b.real + b.imag * ratio;
    return {(a.real + a.imag * ratio) / size, (a.imag - a.real * ratio) / size};
}

DEVICE Number not_a_number() { return scaled(Number(1), from_bits<Real>(~0ull >> 1)); }
constexpr auto add = [](auto a, auto b) { return a + b; };

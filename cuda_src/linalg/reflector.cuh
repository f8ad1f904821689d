// The Householder reflector 1 - tau * outer(y, conj(y)) whose conjugate transpose takes a column (alpha, x) to a real
// (beta, 0), with LAPACK's signs. y is (1, scale * x). A column whose squares underflow counts as zero, and so needs none.
#pragma once
#include "lib/number.cuh"

struct Reflector { Number beta, tau, scale; };

// `rest` is the square of the length of x.
DEVICE Reflector reflector_for(Number alpha, Real rest) {
    const Real total = squared(alpha) + rest;
    if (total < TINY || (rest == 0 && imag_part(alpha) == 0)) return {Number(real_part(alpha)), Number(0), Number(0)};
    const Number beta = real_part(alpha) < 0 ? sqrt(total) : -sqrt(total);
    return {beta, divided(beta - alpha, beta), divided(Number(1), alpha - beta)};
}

// Multiplies the column x by 1 - tau * outer(y, conj(y)), where y is 1 and then `scale` times the rest of a vector.
DEVICE void reflect(Number* x, int32 pitch, const Number* y, int32 step, int32 rows, Number tau, Number scale) {
    Number sum = 0;
    for (int32 row = 1; row < rows; row++) sum += conj(y[row * step]) * x[row * pitch];
    const Number change = tau * (x[0] + conj(scale) * sum), factor = scale * change;
    x[0] -= change;
    for (int32 row = 1; row < rows; row++) x[row * pitch] -= y[row * step] * factor;
}

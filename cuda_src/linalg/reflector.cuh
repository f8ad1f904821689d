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

// Many divisions by one number, with no branch: a product with the reciprocal, corrected once, is as good as a quotient.
#pragma once
#include "lib/number.cuh"

// Both sides are multiplied by `boost`, a power of two that keeps the reciprocal in range.
struct Divisor { Number value, reciprocal; Real boost; };

DEVICE Divisor divisor_of(Number value) {
    const Real size = magnitude(value), boost = size < TINY ? 1 / TINY : size > 1 / TINY ? TINY : 1;
    return {scaled(value, boost), divided(Number(1), scaled(value, boost)), boost};
}

DEVICE Number over(Number x, Divisor divisor) {
    x = scaled(x, divisor.boost);
    const Number guess = x * divisor.reciprocal;
    return guess + (x - guess * divisor.value) * divisor.reciprocal;
}

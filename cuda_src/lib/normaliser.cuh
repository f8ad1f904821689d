// The softmax normaliser of some logits: their `maximum`, and the `total` of exp(logit - maximum).
//
// `maximum` is never below the lowest finite number, so logits of -inf add 0 to the total and not NaN.
#pragma once
#include "lib/base.cuh"

template <class Real> using Normaliser = Tuple<Real, Real>;

template <class Real> constexpr Real LOWEST = is_same<Real, float32> ? -3.4028234663852886e38 : -1.7976931348623157e308;
constexpr float LOG2_E = 1.4426950408889634f;

// exp(logit - maximum), given that difference. The logit is scaled only after `maximum` is subtracted, which keeps
// large logits exact.
DEVICE float exponential(float below_max) { return exp2f(below_max * LOG2_E); }
DEVICE double exponential(double below_max) { return exp(below_max); }

DEVICE float exp2_flushed(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// Like exponential, but it may flush subnormals: its result joins a total of at least 1.
DEVICE float exponential_term(float below_max) { return exp2_flushed(below_max * LOG2_E); }
DEVICE double exponential_term(double below_max) { return exp(below_max); }

// Merges two normalisers: the step of online softmax. Their order does not change a bit of the result.
template <class Real> DEVICE Normaliser<Real> merge_normalisers(Normaliser<Real> a, Normaliser<Real> b) {
    const bool a_leads = get<0>(a) > get<0>(b);
    const Normaliser<Real> high = a_leads ? a : b, low = a_leads ? b : a;
    return {get<0>(high), get<1>(high) + get<1>(low) * exponential_term(get<0>(low) - get<0>(high))};
}

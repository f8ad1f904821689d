// Online softmax for attention, a tile of columns at a time, and its gradient. See attention/params for the layouts.
//
// Constants: PLAIN, and those of attention/params. PLAIN promises halves, a positive scale, no cap and no additive
// mask, so that scores need no scaling before their maximum is taken.
#pragma once
#include "attention/params.cuh"
#include "lib/normaliser.cuh"
#include "lib/block_reduce.cuh"

// The exponential that makes a weight of a logit. For half types it may flush subnormals.
DEVICE Real weight_of(Real below_max) { return is_half<T> ? exponential_term(below_max) : exponential(below_max); }

// For each of a lane's two rows: the largest score so far, and the lane's own part of the total.
struct OnlineSoftmax { Real maximum[2], total[2]; };

DEVICE OnlineSoftmax start_softmax() { return {{LOWEST<Real>, LOWEST<Real>}, {0, 0}}; }

// Turns the scores at (top, left) into weights. The accumulators must then be multiplied by `rescale`. With
// LOGITS, the caller has already made logits of them, unless they are PLAIN.
template <int N, bool LOGITS = false>
DEVICE void step_softmax(const AttentionParams& params, const RowBounds* bounds, DropoutRng rng, OnlineSoftmax& running,
                         Real* scores, Real* rescale, int top, int left) {
    Real slopes[N / 2], shift[2];
    if constexpr (!PLAIN && !LOGITS) make_logits<N>(params, scores, slopes);
    apply_mask<N, false>(params, bounds, scores, left);
    const Real unit = PLAIN ? params.factors.scale : 1, power = unit * LOG2_E;
#pragma unroll
    for (int h = 0; h < 2; h++) {
        Real largest = running.maximum[h];
#pragma unroll
        for (int j = 0; j < N / 8; j++) largest = fmax(largest, fmax(scores[4 * j + 2 * h], scores[4 * j + 2 * h + 1]));
        largest = fmax(largest, shuffle_xor(largest, 1));
        largest = fmax(largest, shuffle_xor(largest, 2));
        rescale[h] = weight_of((running.maximum[h] - largest) * unit);
        running.maximum[h] = largest;
        shift[h] = largest * power;
    }

    // One multiply-add gives the exponent, unless the rounding of a large shift would show.
    if (!PLAIN || fmax(fabs(shift[0]), fabs(shift[1])) > 256) {
#pragma unroll
        for (int e = 0; e < N / 2; e++) scores[e] -= running.maximum[e / 2 % 2];
        shift[0] = shift[1] = 0;
    }
    running.total[0] *= rescale[0], running.total[1] *= rescale[1];
#pragma unroll
    for (int e = 0; e < N / 2; e++) {
        scores[e] = is_half<T> ? exp2_flushed(scores[e] * power - shift[e / 2 % 2]) : exponential(scores[e]);
        running.total[e / 2 % 2] += scores[e];
    }

    if constexpr (DROPOUT) {
#pragma unroll
        for (int block = 0; block < N / 16; block++) {
            bool kept[8];
            dropout_mask<false>(params, rng, top, left + 16 * block, kept);
#pragma unroll
            for (int e = 0; e < 8; e++) scores[8 * block + e] = kept[e] ? scores[8 * block + e] : 0;
        }
    }
}

template <int COLUMNS> DEVICE void scale_rows(Real* acc, const Real* factors) {
#pragma unroll
    for (int e = 0; e < COLUMNS / 2; e++) acc[e] *= factors[e / 2 % 2];
}

// Computes the factor that normalises each row's accumulators, and the row's log-sum-exp. A row that saw no key gets 0
// and -inf.
DEVICE void finish_softmax(const AttentionParams& params, OnlineSoftmax running, Real* factors, Real* lse) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
        Real total = running.total[h];
        total += shuffle_xor(total, 1);
        total += shuffle_xor(total, 2);
        factors[h] = total == 0 ? 0 : params.factors.kept_scale / total;
        lse[h] = total == 0 ? MINUS_INFINITY
                            : product(running.maximum[h], PLAIN ? params.factors.scale : 1) + log(total);
    }
}

// ---- Backward. A query's lse and delta lie in `stats`: one for each of a lane's rows or, if TRANSPOSED, columns.

template <bool TRANSPOSED> DEVICE Real stat_of(const Real* stats, int e) {
    return TRANSPOSED ? load<2>(stats, e / 4 * 8 + threadIdx.x % 4 * 2)[e % 2] : stats[e / 2 % 2];
}

// Turns scores into probabilities again.
template <int N, bool TRANSPOSED>
DEVICE void recompute(const AttentionParams& params, const RowBounds* bounds, const Real* lse, Real* scores,
                      Real* slopes, int left) {
    make_logits<N>(params, scores, slopes);
    apply_mask<N, TRANSPOSED>(params, bounds, scores, left);
#pragma unroll
    for (int e = 0; e < N / 2; e++) scores[e] = weight_of(scores[e] - stat_of<TRANSPOSED>(lse, e));
}

// Turns the probabilities' gradients into the scores', but for the scale, and drops what the forward pass did.
template <int N, bool TRANSPOSED>
DEVICE void differentiate(const AttentionParams& params, DropoutRng rng, const Real* delta, const Real* slopes,
                          Real* probabilities, Real* gradients, int top, int left) {
#pragma unroll
    for (int block = 0; block < N / 16; block++) {
        bool kept[8];
        if constexpr (DROPOUT) dropout_mask<TRANSPOSED>(params, rng, top, left + 16 * block, kept);
#pragma unroll
        for (int e = 8 * block; e < 8 * block + 8; e++) {
            if constexpr (DROPOUT) gradients[e] = kept[e % 8] ? gradients[e] * params.factors.kept_scale : 0;
            gradients[e] = probabilities[e] * (gradients[e] - stat_of<TRANSPOSED>(delta, e));
            if constexpr (CAPPED) gradients[e] *= slopes[e];
            if constexpr (DROPOUT) probabilities[e] = kept[e % 8] ? probabilities[e] : 0;
        }
    }
}

// Rounds weights to pairs of halves, the register operand of the next product.
template <int N> DEVICE void pack_weights(uint32* words, const float* weights) {
#pragma unroll
    for (int i = 0; i < N / 4; i++) words[i] = pack_halves<T>(weights[2 * i], weights[2 * i + 1]);
}

// The parameters of attention, and what they do to the scores: masks, scaling, soft-capping and dropout.
//
// A warp holds 16 rows of scores as the tensor cores lay out their accumulators: element e of lane l is in
// row 8 (e / 2 % 2) + l / 4 and column 8 (e / 4) + 2 (l % 4) + e % 2. Rows are queries and columns keys or,
// if TRANSPOSED, the other way round.
//
// Constants: T, Mask, MASKED, CAPPED, DROPOUT.
#pragma once
#include "lib/operands.cuh"
#include "lib/philox.cuh"

using Real = compute_type<T>;
#define MINUS_INFINITY Real(from_bits<float32>(0xFF800000))

// The arguments that every attention kernel ends with, as `_plan/attention/rules.py` declares them.
struct AttentionParams {
    Arrays arrays;  // the optional ones
    Sizes sizes;
    Masking masking;
    Factors factors;
    int64 seed;
};

// The causal or sliding-window mask. Query i sees key j if low <= j - i <= high, and j < keys, which leaves out those
// past the last query's sight.
struct Band { int keys, low, high; };

DEVICE int clamp(int64 value, int64 least, int64 most) { return min(max(value, least), most); }

DEVICE Band band_of(const AttentionParams& params, int batch) {
    const int queries = params.sizes.queries;
    int keys = params.sizes.keys;
    if (params.sizes.has_lengths)
        keys = clamp(read(params.arrays.kv_lengths, batch * params.masking.length_stride), 0, keys);
    int64 offset = params.sizes.follows_keys ? keys - queries : params.masking.offset;
    if (params.sizes.has_offsets)
        offset = clamp(read(params.arrays.query_offset, batch * params.masking.offset_stride), -2147483647, 2147483647);
    const int high = clamp(offset + params.masking.right, -queries, keys);
    return {clamp(int64(queries) + high, 0, keys), clamp(offset - params.masking.left, -queries, keys), high};
}

// The columns that some row in [top, bottom) sees: the first, and their count.
template <bool TRANSPOSED> DEVICE int2 span_of(const AttentionParams& params, Band band, int top, int bottom) {
    bottom = min(bottom, TRANSPOSED ? band.keys : params.sizes.queries);
    const int first = max(top + (TRANSPOSED ? -band.high : band.low), 0);
    const int stop = min(bottom + (TRANSPOSED ? -band.low : band.high), TRANSPOSED ? params.sizes.queries : band.keys);
    return make_int2(first, top < bottom ? max(stop - first, 0) : 0);
}

// The first tile that a span meets, and how many it meets.
DEVICE int2 tiles_of(int2 span, int tile) {
    const int first = uint32(span.x) / tile;
    return make_int2(first, span.y ? uint32(span.x + span.y - 1) / tile - first + 1 : 0);
}

// The columns that one row of scores sees, and where its row of the mask starts.
struct RowBounds {
    int first, width;
    int64 mask_at;
};

// The bounds of one row. A query past the last is never stored. It takes the last one's bounds, which keeps its tile on
// the fast path.
template <bool TRANSPOSED>
DEVICE RowBounds bounds_of(const AttentionParams& params, Band band, int batch, int head, int row) {
    if (!TRANSPOSED) row = min(row, params.sizes.queries - 1);
    const int2 span = span_of<TRANSPOSED>(params, band, row, row + 1);
    const int64 step = TRANSPOSED ? params.masking.mask_key_stride : params.masking.mask_query_stride;
    return {span.x, span.y,
            batch * params.masking.mask_batch_stride + head * params.masking.mask_head_stride + row * step};
}

// A multiplication that is never fused into an FMA. So the largest logit gives exactly 0 in the subtraction that
// follows.
DEVICE float product(float a, float b) { return __fmul_rn(a, b); }
DEVICE double product(double a, double b) { return __dmul_rn(a, b); }

// Scales and caps the scores. With a cap, `slopes` gets its derivative.
template <int N> DEVICE void make_logits(const AttentionParams& params, Real* scores, Real* slopes) {
#pragma unroll
    for (int e = 0; e < N / 2; e++) {
        if constexpr (CAPPED) {
            const Real bent = tanh(scores[e] * params.factors.scale_over_cap);
            slopes[e] = 1 - bent * bent;
            scores[e] = product(bent, params.factors.cap);
        }
        else scores[e] = product(scores[e], params.factors.scale);
    }
}

// Applies the band and the mask to the columns from `left` on. A tile inside the band costs two tests.
template <int N, bool TRANSPOSED>
DEVICE void apply_mask(const AttentionParams& params, const RowBounds* bounds, Real* logits, int left) {
    const int before = min(left - bounds[0].first, left - bounds[1].first);
    const int after = min(bounds[0].first + bounds[0].width, bounds[1].first + bounds[1].width) - left - N;
    if (!MASKED && min(before, after) >= 0) return;
    left += threadIdx.x % 4 * 2;
    const int64 step = TRANSPOSED ? params.masking.mask_query_stride : params.masking.mask_key_stride;
#pragma unroll
    for (int e = 0; e < N / 2; e++) {
        const RowBounds row_bounds = bounds[e / 2 % 2];
        const int column = left + e / 4 * 8 + e % 2;
        bool seen = uint32(column - row_bounds.first) < uint32(row_bounds.width);
        if (MASKED && seen) {
            const auto entry = read(params.arrays.mask, row_bounds.mask_at + column * step);
            if (is_same<Mask, boolean>) seen = entry;
            else logits[e] += Real(entry);
        }
        logits[e] = seen ? logits[e] : MINUS_INFINITY;
    }
}

// The dropout generator: Philox's key, and the (batch, head) that it draws for.
struct DropoutRng { uint64 seed, matrix; };

DEVICE DropoutRng dropout_rng(const AttentionParams& params, int batch, int head) {
    const uint64 seed = DROPOUT && params.sizes.has_seed ? uint64(read(params.arrays.seed, 0)) : params.seed;
    return {seed, uint32(batch * params.sizes.heads + head)};
}

// Draws whether dropout keeps each of a lane's 8 elements of the 16 x 16 block at (top, left). One draw serves a lane
// of a block that is not transposed, 16 bits to an element. If it is, a lane takes half of each of two draws.
template <bool TRANSPOSED>
DEVICE void dropout_mask(const AttentionParams& params, DropoutRng rng, int top, int left, bool* kept) {
    const uint32 lane = threadIdx.x % 32, threshold = uint32(params.sizes.threshold) << 16;
    const uint64 block = uint32(TRANSPOSED ? left : top) / 16 | uint64(uint32(TRANSPOSED ? top : left) / 16) << 32;
#pragma unroll
    for (int i = 0; i <= TRANSPOSED; i++) {
        const uint32 owner = TRANSPOSED ? (lane % 4 * 2 + i) * 4 + lane / 8 : lane;
        const PhiloxWords draw = philox(block, owner | rng.matrix << 32, rng.seed, 7);
        static_for<4>([&](auto at) {
            constexpr int w = at.value;
            const uint32 word = get<w>(draw);
            if (TRANSPOSED) kept[w % 2 * 4 + w / 2 * 2 + i] = word << (lane / 4 % 2 ? 0 : 16) >= threshold;
            else kept[2 * w] = word << 16 >= threshold, kept[2 * w + 1] = word >= threshold;
        });
    }
}

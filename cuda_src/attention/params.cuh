// Which keys a query sees, how scores become logits, and which probabilities dropout keeps.
//
// A warp holds 16 rows of scores as the tensor cores lay out their sums: element e of lane l is in row
// 8 (e / 2 % 2) + l / 4 and column 8 (e / 4) + 2 (l % 4) + e % 2. Rows are queries and columns keys or,
// if FLIPPED, the other way round.
//
// Constants: T, Mask, MASKED, CAPPED, DROPOUT.
#pragma once
#include "lib/operands.cuh"
#include "lib/philox.cuh"

using Real = compute_type<T>;
#define MINUS_INFINITY Real(from_bits<float32>(0xFF800000))

// The arguments that every attention kernel ends with, in the order of `_plan/attention_rules.py`.
struct Rules {
    Arrays arrays;  // the optional ones
    Sizes sizes;
    Reach reach;
    Factors factors;
    int64 seed;
};

// Query i sees key j if low <= j - i <= high, and j < keys, which leaves out those past the last query's sight.
struct Band { int keys, low, high; };

DEVICE int clamp(int64 value, int64 least, int64 most) { return min(max(value, least), most); }

DEVICE Band band_of(const Rules& rules, int batch) {
    const int queries = rules.sizes.queries;
    int keys = rules.sizes.keys;
    if (rules.sizes.has_lengths) keys = clamp(read(rules.arrays.kv_lengths, batch * rules.reach.length_stride), 0, keys);
    int64 offset = rules.sizes.follows_keys ? keys - queries : rules.reach.offset;
    if (rules.sizes.has_offsets)
        offset = clamp(read(rules.arrays.query_offset, batch * rules.reach.offset_stride), -2147483647, 2147483647);
    const int high = clamp(offset + rules.reach.right, -queries, keys);
    return {clamp(int64(queries) + high, 0, keys), clamp(offset - rules.reach.left, -queries, keys), high};
}

// The columns that some of the rows from `top` up to but without `bottom` see: the first, and their count.
template <bool FLIPPED> DEVICE int2 span_of(const Rules& rules, Band band, int top, int bottom) {
    bottom = min(bottom, FLIPPED ? band.keys : rules.sizes.queries);
    const int first = max(top + (FLIPPED ? -band.high : band.low), 0);
    const int stop = min(bottom + (FLIPPED ? -band.low : band.high), FLIPPED ? rules.sizes.queries : band.keys);
    return make_int2(first, top < bottom ? max(stop - first, 0) : 0);
}

// The first tile that a span meets, and how many it meets.
DEVICE int2 tiles_of(int2 span, int tile) {
    const int first = uint32(span.x) / tile;
    return make_int2(first, span.y ? uint32(span.x + span.y - 1) / tile - first + 1 : 0);
}

// One row: the columns that it sees, and where its mask starts.
struct Line {
    int first, width;
    int64 mask_at;
};

// A query past the last is never stored. It takes the last one's line, which keeps its tile on the fast path.
template <bool FLIPPED> DEVICE Line line_of(const Rules& rules, Band band, int batch, int head, int row) {
    if (!FLIPPED) row = min(row, rules.sizes.queries - 1);
    const int2 span = span_of<FLIPPED>(rules, band, row, row + 1);
    const int64 step = FLIPPED ? rules.reach.mask_key_stride : rules.reach.mask_query_stride;
    return {span.x, span.y, batch * rules.reach.mask_batch_stride + head * rules.reach.mask_head_stride + row * step};
}

// Never fused with the subtraction that follows, so that the largest logit gives exactly 0 there.
DEVICE float product(float a, float b) { return __fmul_rn(a, b); }
DEVICE double product(double a, double b) { return __dmul_rn(a, b); }

// Scales and caps the scores. With a cap, `slopes` gets its derivative.
template <int N> DEVICE void make_logits(const Rules& rules, Real* scores, Real* slopes) {
#pragma unroll
    for (int e = 0; e < N / 2; e++) {
        if constexpr (CAPPED) {
            const Real bent = tanh(scores[e] * rules.factors.scale_over_cap);
            slopes[e] = 1 - bent * bent;
            scores[e] = product(bent, rules.factors.cap);
        }
        else scores[e] = product(scores[e], rules.factors.scale);
    }
}

// Applies the band and the mask to the columns from `left` on. A tile inside the band costs two tests.
template <int N, bool FLIPPED> DEVICE void hide(const Rules& rules, const Line* lines, Real* logits, int left) {
    const int before = min(left - lines[0].first, left - lines[1].first);
    const int after = min(lines[0].first + lines[0].width, lines[1].first + lines[1].width) - left - N;
    if (!MASKED && min(before, after) >= 0) return;
    left += threadIdx.x % 4 * 2;
    const int64 step = FLIPPED ? rules.reach.mask_query_stride : rules.reach.mask_key_stride;
#pragma unroll
    for (int e = 0; e < N / 2; e++) {
        const Line line = lines[e / 2 % 2];
        const int column = left + e / 4 * 8 + e % 2;
        bool seen = uint32(column - line.first) < uint32(line.width);
        if (MASKED && seen) {
            const auto entry = read(rules.arrays.mask, line.mask_at + column * step);
            if (is_same<Mask, boolean>) seen = entry;
            else logits[e] += Real(entry);
        }
        logits[e] = seen ? logits[e] : MINUS_INFINITY;
    }
}

// The key of the dropout mask, and which (batch, head) it is for.
struct Dice { uint64 seed, matrix; };

DEVICE Dice dice_of(const Rules& rules, int batch, int head) {
    const uint64 seed = DROPOUT && rules.sizes.has_seed ? uint64(read(rules.arrays.seed, 0)) : rules.seed;
    return {seed, uint32(batch * rules.sizes.heads + head)};
}

// Whether to keep each of a lane's 8 elements of the 16 x 16 block at (top, left).
// One draw serves a lane of an unflipped block, 16 bits to an element. A flipped lane takes half of two.
template <bool FLIPPED> DEVICE void roll(const Rules& rules, Dice dice, int top, int left, bool* kept) {
    const uint32 lane = threadIdx.x % 32, threshold = uint32(rules.sizes.threshold) << 16;
    const uint64 block = uint32(FLIPPED ? left : top) / 16 | uint64(uint32(FLIPPED ? top : left) / 16) << 32;
#pragma unroll
    for (int i = 0; i <= FLIPPED; i++) {
        const uint32 owner = FLIPPED ? (lane % 4 * 2 + i) * 4 + lane / 8 : lane;
        const PhiloxWords draw = philox(block, owner | dice.matrix << 32, dice.seed, 7);
        static_for<4>([&](auto at) {
            constexpr int w = at.value;
            const uint32 word = get<w>(draw);
            if (FLIPPED) kept[w % 2 * 4 + w / 2 * 2 + i] = word << (lane / 4 % 2 ? 0 : 16) >= threshold;
            else kept[2 * w] = word << 16 >= threshold, kept[2 * w + 1] = word >= threshold;
        });
    }
}

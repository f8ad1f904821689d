// The gradients of attention on any GPU, in two launches that recompute the probabilities.
//
// Algorithm: FlashAttention's backward pass by recomputation, in the deterministic form that needs no atomics.
//
// A block owns ROWS rows of x1 and x2, a warp 16 of them, and streams tiles of y1 and y2. From the
// scores x1 @ y1.T and their weights' gradients x2 @ y2.T it gets P and dS, and sums dS @ y1 into out1.
// First x is (q, dout) and y is (k, v), which gives dq. Then, TRANSPOSED, x is (k, v) and y is (q, dout) of
// each head in the group: that gives dk, and dv as P @ y2 in out2. So each sum has one owner, and repeats
// bit for bit. The grid's y takes COLUMNS of the outputs' columns each.
//
// Constants: TRANSPOSED, DEPTH, COLUMNS, TILE, PAIRS, and those of warp_products.
#include "attention/warp_products.cuh"

// `stats` is lse and then delta, each a padded row for every head. `extents` has the arrays' head sizes, and those of
// y1 and y2 are those of x1 and x2.
extern "C" __global__ void __launch_bounds__(THREADS)
attention_backward_tiled(const T* x1, const T* x2, const T* y1, const T* y2, const Real* stats, T* out1, T* out2,
                         StridesX1 strides_x1, StridesX2 strides_x2, StridesY1 strides_y1, StridesY2 strides_y2,
                         StridesStats strides_stats, Extents extents, Arrays arrays, Sizes sizes, Masking masking,
                         Factors factors, int64 seed) {
    extern __shared__ __align__(16) uint8 memory[];
    constexpr int PITCH = DEPTH + PAD;
    T* const first_tile = carve<T>(memory, 0);
    T* const second_tile = first_tile + TILE * PITCH;
    const AttentionParams params = {arrays, sizes, masking, factors, seed};

    // Find the block's rows and their columns.
    const uint32 rows = TRANSPOSED ? sizes.keys : sizes.queries, blocks = (rows + ROWS - 1) / ROWS;
    const uint32 turns = TRANSPOSED ? sizes.group : 1, heads = sizes.heads / turns, matrix = blockIdx.x / blocks;
    const int batch = matrix / heads, own_head = matrix % heads, left = blockIdx.y * COLUMNS;
    const int top = blockIdx.x % blocks * ROWS, warp_top = top + threadIdx.x / 32 * 16;
    const int row = warp_top + threadIdx.x % 32 / 4;
    const Band band = band_of(params, batch);
    const auto [first, count] = tiles_of(span_of<TRANSPOSED>(params, band, top, top + ROWS), TILE);
    const auto matrix_of = [&](const T* start, const auto& strides, int columns, int head, bool of_keys) -> Matrix {
        start += batch * strides.batch + head * strides.head;
        return {start, strides.row, 0, of_keys ? band.keys : sizes.queries, columns, 1};
    };

    Real acc1[COLUMNS / 2] = {}, acc2[COLUMNS / 2] = {};
    if (count) {
        const WarpRows own1 = load_warp_rows<DEPTH>(second_tile + TILE * PITCH,
                                                    matrix_of(x1, strides_x1, extents.x1, own_head, TRANSPOSED), top);
        const WarpRows own2 = load_warp_rows<DEPTH>(second_tile + (TILE + ROWS) * PITCH,
                                                    matrix_of(x2, strides_x2, extents.x2, own_head, TRANSPOSED), top);
#pragma unroll 1
        for (int turn = 0; turn < turns; turn++) {
            const int head = own_head * turns + turn, other_head = TRANSPOSED ? head : head / sizes.group;
            const RowBounds bounds[2] = {bounds_of<TRANSPOSED>(params, band, batch, head, row),
                                         bounds_of<TRANSPOSED>(params, band, batch, head, row + 8)};
            const DropoutRng rng = dropout_rng(params, batch, head);
            const Real* lse = stats + (int64(batch) * sizes.heads + head) * strides_stats.head;
            const Real* delta = lse + strides_stats.delta;
            Real own_stats[4];
            if constexpr (!TRANSPOSED)
                own_stats[0] = lse[row], own_stats[1] = lse[row + 8],
                own_stats[2] = delta[row], own_stats[3] = delta[row + 8];

            // Stream the columns.
#pragma unroll 1
            for (int column = first * TILE; column < (first + count) * TILE; column += TILE) {
                __syncthreads();
                stage<TILE, DEPTH>(first_tile, matrix_of(y1, strides_y1, extents.x1, other_head, !TRANSPOSED), column);
                stage<TILE, DEPTH>(second_tile, matrix_of(y2, strides_y2, extents.x2, other_head, !TRANSPOSED), column);
                wait_for_copies();
                Real scores[TILE / 2], gradients[TILE / 2], slopes[TILE / 2];
                score<TILE, DEPTH>(scores, own1, first_tile);
                score<TILE, DEPTH>(gradients, own2, second_tile);
                recompute<TILE, TRANSPOSED>(params, bounds, TRANSPOSED ? lse + column : own_stats, scores, slopes,
                                            column);
                differentiate<TILE, TRANSPOSED>(params, rng, TRANSPOSED ? delta + column : own_stats + 2, slopes,
                                                scores, gradients, warp_top, column);
                accumulate<TILE, COLUMNS, DEPTH>(acc1, gradients, first_tile + left);
                if constexpr (TRANSPOSED) accumulate<TILE, COLUMNS, DEPTH>(acc2, scores, second_tile + left);
            }
        }
    }

    // Scale and store.
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const int64 at = int64(matrix) * rows + row + 8 * h;
        if (row + 8 * h >= rows) continue;
        store_row<COLUMNS, PAIRS>(out1 + at * extents.out1 + left, acc1, h, factors.scale, extents.out1 - left);
        if (TRANSPOSED)
            store_row<COLUMNS, PAIRS>(out2 + at * extents.out2 + left, acc2, h, factors.kept_scale,
                                      extents.out2 - left);
    }
}

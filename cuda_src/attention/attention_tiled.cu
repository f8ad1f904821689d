// out = softmax(q @ k.T * scale) @ v with masks and dropout, in one pass over the keys, on any GPU.
//
// Algorithm: FlashAttention-2's forward pass, by online softmax, with split keys (Flash-Decoding) for few queries.
//
// A block owns ROWS queries, a warp 16 of them, and streams tiles of TILE keys through shared memory:
// v arrives while the scores are computed, and the next k while they are used. So k and v are read once
// for each block of queries, and no score reaches memory. For few queries, `pack` heads that share their
// keys count as rows of one matrix, and the grid's y splits the keys: each split then leaves its own
// out and lse, for a reduction to merge. The grid's z takes COLUMNS of v's columns each.
//
// With HIDES, all of a block's rows have the same row of the mask, and the keys that it hides are staged as
// zeros, so that a NaN there is harmless: in v, and in k too if the mask is added to the scores.
//
// out is in C order or, if PERMUTED, has `strides_out` and no splits.
//
// Constants: Output, DEPTH, COLUMNS, TILE, PAIRS, HIDES, PERMUTED, and those of warp_products.
#include "attention/warp_products.cuh"

constexpr bool HIDES_K = HIDES && !is_same<Mask, boolean>;

// A bit for each key of the tile at `top`, set if the row of the mask at `mask_at` shows it. Whole warps call this.
// Places past the last key repeat its bit.
DEVICE uint64 shown_keys(const AttentionParams& params, int64 mask_at, int top) {
    static_assert(TILE <= 64);
    uint64 shown = 0;
    if constexpr (HIDES) {
#pragma unroll
        for (int part = 0; part < (TILE + 31) / 32; part++) {
            const int key = min(top + 32 * part + int(threadIdx.x % 32), params.sizes.keys - 1);
            const auto entry = read(params.arrays.mask, mask_at + key * params.masking.mask_key_stride);
            const bool shows = HIDES_K ? Real(entry) != MINUS_INFINITY : bool(entry);
            shown |= uint64(__ballot_sync(0xFFFFFFFF, shows)) << 32 * part;
        }
    }
    return shown;
}

// `extents` has the head sizes of k, v and out.
extern "C" __global__ void __launch_bounds__(THREADS)
attention_tiled(const T* q, const T* k, const T* v, Output* out, Real* lse, StridesQ strides_q, StridesK strides_k,
                StridesV strides_v, Extents extents, Arrays arrays, Sizes sizes, Masking masking, Factors factors,
                int64 seed, StridesOut strides_out) {
    extern __shared__ __align__(16) uint8 memory[];
    T* const keys = carve<T>(memory, 0);
    T* const values = keys + TILE * (DEPTH + PAD);
    const AttentionParams params = {arrays, sizes, masking, factors, seed};

    // Find the block's rows, the longest first, and its share of their keys.
    const uint32 pack = extents.pack, rows = sizes.queries * pack, blocks = (rows + ROWS - 1) / ROWS;
    const uint32 matrix = blockIdx.x / blocks * pack, batch = matrix / sizes.heads, head = matrix % sizes.heads;
    const int top = (blocks - 1 - blockIdx.x % blocks) * ROWS, warp_top = top + threadIdx.x / 32 * 16;
    const int shared_head = head / sizes.group, left = blockIdx.z * COLUMNS;
    const Band band = band_of(params, batch);
    const auto [first, count] = tiles_of(span_of<false>(params, band, top / pack, (top + ROWS - 1) / pack + 1), TILE);
    const int start = (first + int64(count) * blockIdx.y / gridDim.y) * TILE;
    const int stop = (first + int64(count) * (blockIdx.y + 1) / gridDim.y) * TILE;
    const Matrix of_q = {q + batch * strides_q.batch + head * strides_q.head, strides_q.row, strides_q.head, int(rows),
                         extents.k, int(pack)};
    const Matrix of_k = {k + batch * strides_k.batch + shared_head * strides_k.head, strides_k.row, 0, band.keys,
                         extents.k, 1};
    const Matrix of_v = {v + batch * strides_v.batch + shared_head * strides_v.head + left, strides_v.row, 0, band.keys,
                         extents.v - left, 1};
    RowBounds bounds[2];
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const uint32 row = warp_top + 8 * h + threadIdx.x % 32 / 4;
        bounds[h] = bounds_of<false>(params, band, batch, head + row % pack, row / pack);
    }
    const DropoutRng rng = dropout_rng(params, batch, head);
    const WarpRows own = load_warp_rows<DEPTH>(values + TILE * (COLUMNS + PAD), of_q, top);

    // Stream the keys.
    OnlineSoftmax running = start_softmax();
    Real acc[COLUMNS / 2] = {}, scores[TILE / 2], rescale[2];
    uint64 shown = shown_keys(params, bounds[0].mask_at, start);
    if (start < stop) stage<TILE, DEPTH, HIDES_K>(keys, of_k, start, shown);
#pragma unroll 1
    for (int key = start; key < stop; key += TILE) {
        wait_for_copies();
        stage<TILE, COLUMNS, HIDES>(values, of_v, key, shown);
        score<TILE, DEPTH>(scores, own, keys);
        step_softmax<TILE>(params, bounds, rng, running, scores, rescale, warp_top, key);
        scale_rows<COLUMNS>(acc, rescale);
        shown = shown_keys(params, bounds[0].mask_at, key + TILE);  // while v is on its way
        wait_for_copies();
        if (key + TILE < stop) stage<TILE, DEPTH, HIDES_K>(keys, of_k, key + TILE, shown);
        accumulate<TILE, COLUMNS, COLUMNS>(acc, scores, values);
    }
    wait_for_copies();

    // Normalise and store. A row's splits lie side by side.
    Real logs[2];
    finish_softmax(params, running, rescale, logs);
#pragma unroll
    for (int h = 0; h < 2; h++) {
        const uint32 row = warp_top + 8 * h + threadIdx.x % 32 / 4;
        const int64 at = (int64(matrix + row % pack) * sizes.queries + row / pack) * gridDim.y + blockIdx.y;
        if (row >= rows) continue;
        const int64 apart = batch * strides_out.batch + (head + row % pack) * strides_out.head;
        const int64 offset = PERMUTED ? apart + row / pack * strides_out.row : at * extents.out;
        store_row<COLUMNS, PAIRS>(out + offset + left, acc, h, rescale[h], extents.out - left);
        if (threadIdx.x % 4 == 0 && left == 0) lse[at] = logs[h];
    }
}

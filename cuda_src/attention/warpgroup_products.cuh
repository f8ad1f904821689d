// The products of attention for a warpgroup that owns 64 rows, on Hopper. See attention/params for the layouts.
//
// A tile of ROWS rows lies in shared memory as swizzled strips of BOX columns, one after another.
//
// Constants: those of attention/softmax.
#pragma once
#include "attention/softmax.cuh"
#include "lib/pipeline.cuh"
#include "lib/wgmma.cuh"

constexpr int STAGING_BYTES = 2 * 16 * SWIZZLE_BYTES;  // a warp's own, on the way out

template <int ROWS, int COLUMNS>
DEVICE void load_tile(uint32 tile, const TensorMap* map, int top, int matrix, uint32 barrier) {
#pragma unroll
    for (int strip = 0; strip < COLUMNS / BOX; strip++)
        tma_load(tile + strip * ROWS * SWIZZLE_BYTES, map, strip * BOX, top, matrix, barrier);
}

// The shared-memory descriptor of a tile's `slice`th 16 columns or, unless `across`, 16 rows.
DEVICE uint64 tile_descriptor(uint32 tile, int rows, int slice, bool across) {
    const int strip_bytes = rows * SWIZZLE_BYTES;
    const int skipped = across ? slice / 4 * strip_bytes + slice % 4 * 32 : slice * 16 * SWIZZLE_BYTES;
    // Only the lower word changes. A 64-bit sum would take the descriptors out of the uniform registers.
    const uint64 first = smem_descriptor(tile, 0, true);
    return first >> 32 << 32 | uint32(first + ((strip_bytes - BOX_BYTES) << 12) + (skipped >> 4));
}

// Starts scores = own @ other.T. `own` is the warpgroup's first row in a tile of OWN_ROWS, and `other` the first
// of N in a tile of OTHER_ROWS.
template <int OWN_ROWS, int N, int DEPTH, int OTHER_ROWS = N>
DEVICE void start_scores(float* scores, uint32 own, uint32 other) {
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < DEPTH / WGMMA_K; slice++)
        wgmma<T, N, true, true>(scores, tile_descriptor(own, OWN_ROWS, slice, true),
                                tile_descriptor(other, OTHER_ROWS, slice, true), slice > 0);
    wgmma_commit();
}

// Starts acc += weights @ tile, for a tile of N rows.
template <int N, int COLUMNS> DEVICE void start_accumulating(float* acc, uint32* weights, uint32 tile) {
    fence_operands<COLUMNS / 2>(acc), fence_operands<N / 4>(weights);
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < N / WGMMA_K; slice++)
        wgmma_rs<T, COLUMNS, false>(acc, weights + 4 * slice, tile_descriptor(tile, N, slice, false), true);
    wgmma_commit();
}

// Clears a tile from row `used` on: slots of a cache that are not in use may hold NaN, and 0 * NaN is NaN.
// All `count` threads that read the tile call this, and meet at `barrier`.
template <int ROWS, int COLUMNS> DEVICE void clear_rows(uint8* tile, int used, int barrier, int count) {
#pragma unroll 1
    for (int at = used * SWIZZLE_BYTES + threadIdx.x * 16; at < ROWS * SWIZZLE_BYTES; at += count * 16)
#pragma unroll
        for (int strip = 0; strip < COLUMNS / BOX; strip++)
            store(tile, strip * ROWS * SWIZZLE_BYTES + at, Pack<uint8, 16>{});
    fence_async_proxy();
    sync_at(barrier, count);
}

// Scales, rounds and stores a warp's 16 rows from column `left` on by TMA, through its own `staging`.
template <int COLUMNS>
DEVICE void store_rows(const TensorMap* map, float* acc, const float* factors, int top, int left, int matrix,
                       uint32 staging) {
    const bool leads = threadIdx.x % 32 == 0;
    scale_rows<COLUMNS>(acc, factors);
#pragma unroll
    for (int strip = 0; strip < COLUMNS / BOX; strip++) {
        const uint32 buffer = staging + strip % 2 * (STAGING_BYTES / 2);
        uint32 words[BOX / 4];
        pack_weights<BOX>(words, acc + strip * BOX / 2);
        if (leads && strip % 2 == 0) tma_wait<0>();
        __syncwarp();
        store_fragments(buffer, words);
        fence_async_proxy();
        __syncwarp();
        if (leads) tma_store(map, left + strip * BOX, top, matrix, buffer), tma_commit();
    }
}

// A warpgroup's part of a tile on Hopper's tensor cores: SLABS slabs of 64 rows by N columns, from stages that
// hold 128 bytes of k, to boxes of results that TMA stores.
//
// Constants: those of the epilogue, and WIDTH_C.
#pragma once
#include "lib/epilogue.cuh"
#include "lib/pipeline.cuh"
#include "lib/wgmma.cuh"

constexpr int BUFFER_BYTES = 16 * SWIZZLE_BYTES, OUT_BOX = SWIZZLE_BYTES / sizeof(Output);

// Only the first SLICES 32-byte slices of a stage count.
template <class T, int SLABS, int N, int SLICES, bool A_ALONG_K, bool B_ALONG_K> struct Slabs {
    static constexpr int SUMS = SLABS * N / 2;

    // Starts to multiply boxes of a by boxes of b.
    static DEVICE void multiply_boxes(float* sums, uint32 boxes_a, uint32 boxes_b, bool add) {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++) {
                const uint64 from_a = describe(boxes_a + slab * BOX_BYTES, slice, A_ALONG_K);
                const uint64 from_b = describe(boxes_b, slice, B_ALONG_K);
                wgmma<T, N, A_ALONG_K, B_ALONG_K>(sums + slab * N / 2, from_a, from_b, add || slice > 0);
            }
    }

    // Adds a stage whose low parts lie `low` bytes after its high parts. The tensor cores cut their sums short,
    // so they start from zero, small terms first.
    static DEVICE void add_planes(float* sums, float* terms, uint32 boxes_a, uint32 boxes_b, int low) {
        wgmma_fence();
        multiply_boxes(terms, boxes_a + low, boxes_b, false);
        multiply_boxes(terms, boxes_a, boxes_b + low, true);
        multiply_boxes(terms, boxes_a, boxes_b, true);
        wgmma_commit();
        wgmma_wait<0>();
        pin<SUMS>(terms);
#pragma unroll
        for (int i = 0; i < SUMS; i++) sums[i] += terms[i];
    }
};

// Finishes a warp's 16 x OUT_BOX results, whose corner is (top, left), and stores them by TMA through one of
// its BUFFERS buffers.
template <int BUFFERS>
DEVICE void send_box(const TensorMap& c, Outlet outlet, const float* sums, int batch, int top, int left,
                     uint8* buffer) {
    const int lane = threadIdx.x % 32;
    Pack<Output, 2> pairs[OUT_BOX / 4];
#pragma unroll
    for (int i = 0; i < OUT_BOX / 4; i++) {
        const auto [row, column] = pair_at(i, top, left);
        pairs[i] = finish<2>(outlet, sums + 2 * i, row, column);
    }
    if (lane == 0) tma_wait<BUFFERS - 1>();
    __syncwarp();
    if constexpr (is_half<Output>) store_fragments(shared_address(buffer), reinterpret_cast<uint32*>(pairs));
    else {
#pragma unroll
        for (int i = 0; i < OUT_BOX / 4; i++) {
            const auto [row, column] = pair_at(i, 0, 0);
            store(carve<Output>(buffer, swizzled(row, column / 4)), column % 4, pairs[i]);
        }
    }
    fence_async_proxy();
    __syncwarp();
    if (lane == 0) {
        tma_store(&c, left, top, batch, shared_address(buffer));
        tma_commit();
    }
}

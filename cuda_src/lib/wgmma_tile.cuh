// A warpgroup's part of a tile on Hopper's tensor cores: SLABS slabs of 64 rows by N columns, from stages that
// hold 128 bytes of k, to boxes of results that TMA stores.
//
// Constants: those of the epilogue, WIDTH_C, OUT_BOX and EARLY.
#pragma once
#include "lib/cp_async.cuh"
#include "lib/epilogue.cuh"
#include "lib/pipeline.cuh"
#include "lib/wgmma.cuh"

constexpr int BUFFER_BYTES = 16 * SWIZZLE_BYTES;

// The wgmmas of one pipeline stage, of which only the first SLICES 32-byte slices count.
template <class T, int SLABS, int N, int SLICES, bool A_ALONG_K, bool B_ALONG_K> struct Slabs {
    static constexpr int ACCUMULATORS = SLABS * N / 2;

    // Starts to multiply boxes of a by boxes of b.
    static DEVICE void multiply_boxes(sum_type<T>* acc, uint32 boxes_a, uint32 boxes_b, bool add) {
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++) {
                const uint64 from_a = smem_descriptor(boxes_a + slab * BOX_BYTES, slice, A_ALONG_K);
                const uint64 from_b = smem_descriptor(boxes_b, slice, B_ALONG_K);
                wgmma<T, N, A_ALONG_K, B_ALONG_K>(acc + slab * N / 2, from_a, from_b, add || slice > 0);
            }
    }

    // Adds a stage whose low parts lie `low` bytes after its high parts. The tensor cores truncate as they accumulate,
    // so they start from zero, small terms first.
    static DEVICE void add_planes(sum_type<T>* acc, sum_type<T>* terms, uint32 boxes_a, uint32 boxes_b, int low) {
        wgmma_fence();
        multiply_boxes(terms, boxes_a + low, boxes_b, false);
        multiply_boxes(terms, boxes_a, boxes_b + low, true);
        multiply_boxes(terms, boxes_a, boxes_b, true);
        wgmma_commit();
        wgmma_wait<0>();
        fence_operands<ACCUMULATORS>(terms);
#pragma unroll
        for (int i = 0; i < ACCUMULATORS; i++) acc[i] += terms[i];
    }
};

// A warp's BUFFERS staging buffers, which it fills in rotation. Those of all warps start at byte AT of `memory`.
template <int AT, int BUFFERS> struct Staging {
    uint8* memory;
    int warp, turn;

    DEVICE uint8* buffer() const { return memory + AT + (warp * BUFFERS + turn) * BUFFER_BYTES; }
    DEVICE void rotate() { turn = turn + 1 < BUFFERS ? turn + 1 : 0; }
};

// Starts to copy a warp's part of the extra number EARLY into the buffers that its first boxes of results will leave
// through. It is a full-size array of halves, such as a residual. Loaded as the accumulators lie,
// 16 bytes to a row, it would keep the epilogue waiting for L1. The warp has SLABS slabs of N columns from (top, left).
template <int SLABS, int N, int AT, int BUFFERS>
DEVICE void copy_early(EpilogueParams params, int top, int left, Staging<AT, BUFFERS> staging) {
    const int lane = threadIdx.x % 32;
    if (lane == 0) tma_wait<0>();
    __syncwarp();
#pragma unroll
    for (int box = 0; box < min(BUFFERS, SLABS * N / BOX); box++, staging.rotate())
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int row = 4 * i + lane / 8, chunk = lane % 8;
            Index offsets[EXTRAS], steps[EXTRAS];
            locate_extras<8>(params, top + box * BOX / N * WGMMA_M + row, left + box * BOX % N + 8 * chunk, offsets, steps);
            constexpr int K = EARLY < 0 ? 0 : EARLY;
            copy_async(shared_address(staging.buffer()) + swizzled(row, chunk), get<K>(params.extras) + offsets[K], 16);
        }
    copy_commit();
}

// Stores a warp's 16 rows of 128 bytes of output K by TMA, through one of its BUFFERS buffers.
template <int K, int BUFFERS>
DEVICE void tma_store_output(const TensorMap& map, const packs_of<Outputs, 2>* pairs, int batch, int top, int left,
                             uint8* buffer) {
    using T = item_type<K, Outputs>;
    constexpr int PAIRS = SWIZZLE_BYTES / sizeof(T) / 4;
    const int lane = threadIdx.x % 32;
    if (lane == 0) tma_wait<BUFFERS - 1>();
    __syncwarp();
    if constexpr (is_half<T>) {
        uint32 words[PAIRS];
#pragma unroll
        for (int i = 0; i < PAIRS; i++) words[i] = get<K>(pairs[i]).words[0];
        store_fragments(shared_address(buffer), words);
    } else {
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            const auto [row, column] = pair_at(i, 0, 0);
            store(carve<T>(buffer, swizzled(row, column / 4)), column % 4, get<K>(pairs[i]));
        }
    }
    fence_async_proxy();
    __syncwarp();
    if (lane == 0) {
        tma_store(&map, left, top, batch, shared_address(buffer));
        tma_commit();
    }
}

// Finishes a warp's 16 x OUT_BOX results, whose corner is (top, left), and stores each output by TMA. float32 takes two
// buffers where the other output is a half type. `box` counts the warp's boxes in its tile.
template <int AT, int BUFFERS, class Accumulator>
DEVICE void tma_store_box(const maps_of<Outputs>& c, EpilogueParams params, const Accumulator* acc, int batch, int top,
                          int left, Staging<AT, BUFFERS>& staging, int box) {
    packs_of<Outputs, 2> pairs[OUT_BOX / 4];
    if (EARLY >= 0 && box == 0) copy_wait<0>(), __syncwarp();
#pragma unroll
    for (int i = 0; i < OUT_BOX / 4; i++) {
        const auto [row, column] = pair_at(i, top, left);
        const uint8* early = staging.buffer() + swizzled(row - top, i / 2) + threadIdx.x % 4 * 4;
        values_of<Outputs> results[2];
        if (box < BUFFERS) finish_values<2, EARLY>(params, acc + 2 * i, row, column, results, early);
        else finish_values<2>(params, acc + 2 * i, row, column, results);
        pairs[i] = pack_each<Outputs, 2>(results);
    }
    static_for<length<Outputs>>([&](auto k) {
#pragma unroll
        for (int x = 0; x < OUT_BOX; x += SWIZZLE_BYTES / sizeof(item_type<k.value, Outputs>)) {
            tma_store_output<k.value, BUFFERS>(get<k.value>(c), pairs + x / 4, batch, top, left + x, staging.buffer());
            staging.rotate();
        }
    });
}

// A warpgroup's part of a tile on Hopper's tensor cores: SLABS slabs of 64 rows by N columns, from stages that
// hold 128 bytes of k, to boxes of results that TMA stores.
//
// Constants: those of the epilogue, WIDTH_C and OUT_BOX.
#pragma once
#include "lib/epilogue.cuh"
#include "lib/pipeline.cuh"
#include "lib/prefetch.cuh"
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

// Prefetches what the epilogue of a warp's 16 x COLUMNS results will read of full-size extras, such as a residual.
// Otherwise each box of results would wait for memory in turn.
template <int COLUMNS> DEVICE void prefetch_extras(EpilogueParams params, int top, int left) {
    Index offsets[EXTRAS];
    const Index row = min(Index(top + threadIdx.x % 16), params.rows - 1);
    locate<EXTRA_RANK, EXTRAS>(params.first_row + row, params.offset_calc, offsets);
    static_for<EXTRAS>([&](auto k) {
        constexpr int LINE = LINE_BYTES / sizeof(item_type<k.value, Extras>);
        if (!(ROWWISE >> k.value & 1 && EXTRA_LOADS[k.value] == 'v')) return;
#pragma unroll
        for (int at = 0; at < COLUMNS; at += 2 * LINE) {
            const int own = at + threadIdx.x % 32 / 16 * LINE;
            if (own < COLUMNS && left + own < params.columns)
                prefetch(get<k.value>(params.extras) + (offsets[k.value] + params.first_column + left + own));
        }
    });
}

// A warp's BUFFERS staging buffers, which it fills in rotation. Those of all warps start at byte AT of `memory`.
template <int AT, int BUFFERS> struct Staging {
    uint8* memory;
    int warp, turn;

    DEVICE uint8* buffer() const { return memory + AT + (warp * BUFFERS + turn) * BUFFER_BYTES; }
    DEVICE void rotate() { turn = turn + 1 < BUFFERS ? turn + 1 : 0; }
};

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
// buffers where the other output is a half type.
template <int AT, int BUFFERS, class Accumulator>
DEVICE void tma_store_box(const maps_of<Outputs>& c, EpilogueParams params, const Accumulator* acc, int batch, int top,
                          int left, Staging<AT, BUFFERS>& staging) {
    packs_of<Outputs, 2> pairs[OUT_BOX / 4];
#pragma unroll
    for (int i = 0; i < OUT_BOX / 4; i++) {
        const auto [row, column] = pair_at(i, top, left);
        pairs[i] = finish<2>(params, acc + 2 * i, row, column);
    }
    static_for<length<Outputs>>([&](auto k) {
#pragma unroll
        for (int x = 0; x < OUT_BOX; x += SWIZZLE_BYTES / sizeof(item_type<k.value, Outputs>)) {
            tma_store_output<k.value, BUFFERS>(get<k.value>(c), pairs + x / 4, batch, top, left + x, staging.buffer());
            staging.rotate();
        }
    });
}

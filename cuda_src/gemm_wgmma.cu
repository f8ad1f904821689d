// c = epilogue(a @ b, bias) for a batch of float16 or bfloat16 matrices, summed in float32 on Hopper's tensor cores.
//
// Blocks are persistent, and take TILE_M x TILE_N tiles of c in turn. One producer thread streams the
// operands by TMA, BOX values of k to a stage, and runs ahead into the next tile. Each of the CONSUMERS
// warpgroups owns SLABS slabs of 64 rows. The CLUSTER blocks of a cluster own tiles one above another and
// multicast b to each other. So a is read once for each column of tiles and b once for each row of
// clusters, mostly from L2. Each warp sends its results out by TMA through BUFFERS boxes of its own, or
// straight from registers if BUFFERS is 0. Assumes that K > 0.
//
// Constants: epilogue, A, B, Bias, Output, Index, RANK, BIAS, WIDTH_C, TILE_M, TILE_N,
// A_ALONG_K, B_ALONG_K, CONSUMERS, STAGES, CLUSTER, BUFFERS.
#include "lib/epilogue.cuh"
#include "lib/pipeline.cuh"
#include "lib/tiles.cuh"
#include "lib/walk.cuh"
#include "lib/wgmma.cuh"

constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP, CONSUMER_WARPS = 4 * CONSUMERS;
constexpr int SLABS = TILE_M / (CONSUMERS * WGMMA_M), SLAB_SUMS = TILE_N / 2, SUMS = SLABS * SLAB_SUMS;
constexpr int BOXES_A = TILE_M / BOX, BOXES_B = TILE_N / BOX;
// Shared memory holds the stages, each a's boxes and then b's; the warps' buffers; and the barriers.
constexpr int B_AT = BOXES_A * BOX_BYTES, STAGE_BYTES = B_AT + BOXES_B * BOX_BYTES, BUFFER_BYTES = 16 * SWIZZLE_BYTES;
constexpr int BUFFERS_AT = STAGES * STAGE_BYTES, BARRIERS_AT = BUFFERS_AT + CONSUMER_WARPS * BUFFERS * BUFFER_BYTES;
static_assert(is_same<A, B> && CONSUMERS <= 2 && SLABS * CONSUMERS * WGMMA_M == TILE_M && STAGES > 1);

// Loads the boxes of one operand. Blocks that share them each load some, for all.
template <int BOXES, bool ALONG_K, int SHARERS>
DEVICE void load_boxes(uint32 target, const TensorMap* map, int first, int k, int matrix, uint32 barrier) {
#pragma unroll
    for (int turn = 0; turn < (BOXES + SHARERS - 1) / SHARERS; turn++) {
        const int box = turn * SHARERS + blockIdx.x % SHARERS;
        const int x = ALONG_K ? k : first + box * BOX, y = ALONG_K ? first + box * BOX : k;
        if (SHARERS == 1) tma_load(target + box * BOX_BYTES, map, x, y, matrix, barrier);
        else if (box < BOXES) tma_multicast(target + box * BOX_BYTES, map, x, y, matrix, barrier, (1 << SHARERS) - 1);
    }
}

// Starts to multiply one stage.
DEVICE void multiply_stage(float* sums, uint32 boxes_a, uint32 boxes_b, bool add) {
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < BOX / WGMMA_K; slice++)
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            const uint64 from_a = describe(boxes_a + slab * BOX_BYTES, slice, A_ALONG_K);
            const uint64 from_b = describe(boxes_b, slice, B_ALONG_K);
            wgmma<A, TILE_N, A_ALONG_K, B_ALONG_K>(sums + slab * SLAB_SUMS, from_a, from_b, add || slice > 0);
        }
    wgmma_commit();
}

// Finishes and stores a warp's 16 x BOX results, whose corner is (top, left), by TMA.
DEVICE void store_box(const TensorMap& c, Outlet outlet, const float* sums, int batch, int top, int left,
                      uint32 buffer) {
    const int lane = threadIdx.x % 32;
    uint32 words[BOX / 4];
#pragma unroll
    for (int i = 0; i < BOX / 4; i++) {
        const auto [row, column] = pair_at(i, top, left);
        words[i] = finish<2>(outlet, sums + 2 * i, row, column).words[0];
    }
    if (lane == 0) tma_wait<BUFFERS ? BUFFERS - 1 : 0>();
    __syncwarp();
    store_fragments(buffer, words);
    fence_async_proxy();
    __syncwarp();
    if (lane == 0) {
        tma_store(&c, left, top, batch, buffer);
        tma_commit();
    }
}

// The same, straight from registers.
DEVICE void store_box(Output* c, Outlet outlet, const float* sums, int batch, int top, int left, uint32) {
    c += batch * outlet.rows * outlet.columns;
#pragma unroll
    for (int i = 0; i < BOX / 4; i++) {
        const auto [row, column] = pair_at(i, top, left);
        store_run<WIDTH_C, 2>(c, outlet, sums + 2 * i, row, column);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
gemm_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
           const __grid_constant__ choose<BUFFERS != 0, TensorMap, Output*> c, const Bias* bias, Walk walk,
           Tiling tiling, Extents extents, StridesBias strides_bias, int32 tile_count) {
    extern __shared__ __align__(1024) uint8 memory[];
    const uint32 shared = shared_address(memory);
    const Pipeline ring = {shared + BARRIERS_AT, STAGES, CLUSTER};
    const int K = extents[2], warp = warp_index(), rank = blockIdx.x % CLUSTER;
    const int first_tile = blockIdx.x / CLUSTER, clusters = gridDim.x / CLUSTER;
    // For a and b, the walk gives a matrix's coordinate in the tensor map.
    Index starts[3];
    int position = 0;
    open_pipeline(ring, CONSUMER_WARPS);

    if (warp >= CONSUMER_WARPS) {
        // Produce.
        if (CONSUMERS > 1) shrink_registers<40>();
        if (threadIdx.x == CONSUMERS * WARPGROUP) {
            for (int index = first_tile; index < tile_count; index += clusters) {
                const Tile tile = place_tile(index, tiling);
                const int top = (tile.row * CLUSTER + rank) * TILE_M, left = tile.column * TILE_N;
                locate<RANK, 3>(Index(tile.batch), walk, starts);
#pragma unroll 1
                for (int k = 0; k < K; k += BOX) {
                    const uint32 barrier = acquire_stage(ring, position, STAGE_BYTES);
                    const uint32 stage = shared + stage_at(ring, position) * STAGE_BYTES;
                    load_boxes<BOXES_A, A_ALONG_K, 1>(stage, &a, top, k, starts[0], barrier);
                    load_boxes<BOXES_B, B_ALONG_K, CLUSTER>(stage + B_AT, &b, left, k, starts[1], barrier);
                    position = next_position(ring, position);
                }
            }
            close_pipeline(ring, position);
        }
    } else {
        if (CONSUMERS > 1) grow_registers<232>();
        const int first_slab = warp / 4 * SLABS;
        int buffer = 0;
        float sums[SUMS];
        for (int index = first_tile; index < tile_count; index += clusters) {
            // Multiply. One stage's wgmmas stay in flight while the one before goes back to the producer.
            int previous = position;
#pragma unroll 1
            for (int k = 0; k < K; k += BOX) {
                wait_full(ring, position);
                const uint32 stage = shared + stage_at(ring, position) * STAGE_BYTES;
                multiply_stage(sums, stage + first_slab * BOX_BYTES, stage + B_AT, k > 0);
                wgmma_wait<1>();
                if (k > 0) release_stage(ring, previous);
                previous = position;
                position = next_position(ring, position);
            }
            const Tile tile = place_tile(index, tiling);
            const int top = (tile.row * CLUSTER + rank) * TILE_M + first_slab * WGMMA_M + warp % 4 * 16;
            locate<RANK, 3>(Index(tile.batch), walk, starts);
            wgmma_wait<0>();
            pin<SUMS>(sums);
            release_stage(ring, previous);

            // Finish and store.
            const Outlet outlet = {bias + starts[2], strides_bias[0], strides_bias[1], extents[0], extents[1]};
#pragma unroll
            for (int box = 0; box < SLABS * BOXES_B; box++) {
                const int row = top + box / BOXES_B * WGMMA_M, column = tile.column * TILE_N + box % BOXES_B * BOX;
                const uint32 staging = shared + BUFFERS_AT + (warp * BUFFERS + buffer) * BUFFER_BYTES;
                store_box(c, outlet, sums + box * BOX / 2, tile.batch, row, column, staging);
                buffer = buffer + 1 < BUFFERS ? buffer + 1 : 0;
            }
        }
        if (BUFFERS) tma_wait<0>();
    }
}

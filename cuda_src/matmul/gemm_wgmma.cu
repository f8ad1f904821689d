// c = epilogue(a @ b, extras) for a batch of half, tf32 or 8-bit matrices, summed in 32 bits on Hopper's tensor cores.
//
// Algorithm: a persistent GEMM with warp specialization, a TMA pipeline, and cooperative or ping-pong consumers.
//
// Blocks are persistent, and take TILE_M x TILE_N tiles of c in turn. One producer thread streams the operands by TMA,
// 128 bytes of k to a stage, and runs ahead into the next tile. Each of the CONSUMERS warpgroups owns SLABS slabs of 64
// rows. They share a tile or, with PING_PONG, take tiles in turn, so that one stores while the other multiplies. The
// CLUSTER blocks of a cluster own tiles one above another and multicast b to each other. So a is read once for each
// column of tiles and b once for each row of clusters, mostly from L2. Each warp sends its results out through BUFFERS
// boxes of its own, by TMA if MAPPED_C, or straight from registers if BUFFERS is 0.
//
// With two PLANES (tf32x3), each matrix holds high parts and the next one low parts. Assumes that K > 0.
//
// Constants: A, B, RANK, WIDTH_C, TILE_M, TILE_N, A_ALONG_K, B_ALONG_K, CONSUMERS, PING_PONG, STAGES, CLUSTER, BUFFERS,
// MAPPED_C, OUT_BOX, EARLY, PLANES, and those of the epilogue.
#include "lib/pdl.cuh"
#include "lib/epilogue.cuh"
#include "lib/pipeline.cuh"
#include "lib/tiles.cuh"
#include "lib/offset_calculator.cuh"
#include "lib/wgmma_tile.cuh"

constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP, CONSUMER_WARPS = 4 * CONSUMERS;
constexpr int TILES_AT_ONCE = PING_PONG ? 2 : 1;
constexpr int SLABS = TILE_M * TILES_AT_ONCE / (CONSUMERS * WGMMA_M), ACCUMULATORS = SLABS * TILE_N / 2;
constexpr int BOXES_A = TILE_M / BOX, BOXES_B = TILE_N / BOX, BOXES_C = TILE_N / OUT_BOX;
constexpr int TILE_K = SWIZZLE_BYTES / sizeof(A);
using Accumulator = sum_type<A>;
using Part = Slabs<A, SLABS, TILE_N, 4, A_ALONG_K, B_ALONG_K>;
// Shared memory holds the stages, in each plane a's boxes and then b's; the warps' buffers; and the barriers.
constexpr int B_AT = BOXES_A * BOX_BYTES, PLANE_BYTES = B_AT + BOXES_B * BOX_BYTES, STAGE_BYTES = PLANES * PLANE_BYTES;
constexpr int BUFFERS_AT = STAGES * STAGE_BYTES;
constexpr int BARRIERS_AT = BUFFERS_AT + CONSUMER_WARPS * BUFFERS * BUFFER_BYTES;
constexpr int FIRST_TURN = 1;  // each ping-pong consumer waits at a named barrier until the other gives it the turn
static_assert(is_same<A, B> && TILES_AT_ONCE <= CONSUMERS && CONSUMERS <= 2 && SLABS > 0 && STAGES > 1);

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

// Finishes and stores a warp's 16 x OUT_BOX results, whose corner is (top, left), where TMA cannot. Through
// a buffer, each store writes 32 neighbours in a row.
template <class Targets>
DEVICE void store_box(Targets c, EpilogueParams params, const Accumulator* acc, int top, int left, uint8* buffer) {
    if constexpr (BUFFERS > 0) {
        packs_of<Outputs, 2> pairs[OUT_BOX / 4];
#pragma unroll
        for (int i = 0; i < OUT_BOX / 4; i++) {
            const auto [row, column] = pair_at(i, top, left);
            values_of<Outputs> results[2];
#pragma unroll
            for (int j = 0; j < 2; j += WIDTH_C)
                finish_values<WIDTH_C>(params, acc + 2 * i + j, row, column + j, results + j);
            pairs[i] = pack_each<Outputs, 2>(results);
        }
        static_for<length<Targets>>([&](auto k) {
            uint32 words[OUT_BOX / 4];
#pragma unroll
            for (int i = 0; i < OUT_BOX / 4; i++) words[i] = get<k.value>(pairs[i]).words[0];
            __syncwarp();
            store_fragments(shared_address(buffer), words);
            __syncwarp();
#pragma unroll
            for (int i = 0; i < 32; i++) {
                const int y = i / 2, x = i % 2 * 32 + threadIdx.x % 32;
                const auto result = load<1>(carve<item_type<k.value, Outputs>>(buffer, swizzled(y, x / 8)), x % 8);
                if (top + y < params.rows && left + x < params.columns)
                    store(get<k.value>(c), (top + y) * params.columns + left + x, result);
            }
        });
    } else {
#pragma unroll
        for (int i = 0; i < OUT_BOX / 4; i++) {
            const auto [row, column] = pair_at(i, top, left);
            store_run<WIDTH_C, 2>(c, params, acc + 2 * i, row, column);
        }
    }
}

template <class Targets>
DEVICE void put_box(const Targets& c, EpilogueParams params, const Accumulator* acc, int batch, int top, int left,
                    Staging<BUFFERS_AT, BUFFERS>& staging, int box) {
    if constexpr (MAPPED_C) tma_store_box(c, params, acc, batch, top, left, staging, box);
    else {
        store_box(advance_each(c, batch * params.rows * params.columns), params, acc, top, left, staging.buffer());
        staging.rotate();
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER)
gemm_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
           const __grid_constant__ choose<MAPPED_C, maps_of<Outputs>, targets_of<Outputs>> c, sources_of<Extras> extras,
           ExtraCalc extra_calc, ExtraSteps extra_steps, Scalars scalars, OffsetCalc offset_calc, Tiling tiling,
           Extents extents, int32 tile_count) {
    extern __shared__ __align__(1024) uint8 memory[];
    const uint32 shared = shared_address(memory);
    const Pipeline ring = {shared + BARRIERS_AT, STAGES, CLUSTER};
    const int depth = extents.part_depth, warp = warp_index(), rank = blockIdx.x % CLUSTER;
    const int first_tile = blockIdx.x / CLUSTER, clusters = gridDim.x / CLUSTER;
    int position = 0;
    if (threadIdx.x == CONSUMERS * WARPGROUP) prefetch_map(&a), prefetch_map(&b);
    open_pipeline(ring, CONSUMER_WARPS / TILES_AT_ONCE);
    await_earlier_kernels();

    if (warp >= CONSUMER_WARPS) {
        // Produce.
        if (CONSUMERS > 1) shrink_registers<40>();
        if (threadIdx.x == CONSUMERS * WARPGROUP) {
            for (int index = first_tile; index < tile_count; index += clusters) {
                const Tile tile = place_tile(index, tiling);
                const int top = (tile.row * CLUSTER + rank) * TILE_M, left = tile.column * TILE_N;
                // For a and b, the offset calculator gives a matrix's coordinate in the tensor map.
                BatchStart start;
                locate<RANK>(Index(tile.batch), offset_calc, start);
#pragma unroll 1
                for (int k = start.k; k < start.k + depth; k += TILE_K) {
                    const uint32 barrier = acquire_stage(ring, position, STAGE_BYTES);
#pragma unroll
                    for (int plane = 0; plane < PLANES; plane++) {
                        const uint32 boxes = shared + stage_at(ring, position) * STAGE_BYTES + plane * PLANE_BYTES;
                        load_boxes<BOXES_A, A_ALONG_K, 1>(boxes, &a, top, k, start.a + plane, barrier);
                        load_boxes<BOXES_B, B_ALONG_K, CLUSTER>(boxes + B_AT, &b, left, k, start.b + plane, barrier);
                    }
                    position = next_position(ring, position);
                }
            }
            close_pipeline(ring, position);
        }
    } else {
        if (CONSUMERS > 1) grow_registers<232>();
        const int consumer = PING_PONG ? warp / 4 : 0, first_slab = PING_PONG ? 0 : warp / 4 * SLABS;
        Staging<BUFFERS_AT, BUFFERS> staging = {memory, warp, 0};
        Accumulator acc[ACCUMULATORS], terms[ACCUMULATORS];
        for (int index = first_tile + consumer * clusters; index < tile_count; index += TILES_AT_ONCE * clusters) {
            if constexpr (EARLY >= 0) {
                const Tile tile = place_tile(index, tiling);
                const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, tile.batch * extents.rows, 0,
                                               extents.rows, extents.columns};
                const int top = (tile.row * CLUSTER + rank) * TILE_M + first_slab * WGMMA_M + warp % 4 * 16;
                copy_early<SLABS, TILE_N>(params, top, tile.column * TILE_N, staging);
            }
            if (PING_PONG && index != first_tile) {
                position = skip_stages(ring, position, (depth + TILE_K - 1) / TILE_K);
                sync_at(FIRST_TURN + consumer, 2 * WARPGROUP);
            }
#pragma unroll
            for (int i = 0; i < ACCUMULATORS; i++)
                if (PLANES > 1) acc[i] = 0;

            // Multiply. One stage's wgmmas stay in flight while the one before goes back to the producer.
            int previous = position;
#pragma unroll 1
            for (int k = 0; k < depth; k += TILE_K) {
                wait_full(ring, position);
                const uint32 stage = shared + stage_at(ring, position) * STAGE_BYTES;
                if (PLANES > 1) {
                    Part::add_planes(acc, terms, stage + first_slab * BOX_BYTES, stage + B_AT, PLANE_BYTES);
                    release_stage(ring, position);
                } else {
                    wgmma_fence();
                    Part::multiply_boxes(acc, stage + first_slab * BOX_BYTES, stage + B_AT, k > 0);
                    wgmma_commit();
                    wgmma_wait<1>();
                    if (k > 0) release_stage(ring, previous);
                }
                previous = position;
                position = next_position(ring, position);
            }
            if (PING_PONG && index + clusters < tile_count) arrive_at(FIRST_TURN + (1 - consumer), 2 * WARPGROUP);
            const Tile tile = place_tile(index, tiling);
            const int top = (tile.row * CLUSTER + rank) * TILE_M + first_slab * WGMMA_M + warp % 4 * 16;
            if (PLANES == 1) {
                wgmma_wait<0>();
                fence_operands<ACCUMULATORS>(acc);
                release_stage(ring, previous);
            }

            // Finish and store.
            const EpilogueParams params = {extras, extra_calc, extra_steps, scalars, tile.batch * extents.rows, 0,
                                           extents.rows, extents.columns};
#pragma unroll
            for (int box = 0; box < SLABS * BOXES_C; box++) {
                const int row = top + box / BOXES_C * WGMMA_M, column = tile.column * TILE_N + box % BOXES_C * OUT_BOX;
                put_box(c, params, acc + box * OUT_BOX / 2, tile.batch, row, column, staging, box);
            }
        }
        if (MAPPED_C) tma_wait<0>();
    }
}

// The gradients of attention in one pass, for halves on Hopper's tensor cores.
//
// Algorithm: FlashAttention-3's backward pass, which recomputes the probabilities, with warp specialization.
//
// A block holds ROWS keys and values, and each of its two consumer warpgroups owns 64 of them. One producer thread
// streams tiles of TILE queries, their dout and their stats by TMA, for each head in the group. The scores are computed
// transposed, so that P and dS feed dv and dk from registers. dS also goes to shared memory, where each warpgroup makes
// 64 x 64 of the tile's dq and has TMA add it to float32 accumulators in global memory, in no fixed order. Those lie in
// blocks of 16 rows by 8 columns, as a warp holds them.
//
// WIDE heads leave the registers room for only 64 keys, which the warpgroups share. Each takes half of the queries for
// the scores, puts its P and dS in shared memory, and then takes half of the columns of all three gradients.
//
// Constants: DEPTH, TILE, STAGES, and those of warpgroup_products.
#include "attention/warpgroup_products.cuh"

constexpr bool WIDE = DEPTH > 2 * BOX;
constexpr int CONSUMER_WARPS = 8, CONSUMER_THREADS = 2 * WARPGROUP, THREADS = 3 * WARPGROUP, SHARERS = WIDE ? 2 : 1;
// A block's keys. A warpgroup's queries in the scores, its columns of dk and dv, and those of dq.
constexpr int ROWS = 2 * WGMMA_M / SHARERS, QUERIES = TILE / SHARERS, COLUMNS = DEPTH / SHARERS;
constexpr int DQ_COLUMNS = BOX * SHARERS;
constexpr int K_BYTES = 2 * ROWS * DEPTH, Q_BYTES = 2 * TILE * DEPTH, DS_BYTES = 2 * ROWS * TILE;
constexpr int STATS_BYTES = 8 * TILE, ADDED_BYTES = STAGING_BYTES / SHARERS;
constexpr int Q_AT = 2 * K_BYTES, DS_AT = Q_AT + STAGES * 2 * Q_BYTES, STAGING_AT = DS_AT + 2 * DS_BYTES;
constexpr int STATS_AT = STAGING_AT + CONSUMER_WARPS * ADDED_BYTES, BARRIERS_AT = STATS_AT + STAGES * STATS_BYTES;
constexpr int STRIP_BYTES = ROWS * SWIZZLE_BYTES, CONSUMERS_MET = 1;
static_assert(TILE * DEPTH == 2 * BOX * DQ_COLUMNS);

// Adds a warp's 16 x DQ_COLUMNS results to `target`, by TMA reductions of ADDED_BYTES.
DEVICE void add_block(float* target, const float* acc, float scale, float* staging) {
    constexpr int PAIRS = ADDED_BYTES / 256;  // of one lane
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int first = 0; first < DQ_COLUMNS / 4; first += PAIRS) {
        if (lane == 0) tma_wait<0>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            const float pair[2] = {acc[2 * (first + i)] * scale, acc[2 * (first + i) + 1] * scale};
            store(staging, 64 * i + 2 * lane, make_pack<float, 2>(pair));
        }
        fence_async_proxy();
        __syncwarp();
        if (lane != 0) continue;
        asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
                     ::"l"(target + 64 * first), "r"(shared_address(staging)), "n"(ADDED_BYTES) : "memory");
        tma_commit();
    }
}

// Starts acc += weights @ tile, as start_accumulating does, for weights in a box of shared memory.
DEVICE void start_from_shared(float* acc, uint32 weights, uint32 tile) {
#pragma unroll
    for (int slice = 0; slice < BOX / WGMMA_K; slice++)
        wgmma<T, COLUMNS, true, false>(acc, tile_descriptor(weights, ROWS, slice, true),
                                       tile_descriptor(tile, TILE, slice, false), true);
}

// An array's `steps` say how far a batch and a head move along the last axis of its tensor map.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
attention_backward_wgmma(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap dout,
                         const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v,
                         const __grid_constant__ TensorMap stats, const __grid_constant__ TensorMap dk,
                         const __grid_constant__ TensorMap dv, float* dq, StepsQ steps_q, StepsDout steps_dout,
                         StepsK steps_k, StepsV steps_v, Arrays arrays, Sizes sizes, Masking masking, Factors factors,
                         int64 seed, StepsDk steps_dk, StepsDv steps_dv) {
    extern __shared__ __align__(1024) uint8 memory[];
    const uint32 shared = shared_address(memory), barriers = shared + BARRIERS_AT;
    const AttentionParams params = {arrays, sizes, masking, factors, seed};
    const Pipeline held = {barriers, 1, 1}, ring = {barriers + 2 * BARRIER_BYTES, STAGES, 1};
    const uint32 blocks = (sizes.keys + ROWS - 1u) / ROWS, heads = uint32(sizes.heads) / sizes.group;
    const uint32 matrix = blockIdx.x / blocks;
    const int batch = matrix / heads, own_head = matrix % heads, top = blockIdx.x % blocks * ROWS, warp = warp_index();
    const Band band = band_of(params, batch);
    const auto [first, count] = tiles_of(span_of<true>(params, band, top, top + ROWS), TILE);
    const int first_head = own_head * sizes.group, stop_head = first_head + sizes.group;
    int position = 0;
    open_pipeline(held, CONSUMER_WARPS), open_pipeline(ring, CONSUMER_WARPS);

    if (warp >= CONSUMER_WARPS) {
        // Produce.
        shrink_registers<24>();
        if (threadIdx.x != CONSUMER_THREADS) return;
        const uint32 once = acquire_stage(held, 0, 2 * K_BYTES);
        load_tile<ROWS, DEPTH>(shared, &k, top, batch * steps_k.batch + own_head * steps_k.head, once);
        load_tile<ROWS, DEPTH>(shared + K_BYTES, &v, top, batch * steps_v.batch + own_head * steps_v.head, once);
        for (int head = first_head; head < stop_head; head++)
#pragma unroll 1
            for (int query = first * TILE; query < (first + count) * TILE; query += TILE) {
                const uint32 barrier = acquire_stage(ring, position, 2 * Q_BYTES + STATS_BYTES);
                const uint32 stage = stage_at(ring, position);
                load_tile<TILE, DEPTH>(shared + Q_AT + 2 * stage * Q_BYTES, &q, query,
                                       batch * steps_q.batch + head * steps_q.head, barrier);
                load_tile<TILE, DEPTH>(shared + Q_AT + (2 * stage + 1) * Q_BYTES, &dout, query,
                                       batch * steps_dout.batch + head * steps_dout.head, barrier);
                tma_load(shared + STATS_AT + stage * STATS_BYTES, &stats, query, batch * sizes.heads + head, 0,
                         barrier);
                position = next_position(ring, position);
            }
    } else {
        grow_registers<240>();
        const int half = warp >> 2, own_warp = WIDE ? warp & 3 : warp;
        const int warp_top = top + 16 * own_warp, row = warp_top + threadIdx.x % 32 / 4;
        const int staging = STAGING_AT + warp * ADDED_BYTES;
        const int padded_queries = (sizes.queries + TILE - 1u) / TILE * TILE;
        // This warpgroup's part of the scores, and of a tile's dq: strips of its queries, or of its columns.
        const int own_keys = WIDE ? 0 : half * BOX_BYTES, own_query = WIDE ? half * QUERIES : 0;
        const int query_strip = TILE > BOX ? half : 0, column_strip = TILE > BOX ? 0 : half * SHARERS;
        float acc_dk[COLUMNS / 2] = {}, acc_dv[COLUMNS / 2] = {};
        int side = 0;
        wait_full(held, 0);
        if (band.keys < min(top + ROWS, sizes.keys))
            clear_rows<ROWS, 2 * DEPTH>(memory, max(band.keys - top, 0), CONSUMERS_MET, CONSUMER_THREADS);
        for (int head = first_head; head < stop_head; head++) {
            const RowBounds bounds[2] = {bounds_of<true>(params, band, batch, head, row),
                                         bounds_of<true>(params, band, batch, head, row + 8)};
            const DropoutRng rng = dropout_rng(params, batch, head);
            const int64 own_rows =
                int64(batch * sizes.heads + head) * padded_queries + query_strip * BOX + (warp & 3) * 16;
            float* const target = dq + own_rows * DEPTH + column_strip * 16 * BOX;
#pragma unroll 1
            for (int query = first * TILE; query < (first + count) * TILE; query += TILE) {
                const uint32 of_q = shared + Q_AT + 2 * stage_at(ring, position) * Q_BYTES;
                const uint32 of_ds = shared + DS_AT + side * DS_BYTES;
                const uint32 own_q = of_q + own_query * SWIZZLE_BYTES;
                const float* lse = carve<float>(memory, STATS_AT + stage_at(ring, position) * STATS_BYTES) + own_query;
                float scores[QUERIES / 2], gradients[QUERIES / 2], slopes[QUERIES / 2], acc_dq[DQ_COLUMNS / 2];
                uint32 probabilities[QUERIES / 4], score_gradients[QUERIES / 4];

                // The probabilities, while their gradients are computed.
                wait_full(ring, position);
                start_scores<ROWS, QUERIES, DEPTH, TILE>(scores, shared + own_keys, own_q);
                start_scores<ROWS, QUERIES, DEPTH, TILE>(gradients, shared + K_BYTES + own_keys, own_q + Q_BYTES);
                wgmma_wait<1>(), fence_operands<QUERIES / 2>(scores);
                recompute<QUERIES, true>(params, bounds, lse, scores, slopes, query + own_query);
                fence_operands<QUERIES / 2>(scores);
                if (WIDE) sync_at(CONSUMERS_MET, CONSUMER_THREADS);  // both are done with the last P and dS
                wgmma_wait<0>(), fence_operands<QUERIES / 2>(gradients);
                differentiate<QUERIES, true>(params, rng, lse + TILE, slopes, scores, gradients, warp_top,
                                             query + own_query);
                pack_weights<QUERIES>(probabilities, scores), pack_weights<QUERIES>(score_gradients, gradients);

                // dv, while dS goes to shared memory.
                const uint32 own_ds = of_ds + own_warp * 16 * SWIZZLE_BYTES;
                if constexpr (WIDE) store_fragments<QUERIES>(own_ds + DS_BYTES, probabilities, own_query);
                else start_accumulating<TILE, COLUMNS>(acc_dv, probabilities, of_q + Q_BYTES);
#pragma unroll
                for (int strip = 0; strip < TILE / BOX; strip++)
                    store_fragments<BOX / SHARERS>(own_ds + strip * STRIP_BYTES, score_gradients + strip * BOX / 4,
                                                   own_query);
                fence_async_proxy();
                sync_at(CONSUMERS_MET, CONSUMER_THREADS);

                // dq, which leaves while dk is summed, and dv if WIDE.
                wgmma_fence();
#pragma unroll
                for (int slice = 0; slice < ROWS / WGMMA_K; slice++)
                    wgmma<T, DQ_COLUMNS, false, false>(
                        acc_dq, tile_descriptor(of_ds + query_strip * STRIP_BYTES, ROWS, slice, false),
                        tile_descriptor(shared + column_strip * STRIP_BYTES, ROWS, slice, false), slice > 0);
                wgmma_commit();
                if constexpr (WIDE) {
                    start_from_shared(acc_dk, of_ds, of_q + column_strip * BOX_BYTES);
                    start_from_shared(acc_dv, of_ds + DS_BYTES, of_q + Q_BYTES + column_strip * BOX_BYTES);
                    wgmma_commit();
                }
                else start_accumulating<TILE, COLUMNS>(acc_dk, score_gradients, of_q);
                wgmma_wait<1>(), fence_operands<DQ_COLUMNS / 2>(acc_dq);
                add_block(target + int64(query) * DEPTH, acc_dq, factors.scale, carve<float>(memory, staging));
                wgmma_wait<0>(), fence_operands<COLUMNS / 2>(acc_dk), fence_operands<COLUMNS / 2>(acc_dv);
                release_stage(ring, position), position = next_position(ring, position), side ^= !WIDE;
            }
        }

        // Scale and store: if WIDE, through the stages, which are spent.
        const float scales[4] = {factors.scale, factors.scale, factors.kept_scale, factors.kept_scale};
        const uint32 buffers = shared + (WIDE ? Q_AT + warp * STAGING_BYTES : staging);
        if (WIDE) sync_at(CONSUMERS_MET, CONSUMER_THREADS);
        const int left = WIDE * half * COLUMNS, of_dk = batch * steps_dk.batch + own_head * steps_dk.head;
        const int of_dv = batch * steps_dv.batch + own_head * steps_dv.head;
        store_rows<COLUMNS>(&dk, acc_dk, scales, warp_top, left, of_dk, buffers);
        store_rows<COLUMNS>(&dv, acc_dv, scales + 2, warp_top, left, of_dv, buffers);
        tma_wait<0>();
    }
}

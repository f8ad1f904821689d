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
// Constants: DEPTH, TILE, STAGES, and those of warpgroup_products.
#include "attention/warpgroup_products.cuh"

constexpr int CONSUMER_WARPS = 8, CONSUMER_THREADS = 2 * WARPGROUP, THREADS = 3 * WARPGROUP, ROWS = 2 * WGMMA_M;
constexpr int K_BYTES = 2 * ROWS * DEPTH, Q_BYTES = 2 * TILE * DEPTH, DS_BYTES = 2 * ROWS * TILE;
constexpr int STATS_BYTES = 8 * TILE;
constexpr int Q_AT = 2 * K_BYTES, DS_AT = Q_AT + STAGES * 2 * Q_BYTES, STAGING_AT = DS_AT + 2 * DS_BYTES;
constexpr int STATS_AT = STAGING_AT + CONSUMER_WARPS * STAGING_BYTES, BARRIERS_AT = STATS_AT + STAGES * STATS_BYTES;
constexpr int STRIP_BYTES = ROWS * SWIZZLE_BYTES, CONSUMERS_MET = 1;
static_assert(TILE * DEPTH == 2 * BOX * BOX);

// Adds a warp's 16 x 64 results to `target`, by a TMA reduction.
DEVICE void add_block(float* target, const float* acc, float scale, float* staging) {
    const int lane = threadIdx.x % 32;
    if (lane == 0) tma_wait<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < BOX / 4; i++) {
        const float pair[2] = {acc[2 * i] * scale, acc[2 * i + 1] * scale};
        store(staging, 64 * i + 2 * lane, make_pack<float, 2>(pair));
    }
    fence_async_proxy();
    __syncwarp();
    if (lane != 0) return;
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
                 ::"l"(target), "r"(shared_address(staging)), "n"(STAGING_BYTES) : "memory");
    tma_commit();
}

// An input's `steps` say how far a batch and a head move along the last axis of its tensor map.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
attention_backward_wgmma(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap dout,
                         const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v,
                         const __grid_constant__ TensorMap stats, const __grid_constant__ TensorMap dk,
                         const __grid_constant__ TensorMap dv, float* dq, StepsQ steps_q, StepsDout steps_dout,
                         StepsK steps_k, StepsV steps_v, Arrays arrays, Sizes sizes, Masking masking, Factors factors,
                         int64 seed) {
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
        const int half = warp >> 2, warp_top = top + 16 * warp, row = warp_top + threadIdx.x % 32 / 4;
        const int staging = STAGING_AT + warp * STAGING_BYTES;
        const int padded_queries = (sizes.queries + TILE - 1u) / TILE * TILE;
        // This warpgroup's part of a tile's dq: a strip of its queries, or of its columns.
        const int query_strip = TILE > BOX ? half : 0, column_strip = TILE > BOX ? 0 : half;
        float acc_dk[DEPTH / 2] = {}, acc_dv[DEPTH / 2] = {};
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
                const float* lse = carve<float>(memory, STATS_AT + stage_at(ring, position) * STATS_BYTES);
                float scores[TILE / 2], gradients[TILE / 2], slopes[TILE / 2], acc_dq[BOX / 2];
                uint32 probabilities[TILE / 4], score_gradients[TILE / 4];

                // The probabilities, while their gradients are computed.
                wait_full(ring, position);
                start_scores<ROWS, TILE, DEPTH>(scores, shared + half * BOX_BYTES, of_q);
                start_scores<ROWS, TILE, DEPTH>(gradients, shared + K_BYTES + half * BOX_BYTES, of_q + Q_BYTES);
                wgmma_wait<1>(), fence_operands<TILE / 2>(scores);
                recompute<TILE, true>(params, bounds, lse, scores, slopes, query);
                fence_operands<TILE / 2>(scores);
                wgmma_wait<0>(), fence_operands<TILE / 2>(gradients);
                differentiate<TILE, true>(params, rng, lse + TILE, slopes, scores, gradients, warp_top, query);
                pack_weights<TILE>(probabilities, scores), pack_weights<TILE>(score_gradients, gradients);

                // dv, while dS goes to shared memory.
                start_accumulating<TILE, DEPTH>(acc_dv, probabilities, of_q + Q_BYTES);
#pragma unroll
                for (int strip = 0; strip < TILE / BOX; strip++)
                    store_fragments(of_ds + strip * STRIP_BYTES + warp * 16 * SWIZZLE_BYTES,
                                    score_gradients + strip * BOX / 4);
                fence_async_proxy();
                sync_at(CONSUMERS_MET, CONSUMER_THREADS);

                // dq, which leaves while dk is summed.
                wgmma_fence();
#pragma unroll
                for (int slice = 0; slice < ROWS / WGMMA_K; slice++)
                    wgmma<T, BOX, false, false>(
                        acc_dq, tile_descriptor(of_ds + query_strip * STRIP_BYTES, ROWS, slice, false),
                        tile_descriptor(shared + column_strip * STRIP_BYTES, ROWS, slice, false), slice > 0);
                wgmma_commit();
                start_accumulating<TILE, DEPTH>(acc_dk, score_gradients, of_q);
                wgmma_wait<1>(), fence_operands<BOX / 2>(acc_dq);
                add_block(target + int64(query) * DEPTH, acc_dq, factors.scale, carve<float>(memory, staging));
                wgmma_wait<0>(), fence_operands<DEPTH / 2>(acc_dk), fence_operands<DEPTH / 2>(acc_dv);
                release_stage(ring, position), position = next_position(ring, position), side ^= 1;
            }
        }

        // Scale and store.
        const float scales[4] = {factors.scale, factors.scale, factors.kept_scale, factors.kept_scale};
        store_rows<DEPTH>(&dk, acc_dk, scales, warp_top, matrix, shared + staging);
        store_rows<DEPTH>(&dv, acc_dv, scales + 2, warp_top, matrix, shared + staging);
        tma_wait<0>();
    }
}

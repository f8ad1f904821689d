// out = softmax(q @ k.T * scale) @ v with masks and dropout, for halves on Hopper's tensor cores.
//
// Algorithm: FlashAttention-3's forward pass: online softmax, warp specialization and ping-pong consumers.
//
// Blocks are persistent, and take tiles of ROWS queries in turn. One producer thread streams q, and tiles of TILE keys
// and values, by TMA. Each of the CONSUMERS warpgroups owns 64 queries. It starts the next tile's q @ k.T and this
// tile's P @ v together, and does the softmax while P @ v runs; the warpgroups take turns to start, so that one's
// softmax hides under another's products. k and v are read once for each tile of queries, mostly from L2, and no score
// reaches memory. Tiles that the band hides are skipped, and if RANGED those at either end that the mask hides. With
// RANGED or STAGED, attention/masks applies the mask, and MASKED is false.
//
// Constants: DEPTH, COLUMNS, TILE, CONSUMERS, STAGES, Q_STAGES, PERMUTED, RANGED, STAGED, and those of masks.
#include "attention/masks.cuh"

constexpr int THREADS = (CONSUMERS + 1) * WARPGROUP, CONSUMER_WARPS = 4 * CONSUMERS, ROWS = CONSUMERS * WGMMA_M;
constexpr int Q_BYTES = 2 * ROWS * DEPTH, K_BYTES = 2 * TILE * DEPTH, V_BYTES = 2 * TILE * COLUMNS;
constexpr int K_AT = Q_STAGES * Q_BYTES, V_AT = K_AT + STAGES * K_BYTES, STAGING_AT = V_AT + STAGES * V_BYTES;
constexpr int MASKS_AT = STAGING_AT + CONSUMER_WARPS * STAGING_BYTES, MASK_BYTES = STAGED ? 16 * MASK_PITCH<TILE> : 0;
constexpr int BARRIERS_AT = MASKS_AT + CONSUMER_WARPS * MASK_BYTES;
constexpr int FIRST_TURN = 1, CLEARED = FIRST_TURN + CONSUMERS, FIRST_HIDDEN = CLEARED + 1;  // named barriers

struct Work {
    int batch, head, top;
    Band band;
    int first, tiles;  // of keys: the first tile, and how many
    Range range;
};

// The tile scheduler: which queries and keys the `index`th piece of work covers. A head's tiles run last, first, last
// but one, second and so on. Under a causal band neighbours then add up to equal work, and a block takes a `run` of
// two.
DEVICE Work work_at(const AttentionParams& params, const int32* ranges, const RangeSteps& range_steps, uint32 index) {
    const uint32 tiles = (params.sizes.queries + ROWS - 1u) / ROWS, matrix = index / tiles, place = index % tiles;
    const int batch = matrix / params.sizes.heads, top = (place % 2 ? place / 2 : tiles - 1 - place / 2) * ROWS;
    const Range range = RANGED ? range_of(ranges, range_steps, batch, matrix - batch * params.sizes.heads) : Range{};
    Band band = band_of(params, batch);
    if (RANGED) band.keys = min(band.keys, range.stop);
    const int2 span = span_of<false>(params, band, top, top + ROWS);
    const auto [first, count] = tiles_of(RANGED ? from_key(span, range.first) : span, TILE);
    return {batch, int(matrix - batch * params.sizes.heads), top, band, first, count, range};
}

DEVICE RowBounds bounds_in(const AttentionParams& params, const Work& work, int row) {
    const RowBounds bounds = bounds_of<false>(params, work.band, work.batch, work.head, row);
    if (!RANGED) return bounds;
    const auto [first, width] = from_key(make_int2(bounds.first, bounds.width), work.range.first);
    return {first, width, bounds.mask_at};
}

DEVICE int following(int index, int run) { return index + 1 + ((index + 1) & (run - 1) ? 0 : (gridDim.x - 1) * run); }

// An array's `steps` say how far a batch and a head move along the last axis of its tensor map. Unless PERMUTED, out is
// in C order, and needs none.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
attention_wgmma(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
                const __grid_constant__ TensorMap v, const __grid_constant__ TensorMap out, float* lse, StepsQ steps_q,
                StepsK steps_k, StepsV steps_v, int32 total, int32 run, Arrays arrays, Sizes sizes, Masking masking,
                Factors factors, int64 seed, StepsOut steps_out, const int32* ranges, RangeSteps range_steps) {
    extern __shared__ __align__(1024) uint8 memory[];
    const uint32 shared = shared_address(memory), barriers = shared + BARRIERS_AT;
    const AttentionParams params = {arrays, sizes, masking, factors, seed};
    const Pipeline keys = {barriers, STAGES, 1}, values = {barriers + 2 * STAGES * BARRIER_BYTES, STAGES, 1};
    const Pipeline queries = {barriers + 4 * STAGES * BARRIER_BYTES, Q_STAGES, 1};
    const int warp = warp_index();
    int at_q = 0, at_k = 0, at_v = 0;
    open_pipeline(queries, CONSUMER_WARPS), open_pipeline(keys, CONSUMER_WARPS), open_pipeline(values, CONSUMER_WARPS);

    if (warp >= CONSUMER_WARPS) {
        // Produce. Keys run one tile ahead of values, as the consumers do.
        shrink_registers<CONSUMERS == 2 ? 40 : 32>();
        if (threadIdx.x != CONSUMERS * WARPGROUP) return;
        for (int index = blockIdx.x * run; index < total; index = following(index, run)) {
            const Work work = work_at(params, ranges, range_steps, index);
            const int shared_head = uint32(work.head) / sizes.group;
            const int of_k = work.batch * steps_k.batch + shared_head * steps_k.head;
            const int of_v = work.batch * steps_v.batch + shared_head * steps_v.head;
#pragma unroll 1
            for (int turn = 0; turn <= work.tiles; turn++) {
                const int key = (work.first + turn) * TILE;
                if (turn < work.tiles) {
                    load_tile<TILE, DEPTH>(shared + K_AT + stage_at(keys, at_k) * K_BYTES, &k, key, of_k,
                                           acquire_stage(keys, at_k, K_BYTES));
                    at_k = next_position(keys, at_k);
                }
                if (turn > 0) {
                    load_tile<TILE, COLUMNS>(shared + V_AT + stage_at(values, at_v) * V_BYTES, &v, key - TILE, of_v,
                                             acquire_stage(values, at_v, V_BYTES));
                    at_v = next_position(values, at_v);
                } else if (work.tiles) {
                    const int of_q = work.batch * steps_q.batch + work.head * steps_q.head;
                    load_tile<ROWS, DEPTH>(shared + stage_at(queries, at_q) * Q_BYTES, &q, work.top, of_q,
                                           acquire_stage(queries, at_q, Q_BYTES));
                    at_q = next_position(queries, at_q);
                }
            }
        }
    } else {
        grow_registers<CONSUMERS == 2 ? 232 : 160>();
        const int own_turn = FIRST_TURN + warp / 4, next_turn = own_turn + 1 < CLEARED ? own_turn + 1 : FIRST_TURN;
        if (next_turn == FIRST_TURN) arrive_at(FIRST_TURN, 2 * WARPGROUP);
        for (int index = blockIdx.x * run; index < total; index = following(index, run)) {
            const Work work = work_at(params, ranges, range_steps, index);
            const int top = work.top + 16 * warp, row = top + threadIdx.x % 32 / 4;
            const RowBounds bounds[2] = {bounds_in(params, work, row), bounds_in(params, work, row + 8)};
            const DropoutRng rng = dropout_rng(params, work.batch, work.head);
            OnlineSoftmax running = start_softmax();
            float acc[COLUMNS / 2] = {}, scores[TILE / 2], rescale[2];
            uint32 weights[TILE / 4];
            const int64 origin = work.batch * masking.mask_batch_stride + work.head * masking.mask_head_stride;
            const int own_mask = MASKS_AT + warp * MASK_BYTES;
            const auto apply_own_mask = [&](int key, int last) {
                float slopes[TILE / 2];
                if constexpr ((RANGED || STAGED) && !PLAIN) make_logits<TILE>(params, scores, slopes);
                if (RANGED && !is_plain(work.range, key, TILE)) apply_row<TILE>(params, origin, scores, key);
                if constexpr (STAGED) {
                    apply_staged<TILE>(memory + own_mask, scores);
                    if (key < last) fetch_mask<TILE>(params, origin, shared + own_mask, top, key + TILE);
                }
            };
            const auto hide_values = [&](int tile, int key) {
                if (RANGED && (key < work.range.first || !is_plain(work.range, key, TILE)))
                    clear_hidden<TILE, COLUMNS>(params, origin, memory + tile, key, FIRST_HIDDEN + warp / 4);
            };

            if (work.tiles) {
                // The first tile's scores.
                const uint32 own = shared + stage_at(queries, at_q) * Q_BYTES + warp / 4 * BOX_BYTES;
                const int last = (work.first + work.tiles - 1) * TILE;
                if constexpr (STAGED) fetch_mask<TILE>(params, origin, shared + own_mask, top, work.first * TILE);
                wait_full(queries, at_q), wait_full(keys, at_k);
                sync_at(own_turn, 2 * WARPGROUP);
                start_scores<ROWS, TILE, DEPTH>(scores, own, shared + K_AT + stage_at(keys, at_k) * K_BYTES);
                arrive_at(next_turn, 2 * WARPGROUP);
                wgmma_wait<0>(), fence_operands<TILE / 2>(scores);
                release_stage(keys, at_k), at_k = next_position(keys, at_k);
                apply_own_mask(work.first * TILE, last);
                step_softmax<TILE, RANGED || STAGED>(params, bounds, rng, running, scores, rescale, top,
                                                     work.first * TILE);
                pack_weights<TILE>(weights, scores);

                // Each further tile's scores, with P @ v of the one before.
#pragma unroll 1
                for (int key = (work.first + 1) * TILE; key <= last; key += TILE) {
                    wait_full(keys, at_k), wait_full(values, at_v);
                    hide_values(V_AT + stage_at(values, at_v) * V_BYTES, key - TILE);
                    sync_at(own_turn, 2 * WARPGROUP);
                    start_scores<ROWS, TILE, DEPTH>(scores, own, shared + K_AT + stage_at(keys, at_k) * K_BYTES);
                    start_accumulating<TILE, COLUMNS>(acc, weights, shared + V_AT + stage_at(values, at_v) * V_BYTES);
                    arrive_at(next_turn, 2 * WARPGROUP);
                    wgmma_wait<1>(), fence_operands<TILE / 2>(scores);
                    release_stage(keys, at_k), at_k = next_position(keys, at_k);
                    apply_own_mask(key, last);
                    step_softmax<TILE, RANGED || STAGED>(params, bounds, rng, running, scores, rescale, top, key);
                    fence_operands<TILE / 2>(scores);
                    wgmma_wait<0>(), fence_operands<COLUMNS / 2>(acc);
                    release_stage(values, at_v), at_v = next_position(values, at_v);
                    scale_rows<COLUMNS>(acc, rescale);
                    pack_weights<TILE>(weights, scores);
                }

                // The last tile's P @ v.
                const int tile = V_AT + stage_at(values, at_v) * V_BYTES;
                release_stage(queries, at_q), at_q = next_position(queries, at_q);
                wait_full(values, at_v);
                hide_values(tile, last);
                if (work.band.keys < min(last + TILE, sizes.keys))
                    clear_rows<TILE, COLUMNS>(memory + tile, work.band.keys - last, CLEARED, CONSUMERS * WARPGROUP);
                start_accumulating<TILE, COLUMNS>(acc, weights, shared + tile);
                wgmma_wait<0>(), fence_operands<COLUMNS / 2>(acc);
                release_stage(values, at_v), at_v = next_position(values, at_v);
            }

            // Normalise and store.
            const int matrix = work.batch * sizes.heads + work.head;
            const int of_out = PERMUTED ? work.batch * steps_out.batch + work.head * steps_out.head : matrix;
            float logs[2];
            finish_softmax(params, running, rescale, logs);
            store_rows<COLUMNS>(&out, acc, rescale, top, 0, of_out, shared + STAGING_AT + warp * STAGING_BYTES);
#pragma unroll
            for (int h = 0; h < 2; h++)
                if (threadIdx.x % 4 == 0 && row + 8 * h < sizes.queries)
                    lse[int64(matrix) * sizes.queries + row + 8 * h] = logs[h];
        }
        tma_wait<0>();
    }
}

"""The gradients of attention in one pass, for halves on Hopper's tensor cores.

Algorithm: FlashAttention-3's backward pass, which recomputes the probabilities, with warp specialization.

A block holds ROWS keys and values, and each of its two consumer warpgroups owns 64 of them. One producer
thread streams tiles of TILE queries, their dout and their stats by TMA, for each head in the group. The
scores are computed transposed, so that P and dS feed dv and dk from registers. dS also goes to shared memory,
where each warpgroup makes 64 x 64 of the tile's dq and has TMA add it to float32 accumulators in global
memory, in no fixed order. Those lie in blocks of 16 rows by 8 columns, as a warp holds them.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.attention.params import (
    AttentionParams,
    band_of,
    bounds_of,
    divide,
    dropout_rng,
    span_of,
    tiles_of,
)
from rawkern.numba_src.attention.softmax import Options, make_backward, make_pack_weights
from rawkern.numba_src.attention.warpgroup_products import (
    STAGING_BYTES,
    clear_rows,
    load_tile,
    make_start_accumulating,
    make_start_scores,
    make_store_rows,
    sync_at,
    tile_descriptor,
)
from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    advance,
    carve,
    device,
    float32,
    int32,
    make_pack,
    ptx,
    registers,
    shared_address,
    store,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.llvm.ptx import grid_constant_tensor_maps
from rawkern.numba_src.lib.mbarrier import BARRIER_BYTES
from rawkern.numba_src.lib.pipeline import (
    Pipeline,
    acquire_stage,
    next_position,
    open_pipeline,
    release_stage,
    stage_at,
    wait_full,
)
from rawkern.numba_src.lib.tma import SWIZZLE_BYTES, fence_async_proxy, tma_commit, tma_load, tma_wait
from rawkern.numba_src.lib.wgmma import (
    BOX,
    BOX_BYTES,
    WARPGROUP,
    WGMMA_K,
    WGMMA_M,
    fence_operands,
    grow_registers,
    make_wgmma,
    shrink_registers,
    store_fragments,
    warp_index,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)

CONSUMER_WARPS, CONSUMER_THREADS, THREADS, ROWS = 8, 2 * WARPGROUP, 3 * WARPGROUP, 2 * WGMMA_M
STRIP_BYTES, DQ_ACCUMULATORS, CONSUMERS_MET = ROWS * SWIZZLE_BYTES, BOX // 2, 1

_add_in_bulk = ptx(
    "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [$target], [$source], $size;",
    target="l",
    source="r",
    size="n",
)


@device
def add_block(target: Pointer, acc: Pointer, scale: float, staging: Pointer) -> None:
    """Add a warp's 16 x 64 results to `target`, by a TMA reduction."""
    lane, pair = cuda.threadIdx.x & 31, registers(float32, 2)
    if lane == 0:
        tma_wait(0)
    cuda.syncwarp()
    for i in unrolled(BOX // 4):
        pair[0], pair[1] = acc[2 * i] * scale, acc[2 * i + 1] * scale
        store(staging, 64 * i + 2 * lane, make_pack(float32, pair, 2))
    fence_async_proxy()
    cuda.syncwarp()
    if lane == 0:
        _add_in_bulk(target, shared_address(staging), STAGING_BYTES)
        tma_commit()


def build(*, DEPTH: int, TILE: int, STAGES: int, **shared: Any) -> Kernel:
    options = Options(**shared)
    K_BYTES, Q_BYTES, DS_BYTES, STATS_BYTES = 2 * ROWS * DEPTH, 2 * TILE * DEPTH, 2 * ROWS * TILE, 8 * TILE
    Q_AT = 2 * K_BYTES
    DS_AT = Q_AT + STAGES * 2 * Q_BYTES
    STAGING_AT = DS_AT + 2 * DS_BYTES
    STATS_AT = STAGING_AT + CONSUMER_WARPS * STAGING_BYTES
    BARRIERS_AT = STATS_AT + STAGES * STATS_BYTES
    ACCUMULATORS, SCORES, WORDS, DROPOUT = DEPTH // 2, TILE // 2, TILE // 4, options.DROPOUT
    assert TILE * DEPTH == 2 * BOX * BOX
    recompute, differentiate = make_backward(options, TILE, True)
    start_scores, start_accumulating = (
        make_start_scores(options.T, ROWS, TILE, DEPTH),
        make_start_accumulating(options.T, TILE, DEPTH),
    )
    pack_weights, store_rows = make_pack_weights(options.T), make_store_rows(options.T, DEPTH)
    wgmma = make_wgmma(options.T, BOX, False, False)

    @cuda.jit(launch_bounds=(THREADS, 1))
    def attention_backward_wgmma(
        q: Pointer,
        dout: Pointer,
        k: Pointer,
        v: Pointer,
        stats: Pointer,
        dk: Pointer,
        dv: Pointer,
        dq: Pointer,
        steps_q: Group,
        steps_dout: Group,
        steps_k: Group,
        steps_v: Group,
        arrays: Group,
        sizes: Group,
        masking: Group,
        factors: Group,
        seed: int,
    ) -> None:
        """An input's `steps` say how far a batch and a head move along the last axis of its tensor map."""
        grid_constant_tensor_maps()
        memory = cuda.shared.array(0, uint8, alignment=1024)
        shared, params = (
            shared_address(carve(memory, 0, uint8)),
            AttentionParams(arrays, sizes, masking, factors, seed),
        )
        held = Pipeline(int32(shared + BARRIERS_AT), 1, 1)
        ring = Pipeline(int32(held.barriers + 2 * BARRIER_BYTES), STAGES, 1)
        matrix, place = divide(cuda.blockIdx.x, divide(sizes.keys + ROWS - 1, ROWS)[0])
        batch, own_head = divide(matrix, divide(sizes.heads, sizes.group)[0])
        top, warp, band = int32(place * ROWS), warp_index(), band_of(params, batch)
        first, count = tiles_of(span_of(params, band, top, top + ROWS, True), TILE)
        head, stop_head = int32(own_head * sizes.group), int32((own_head + 1) * sizes.group)
        position, stop = int32(0), int32((first + count) * TILE)
        open_pipeline(held, CONSUMER_WARPS)
        open_pipeline(ring, CONSUMER_WARPS)

        if warp >= CONSUMER_WARPS:
            # Produce.
            shrink_registers(24)
            if cuda.threadIdx.x != CONSUMER_THREADS:
                return
            once = acquire_stage(held, position, 2 * K_BYTES)
            load_tile(shared + 0, k, top, batch * steps_k.batch + own_head * steps_k.head, once, ROWS, DEPTH)
            load_tile(
                shared + K_BYTES, v, top, batch * steps_v.batch + own_head * steps_v.head, once, ROWS, DEPTH
            )
            while head < stop_head:
                query = int32(first * TILE)
                while query < stop:
                    barrier, stage = (
                        acquire_stage(ring, position, 2 * Q_BYTES + STATS_BYTES),
                        stage_at(ring, position),
                    )
                    of_q = shared + Q_AT + 2 * stage * Q_BYTES
                    load_tile(
                        of_q, q, query, batch * steps_q.batch + head * steps_q.head, barrier, TILE, DEPTH
                    )
                    load_tile(
                        of_q + Q_BYTES,
                        dout,
                        query,
                        batch * steps_dout.batch + head * steps_dout.head,
                        barrier,
                        TILE,
                        DEPTH,
                    )
                    tma_load(
                        shared + STATS_AT + stage * STATS_BYTES,
                        stats,
                        query,
                        batch * sizes.heads + head,
                        0,
                        barrier,
                    )
                    position, query = next_position(ring, position), int32(query + TILE)
                head = int32(head + 1)
        else:
            grow_registers(240)
            half, warp_top, side = warp >> 2, int32(top + 16 * warp), int32(0)
            row, staging = (
                int32(warp_top + ((cuda.threadIdx.x & 31) >> 2)),
                int32(STAGING_AT + warp * STAGING_BYTES),
            )
            padded_queries = divide(sizes.queries + TILE - 1, TILE)[0] * TILE
            # This warpgroup's part of a tile's dq: a strip of its queries, or of its columns.
            query_strip, column_strip = half * (TILE > BOX), half * (TILE == BOX)
            acc_dk, acc_dv, acc_dq = (
                registers(float32, ACCUMULATORS),
                registers(float32, ACCUMULATORS),
                registers(float32, DQ_ACCUMULATORS),
            )
            scores, gradients, slopes = (
                registers(float32, SCORES),
                registers(float32, SCORES),
                registers(float32, SCORES),
            )
            probabilities, score_gradients, scales = (
                registers(int32, WORDS),
                registers(int32, WORDS),
                registers(float32, 4),
            )
            for e in unrolled(ACCUMULATORS):
                acc_dk[e] = acc_dv[e] = 0
            wait_full(held, position)
            if band.keys < min(int32(top + ROWS), sizes.keys):
                clear_rows(shared, max(band.keys - top, 0), CONSUMERS_MET, CONSUMER_THREADS, ROWS, 2 * DEPTH)
            while head < stop_head:
                bounds = (
                    bounds_of(params, band, batch, head, row, True),
                    bounds_of(params, band, batch, head, int32(row + 8), True),
                )
                rng, query = dropout_rng(params, batch, head, DROPOUT), int32(first * TILE)
                own_rows = (batch * sizes.heads + head) * padded_queries + query_strip * BOX + (warp & 3) * 16
                target = advance(dq, own_rows * DEPTH + column_strip * 16 * BOX)
                while query < stop:
                    stage = stage_at(ring, position)
                    of_q, of_ds = shared + Q_AT + 2 * stage * Q_BYTES, shared + DS_AT + side * DS_BYTES
                    lse = carve(memory, STATS_AT + stage * STATS_BYTES, float32)

                    # The probabilities, while their gradients are computed.
                    wait_full(ring, position)
                    start_scores(scores, shared + half * BOX_BYTES, of_q)
                    start_scores(gradients, shared + K_BYTES + half * BOX_BYTES, of_q + Q_BYTES)
                    wgmma_wait(1)
                    fence_operands(scores, SCORES)
                    recompute(params, bounds, lse, scores, slopes, query)
                    fence_operands(scores, SCORES)
                    wgmma_wait(0)
                    fence_operands(gradients, SCORES)
                    differentiate(params, rng, advance(lse, TILE), slopes, scores, gradients, warp_top, query)
                    pack_weights(probabilities, scores, TILE)
                    pack_weights(score_gradients, gradients, TILE)

                    # dv, while dS goes to shared memory.
                    start_accumulating(acc_dv, probabilities, of_q + Q_BYTES)
                    for strip in unrolled(TILE // BOX):
                        box = int32(of_ds + strip * STRIP_BYTES + warp * 16 * SWIZZLE_BYTES)
                        store_fragments(box, advance(score_gradients, strip * BOX // 4))
                    fence_async_proxy()
                    sync_at(CONSUMERS_MET, CONSUMER_THREADS)

                    # dq, which leaves while dk is summed.
                    wgmma_fence()
                    for slice in unrolled(ROWS // WGMMA_K):
                        from_ds = tile_descriptor(of_ds + query_strip * STRIP_BYTES, ROWS, slice, False)
                        wgmma(
                            acc_dq,
                            from_ds,
                            tile_descriptor(shared + column_strip * STRIP_BYTES, ROWS, slice, False),
                            slice > 0,
                        )
                    wgmma_commit()
                    start_accumulating(acc_dk, score_gradients, of_q)
                    wgmma_wait(1)
                    fence_operands(acc_dq, DQ_ACCUMULATORS)
                    add_block(
                        advance(target, query * DEPTH),
                        acc_dq,
                        factors.scale,
                        carve(memory, staging, float32),
                    )
                    wgmma_wait(0)
                    fence_operands(acc_dk, ACCUMULATORS)
                    fence_operands(acc_dv, ACCUMULATORS)
                    release_stage(ring, position)
                    position, side, query = (
                        next_position(ring, position),
                        int32(side ^ 1),
                        int32(query + TILE),
                    )
                head = int32(head + 1)

            # Scale and store.
            scales[0] = scales[1] = factors.scale
            scales[2] = scales[3] = factors.kept_scale
            store_rows(dk, acc_dk, scales, warp_top, matrix, shared + staging)
            store_rows(dv, acc_dv, advance(scales, 2), warp_top, matrix, shared + staging)
            tma_wait(0)

    return attention_backward_wgmma

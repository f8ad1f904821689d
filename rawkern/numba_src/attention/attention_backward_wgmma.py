"""The gradients of attention in one pass, for halves on Hopper's tensor cores.

Algorithm: FlashAttention-3's backward pass, which recomputes the probabilities, with warp specialization.

A block holds ROWS keys and values, and each of its two consumer warpgroups owns 64 of them. One producer
thread streams tiles of TILE queries, their dout and their stats by TMA, for each head in the group. The
scores are computed transposed, so that P and dS feed dv and dk from registers. dS also goes to shared memory,
where each warpgroup makes 64 x 64 of the tile's dq and has TMA add it to float32 accumulators in global
memory, in no fixed order. Those lie in blocks of 16 rows by 8 columns, as a warp holds them.

WIDE heads leave the registers room for only 64 keys, which the warpgroups share. Each takes half of the
queries for the scores, puts its P and dS in shared memory, and then takes half of the columns of all three
gradients.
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
    sync_at,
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

CONSUMER_WARPS, CONSUMER_THREADS, THREADS, CONSUMERS_MET = 8, 2 * WARPGROUP, 3 * WARPGROUP, 1

_add_in_bulk = ptx(
    "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [$target], [$source], $size;",
    target="l",
    source="r",
    size="n",
)


def build(*, DEPTH: int, TILE: int, STAGES: int, **shared: Any) -> Kernel:
    options, WIDE = Options(**shared), DEPTH > 2 * BOX
    SHARERS = 2 if WIDE else 1
    # A block's keys. A warpgroup's queries in the scores, its columns of dk and dv, and those of dq.
    ROWS, QUERIES = 2 * WGMMA_M // SHARERS, TILE // SHARERS
    COLUMNS, DQ_COLUMNS = DEPTH // SHARERS, BOX * SHARERS
    K_BYTES, Q_BYTES, DS_BYTES, STATS_BYTES = 2 * ROWS * DEPTH, 2 * TILE * DEPTH, 2 * ROWS * TILE, 8 * TILE
    Q_AT, STRIP_BYTES, ADDED_BYTES = 2 * K_BYTES, ROWS * SWIZZLE_BYTES, STAGING_BYTES // SHARERS
    DS_AT = Q_AT + STAGES * 2 * Q_BYTES
    STAGING_AT = DS_AT + 2 * DS_BYTES
    STATS_AT = STAGING_AT + CONSUMER_WARPS * ADDED_BYTES
    BARRIERS_AT = STATS_AT + STAGES * STATS_BYTES
    ACCUMULATORS, DQ_ACCUMULATORS, SCORES, WORDS = COLUMNS // 2, DQ_COLUMNS // 2, QUERIES // 2, QUERIES // 4
    PAIRS, DROPOUT = ADDED_BYTES // 256, options.DROPOUT
    assert TILE * DEPTH == 2 * BOX * DQ_COLUMNS
    recompute, differentiate = make_backward(options, QUERIES, True)
    start_scores = make_start_scores(options.T, ROWS, QUERIES, DEPTH, TILE)
    start_accumulating = make_start_accumulating(options.T, TILE, COLUMNS)
    pack_weights, store_rows = make_pack_weights(options.T), make_store_rows(options.T, COLUMNS)
    wgmma_dq = make_wgmma(options.T, DQ_COLUMNS, False, False)
    wgmma_by_keys = make_wgmma(options.T, COLUMNS, True, False)

    @device
    def add_block(target: Pointer, acc: Pointer, scale: float, staging: Pointer) -> None:
        """Add a warp's 16 x DQ_COLUMNS results to `target`, by TMA reductions of ADDED_BYTES."""
        lane, pair = cuda.threadIdx.x & 31, registers(float32, 2)
        for part in unrolled(DQ_COLUMNS // 4 // PAIRS):
            if lane == 0:
                tma_wait(0)
            cuda.syncwarp()
            for i in unrolled(PAIRS):
                at = 2 * (part * PAIRS + i)
                pair[0], pair[1] = acc[at] * scale, acc[at + 1] * scale
                store(staging, 64 * i + 2 * lane, make_pack(float32, pair, 2))
            fence_async_proxy()
            cuda.syncwarp()
            if lane == 0:
                _add_in_bulk(advance(target, 64 * part * PAIRS), shared_address(staging), ADDED_BYTES)
                tma_commit()

    @device
    def start_from_shared(acc: Pointer, weights: int, tile: int) -> None:
        """Start acc += weights @ tile, as start_accumulating does, for weights in a box of shared memory."""
        for slice in unrolled(BOX // WGMMA_K):
            from_weights = tile_descriptor(weights, ROWS, slice, True)
            wgmma_by_keys(acc, from_weights, tile_descriptor(tile, TILE, slice, False), True)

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
        steps_dk: Group,
        steps_dv: Group,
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
            half, own_warp, side = warp >> 2, warp & (3 if WIDE else 7), int32(0)
            warp_top = int32(top + 16 * own_warp)
            row, staging = (
                int32(warp_top + ((cuda.threadIdx.x & 31) >> 2)),
                int32(STAGING_AT + warp * ADDED_BYTES),
            )
            padded_queries = divide(sizes.queries + TILE - 1, TILE)[0] * TILE
            # This warpgroup's part of the scores, and of a tile's dq: strips of its queries or columns.
            own_keys, own_query = half * BOX_BYTES * (not WIDE), int32(half * QUERIES * WIDE)
            query_strip, column_strip = half * (TILE > BOX), half * SHARERS * (TILE == BOX)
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
                    own_q, left = of_q + own_query * SWIZZLE_BYTES, int32(query + own_query)
                    lse = carve(memory, STATS_AT + stage * STATS_BYTES + 4 * own_query, float32)

                    # The probabilities, while their gradients are computed.
                    wait_full(ring, position)
                    start_scores(scores, shared + own_keys, own_q)
                    start_scores(gradients, shared + K_BYTES + own_keys, own_q + Q_BYTES)
                    wgmma_wait(1)
                    fence_operands(scores, SCORES)
                    recompute(params, bounds, lse, scores, slopes, left)
                    fence_operands(scores, SCORES)
                    if WIDE:
                        sync_at(CONSUMERS_MET, CONSUMER_THREADS)  # both are done with the last P and dS
                    wgmma_wait(0)
                    fence_operands(gradients, SCORES)
                    differentiate(params, rng, advance(lse, TILE), slopes, scores, gradients, warp_top, left)
                    pack_weights(probabilities, scores, QUERIES)
                    pack_weights(score_gradients, gradients, QUERIES)

                    # dv, while dS goes to shared memory.
                    own_ds = of_ds + own_warp * 16 * SWIZZLE_BYTES
                    if WIDE:
                        store_fragments(int32(own_ds + DS_BYTES), probabilities, QUERIES, own_query)
                    else:
                        start_accumulating(acc_dv, probabilities, of_q + Q_BYTES)
                    for strip in unrolled(TILE // BOX):
                        box, words = (
                            int32(own_ds + strip * STRIP_BYTES),
                            advance(score_gradients, strip * BOX // 4),
                        )
                        store_fragments(box, words, BOX // SHARERS, own_query)
                    fence_async_proxy()
                    sync_at(CONSUMERS_MET, CONSUMER_THREADS)

                    # dq, which leaves while dk is summed, and dv if WIDE.
                    wgmma_fence()
                    for slice in unrolled(ROWS // WGMMA_K):
                        from_ds = tile_descriptor(of_ds + query_strip * STRIP_BYTES, ROWS, slice, False)
                        from_k = tile_descriptor(shared + column_strip * STRIP_BYTES, ROWS, slice, False)
                        wgmma_dq(acc_dq, from_ds, from_k, slice > 0)
                    wgmma_commit()
                    if WIDE:
                        start_from_shared(acc_dk, of_ds, of_q + column_strip * BOX_BYTES)
                        start_from_shared(acc_dv, of_ds + DS_BYTES, of_q + Q_BYTES + column_strip * BOX_BYTES)
                        wgmma_commit()
                    else:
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
                        int32(side ^ (not WIDE)),
                        int32(query + TILE),
                    )
                head = int32(head + 1)

            # Scale and store: if WIDE, through the stages, which are spent.
            scales[0] = scales[1] = factors.scale
            scales[2] = scales[3] = factors.kept_scale
            buffers = shared + (int32(Q_AT + warp * STAGING_BYTES) if WIDE else staging)
            if WIDE:
                sync_at(CONSUMERS_MET, CONSUMER_THREADS)
            of_dk = int32(batch * steps_dk.batch + own_head * steps_dk.head)
            of_dv = int32(batch * steps_dv.batch + own_head * steps_dv.head)
            store_rows(dk, acc_dk, scales, warp_top, WIDE * half * COLUMNS, of_dk, buffers)
            store_rows(dv, acc_dv, advance(scales, 2), warp_top, WIDE * half * COLUMNS, of_dv, buffers)
            tma_wait(0)

    return attention_backward_wgmma

"""out = softmax(q @ k.T * scale) @ v with masks and dropout, for halves on Hopper's tensor cores.

Algorithm: FlashAttention-3's forward pass: online softmax, warp specialization and ping-pong consumers.

Blocks are persistent, and take tiles of ROWS queries in turn. One producer thread streams q, and tiles of
TILE keys and values, by TMA. Each of the CONSUMERS warpgroups owns 64 queries. It starts the next tile's q @
k.T and this tile's P @ v together, and does the softmax while P @ v runs; the warpgroups take turns to start,
so that one's softmax hides under another's products. k and v are read once for each tile of queries, mostly
from L2, and no score reaches memory. Tiles that the band hides are skipped, and if RANGED those at either end
that the mask hides. With RANGED or STAGED, attention/masks applies the mask, and MASKED is false.
"""

from typing import Any, NamedTuple

from numba import cuda

from rawkern.numba_src.attention.masks import (
    Range,
    from_key,
    is_plain,
    make_row_mask,
    make_staged_mask,
    mask_pitch,
    range_of,
)
from rawkern.numba_src.attention.params import (
    AttentionParams,
    Band,
    RowBounds,
    band_of,
    bounds_of,
    divide,
    dropout_rng,
    make_logits_of,
    span_of,
    tiles_of,
)
from rawkern.numba_src.attention.softmax import Options, make_pack_weights, make_softmax, scale_rows
from rawkern.numba_src.attention.warpgroup_products import (
    STAGING_BYTES,
    clear_rows,
    load_tile,
    make_start_accumulating,
    make_start_scores,
    make_store_rows,
)
from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    carve,
    device,
    float32,
    int32,
    registers,
    select,
    shared_address,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.llvm.ptx import grid_constant_tensor_maps
from rawkern.numba_src.lib.mbarrier import BARRIER_BYTES
from rawkern.numba_src.lib.pipeline import (
    Pipeline,
    acquire_stage,
    arrive_at,
    next_position,
    open_pipeline,
    release_stage,
    stage_at,
    sync_at,
    wait_full,
)
from rawkern.numba_src.lib.tma import tma_wait
from rawkern.numba_src.lib.wgmma import (
    BOX_BYTES,
    WARPGROUP,
    WGMMA_M,
    fence_operands,
    grow_registers,
    shrink_registers,
    warp_index,
    wgmma_wait,
)

FIRST_TURN = 1  # a named barrier


class Work(NamedTuple):
    batch: int
    head: int
    top: int
    band: Band
    first: int  # of the tiles of keys
    tiles: int
    shown: Range


@device
def work_at(params: AttentionParams, ranges: Group, index: int, rows: int, tile: int, ranged: bool) -> Work:
    """The tile scheduler: which queries and keys the `index`th piece of work covers.

    A head's tiles run last, first, last but one, second and so on.

    Under a causal band neighbours then add up to equal work, and a block takes a `run` of two.
    """
    tiles = divide(params.sizes.queries + rows - 1, rows)[0]
    matrix, place = divide(index, tiles)
    batch, head = divide(matrix, params.sizes.heads)
    top, band = int32(select(place & 1, place >> 1, tiles - 1 - (place >> 1)) * rows), band_of(params, batch)
    shown = Range(int32(0), int32(0), int32(0), int32(0))
    if ranged:
        shown = range_of(ranges[0], ranges[1], batch, head)
        band = Band(min(band.keys, shown.stop), band.low, band.high)
    span = span_of(params, band, top, top + rows, False)
    first, count = tiles_of(from_key(span, shown.first) if ranged else span, tile)
    return Work(batch, head, top, band, first, count, shown)


@device
def bounds_in(params: AttentionParams, work: Work, row: int, ranged: bool) -> RowBounds:
    bounds = bounds_of(params, work.band, work.batch, work.head, row, False)
    if not ranged:
        return bounds
    first, width = from_key((bounds.first, bounds.width), work.shown.first)
    return RowBounds(first, width, bounds.mask_at)


@device
def following(index: int, run: int) -> int:
    return int32(index + 1 + select(int32((index + 1) & (run - 1)), 0, (cuda.gridDim.x - 1) * run))


def build(
    *,
    DEPTH: int,
    COLUMNS: int,
    TILE: int,
    CONSUMERS: int,
    STAGES: int,
    Q_STAGES: int,
    PERMUTED: bool,
    RANGED: bool,
    STAGED: bool,
    **shared: Any,
) -> Kernel:
    options = Options(**shared)
    THREADS, CONSUMER_WARPS, ROWS = (CONSUMERS + 1) * WARPGROUP, 4 * CONSUMERS, CONSUMERS * WGMMA_M
    Q_BYTES, K_BYTES, V_BYTES = 2 * ROWS * DEPTH, 2 * TILE * DEPTH, 2 * TILE * COLUMNS
    K_AT = Q_STAGES * Q_BYTES
    V_AT = K_AT + STAGES * K_BYTES
    STAGING_AT = V_AT + STAGES * V_BYTES
    Mask, MASKS_AT = options.Mask, STAGING_AT + CONSUMER_WARPS * STAGING_BYTES
    MASK_BYTES = 16 * mask_pitch(Mask, TILE) if STAGED else 0
    BARRIERS_AT, CLEARED = MASKS_AT + CONSUMER_WARPS * MASK_BYTES, FIRST_TURN + CONSUMERS
    FIRST_HIDDEN, MAKES_LOGITS = CLEARED + 1, (RANGED or STAGED) and not options.PLAIN
    ACCUMULATORS, SCORES, WORDS, DROPOUT = COLUMNS // 2, TILE // 2, TILE // 4, options.DROPOUT
    PRODUCER_REGISTERS, CONSUMER_REGISTERS = (40, 232) if CONSUMERS == 2 else (32, 160)
    start_softmax, step_softmax, finish_softmax = make_softmax(options, TILE, RANGED or STAGED)
    start_scores, start_accumulating = (
        make_start_scores(options.T, ROWS, TILE, DEPTH),
        make_start_accumulating(options.T, TILE, COLUMNS),
    )
    pack_weights, store_rows = make_pack_weights(options.T), make_store_rows(options.T, COLUMNS)
    make_logits = make_logits_of(float32, TILE, options.CAPPED)
    apply_row, clear_hidden = make_row_mask(Mask, TILE, COLUMNS)
    fetch_mask, apply_staged = make_staged_mask(Mask, TILE)

    @device
    def apply_own_mask(
        params: AttentionParams, work: Work, origin: int, buffer: Pointer, scores: Pointer, top: int, key: int
    ) -> None:
        if MAKES_LOGITS:
            make_logits(params, scores, registers(float32, SCORES))
        if RANGED and not is_plain(work.shown, key, TILE):
            apply_row(params, origin, scores, key)
        if STAGED:
            apply_staged(buffer, scores)
            if key < int32((work.first + work.tiles - 1) * TILE):
                fetch_mask(params, origin, shared_address(buffer), top, key + TILE)

    @device
    def hide_values(params: AttentionParams, work: Work, origin: int, tile: int, key: int, warp: int) -> None:
        if key < work.shown.first or not is_plain(work.shown, key, TILE):
            clear_hidden(params, origin, tile, key, FIRST_HIDDEN + (warp >> 2))

    @cuda.jit(launch_bounds=(THREADS, 1))
    def attention_wgmma(
        q: Pointer,
        k: Pointer,
        v: Pointer,
        out: Pointer,
        lse: Pointer,
        steps_q: Group,
        steps_k: Group,
        steps_v: Group,
        total: int,
        run: int,
        arrays: Group,
        sizes: Group,
        masking: Group,
        factors: Group,
        seed: int,
        steps_out: Group,
        ranges: Pointer,
        range_steps: Group,
    ) -> None:
        """An array's `steps` say how far a batch and a head move along the last axis of its tensor map.

        Unless PERMUTED, out is in C order, and needs none.
        """
        grid_constant_tensor_maps()
        memory = cuda.shared.array(0, uint8, alignment=1024)
        shared = shared_address(carve(memory, 0, uint8))
        params = AttentionParams(arrays, sizes, masking, factors, seed)
        keys = Pipeline(int32(shared + BARRIERS_AT), STAGES, 1)
        values = Pipeline(int32(keys.barriers + 2 * STAGES * BARRIER_BYTES), STAGES, 1)
        queries = Pipeline(int32(keys.barriers + 4 * STAGES * BARRIER_BYTES), Q_STAGES, 1)
        warp, index = warp_index(), int32(cuda.blockIdx.x * run)
        at_q = at_k = at_v = int32(0)
        open_pipeline(queries, CONSUMER_WARPS)
        open_pipeline(keys, CONSUMER_WARPS)
        open_pipeline(values, CONSUMER_WARPS)

        if warp >= CONSUMER_WARPS:
            # Produce. Keys run one tile ahead of values, as the consumers do.
            shrink_registers(PRODUCER_REGISTERS)
            if cuda.threadIdx.x != CONSUMERS * WARPGROUP:
                return
            while index < total:
                work = work_at(params, (ranges, range_steps), index, ROWS, TILE, RANGED)
                shared_head, turn = divide(work.head, sizes.group)[0], int32(0)
                of_k, of_v = (
                    work.batch * steps_k.batch + shared_head * steps_k.head,
                    work.batch * steps_v.batch + shared_head * steps_v.head,
                )
                while turn <= work.tiles:
                    key = int32((work.first + turn) * TILE)
                    if turn < work.tiles:
                        tile = shared + K_AT + stage_at(keys, at_k) * K_BYTES
                        load_tile(tile, k, key, of_k, acquire_stage(keys, at_k, K_BYTES), TILE, DEPTH)
                        at_k = next_position(keys, at_k)
                    if turn > 0:
                        tile = shared + V_AT + stage_at(values, at_v) * V_BYTES
                        load_tile(
                            tile,
                            v,
                            int32(key - TILE),
                            of_v,
                            acquire_stage(values, at_v, V_BYTES),
                            TILE,
                            COLUMNS,
                        )
                        at_v = next_position(values, at_v)
                    elif work.tiles:
                        tile, of_q = (
                            shared + stage_at(queries, at_q) * Q_BYTES,
                            work.batch * steps_q.batch + work.head * steps_q.head,
                        )
                        load_tile(tile, q, work.top, of_q, acquire_stage(queries, at_q, Q_BYTES), ROWS, DEPTH)
                        at_q = next_position(queries, at_q)
                    turn = int32(turn + 1)
                index = following(index, run)
        else:
            grow_registers(CONSUMER_REGISTERS)
            own_turn = int32(FIRST_TURN + (warp >> 2))
            next_turn = select(own_turn + 1 < CLEARED, int32(own_turn + 1), FIRST_TURN)
            running, rescale, logs = registers(float32, 4), registers(float32, 2), registers(float32, 2)
            acc, weights = registers(float32, ACCUMULATORS), registers(int32, WORDS)
            scores = registers(float32, SCORES)
            if next_turn == FIRST_TURN:
                arrive_at(FIRST_TURN, 2 * WARPGROUP)
            while index < total:
                work = work_at(params, (ranges, range_steps), index, ROWS, TILE, RANGED)
                # With a staged mask there is no register to keep `warp` in, so it is read again.
                top = int32(work.top + 16 * (warp_index() if STAGED else warp))
                row = int32(top + ((cuda.threadIdx.x & 31) >> 2))
                bounds = bounds_in(params, work, row, RANGED), bounds_in(params, work, int32(row + 8), RANGED)
                origin = work.batch * masking.mask_batch_stride + work.head * masking.mask_head_stride
                own_mask = carve(memory, int32(MASKS_AT + warp * MASK_BYTES), Mask)
                rng = dropout_rng(params, work.batch, work.head, DROPOUT)
                start_softmax(running)
                for e in unrolled(ACCUMULATORS):
                    acc[e] = 0

                if work.tiles:
                    # The first tile's scores.
                    own = shared + stage_at(queries, at_q) * Q_BYTES + (warp >> 2) * BOX_BYTES
                    key, last = int32(work.first * TILE), int32((work.first + work.tiles - 1) * TILE)
                    if STAGED:
                        fetch_mask(params, origin, shared_address(own_mask), top, key)
                    wait_full(queries, at_q)
                    wait_full(keys, at_k)
                    sync_at(own_turn, 2 * WARPGROUP)
                    start_scores(scores, own, shared + K_AT + stage_at(keys, at_k) * K_BYTES)
                    arrive_at(next_turn, 2 * WARPGROUP)
                    wgmma_wait(0)
                    fence_operands(scores, SCORES)
                    release_stage(keys, at_k)
                    at_k = next_position(keys, at_k)
                    if RANGED or STAGED:
                        apply_own_mask(params, work, origin, own_mask, scores, top, key)
                    step_softmax(params, bounds, rng, running, scores, rescale, top, key)
                    pack_weights(weights, scores, TILE)

                    # Each further tile's scores, with P @ v of the one before.
                    while key < last:
                        key = int32(key + TILE)
                        wait_full(keys, at_k)
                        wait_full(values, at_v)
                        if RANGED:
                            tile = shared + V_AT + stage_at(values, at_v) * V_BYTES
                            hide_values(params, work, origin, tile, int32(key - TILE), warp)
                        sync_at(own_turn, 2 * WARPGROUP)
                        start_scores(scores, own, shared + K_AT + stage_at(keys, at_k) * K_BYTES)
                        start_accumulating(acc, weights, shared + V_AT + stage_at(values, at_v) * V_BYTES)
                        arrive_at(next_turn, 2 * WARPGROUP)
                        wgmma_wait(1)
                        fence_operands(scores, SCORES)
                        release_stage(keys, at_k)
                        if RANGED or STAGED:
                            apply_own_mask(params, work, origin, own_mask, scores, top, key)
                        step_softmax(params, bounds, rng, running, scores, rescale, top, key)
                        fence_operands(scores, SCORES)
                        wgmma_wait(0)
                        fence_operands(acc, ACCUMULATORS)
                        release_stage(values, at_v)
                        at_k, at_v = next_position(keys, at_k), next_position(values, at_v)
                        scale_rows(acc, rescale, COLUMNS)
                        pack_weights(weights, scores, TILE)

                    # The last tile's P @ v.
                    tile = shared + V_AT + stage_at(values, at_v) * V_BYTES
                    release_stage(queries, at_q)
                    wait_full(values, at_v)
                    if RANGED:
                        hide_values(params, work, origin, tile, last, warp)
                    if work.band.keys < min(int32(last + TILE), sizes.keys):
                        clear_rows(tile, work.band.keys - last, CLEARED, CONSUMERS * WARPGROUP, TILE, COLUMNS)
                    start_accumulating(acc, weights, tile)
                    wgmma_wait(0)
                    fence_operands(acc, ACCUMULATORS)
                    release_stage(values, at_v)
                    at_q, at_v = next_position(queries, at_q), next_position(values, at_v)

                # Normalise and store.
                matrix = int32(work.batch * sizes.heads + work.head)
                of_out = (
                    int32(work.batch * steps_out.batch + work.head * steps_out.head) if PERMUTED else matrix
                )
                finish_softmax(params, running, rescale, logs)
                store_rows(out, acc, rescale, top, 0, of_out, shared + STAGING_AT + warp * STAGING_BYTES)
                for h in unrolled(2):
                    if cuda.threadIdx.x & 3 == 0 and row + 8 * h < sizes.queries:
                        lse[matrix * sizes.queries + row + 8 * h] = logs[h]
                index = following(index, run)
            tma_wait(0)

    return attention_wgmma

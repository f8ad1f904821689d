"""out = softmax(q @ k.T * scale) @ v with masks and dropout, in one pass over the keys, on any GPU.

Algorithm: FlashAttention-2's forward pass, by online softmax, with split keys (Flash-Decoding) for few
queries.

A block owns ROWS queries, a warp 16 of them, and streams tiles of TILE keys through shared memory:
v arrives while the scores are computed, and the next k while they are used. So k and v are read once
for each block of queries, and no score reaches memory. For few queries, `pack` heads that share their
keys count as rows of one matrix, and the grid's y splits the keys: each split then leaves its own
out and lse, for a reduction to merge. The grid's z takes COLUMNS of v's columns each.

With HIDES, all of a block's rows have the same row of the mask, and the keys that it hides are staged as
zeros, so that a NaN there is harmless: in v, and in k too if the mask is added to the scores.

out is in C order or, if PERMUTED, has `strides_out` and no splits.
"""

import math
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
from rawkern.numba_src.attention.softmax import Options, make_softmax, scale_rows
from rawkern.numba_src.attention.warp_products import (
    Matrix,
    WarpConfig,
    make_accumulate,
    make_load_warp_rows,
    make_score,
    make_stage,
    make_store_row,
    make_wait_for_copies,
)
from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    boolean,
    carve,
    compute_type,
    device,
    int32,
    int64,
    read,
    registers,
    uint8,
    uint32,
    uint64,
    unrolled,
)


def build(
    *,
    MMA: bool,
    ASYNC: bool,
    THREADS: int,
    PAD: int,
    Output: Type,
    DEPTH: int,
    COLUMNS: int,
    TILE: int,
    PAIRS: bool,
    HIDES: bool,
    PERMUTED: bool,
    **shared: Any,
) -> Kernel:
    options = Options(**shared)
    T, DROPOUT, config = options.T, options.DROPOUT, WarpConfig(options.T, MMA, ASYNC, THREADS, PAD)
    Real, ROWS, ACCUMULATORS, SCORES = compute_type(T), THREADS // 2, COLUMNS // 2, TILE // 2
    start_softmax, step_softmax, finish_softmax = make_softmax(options, TILE)
    HIDES_K = HIDES and options.Mask != boolean
    stage_keys = make_stage(config, TILE, DEPTH, HIDES_K)
    stage_values = make_stage(config, TILE, COLUMNS, HIDES)
    load_warp_rows, wait_for_copies, store_row = (
        make_load_warp_rows(config, DEPTH),
        make_wait_for_copies(ASYNC),
        make_store_row(Output, COLUMNS, PAIRS),
    )
    score, accumulate = make_score(config, TILE, DEPTH), make_accumulate(config, TILE, COLUMNS, COLUMNS)

    @device
    def shown_keys(params: AttentionParams, mask_at: int, top: int) -> int:
        """A bit for each key of the tile at `top`, set if the row of the mask at `mask_at` shows it.

        Whole warps call this. Places past the last key repeat its bit. TILE is at most 64.
        """
        shown = int64(0)
        if HIDES:
            for part in unrolled((TILE + 31) // 32):
                key = min(int32(top + 32 * part + (cuda.threadIdx.x & 31)), int32(params.sizes.keys - 1))
                entry = read(params.arrays.mask, mask_at + key * params.masking.mask_key_stride)
                shows = Real(entry) != Real(-math.inf) if HIDES_K else boolean(entry)
                shown |= int64(uint32(cuda.ballot_sync(-1, shows))) << 32 * part
        return shown

    @cuda.jit(launch_bounds=THREADS)
    def attention_tiled(
        q: Pointer,
        k: Pointer,
        v: Pointer,
        out: Pointer,
        lse: Pointer,
        strides_q: Group,
        strides_k: Group,
        strides_v: Group,
        extents: Group,
        arrays: Group,
        sizes: Group,
        masking: Group,
        factors: Group,
        seed: int,
        strides_out: Group,
    ) -> None:
        """`extents` has the head sizes of k, v and out."""
        keys = carve(cuda.shared.array(0, uint8, alignment=16), 0, T)
        values = advance(keys, TILE * (DEPTH + PAD))
        params = AttentionParams(arrays, sizes, masking, factors, seed)

        # Find the block's rows, the longest first, and its share of their keys.
        pack, rows = extents.pack, int32(sizes.queries * extents.pack)
        blocks = divide(rows + ROWS - 1, ROWS)[0]
        packed, place = divide(cuda.blockIdx.x, blocks)
        batch, head = divide(packed * pack, sizes.heads)
        top = int32((blocks - 1 - place) * ROWS)
        warp_top = int32(top + (cuda.threadIdx.x >> 5) * 16)
        shared_head, left, band = (
            divide(head, sizes.group)[0],
            cuda.blockIdx.z * COLUMNS,
            band_of(params, batch),
        )
        span = span_of(params, band, divide(top, pack)[0], divide(top + ROWS - 1, pack)[0] + 1, False)
        (first, count), splits = tiles_of(span, TILE), cuda.gridDim.y
        key = int32((first + int32(uint64(count * cuda.blockIdx.y) // uint64(splits))) * TILE)
        stop = int32((first + int32(uint64(count * (cuda.blockIdx.y + 1)) // uint64(splits))) * TILE)
        of_q = Matrix(
            advance(q, batch * strides_q.batch + head * strides_q.head),
            strides_q.row,
            strides_q.head,
            rows,
            extents.k,
            pack,
        )
        of_k = Matrix(
            advance(k, batch * strides_k.batch + shared_head * strides_k.head),
            strides_k.row,
            0,
            band.keys,
            extents.k,
            1,
        )
        first_value = advance(v, batch * strides_v.batch + shared_head * strides_v.head + left)
        of_v = Matrix(first_value, strides_v.row, 0, band.keys, int32(extents.v - left), 1)
        row = int32(warp_top + ((cuda.threadIdx.x & 31) >> 2))
        upper, lower = divide(row, pack), divide(row + 8, pack)
        bounds = (
            bounds_of(params, band, batch, head + upper[1], upper[0], False),
            bounds_of(params, band, batch, head + lower[1], lower[0], False),
        )
        rng = dropout_rng(params, batch, head, DROPOUT)
        own = load_warp_rows(advance(values, TILE * (COLUMNS + PAD)), of_q, top)

        # Stream the keys.
        running, rescale, logs = registers(Real, 4), registers(Real, 2), registers(Real, 2)
        acc, scores = registers(Real, ACCUMULATORS), registers(Real, SCORES)
        start_softmax(running)
        for e in unrolled(ACCUMULATORS):
            acc[e] = 0
        shown = shown_keys(params, bounds[0].mask_at, key)
        if key < stop:
            stage_keys(keys, of_k, key, shown)
        while key < stop:
            wait_for_copies()
            stage_values(values, of_v, key, shown)
            score(scores, own, keys)
            step_softmax(params, bounds, rng, running, scores, rescale, warp_top, key)
            scale_rows(acc, rescale, COLUMNS)
            shown = shown_keys(params, bounds[0].mask_at, key + TILE)  # while v is on its way
            wait_for_copies()
            key = int32(key + TILE)
            if key < stop:
                stage_keys(keys, of_k, key, shown)
            accumulate(acc, scores, values)
        wait_for_copies()

        # Normalise and store. A row's splits lie side by side.
        finish_softmax(params, running, rescale, logs)
        for h in unrolled(2):
            query, extra_head = lower if h else upper
            at = ((packed * pack + extra_head) * sizes.queries + query) * splits + cuda.blockIdx.y
            if row + 8 * h < rows:
                apart = batch * strides_out.batch + (head + extra_head) * strides_out.head
                offset = apart + query * strides_out.row if PERMUTED else at * extents.out
                store_row(advance(out, offset + left), acc, h, rescale[h], extents.out - left)
                if cuda.threadIdx.x & 3 == 0 and left == 0:
                    lse[at] = logs[h]

    return attention_tiled

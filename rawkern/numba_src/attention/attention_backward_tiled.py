"""The gradients of attention on any GPU, in two launches that recompute the probabilities.

Algorithm: FlashAttention's backward pass by recomputation, in the deterministic form that needs no atomics.

A block owns ROWS rows of x1 and x2, a warp 16 of them, and streams tiles of y1 and y2. From the
scores x1 @ y1.T and their weights' gradients x2 @ y2.T it gets P and dS, and sums dS @ y1 into out1.
First x is (q, dout) and y is (k, v), which gives dq. Then, TRANSPOSED, x is (k, v) and y is (q, dout) of
each head in the group: that gives dk, and dv as P @ y2 in out2. So each sum has one owner, and repeats
bit for bit. The grid's y takes COLUMNS of the outputs' columns each.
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
from rawkern.numba_src.attention.softmax import Options, make_backward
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
    advance,
    carve,
    compute_type,
    device,
    int32,
    registers,
    uint8,
    unrolled,
)


@device
def matrix_of(start: Pointer, strides: Group, columns: int, batch: int, head: int, rows: int) -> Matrix:
    first = advance(start, batch * strides.batch + head * strides.head)
    return Matrix(first, strides.row, 0, rows, columns, 1)


def build(
    *,
    MMA: bool,
    ASYNC: bool,
    THREADS: int,
    PAD: int,
    TRANSPOSED: bool,
    DEPTH: int,
    COLUMNS: int,
    TILE: int,
    PAIRS: bool,
    **shared: Any,
) -> Kernel:
    options = Options(**shared)
    T, DROPOUT, config = options.T, options.DROPOUT, WarpConfig(options.T, MMA, ASYNC, THREADS, PAD)
    Real, ROWS, PITCH, ACCUMULATORS, SCORES = (
        compute_type(T),
        THREADS // 2,
        DEPTH + PAD,
        COLUMNS // 2,
        TILE // 2,
    )
    recompute, differentiate = make_backward(options, TILE, TRANSPOSED)
    stage, load_warp_rows, wait_for_copies = (
        make_stage(config, TILE, DEPTH),
        make_load_warp_rows(config, DEPTH),
        make_wait_for_copies(ASYNC),
    )
    score, accumulate = make_score(config, TILE, DEPTH), make_accumulate(config, TILE, COLUMNS, DEPTH)
    store_row = make_store_row(T, COLUMNS, PAIRS)

    @cuda.jit(launch_bounds=THREADS)
    def attention_backward_tiled(
        x1: Pointer,
        x2: Pointer,
        y1: Pointer,
        y2: Pointer,
        stats: Pointer,
        out1: Pointer,
        out2: Pointer,
        strides_x1: Group,
        strides_x2: Group,
        strides_y1: Group,
        strides_y2: Group,
        strides_stats: Group,
        extents: Group,
        arrays: Group,
        sizes: Group,
        masking: Group,
        factors: Group,
        seed: int,
    ) -> None:
        """`stats` is lse and then delta, each a padded row for every head.

        `extents` has the arrays' head sizes, and those of y1 and y2 are those of x1 and x2.
        """
        first_tile = carve(cuda.shared.array(0, uint8, alignment=16), 0, T)
        second_tile = advance(first_tile, TILE * PITCH)
        params = AttentionParams(arrays, sizes, masking, factors, seed)

        # Find the block's rows and their columns.
        rows, turns = (sizes.keys, sizes.group) if TRANSPOSED else (sizes.queries, int32(1))
        matrix, place = divide(cuda.blockIdx.x, divide(rows + ROWS - 1, ROWS)[0])
        batch, own_head = divide(matrix, divide(sizes.heads, turns)[0])
        top, left, band = int32(place * ROWS), cuda.blockIdx.y * COLUMNS, band_of(params, batch)
        warp_top = int32(top + (cuda.threadIdx.x >> 5) * 16)
        row = int32(warp_top + ((cuda.threadIdx.x & 31) >> 2))
        first, count = tiles_of(span_of(params, band, top, top + ROWS, TRANSPOSED), TILE)
        own_rows, other_rows = (band.keys, sizes.queries) if TRANSPOSED else (sizes.queries, band.keys)

        acc1, acc2, own_stats = (
            registers(Real, ACCUMULATORS),
            registers(Real, ACCUMULATORS),
            registers(Real, 4),
        )
        scores, gradients, slopes = registers(Real, SCORES), registers(Real, SCORES), registers(Real, SCORES)
        for e in unrolled(ACCUMULATORS):
            acc1[e] = acc2[e] = 0
        if count:
            held = advance(second_tile, TILE * PITCH)
            own1 = load_warp_rows(held, matrix_of(x1, strides_x1, extents.x1, batch, own_head, own_rows), top)
            own2 = load_warp_rows(
                advance(held, ROWS * PITCH),
                matrix_of(x2, strides_x2, extents.x2, batch, own_head, own_rows),
                top,
            )
            head = int32(own_head * turns)
            while head < (own_head + 1) * turns:
                other_head = head if TRANSPOSED else divide(head, sizes.group)[0]
                bounds = (
                    bounds_of(params, band, batch, head, row, TRANSPOSED),
                    bounds_of(params, band, batch, head, row + 8, TRANSPOSED),
                )
                rng = dropout_rng(params, batch, head, DROPOUT)
                lse = advance(stats, (batch * sizes.heads + head) * strides_stats.head)
                delta = advance(lse, strides_stats.delta)
                if not TRANSPOSED:
                    own_stats[0], own_stats[1], own_stats[2], own_stats[3] = (
                        lse[row],
                        lse[row + 8],
                        delta[row],
                        delta[row + 8],
                    )

                # Stream the columns.
                column = int32(first * TILE)
                while column < int32((first + count) * TILE):
                    cuda.syncthreads()
                    stage(
                        first_tile,
                        matrix_of(y1, strides_y1, extents.x1, batch, other_head, other_rows),
                        column,
                        0,
                    )
                    stage(
                        second_tile,
                        matrix_of(y2, strides_y2, extents.x2, batch, other_head, other_rows),
                        column,
                        0,
                    )
                    wait_for_copies()
                    score(scores, own1, first_tile)
                    score(gradients, own2, second_tile)
                    recompute(
                        params,
                        bounds,
                        advance(lse, column) if TRANSPOSED else own_stats,
                        scores,
                        slopes,
                        column,
                    )
                    deltas = advance(delta, column) if TRANSPOSED else advance(own_stats, 2)
                    differentiate(params, rng, deltas, slopes, scores, gradients, warp_top, column)
                    accumulate(acc1, gradients, advance(first_tile, left))
                    if TRANSPOSED:
                        accumulate(acc2, scores, advance(second_tile, left))
                    column = int32(column + TILE)
                head = int32(head + 1)

        # Scale and store.
        for h in unrolled(2):
            at = matrix * rows + row + 8 * h
            if row + 8 * h < rows:
                store_row(
                    advance(out1, at * extents.out1 + left), acc1, h, factors.scale, extents.out1 - left
                )
                if TRANSPOSED:
                    store_row(
                        advance(out2, at * extents.out2 + left),
                        acc2,
                        h,
                        factors.kept_scale,
                        extents.out2 - left,
                    )

    return attention_backward_tiled

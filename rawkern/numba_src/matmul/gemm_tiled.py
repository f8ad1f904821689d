"""c = epilogue(a @ b, extras) for a batch of matrices of any dtypes and strides, with no tensor cores.

Algorithm: a SIMT GEMM with register tiles and double-buffered shared memory.

A block owns a TILE_M x TILE_N tile of c, and a thread ROWS x COLUMNS accumulators, in runs of RUN spread over
that tile. The operands come TILE_K values of k at a time: while the block multiplies one pair of panels in
shared memory, the next pair waits in registers. The terms are added in the type Accumulator, in the order of
k. a is read once for each column of tiles and b once for each row, mostly from L2. Assumes that an operand's
WIDTH divides its extent along the axis that it is read along.

With COMPLEX, the matrices are interleaved pairs. Each part of a's rows and of b's columns counts as a row or
column of its own, so the extents are doubled, and four sums make one result.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    named_registers,
    registers,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish, make_store_run
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import advance_each
from rawkern.numba_src.lib.panel import make_panel
from rawkern.numba_src.lib.tiles import BatchStart, place_tile, split


def build(
    *,
    A: Type,
    B: Type,
    Outputs: Group,
    Accumulator: Type,
    Index: Type,
    RANK: int,
    WIDTH_C: int,
    TILE_M: int,
    TILE_N: int,
    TILE_K: int,
    A_ALONG_K: bool,
    B_ALONG_K: bool,
    ROWS: int,
    COLUMNS: int,
    RUN: int,
    WIDTH_A: int,
    WIDTH_B: int,
    BLOCKS_PER_SM: int,
    COMPLEX: bool,
    **epilogue: Any,
) -> Kernel:
    THREADS_M, THREADS_N = TILE_M // ROWS, TILE_N // COLUMNS
    THREADS, ACCUMULATORS, HELD_A, HELD_B = THREADS_M * THREADS_N, ROWS * COLUMNS, 2 * ROWS, 2 * COLUMNS
    fetch_a, store_panel_a, gather_a, FetchedA, PASSES_A, SIZE_A = make_panel(
        A, Accumulator, Index, TILE_M, TILE_K, THREADS, RUN, WIDTH_A, A_ALONG_K, COMPLEX
    )
    fetch_b, store_panel_b, gather_b, FetchedB, PASSES_B, SIZE_B = make_panel(
        B, Accumulator, Index, TILE_N, TILE_K, THREADS, RUN, WIDTH_B, B_ALONG_K, COMPLEX
    )
    STAGE, PARTS = SIZE_A + SIZE_B, 2 if COMPLEX else 1
    locate = make_locate(Index, RANK, len(BatchStart._fields))
    store_run = make_store_run(
        make_finish(Index, WIDTH_C, **epilogue), Outputs, Index, WIDTH_C, RUN, epilogue["IN_PLACE"]
    )

    @device
    def add_outer_product(acc: Pointer, from_a: Pointer, from_b: Pointer) -> None:
        for at in unrolled(ACCUMULATORS):
            acc[at] += from_a[at // COLUMNS] * from_b[at % COLUMNS]

    @device
    def join_parts(acc: Pointer) -> None:
        """Turn two rows of sums, by a's real and by its imaginary parts, into one row of complex numbers."""
        for j in unrolled(COLUMNS // 2):
            acc[2 * j] -= acc[COLUMNS + 2 * j + 1]
            acc[2 * j + 1] += acc[COLUMNS + 2 * j]

    @cuda.jit(launch_bounds=(THREADS, BLOCKS_PER_SM))
    def gemm_tiled(
        a: Pointer,
        b: Pointer,
        c: Group,
        extras: Group,
        extra_calc: Group,
        extra_steps: Group,
        scalars: Group,
        offset_calc: Group,
        tiling: Group,
        extents: Group,
        strides_a: Group,
        strides_b: Group,
    ) -> None:
        shared = carve(cuda.shared.array(0, uint8, alignment=16), 0, Accumulator)
        M, N = extents.rows, extents.columns
        tile = place_tile(cuda.blockIdx.x, tiling)
        top, left = Index(tile.row * TILE_M), Index(tile.column * TILE_N)
        start = named_registers(Index, BatchStart)
        locate(Index(tile.batch), offset_calc, start)
        K = min(extents.part_depth, Index(extents.depth - start.k))
        a = advance(a, Index(start.a + top * strides_a.edge + start.k * strides_a.k))
        b = advance(b, Index(start.b + left * strides_b.edge + start.k * strides_b.k))
        # A warp is 4 x 8 threads, so that its reads of shared memory are mostly broadcasts.
        warp, lane = split(cuda.threadIdx.x, 32)
        (warp_y, warp_x), (lane_y, lane_x) = split(warp, THREADS_N // 8), split(lane, 8)
        y, x = int32((warp_y * 4 + lane_y) * RUN), int32((warp_x * 8 + lane_x) * RUN)

        # Bring in the first panels, and start on the second.
        fetched_a, fetched_b = registers(FetchedA, PASSES_A), registers(FetchedB, PASSES_B)
        a = fetch_a(fetched_a, a, strides_a, Index(M - top), K)
        b = fetch_b(fetched_b, b, strides_b, Index(N - left), K)
        store_panel_a(shared, fetched_a)
        store_panel_b(advance(shared, SIZE_A), fetched_b)
        a = fetch_a(fetched_a, a, strides_a, Index(M - top), Index(K - TILE_K))
        b = fetch_b(fetched_b, b, strides_b, Index(N - left), Index(K - TILE_K))
        cuda.syncthreads()
        from_a, from_b, acc = (
            registers(Accumulator, HELD_A),
            registers(Accumulator, HELD_B),
            registers(Accumulator, ACCUMULATORS),
        )
        for i in unrolled(ACCUMULATORS):
            acc[i] = 0
        own_a, own_b = advance(shared, y), advance(shared, SIZE_A + x)
        gather_a(from_a, ROWS, own_a, int32(0))
        gather_b(from_b, COLUMNS, own_b, int32(0))

        # Multiply. The values for each k are read one step early, even across the barrier.
        stage, depth = int32(0), K
        while depth > 0:
            for k in unrolled(TILE_K):
                if k == TILE_K - 1:
                    step = int32(STAGE - 2 * stage)
                    stage, own_a, own_b = int32(stage + step), advance(own_a, step), advance(own_b, step)
                    store_panel_a(advance(shared, stage), fetched_a)
                    store_panel_b(advance(shared, stage + SIZE_A), fetched_b)
                    a = fetch_a(fetched_a, a, strides_a, Index(M - top), Index(depth - 2 * TILE_K))
                    b = fetch_b(fetched_b, b, strides_b, Index(N - left), Index(depth - 2 * TILE_K))
                    cuda.syncthreads()
                now, soon, next_k = k % 2, 1 - k % 2, int32((k + 1) % TILE_K)
                gather_a(advance(from_a, soon * ROWS), ROWS, own_a, next_k)
                gather_b(advance(from_b, soon * COLUMNS), COLUMNS, own_b, next_k)
                add_outer_product(acc, advance(from_a, now * ROWS), advance(from_b, now * COLUMNS))
            depth = Index(depth - TILE_K)

        # Finish and store.
        height = Index(M >> 1) if COMPLEX else M
        params = EpilogueParams(extras, extra_calc, extra_steps, scalars, tile.batch * height, 0, height, N)
        c = advance_each(c, Index(tile.batch * height * N))
        for result in unrolled(ROWS // PARTS):
            i = result * PARTS
            row = Index(top + y + i // RUN * RUN * THREADS_M + i % RUN)
            if COMPLEX:
                row = Index(row >> 1)
                join_parts(advance(acc, i * COLUMNS))
            for run in unrolled(COLUMNS // RUN):
                column = Index(left + x + run * RUN * THREADS_N)
                store_run(c, params, advance(acc, i * COLUMNS + run * RUN), row, column)

    return gemm_tiled

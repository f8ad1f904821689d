"""c = epilogue(a @ b, extras) for a batch of matrices of any dtypes and strides, with no tensor cores.

Algorithm: a SIMT GEMM with register tiles and double-buffered shared memory.

A block owns a TILE_M x TILE_N tile of c, which lib/panel_product.py divides among its threads. a is read once
for each column of tiles and b once for each row, mostly from L2. Assumes that an operand's WIDTH divides its
extent along the axis that it is read along.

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
    named_registers,
    registers,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish, make_store_run
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import advance_each
from rawkern.numba_src.lib.panel import make_panel
from rawkern.numba_src.lib.panel_product import make_accumulator_at, make_multiply_panels
from rawkern.numba_src.lib.tiles import BatchStart, place_tile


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
    THREADS, ACCUMULATORS, PARTS = THREADS_M * THREADS_N, ROWS * COLUMNS, 2 if COMPLEX else 1
    panel_a = make_panel(A, Accumulator, Index, TILE_M, TILE_K, THREADS, RUN, WIDTH_A, A_ALONG_K, COMPLEX)
    panel_b = make_panel(B, Accumulator, Index, TILE_N, TILE_K, THREADS, RUN, WIDTH_B, B_ALONG_K, COMPLEX)
    fetch_a, fetch_b = panel_a.fetch, panel_b.fetch
    locate = make_locate(Index, RANK, len(BatchStart._fields))
    store_run = make_store_run(
        make_finish(Index, WIDTH_C, **epilogue), Outputs, Index, WIDTH_C, RUN, epilogue["IN_PLACE"]
    )

    @device
    def fetch(fetched_a: Pointer, fetched_b: Pointer, depth: int, sources: Group) -> Group:
        a, b, strides_a, strides_b, rows_left, columns_left = sources
        a = fetch_a(fetched_a, a, strides_a, rows_left, depth)
        b = fetch_b(fetched_b, b, strides_b, columns_left, depth)
        return a, b, strides_a, strides_b, rows_left, columns_left

    accumulator_at = make_accumulator_at(THREADS_M, THREADS_N, RUN)
    multiply_panels = make_multiply_panels(
        fetch, accumulator_at, (panel_a, panel_b), Accumulator, Index, TILE_K, ROWS, COLUMNS
    )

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

        # Multiply.
        acc = registers(Accumulator, ACCUMULATORS)
        multiply_panels(acc, shared, K, (a, b, strides_a, strides_b, Index(M - top), Index(N - left)))

        # Finish and store.
        height = Index(M >> 1) if COMPLEX else M
        params = EpilogueParams(extras, extra_calc, extra_steps, scalars, tile.batch * height, 0, height, N)
        c = advance_each(c, Index(tile.batch * height * N))
        for result in unrolled(ROWS // PARTS):
            i = result * PARTS
            if COMPLEX:
                join_parts(advance(acc, i * COLUMNS))
            for run in unrolled(COLUMNS // RUN):
                y, x = accumulator_at(i, run * RUN)
                row = Index(Index(top + y) >> 1) if COMPLEX else Index(top + y)
                store_run(c, params, advance(acc, i * COLUMNS + run * RUN), row, Index(left + x))

    return gemm_tiled

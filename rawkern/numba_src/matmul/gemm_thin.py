"""c = epilogue(a @ b, extras) where a has at most ROWS rows: b is streamed once, and a stays in the caches.

Algorithm: GEMV, extended to a few rows.

A block owns TILE_N columns of c. A group of THREADS_PER_COLUMN threads shares COLUMNS of them, and on each
iteration a thread takes DEPTH values of k. b is read in vectors of WIDTH_B, along k or along n, and a in
vectors of WIDTH_A. The threads' accumulators are combined in a fixed order. With SWAP_AB, the planner has
exchanged a and b, and c is stored transposed: that serves a product with few columns. Assumes that an
operand's WIDTH divides its extent along the axis that it is read along.

With COMPLEX, the matrices are interleaved pairs. Each part of a's rows and of b's columns counts as a row or
column of its own, so the extents are doubled, and four sums make one result. A load is then one pair, and a
group's threads take the values of k in turn.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    make_load_if,
    named_registers,
    registers,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish, make_store_run
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import advance_each
from rawkern.numba_src.lib.tiles import BatchStart, place_tile, split


def build(
    *,
    A: Type,
    B: Type,
    Outputs: Group,
    Accumulator: Type,
    Index: Type,
    RANK: int,
    B_ALONG_K: bool,
    ROWS: int,
    COLUMNS: int,
    DEPTH: int,
    WIDTH_A: int,
    WIDTH_B: int,
    THREADS_PER_COLUMN: int,
    THREADS: int,
    SWAP_AB: bool,
    COMPLEX: bool,
    **epilogue: Any,
) -> Kernel:
    GROUPS, LOADS, ACCUMULATORS = THREADS // THREADS_PER_COLUMN, COLUMNS * DEPTH // WIDTH_B, ROWS * COLUMNS
    # For coalescing, a group's threads lie APART threads apart, and TOGETHER of them share a warp.
    TILE_N, APART = GROUPS * COLUMNS, 1 if B_ALONG_K else GROUPS
    TOGETHER = max(min(32 // APART, THREADS_PER_COLUMN), 1)
    SHUFFLES, FetchedB = TOGETHER.bit_length() - 1, Pack(B, WIDTH_B)
    locate = make_locate(Index, RANK, len(BatchStart._fields))
    load_a, load_b = make_load_if(A, WIDTH_A), make_load_if(B, WIDTH_B)
    store_run = make_store_run(make_finish(Index, 1, **epilogue), Outputs, Index, 1, 1, epilogue["IN_PLACE"])

    @device
    def offset_of(strides: Group, row: int, last: int, k: int) -> int:
        """A row of a, or a column of b, that is past the `last` reads that one again."""
        return Index(min(Index(row), Index(last)) * strides.edge + k * strides.k)

    @device
    def add_terms(
        acc: Pointer,
        a: Pointer,
        b: Pointer,
        strides_a: Group,
        strides_b: Group,
        ends: Group,
        left: int,
        k: int,
    ) -> None:
        """Add the terms from `k` on, to the accumulators of the columns from `left` on."""
        M, N, K = ends
        from_b = registers(FetchedB, LOADS)
        for i in unrolled(LOADS):
            column, last, at = (left + i, N - 1, k) if B_ALONG_K else (left, N - WIDTH_B, Index(k + i))
            from_b[i] = load_b(at < K, b, offset_of(strides_b, column, last, at))
        for row in unrolled(ROWS):
            for run in unrolled(DEPTH // WIDTH_A):
                at = Index(k + run * WIDTH_A)
                from_a = load_a(run == 0 or at < K, a, offset_of(strides_a, row, M - 1, at))
                for i in unrolled(WIDTH_A * COLUMNS):
                    d, j = run * WIDTH_A + i // COLUMNS, i % COLUMNS
                    weight = from_b[j][d] if B_ALONG_K else from_b[d][j]
                    acc[row * COLUMNS + j] += Accumulator(from_a[i // COLUMNS]) * Accumulator(weight)

    @device
    def add_pairs(
        acc: Pointer,
        a: Pointer,
        b: Pointer,
        strides_a: Group,
        strides_b: Group,
        ends: Group,
        left: int,
        k: int,
    ) -> None:
        """`add_terms` for complex numbers."""
        M, N, K = ends
        from_b = registers(FetchedB, LOADS)
        for i in unrolled(LOADS):
            at = Index(k + 2 * i // COLUMNS * THREADS_PER_COLUMN)
            from_b[i] = load_b(at < K, b, offset_of(strides_b, left + 2 * i % COLUMNS, N - 2, at))
        for row in unrolled(ROWS // 2):
            for d in unrolled(DEPTH):
                at = Index(k + d * THREADS_PER_COLUMN)
                from_a = load_a(d == 0 or at < K, a, offset_of(strides_a, 2 * row, M - 2, at))
                for i in unrolled(2 * COLUMNS):
                    weight = from_b[(d * COLUMNS + i % COLUMNS) // 2][i % 2]
                    acc[2 * row * COLUMNS + i] += from_a[i // COLUMNS] * weight

    @device
    def add_up(total: Pointer, partials: Pointer, at: int) -> None:
        """Find the sum over the warps of one accumulator."""
        total[0] = 0
        for part in unrolled(THREADS_PER_COLUMN // TOGETHER):
            total[0] += partials[part * ROWS * TILE_N + at]

    add, FIRST_STEP = (add_pairs, 1) if COMPLEX else (add_terms, DEPTH)

    @cuda.jit(launch_bounds=(THREADS, 2))
    def gemm_thin(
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
        partials = carve(cuda.shared.array(0, uint8, alignment=16), 0, Accumulator)
        M, N = (extents.columns, extents.rows) if SWAP_AB else (extents.rows, extents.columns)
        tile = place_tile(cuda.blockIdx.x, tiling)
        left = Index((tile.row if SWAP_AB else tile.column) * TILE_N)
        start = named_registers(Index, BatchStart)
        locate(Index(tile.batch), offset_calc, start)
        K = Index(start.k + min(extents.part_depth, Index(extents.depth - start.k)))
        slow, fast = split(cuda.threadIdx.x, THREADS_PER_COLUMN if B_ALONG_K else GROUPS)
        group, rank = (slow, fast) if B_ALONG_K else (fast, slow)
        a, b = advance(a, start.a), advance(b, start.b)

        # Multiply.
        acc, k = registers(Accumulator, ACCUMULATORS), Index(start.k + rank * FIRST_STEP)
        for i in unrolled(ACCUMULATORS):
            acc[i] = 0
        while k < K:
            add(acc, a, b, strides_a, strides_b, (M, N, K), Index(left + group * COLUMNS), k)
            k = Index(k + THREADS_PER_COLUMN * DEPTH)

        # Combine within each warp.
        part, place = split(rank, TOGETHER)
        for i in unrolled(ACCUMULATORS):
            for step in unrolled(SHUFFLES):
                acc[i] += shuffle_xor(acc[i], APART << step)
            if place == 0:
                partials[(part * ROWS + i // COLUMNS) * TILE_N + group * COLUMNS + i % COLUMNS] = acc[i]
        cuda.syncthreads()

        # Combine the warps, finish and store.
        height = Index(extents.rows >> 1) if COMPLEX else extents.rows
        params = EpilogueParams(
            extras, extra_calc, extra_steps, scalars, tile.batch * height, 0, height, extents.columns
        )
        c = advance_each(c, Index(tile.batch * height * extents.columns if COMPLEX else tile.batch * M * N))
        total, at = registers(Accumulator, 2), int32(cuda.threadIdx.x)
        while at < ROWS * TILE_N:
            add_up(total, partials, at)
            row, column = Index(split(at, TILE_N)[0]), Index(left + split(at, TILE_N)[1])
            if not COMPLEX:
                store_run(c, params, total, column if SWAP_AB else row, row if SWAP_AB else column)
            elif row & 1 == 0:
                add_up(advance(total, 1), partials, int32((at + TILE_N) ^ 1))
                total[0] = total[0] + total[1] if at & 1 else total[0] - total[1]
                y, x = (column, Index(row + (at & 1))) if SWAP_AB else (row, column)
                store_run(c, params, total, Index(y >> 1), x)
            at = int32(at + THREADS)

    return gemm_thin

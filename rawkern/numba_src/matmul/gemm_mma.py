"""c = epilogue(a @ b, extras) for a batch of 8-bit or floating-point matrices, on sm_80's tensor cores.

Algorithm: a multistage GEMM, pipelined by cp.async, with ldmatrix and mma.sync.

A block owns a TILE_M x TILE_N tile of c, which lib/staged_product.py divides among its warps. a is read
once for each column of tiles and b once for each row, mostly from L2. Assumes that each operand is dense
along one axis, in lines that are aligned to its COPY bytes. b has a's type, or 8-bit integers if a has
halves. float32 is multiplied as tf32, unless Sum is float64.

With COMPLEX, the matrices are interleaved pairs. Each part of a's rows and of b's columns counts as a row or
column of its own, so the extents are doubled, and four sums make one result.

With SYMMETRIC, b is the transpose of a. Only the tiles on and below the diagonal are computed, and each is
also stored as its mirror image.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    device,
    named_registers,
    registers,
    size_of,
    sum_type,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish, make_store_run
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import advance_each, pack_each, store_all, values_of
from rawkern.numba_src.lib.pdl import await_earlier_kernels
from rawkern.numba_src.lib.staged import make_staged
from rawkern.numba_src.lib.staged_product import make_staged_product
from rawkern.numba_src.lib.tiles import BatchStart, fold_into_triangle, place_tile, split


def build(
    *,
    split_tf32: Function,
    A: Type,
    B: Type,
    Sum: Type,
    Outputs: Group,
    Index: Type,
    RANK: int,
    WIDTH_C: int,
    TILE_M: int,
    TILE_N: int,
    A_ALONG_K: bool,
    B_ALONG_K: bool,
    COPY_A: int,
    COPY_B: int,
    WARP_M: int,
    WARP_N: int,
    STAGES: int,
    PLANES: int,
    BLOCKS_PER_SM: int,
    COMPLEX: bool,
    SYMMETRIC: bool,
    **epilogue: Any,
) -> Kernel:
    Accumulator, TILE_K = sum_type(A), 128 // size_of(A)
    THREADS = 32 * TILE_M // WARP_M * TILE_N // WARP_N
    staged_a = make_staged(A, Index, TILE_M, THREADS, A_ALONG_K, False, WARP_M, COMPLEX, COPY_A)
    staged_b = make_staged(B, Index, TILE_N, THREADS, B_ALONG_K, True, WARP_N, COMPLEX, COPY_B, A)
    fetch_a, fetch_b, BYTES_A = staged_a.fetch, staged_b.fetch, staged_a.BYTES
    PARTS = 2 if COMPLEX else 1
    INTERLEAVED = A != B and not B_ALONG_K  # whether two mmas take turns at columns
    assert not SYMMETRIC or TILE_M == TILE_N
    locate = make_locate(Index, RANK, len(BatchStart._fields))
    finish, IN_PLACE = make_finish(Index, WIDTH_C, **epilogue), epilogue["IN_PLACE"]
    store_run = make_store_run(finish, Outputs, Index, WIDTH_C, 2, IN_PLACE)
    store_one = make_store_run(make_finish(Index, 1, **epilogue), Outputs, Index, 1, 1, IN_PLACE)

    @device
    def fetch(stage: int, depth: int, sources: Group) -> Group:
        a, b, pitch_a, pitch_b, rows, columns = sources
        fetch_a(stage, a, pitch_a, rows, depth)
        fetch_b(stage + BYTES_A, b, pitch_b, columns, depth)
        a = advance(a, Index(TILE_K * (PARTS if A_ALONG_K else pitch_a)))
        b = advance(b, Index(TILE_K * (PARTS if B_ALONG_K else pitch_b)))
        return a, b, pitch_a, pitch_b, rows, columns

    multiply_stages, pair_in_tile, ACCUMULATORS = make_staged_product(
        fetch, (staged_a, staged_b), split_tf32, A, Sum, Index, TILE_N, WARP_M, WARP_N, STAGES, PLANES
    )

    GROUP, Results, BY_GROUPS = (
        min(ACCUMULATORS, 16),
        values_of(Outputs),
        IN_PLACE and not (COMPLEX or SYMMETRIC),
    )

    @cuda.jit(launch_bounds=(THREADS, BLOCKS_PER_SM))
    def gemm_mma(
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
        pitch_a: int,
        pitch_b: int,
    ) -> None:
        memory = cuda.shared.array(0, uint8, alignment=128)
        M, N = extents.rows, extents.columns
        tile = place_tile(cuda.blockIdx.x, tiling)
        if SYMMETRIC:
            tile = fold_into_triangle(tile, split(M + TILE_M - 1, TILE_M)[0])
        top, left = Index(tile.row * TILE_M), Index(tile.column * TILE_N)
        start = named_registers(Index, BatchStart)
        locate(Index(tile.batch), offset_calc, start)
        K = min(extents.part_depth, Index(extents.depth - start.k))
        start_a = top // PARTS * pitch_a + start.k * PARTS if A_ALONG_K else start.k * pitch_a + top
        start_b = left // PARTS * pitch_b + start.k * PARTS if B_ALONG_K else start.k * pitch_b + left
        a, b = advance(a, Index(start.a + start_a)), advance(b, Index(start.b + start_b))

        # Multiply.
        acc, run = registers(Sum, ACCUMULATORS), registers(Accumulator, 2)
        await_earlier_kernels()
        multiply_stages(acc, memory, K, (a, b, pitch_a, pitch_b, Index(M - top), Index(N - left)))

        # Finish and store.
        height = Index(M >> 1) if COMPLEX else M
        params = EpilogueParams(extras, extra_calc, extra_steps, scalars, tile.batch * height, 0, height, N)
        c = advance_each(c, Index(tile.batch * height * N))
        if BY_GROUPS:  # a load cannot pass a store to the same array, so a group's loads all go first
            results, places = registers(Results, GROUP), registers(Index, GROUP)
            for group in unrolled(ACCUMULATORS // GROUP):
                for part in unrolled(GROUP // WIDTH_C):
                    i, at = part * WIDTH_C, group * GROUP + part * WIDTH_C
                    y, x = pair_in_tile(at >> 1)
                    run[0], run[1] = acc[at], acc[at | 1]
                    places[i] = finish(
                        params, run, Index(top + y), Index(left + x + (i & 1)), advance(results, i)
                    )
                for part in unrolled(GROUP // WIDTH_C):
                    i = part * WIDTH_C
                    y, x = pair_in_tile((group * GROUP + i) >> 1)
                    if Index(top + y) < M and Index(left + x + (i & 1)) < N:
                        store_all(extras, places[i], pack_each(c, advance(results, i), WIDTH_C))
            return
        for pair in unrolled(ACCUMULATORS // 2):
            y, x = pair_in_tile(pair)
            row, column = Index(top + y), Index(left + x)
            first, second = acc[2 * pair], acc[2 * pair + 1]
            if INTERLEAVED:
                odd = pair // 2 % 2
                first, second = acc[2 * pair - 3 * odd], acc[2 * pair - 3 * odd + 4]
                column = Index(column + (cuda.threadIdx.x & 3) * 2 - 6 * odd)
            if COMPLEX:
                # The sums by the other part of a are four lanes away. An even row makes the real part.
                crossed = shuffle_xor(second, 4)
                run[0] = first + (crossed if y & 1 else -crossed)
                store_one(c, params, run, Index(row >> 1), Index(column + (y & 1)))
            else:
                run[0], run[1] = first, second
                store_run(c, params, run, row, column)
            if SYMMETRIC and top != left:
                for i in unrolled(2):
                    store_one(c, params, advance(run, i), Index(column + i), row)

    return gemm_mma

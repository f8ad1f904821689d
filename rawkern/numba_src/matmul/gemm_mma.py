"""c = epilogue(a @ b, extras) for a batch of 8-bit, half, tf32 or float64 matrices, on sm_80's tensor cores.

Algorithm: a multistage GEMM, pipelined by cp.async, with ldmatrix and mma.sync.

A block owns a TILE_M x TILE_N tile of c, which lib/staged_product.py divides among its warps. a is read
once for each column of tiles and b once for each row, mostly from L2. Assumes that each operand is dense
along one axis, in lines that are aligned to 16 bytes.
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
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import advance_each
from rawkern.numba_src.lib.staged import make_staged
from rawkern.numba_src.lib.staged_product import make_staged_product
from rawkern.numba_src.lib.tiles import BatchStart, place_tile


def build(
    *,
    split_tf32: Function,
    A: Type,
    B: Type,
    Outputs: Group,
    Index: Type,
    RANK: int,
    WIDTH_C: int,
    TILE_M: int,
    TILE_N: int,
    A_ALONG_K: bool,
    B_ALONG_K: bool,
    WARP_M: int,
    WARP_N: int,
    STAGES: int,
    PLANES: int,
    BLOCKS_PER_SM: int,
    **epilogue: Any,
) -> Kernel:
    Accumulator, THREADS, TILE_K = (
        sum_type(A),
        32 * TILE_M // WARP_M * TILE_N // WARP_N,
        128 // size_of(A),
    )
    staged_a = make_staged(A, Index, TILE_M, THREADS, A_ALONG_K, False, WARP_M)
    staged_b = make_staged(B, Index, TILE_N, THREADS, B_ALONG_K, True, WARP_N)
    fetch_a, fetch_b, BYTES_A = staged_a.fetch, staged_b.fetch, staged_a.BYTES
    assert A == B
    locate = make_locate(Index, RANK, len(BatchStart._fields))
    store_run = make_store_run(make_finish(Index, WIDTH_C, **epilogue), Outputs, Index, WIDTH_C, 2)

    @device
    def fetch(stage: int, depth: int, sources: Group) -> Group:
        a, b, pitch_a, pitch_b, rows, columns = sources
        fetch_a(stage, a, pitch_a, rows, depth)
        fetch_b(stage + BYTES_A, b, pitch_b, columns, depth)
        a = advance(a, Index(TILE_K * (1 if A_ALONG_K else pitch_a)))
        b = advance(b, Index(TILE_K * (1 if B_ALONG_K else pitch_b)))
        return a, b, pitch_a, pitch_b, rows, columns

    multiply_stages, pair_in_tile, ACCUMULATORS = make_staged_product(
        fetch, (staged_a, staged_b), split_tf32, A, Index, TILE_N, WARP_M, WARP_N, STAGES, PLANES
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
        top, left = Index(tile.row * TILE_M), Index(tile.column * TILE_N)
        start = named_registers(Index, BatchStart)
        locate(Index(tile.batch), offset_calc, start)
        K = min(extents.part_depth, Index(extents.depth - start.k))
        start_a = top * pitch_a + start.k if A_ALONG_K else start.k * pitch_a + top
        start_b = left * pitch_b + start.k if B_ALONG_K else start.k * pitch_b + left
        a, b = advance(a, Index(start.a + start_a)), advance(b, Index(start.b + start_b))

        # Multiply.
        acc = registers(Accumulator, ACCUMULATORS)
        multiply_stages(acc, memory, K, (a, b, pitch_a, pitch_b, Index(M - top), Index(N - left)))

        # Finish and store.
        params = EpilogueParams(extras, extra_calc, extra_steps, scalars, tile.batch * M, 0, M, N)
        c = advance_each(c, Index(tile.batch * M * N))
        for pair in unrolled(ACCUMULATORS // 2):
            y, x = pair_in_tile(pair)
            store_run(c, params, advance(acc, 2 * pair), Index(top + y), Index(left + x))

    return gemm_mma

"""y = epilogue(x convolved with w, extras) in halves, tf32 or float64, on tensor cores from sm_80 on.

Algorithm: implicit GEMM, in a multistage cp.async pipeline.

A block owns TILE_M pixels of TILE_N filters of one group, and multiplies as gemm_mma does. A thread copies
the same 16 bytes of k for a few pixels and filters, so it finds one tap for each stage; cp.async supplies
the padding. x is read once for each tap and column of tiles, and w once for each row of tiles, mostly from
L2. Assumes that a group's channels lie in aligned 16-byte vectors, in both x and w.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.conv.patches import (
    make_find_filters,
    make_find_windows,
    make_patches,
    make_store_pixel,
)
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    compute_type,
    device,
    registers,
    select,
    size_of,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.cp_async import copy_async
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish
from rawkern.numba_src.lib.operands import advance_each
from rawkern.numba_src.lib.staged import make_staged
from rawkern.numba_src.lib.staged_product import make_staged_product
from rawkern.numba_src.lib.tiles import place_tile, split

LANES = 8  # the threads that copy one line of a stage


def build(
    *,
    split_tf32: Function,
    Input: Type,
    Outputs: Group,
    Index: Type,
    WIDTH_C: int,
    TILE_M: int,
    TILE_N: int,
    WARP_M: int,
    WARP_N: int,
    STAGES: int,
    PLANES: int,
    BLOCKS_PER_SM: int,
    **epilogue: Any,
) -> Kernel:
    Accumulator, THREADS, CHUNK = (
        compute_type(Input),
        32 * (TILE_M // WARP_M) * (TILE_N // WARP_N),
        16 // size_of(Input),
    )
    LINES, PASS_BYTES = THREADS // LANES, 16 * THREADS
    PASSES_X, PASSES_W = TILE_M // LINES, TILE_N // LINES
    staged_x = make_staged(Input, Index, TILE_M, THREADS, True, False, WARP_M)
    staged_w = make_staged(Input, Index, TILE_N, THREADS, True, True, WARP_N)
    offset_of = staged_x.offset_of
    locate_place, _, is_on_image, Place = make_patches(Index)
    find_windows = make_find_windows(Index, PASSES_X, LINES)
    find_filters = make_find_filters(Index, PASSES_W, LINES)
    finish = make_finish(Index, WIDTH_C, **epilogue)
    store_pixel = make_store_pixel(finish, Outputs, Index, WIDTH_C, 2)

    @device
    def fetch(stage: int, depth: int, sources: Group) -> Group:
        x, w, windows, filters, image, taps, K = sources
        line, lane = split(cuda.threadIdx.x, LANES)
        k = Index(K - depth + lane * CHUNK)
        tap, target = locate_place(k, taps), stage + offset_of(line, 16 * lane)
        for turn in unrolled(PASSES_X):
            wanted = (k < K) & is_on_image(windows[turn], tap, image)
            source = advance(x, Index(windows[turn].in_x + tap.in_x))
            copy_async(target + turn * PASS_BYTES, source, select(wanted, 16, 0))
        for turn in unrolled(PASSES_W):
            source = advance(w, Index(filters[turn] + tap.other))
            copy_async(target + (PASSES_X + turn) * PASS_BYTES, source, select(k < K, 16, 0))
        return sources

    multiply_stages, pair_in_tile, ACCUMULATORS = make_staged_product(
        fetch,
        (staged_x, staged_w),
        split_tf32,
        Input,
        Accumulator,
        Index,
        TILE_N,
        WARP_M,
        WARP_N,
        STAGES,
        PLANES,
    )

    @cuda.jit(launch_bounds=(THREADS, BLOCKS_PER_SM))
    def conv_mma(
        x: Pointer,
        w: Pointer,
        y: Group,
        extras: Group,
        extra_calc: Group,
        extra_steps: Group,
        scalars: Group,
        pixels: Group,
        tiling: Group,
        extents: Group,
        image: Group,
        steps: Group,
        taps: Group,
    ) -> None:
        memory = cuda.shared.array(0, uint8, alignment=128)
        M, N, K = extents.pixels, extents.filters, extents.depth
        line = split(cuda.threadIdx.x, LANES)[0]
        tile = place_tile(cuda.blockIdx.x, tiling)
        top, left, first_filter = Index(tile.row * TILE_M), Index(tile.column * TILE_N), Index(tile.batch * N)

        # Find this thread's windows and filters.
        windows, filters = registers(Place, PASSES_X), registers(Index, PASSES_W)
        find_windows(windows, top + line, M, pixels, image)
        find_filters(filters, first_filter, left + line, N, steps.w_filter)
        x = advance(x, Index(tile.batch * steps.x_group))

        # Multiply.
        acc = registers(Accumulator, ACCUMULATORS)
        multiply_stages(acc, memory, K, (x, w, windows, filters, image, taps, K))

        # Finish and store.
        params = EpilogueParams(extras, extra_calc, extra_steps, scalars, 0, first_filter, M, N)
        y = advance_each(y, Index(first_filter * steps.y_filter))
        for pair in unrolled(ACCUMULATORS // 2):
            row, column = pair_in_tile(pair)
            store_pixel(y, params, advance(acc, 2 * pair), top + row, left + column, pixels, steps.y_filter)

    return conv_mma

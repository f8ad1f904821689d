"""y = epilogue(x convolved with w, extras) for any dtypes, strides and windows, with no tensor cores.

Algorithm: SIMT implicit GEMM, with register tiles and double-buffered shared memory.

A block owns TILE_M pixels of TILE_N filters of one group, and multiplies as gemm_tiled does. A thread
fetches the same WIDTH values of k for a few pixels and filters, so it finds one tap for each panel.
x is read once for each tap and column of tiles, and w once for each row of tiles, mostly from the
caches. Assumes that a group's channels lie in aligned vectors of WIDTH, in both x and w.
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
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    make_load_if,
    registers,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish
from rawkern.numba_src.lib.operands import advance_each
from rawkern.numba_src.lib.panel import make_panel
from rawkern.numba_src.lib.panel_product import make_accumulator_at, make_multiply_panels
from rawkern.numba_src.lib.tiles import place_tile, split


def build(
    *,
    Input: Type,
    Weight: Type,
    Outputs: Group,
    Accumulator: Type,
    Index: Type,
    WIDTH_C: int,
    TILE_M: int,
    TILE_N: int,
    TILE_K: int,
    ROWS: int,
    COLUMNS: int,
    RUN: int,
    WIDTH: int,
    BLOCKS_PER_SM: int,
    **epilogue: Any,
) -> Kernel:
    THREADS_M, THREADS_N, ACCUMULATORS = TILE_M // ROWS, TILE_N // COLUMNS, ROWS * COLUMNS
    THREADS, LANES = THREADS_M * THREADS_N, TILE_K // WIDTH
    panel_x = make_panel(Input, Accumulator, Index, TILE_M, TILE_K, THREADS, RUN, WIDTH, True)
    panel_w = make_panel(Weight, Accumulator, Index, TILE_N, TILE_K, THREADS, RUN, WIDTH, True)
    PASSES_X, PASSES_W = panel_x.PASSES, panel_w.PASSES
    locate_place, _, is_on_image, Place = make_patches(Index)
    find_windows = make_find_windows(Index, PASSES_X, THREADS // LANES)
    find_filters = make_find_filters(Index, PASSES_W, THREADS // LANES)
    load_x, load_w = make_load_if(Input, WIDTH), make_load_if(Weight, WIDTH)
    finish = make_finish(Index, WIDTH_C, **epilogue)
    store_pixel = make_store_pixel(finish, Outputs, Index, WIDTH_C, RUN)

    @device
    def fetch(fetched_x: Pointer, fetched_w: Pointer, depth: int, sources: Group) -> Group:
        x, w, windows, filters, image, taps, K = sources
        k = Index(K - depth + split(cuda.threadIdx.x, LANES)[1] * WIDTH)
        tap = locate_place(k, taps)
        for turn in unrolled(PASSES_X):
            wanted = (k < K) & is_on_image(windows[turn], tap, image)
            fetched_x[turn] = load_x(wanted, x, Index(windows[turn].in_x + tap.in_x))
        for turn in unrolled(PASSES_W):
            fetched_w[turn] = load_w(k < K, w, Index(filters[turn] + tap.other))
        return sources

    accumulator_at = make_accumulator_at(THREADS_M, THREADS_N, RUN)
    multiply_panels = make_multiply_panels(
        fetch, accumulator_at, (panel_x, panel_w), Accumulator, Index, TILE_K, ROWS, COLUMNS
    )

    @cuda.jit(launch_bounds=(THREADS, BLOCKS_PER_SM))
    def conv_tiled(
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
        shared = carve(cuda.shared.array(0, uint8, alignment=16), 0, Accumulator)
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
        multiply_panels(acc, shared, K, (x, w, windows, filters, image, taps, K))

        # Finish and store.
        params = EpilogueParams(extras, extra_calc, extra_steps, scalars, 0, first_filter, M, N)
        y = advance_each(y, Index(first_filter * steps.y_filter))
        for run in unrolled(ACCUMULATORS // RUN):
            row, column = accumulator_at(run * RUN // COLUMNS, run * RUN % COLUMNS)
            store_pixel(y, params, advance(acc, run * RUN), top + row, left + column, pixels, steps.y_filter)

    return conv_tiled

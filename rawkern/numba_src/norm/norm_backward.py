"""The gradients of a layer norm or, without CENTRED, an RMS norm.

With n = (x - mean) * scale and u = g * weight, dx = (u - mean(u) - n * mean(u * n)) * scale + addend along
each row, and dweight and dbias sum g * n and g down the columns.

Algorithm: one pass over rows in registers, by persistent blocks that keep their column sums in registers too.

A group of LANES neighbouring threads takes rows in turn, and a lane owns the same VECTORS vectors of each. So
x, g and the addend are read once, and dx written once. The statistics are computed again. Each block leaves a
row of partial sums for the weight, if SCALED, and then one for the bias, if SHIFTED, for another launch to
add in a fixed order. Assumes that all arrays are contiguous, and that WIDTH divides the rows.

With AHEAD, a group prefetches its next row.
"""

import math

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    advance,
    carve,
    compute_type,
    device,
    int32,
    int64,
    load,
    make_pack,
    registers,
    select,
    size_of,
    store,
    strided,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_combine_row
from rawkern.numba_src.lib.llvm.operands import values_of
from rawkern.numba_src.lib.prefetch import prefetch
from rawkern.numba_src.lib.row import keep_packed


def build(
    *,
    Element: Type,
    Weight: Type,
    THREADS: int,
    BLOCKS: int,
    LANES: int,
    VECTORS: int,
    WIDTH: int,
    CENTRED: bool,
    SCALED: bool,
    SHIFTED: bool,
    ADDED: bool,
    AHEAD: bool,
) -> Kernel:
    Real, Held = compute_type(Element), Pack(Element, WIDTH)
    Sums, HELD = values_of([Real, Real]), VECTORS * WIDTH
    GROUPS, WARPS, SPAN = THREADS // LANES, THREADS // WARP, LANES * WIDTH
    SLOT_BYTES, STAGED_BYTES = 4 * WARPS * size_of(Real), THREADS * WIDTH * size_of(Real)

    @device
    def add(a: Group, b: Group) -> Group:
        return a[0] + b[0], a[1] + b[1]

    combine_row = make_combine_row(add, 1)

    @device
    def weighted(g: Group, weight: Pointer, at: int, i: int) -> float:
        """Element i of u, in the vector at column `at`."""
        return g[i] * Real(load(weight, at, WIDTH)[i]) if SCALED else g[i]

    @device
    def store_partials(target: Pointer, sums: Pointer, staged: Pointer, count: int) -> None:
        """Add up the groups' column sums, through `staged`, and store a row of them."""
        for v in unrolled(VECTORS):
            cuda.syncthreads()
            store(staged, cuda.threadIdx.x * WIDTH, make_pack(Real, advance(sums, v * WIDTH), WIDTH))
            cuda.syncthreads()
            for column in strided(
                int32(cuda.threadIdx.x), int32(min(SPAN, count - v * SPAN)), int32(THREADS)
            ):
                total = Real(0)
                for group in unrolled(GROUPS):
                    total += staged[group * SPAN + column]
                target[v * SPAN + column] = total

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def norm_backward(
        g: Pointer,
        x: Pointer,
        weight: Pointer,
        addend: Pointer,
        dx: Pointer,
        partials: Pointer,
        rows: int,
        count: int,
        eps: float,
    ) -> None:
        slots = carve(cuda.shared.array(SLOT_BYTES, uint8, alignment=16), 0, Sums)
        staged = carve(cuda.shared.array(STAGED_BYTES, uint8, alignment=16), 0, Real)
        first, step = int32(cuda.threadIdx.x % LANES * WIDTH), int64(cuda.gridDim.x) * GROUPS
        share, by_weight, by_bias = Real(1) / Real(count), registers(Real, HELD), registers(Real, HELD)
        xs, gs, values = registers(Held, VECTORS), registers(Held, VECTORS), registers(Real, WIDTH)
        for e in unrolled(HELD):
            by_weight[e] = by_bias[e] = 0

        for top in strided(int64(cuda.blockIdx.x) * GROUPS, rows, step):
            # Load, and prefetch the addend and the next row. A group past the last row has an empty one.
            row = top + cuda.threadIdx.x // LANES
            start, left = row * count + first, select(row < rows, int32(count - first), 0)
            for v in unrolled(VECTORS):
                if v * SPAN < left:
                    xs[v], gs[v] = load(x, start + v * SPAN, WIDTH), load(g, start + v * SPAN, WIDTH)
            for v in unrolled(VECTORS):
                if ADDED and v * SPAN < left:
                    prefetch(advance(addend, start + v * SPAN))
                if AHEAD and v * SPAN < left and row + step < rows:
                    prefetch(advance(x, start + step * count + v * SPAN))
                    prefetch(advance(g, start + step * count + v * SPAN))

            # The means. Without them, a barrier still keeps a warp from reusing the slots too soon.
            mean = mean_u = Real(0)
            if CENTRED:
                for v in unrolled(VECTORS):
                    if v * SPAN < left:
                        for i in unrolled(WIDTH):
                            mean += xs[v][i]
                            mean_u += weighted(gs[v], weight, first + v * SPAN, i)
                mean, mean_u = combine_row((mean, mean_u), slots, LANES)
                mean, mean_u = mean * share, mean_u * share
            elif LANES > WARP:
                cuda.syncthreads()

            # The spread, and how much of u lies along x.
            squares = along = Real(0)
            for v in unrolled(VECTORS):
                if v * SPAN < left:
                    if CENTRED:
                        xs[v], gs[v] = keep_packed(xs[v]), keep_packed(gs[v])
                    for i in unrolled(WIDTH):
                        centred = xs[v][i] - mean
                        squares += centred * centred
                        along += centred * weighted(gs[v], weight, first + v * SPAN, i)
            squares, along = combine_row((squares, along), advance(slots, WARPS), LANES)
            scale = Real(1) / math.sqrt(squares * share + eps)
            mean_un = along * share * scale

            # Store, and add to the column sums.
            for v in unrolled(VECTORS):
                if v * SPAN < left:
                    held_x, held_g = keep_packed(xs[v]), keep_packed(gs[v])
                    for i in unrolled(WIDTH):
                        n = (held_x[i] - mean) * scale
                        values[i] = (
                            weighted(held_g, weight, first + v * SPAN, i) - mean_u - n * mean_un
                        ) * scale
                        if ADDED:
                            values[i] += load(addend, start + v * SPAN, WIDTH)[i]
                        by_weight[v * WIDTH + i] += held_g[i] * n
                        by_bias[v * WIDTH + i] += held_g[i]
                    store(dx, start + v * SPAN, make_pack(Element, values, WIDTH))

        own = advance(partials, int64(cuda.blockIdx.x) * (SCALED + SHIFTED) * count)
        if SCALED:
            store_partials(own, by_weight, staged, count)
        if SHIFTED:
            store_partials(advance(own, SCALED * count), by_bias, staged, count)

    return norm_backward

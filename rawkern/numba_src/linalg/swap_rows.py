"""For each matrix of a batch: swap rows k and pivots[k], for k from `first` to `stop` in turn, in place.

With `backwards` the last swap comes first, which undoes them.

Algorithm: a gather. The swaps are taken a warp's worth at a time, and each row that they touch is traced back
through them to the row whose entries it gets.

A block owns a warp's width of columns, and each row that is touched moves once for each such group of swaps.
The batch lies along y and z. The `skipped` columns from `first` on are left alone. A pivot out of range swaps
nothing.

After an LU panel, whose swaps are one group, the columns from `stop` to `reach` also get their rows of u.
That is forward substitution with the panel's unit triangle, in which a lane owns a row.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    int32,
    int64,
    registers,
    select,
    strided,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.number import arithmetic_of
from rawkern.numba_src.lib.pdl import await_earlier_kernels


def build(*, Real: Type, COMPLEX: bool, THREADS: int) -> Kernel:
    own, WARPS, ROWS = arithmetic_of(Real, COMPLEX), THREADS // WARP, 2 * WARP
    Number, numbers, HELD = own.Number, own.numbers, ROWS // WARPS
    SHARE, PITCH, TILE = WARP // WARPS, WARP + 1, WARP * (WARP + 1)

    @cuda.jit(launch_bounds=THREADS)
    def swap_rows(a: Pointer, pivots: Pointer, extents: Group) -> None:
        targets = carve(cuda.shared.array(ROWS, int32), 0, int32)  # the rows k, and then their pivots
        sources, thread = carve(cuda.shared.array(ROWS, int32), 0, int32), cuda.threadIdx.x
        triangle = carve(cuda.shared.array(TILE, Number), 0, Number)
        tops = carve(cuda.shared.array(TILE, Number), 0, Number)
        warp, lane, width = int32(thread >> WARP_BITS), int32(thread & (WARP - 1)), int32(extents.skipped)
        matrix, corner = (
            int64(cuda.blockIdx.z) * cuda.gridDim.y + cuda.blockIdx.y,
            int64(cuda.blockIdx.x) * WARP,
        )
        await_earlier_kernels()
        if matrix >= extents.batch:
            return
        column = corner + lane + select(corner + lane < extents.first, 0, width)
        origin = advance(numbers(a), matrix * extents.stride)
        entries, values = advance(origin, column), registers(Number, HELD)

        solves = corner + WARP > extents.first and corner + width < extents.reach
        factors = registers(Number, SHARE)
        for i in unrolled(SHARE):
            row, factors[i] = int32(i * WARPS + warp), Number(0)
            if solves and lane < row < width:
                factors[i] = origin[(extents.first + row) * extents.pitch + extents.first + lane]

        for first in strided(extents.first, extents.stop, WARP):
            # Trace the rows. Past the last swap, the first one's rows stand in.
            count = int32(min(WARP, extents.stop - first))
            if thread < WARP:
                k = int32(first + select(thread < count, thread, 0))
                row = int32(extents.first + extents.stop - 1 - k if extents.backwards else k)
                pivot = pivots[matrix * extents.steps + row]
                targets[thread], targets[WARP + thread] = row, select(0 <= pivot < extents.rows, pivot, row)
            cuda.syncthreads()
            if thread < ROWS:
                row = targets[thread]
                for later in strided(0, count, 1):
                    own_row, pivot = targets[count - 1 - later], targets[WARP + count - 1 - later]
                    row = select(row == own_row, pivot, select(row == pivot, own_row, row))
                sources[thread] = row
            cuda.syncthreads()

            # Load them all, and then store them. A row that is listed twice gets the same entries twice.
            for i in unrolled(HELD):
                values[i] = Number(0)
                if column < extents.columns:
                    values[i] = entries[sources[i * WARPS + warp] * extents.pitch]
            cuda.syncthreads()
            for i in unrolled(HELD):
                if column < extents.columns:
                    entries[targets[i * WARPS + warp] * extents.pitch] = values[i]
            for i in unrolled(SHARE):
                at = (i * WARPS + warp) * PITCH + lane
                triangle[at], tops[at] = factors[i], values[i]
            cuda.syncthreads()
        if not solves:
            return

        # Substitute, in SHARE columns for each warp.
        held = registers(Number, SHARE)
        for i in unrolled(SHARE):
            held[i] = tops[lane * PITCH + warp * SHARE + i]
        for k in strided(0, width - 1, 1):
            for i in unrolled(SHARE):
                known = shuffle_xor(held[i], lane ^ k)
                held[i] = select(lane > k, held[i] - triangle[lane * PITCH + k] * known, held[i])
        for i in unrolled(SHARE):
            solved = corner + warp * SHARE + i + width
            if lane < width and extents.stop <= solved < extents.reach:
                origin[(extents.first + lane) * extents.pitch + solved] = held[i]

    return swap_rows

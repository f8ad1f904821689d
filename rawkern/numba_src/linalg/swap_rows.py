"""For each matrix of a batch: swap rows k and pivots[k], for k from `first` to `stop` in turn, in place.

With `backwards` the last swap comes first, which undoes them.

Algorithm: a gather. The swaps are taken a warp's worth at a time, and each row that they touch is traced back
through them to the row whose entries it gets.

A block owns a warp's width of columns, and each row that is touched moves once for each such group of swaps.
The batch lies along y and z. The `skipped` columns from `first` on are left alone. A pivot out of range swaps
nothing.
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
from rawkern.numba_src.lib.number import arithmetic_of


def build(*, Real: Type, COMPLEX: bool, THREADS: int) -> Kernel:
    own, WARPS, ROWS = arithmetic_of(Real, COMPLEX), THREADS // WARP, 2 * WARP
    Number, numbers, HELD = own.Number, own.numbers, ROWS // WARPS

    @cuda.jit(launch_bounds=THREADS)
    def swap_rows(a: Pointer, pivots: Pointer, extents: Group) -> None:
        targets = carve(cuda.shared.array(ROWS, int32), 0, int32)  # the rows k, and then their pivots
        sources, thread = carve(cuda.shared.array(ROWS, int32), 0, int32), cuda.threadIdx.x
        matrix = int64(cuda.blockIdx.z) * cuda.gridDim.y + cuda.blockIdx.y
        if matrix >= extents.batch:
            return
        place = int64(cuda.blockIdx.x) * WARP + (thread & (WARP - 1))
        column = place if place < extents.first else place + extents.skipped
        entries, values = advance(numbers(a), matrix * extents.stride + column), registers(Number, HELD)

        for first in strided(extents.first, extents.stop, WARP):
            # Trace the rows. Past the last swap, the first one's rows stand in.
            count = int32(min(WARP, extents.stop - first))
            if thread < WARP:
                k = first + select(thread < count, thread, 0)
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
                if column < extents.columns:
                    values[i] = entries[sources[i * WARPS + (thread >> WARP_BITS)] * extents.pitch]
            cuda.syncthreads()
            for i in unrolled(HELD):
                if column < extents.columns:
                    entries[targets[i * WARPS + (thread >> WARP_BITS)] * extents.pitch] = values[i]
            cuda.syncthreads()

    return swap_rows

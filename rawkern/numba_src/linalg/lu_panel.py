"""For each panel of a batch, which is up to a warp wide and no wider than tall: p @ a = l @ u, in place.

Algorithm: the right-looking LU factorisation with partial pivoting.

A block owns a slab (see slab.py), and a thread owns some of its rows. For each column, every block posts its
best row, and then all choose the same one. The panel is read once and written once. It starts at row `first`
of a matrix with `steps` pivots, and `pivots` and `info` are as in lu_team for that whole matrix.
"""

from numba import cuda
from numba.cuda import types

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    int32,
    int64,
    select,
    strided,
    uint8,
)
from rawkern.numba_src.lib.block_reduce import WARP
from rawkern.numba_src.lib.grid_barrier import sync_blocks
from rawkern.numba_src.lib.number import arithmetic_of
from rawkern.numba_src.linalg.pivots import best_of, better
from rawkern.numba_src.linalg.slab import first_post, make_slabs


def build(*, Real: Type, COMPLEX: bool, ON_CHIP: bool, THREADS: int) -> Kernel:
    own, Candidate = arithmetic_of(Real, COMPLEX), types.Tuple([Real, int32])
    Number, numbers, magnitude, divided = own.Number, own.numbers, own.magnitude, own.divided
    take_slab, row_of, copy_slab = make_slabs(Real, COMPLEX, ON_CHIP, THREADS)
    SLOT_WORDS = 4 * WARP

    @cuda.jit(launch_bounds=(THREADS, 2))
    def lu_panel(
        a: Pointer,
        exchange: Pointer,
        counters: Pointer,
        panel: Group,
        pivots: Pointer,
        info: Pointer,
        posted: Pointer,
    ) -> None:
        slots, pivot_row = (
            carve(cuda.shared.array(SLOT_WORDS, int64), 0, Candidate),
            carve(cuda.shared.array(WARP, Number), 0, Number),
        )
        width, blocks, thread, is_first = (
            int32(panel.width),
            cuda.gridDim.x,
            cuda.threadIdx.x,
            cuda.blockIdx.x == 0,
        )
        slab = take_slab(cuda.shared.array(0, uint8, alignment=16), a, panel, width | 1)
        if slab.matrix >= panel.batch:
            return
        copy_slab(slab, panel, False)

        failed = int32(0)
        for k in strided(0, width, 1):
            # Find the slab's best row.
            start = select(is_first, k, 0)
            best = (Real(-1), start)
            for row in strided(thread, slab.height, THREADS):
                if row >= start:
                    best = better(best, (magnitude(row_of(slab, row)[k]), row))
            size, chosen = best_of(best, slots, THREADS)
            cuda.syncthreads()
            upper, lower = Number(0), Number(0)  # this thread's entries of the pivot's row, and of row k
            if thread < width:
                upper, lower = row_of(slab, chosen)[thread], row_of(slab, start)[thread]

            # Choose among the blocks.
            if blocks > 1:
                post = first_post(slab, k)
                posts = advance(numbers(exchange), post * width)
                if thread < width:
                    posts[cuda.blockIdx.x * width + thread] = upper
                if thread < width and is_first:
                    posts[blocks * width + thread] = lower
                if thread == 0:
                    posted[post + cuda.blockIdx.x] = int32(slab.top + chosen)
                sync_blocks(advance(counters, slab.matrix), blocks)
                best = (Real(-1), int32(0))
                for other in strided(thread, blocks, THREADS):
                    best = better(best, (magnitude(posts[other * width + k]), other))
                size, winner = best_of(best, advance(slots, WARP), THREADS)
                chosen = posted[post + winner]
                if thread < width:
                    upper, lower = posts[winner * width + thread], posts[blocks * width + thread]
            if size == Real(0) and not failed:
                failed = int32(panel.first + k + 1)

            # Swap the rows.
            if thread < width:
                pivot_row[thread] = upper
                if slab.top <= chosen < slab.top + slab.height:
                    row_of(slab, int32(chosen - slab.top))[thread] = lower
                if is_first:
                    row_of(slab, k)[thread] = upper
            if is_first and thread == 0:
                pivots[slab.matrix * panel.steps + panel.first + k] = int32(panel.first + chosen)
            cuda.syncthreads()

            # Eliminate.
            for row in strided(thread, slab.height, THREADS):
                if size != Real(0) and not (is_first and row <= k):
                    entries = row_of(slab, row)
                    entries[k] = factor = divided(entries[k], pivot_row[k])
                    for column in strided(k + 1, width, 1):
                        entries[column] -= factor * pivot_row[column]

        # Store.
        cuda.syncthreads()
        copy_slab(slab, panel, True)
        if is_first and thread == 0 and (panel.first == 0 or info[slab.matrix] == 0):
            info[slab.matrix] = failed

    return lu_panel

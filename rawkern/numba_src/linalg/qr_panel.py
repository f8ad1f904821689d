"""For each panel of a batch, which is up to a warp wide and no wider than tall: a = h[0] @ h[1] @ ... @ r.

There h[k] = 1 - tau[k] * outer(y[:, k], conj(y[:, k])).

Algorithm: Householder QR, with LAPACK's signs. One sum over the rows gives a column's length together with
its products with the later columns.

A block owns a slab (see slab.py), and a thread owns one column in some of its rows. The panel is read once. r
goes to its top triangle, and y, with its ones and zeros, to `spill`. The panel starts at row
`first` of a matrix with `steps` values of tau. Assumes that each column of that matrix began with a largest
entry near 1, so that no square overflows.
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
    select,
    strided,
    uint8,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_combine_column
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.number import add, arithmetic_of
from rawkern.numba_src.lib.pdl import await_earlier_kernels
from rawkern.numba_src.linalg.reflector import make_reflector_for
from rawkern.numba_src.linalg.slab import make_slabs


def build(*, Real: Type, COMPLEX: bool, ON_CHIP: bool, THREADS: int) -> Kernel:
    own, combine_column = arithmetic_of(Real, COMPLEX), make_combine_column(add, THREADS)
    Number, numbers, reflector_for = own.Number, own.numbers, make_reflector_for(Real, COMPLEX)
    take_slab, row_of, load_slab, all_gather = make_slabs(Real, COMPLEX, ON_CHIP, THREADS)
    WORDS, SHARES = Number.bitwidth // 32, 2 * WARP

    @cuda.jit(launch_bounds=(THREADS, 2))
    def qr_panel(a: Pointer, spill: Pointer, posts: Pointer, panel: Group, tau: Pointer) -> None:
        slots = carve(cuda.shared.array(THREADS, Number), 0, Number)
        shares = carve(cuda.shared.array(SHARES, Number), 0, Number)
        width, blocks, is_first = int32(panel.width), cuda.gridDim.x, cuda.blockIdx.x == 0
        across, down = int32(1 << panel.across_bits), int32(THREADS >> panel.across_bits)
        column, below = int32(cuda.threadIdx.x & (across - 1)), int32(cuda.threadIdx.x >> panel.across_bits)
        # Row k, and then each block's sums.
        gathered = carve(cuda.shared.array(0, uint8, alignment=16), 0, Number)
        slab = take_slab(advance(gathered, (blocks + 1) * width), a, spill, panel, width)
        await_earlier_kernels()
        if slab.matrix >= panel.batch:
            return
        load_slab(slab, panel)

        own_scale = Number(0)  # which turns what is left of this thread's column into y
        for k in strided(0, width, 1):
            # Multiply column k by each later one, below row k.
            takes_part = k <= column < width
            has_top = takes_part and is_first
            start, stop = below + (k + 1 if is_first else 0), select(takes_part, slab.height, 0)
            summed, top = Number(0), row_of(slab, k)[column] if has_top else Number(0)
            for row in strided(start, stop, down):
                summed += row_of(slab, row)[k].conjugate() * row_of(slab, row)[column]
            summed = combine_column(summed, slots, across)

            # Add up the blocks.
            if blocks > 1:
                if column < width and below == 0:
                    shares[column], shares[width + column] = top, summed
                cuda.syncthreads()
                words, skipped = width * WORDS, int32(not is_first)
                mine, place = advance(shares, skipped * width), (cuda.blockIdx.x + skipped) * words
                all_gather(
                    slab,
                    posts,
                    panel.first + k + 1,
                    mine,
                    place,
                    (2 - skipped) * words,
                    gathered,
                    (blocks + 1) * words,
                )
                summed = Number(0)
                if takes_part:
                    top = gathered[column]
                    for other in strided(below, blocks, down):
                        summed += gathered[(other + 1) * width + column]
                summed = combine_column(summed, slots, across)

            # Make the reflector, from what the thread of column k has.
            beta, weight, scale = reflector_for(
                shuffle_xor(top, column ^ k), shuffle_xor(summed.real, column ^ k)
            )
            cuda.syncwarp()

            # Apply it to the later columns.
            change = weight.conjugate() * (top + scale.conjugate() * summed)
            if has_top and below == 0:
                row_of(slab, k)[column] = beta if column == k else top - change
            if column == k:
                own_scale = scale
                if has_top and below == 0:
                    numbers(tau)[slab.matrix * panel.steps + panel.first + k] = weight
            else:
                factor = scale * change
                for row in strided(start, stop, down):
                    row_of(slab, row)[column] -= row_of(slab, row)[k] * factor
            cuda.syncthreads()

        # Store.
        for row in strided(below, select(column < width, slab.height, 0), down):
            value = row_of(slab, row)[column]
            if is_first and row <= column:
                slab.home[row * panel.pitch + column] = value
                slab.spill[row * panel.spill_pitch + column] = select(row == column, Number(1), Number(0))
            else:
                slab.spill[row * panel.spill_pitch + column] = value * own_scale

    return qr_panel

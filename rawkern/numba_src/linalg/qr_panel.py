"""For each panel of a batch, which is up to a warp wide and no wider than tall: a = h[0] @ h[1] @ ... @ r.

There h[k] = 1 - tau[k] * outer(y[:, k], conj(y[:, k])).

Algorithm: Householder QR, with LAPACK's signs. One sum over the rows gives a column's length together with
its products with the later columns.

A block owns a slab (see slab.py), and a thread owns one column in some of its rows. The panel is read once. r
goes to its top triangle, and y, with its ones and zeros, to an array of its own. The panel starts at row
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
from rawkern.numba_src.lib.block_reduce import make_combine_column
from rawkern.numba_src.lib.grid_barrier import sync_blocks
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.number import add, arithmetic_of
from rawkern.numba_src.linalg.reflector import make_reflector_for
from rawkern.numba_src.linalg.slab import first_post, make_slabs


def build(*, Real: Type, COMPLEX: bool, ON_CHIP: bool, THREADS: int) -> Kernel:
    own, combine_column = arithmetic_of(Real, COMPLEX), make_combine_column(add, THREADS)
    Number, numbers, reflector_for = own.Number, own.numbers, make_reflector_for(Real, COMPLEX)
    take_slab, row_of, copy_slab = make_slabs(Real, COMPLEX, ON_CHIP, THREADS)

    @cuda.jit(launch_bounds=(THREADS, 2))
    def qr_panel(
        a: Pointer,
        exchange: Pointer,
        counters: Pointer,
        panel: Group,
        y: Pointer,
        tau: Pointer,
        strides_y: Group,
    ) -> None:
        slots = carve(cuda.shared.array(THREADS, Number), 0, Number)
        width, blocks, is_first = int32(panel.width), cuda.gridDim.x, cuda.blockIdx.x == 0
        across, down = int32(1 << panel.across_bits), int32(THREADS >> panel.across_bits)
        column, below = int32(cuda.threadIdx.x & (across - 1)), int32(cuda.threadIdx.x >> panel.across_bits)
        slab = take_slab(cuda.shared.array(0, uint8, alignment=16), a, panel, width)
        if slab.matrix >= panel.batch:
            return
        copy_slab(slab, panel, False)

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
                posts = advance(numbers(exchange), first_post(slab, k) * width)
                if takes_part and below == 0:
                    posts[cuda.blockIdx.x * width + column] = summed
                if has_top and below == 0:
                    posts[blocks * width + column] = top
                sync_blocks(advance(counters, slab.matrix), blocks)
                summed = Number(0)
                if takes_part:
                    top = posts[blocks * width + column]
                    for other in strided(below, blocks, down):
                        summed += posts[other * width + column]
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
        reflectors = advance(numbers(y), slab.matrix * strides_y.matrix + slab.top * strides_y.row)
        for row in strided(below, select(column < width, slab.height, 0), down):
            value = row_of(slab, row)[column]
            if is_first and row <= column:
                slab.home[row * panel.pitch + column] = value
                reflectors[row * strides_y.row + column] = select(row == column, Number(1), Number(0))
            else:
                reflectors[row * strides_y.row + column] = value * own_scale

    return qr_panel

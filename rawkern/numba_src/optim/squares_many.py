"""sums[block] = the sum of x * x over the block's share of many arrays.

Algorithm: the first pass of a two-pass reduction, over a table of pointers. The order of the additions is
fixed.

The arrays form one line: see table.py. A block owns THREADS * UNROLL neighbouring vectors of it, and a thread
UNROLL of those, a block's width apart. It searches for its first vector's array, and walks on to the others'.
Every element is read once. Assumes that the arrays are dense.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    carve,
    device,
    int32,
    int64,
    registers,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_combine_row
from rawkern.numba_src.optim.table import make_address_in, make_find_array, make_ragged, make_stage


@device
def add(a: float, b: float) -> float:
    return a + b


def build(*, Element: Type, Sum: Type, THREADS: int, UNROLL: int, WIDTH: int, PARTS: int) -> Kernel:
    WARPS, Vector = THREADS // WARP, Pack(Element, WIDTH)
    stage, find_array = make_stage(THREADS, PARTS), make_find_array(PARTS)
    address_in, (load_ragged, _) = make_address_in(Element, WIDTH), make_ragged(Element, WIDTH)
    combine_row = make_combine_row(add, 1)

    @cuda.jit(launch_bounds=THREADS)
    def squares_many(sums: Pointer, given_arrays: Group, given_ends: Group) -> None:
        arrays = carve(cuda.shared.array(PARTS, int64), 0, int64)
        ends = carve(cuda.shared.array(PARTS, int64), 0, int64)
        slots = carve(cuda.shared.array(WARPS, Sum), 0, Sum)

        # Stage the table.
        stage(arrays, given_arrays)
        stage(ends, given_ends)
        cuda.syncthreads()

        # Load. Past the line's end there are zeros.
        first = (int64(cuda.blockIdx.x) * THREADS * UNROLL + cuda.threadIdx.x) * WIDTH
        k, packs = find_array(ends, first), registers(Vector, UNROLL)
        for u in unrolled(UNROLL):
            at = first + u * THREADS * WIDTH
            while ends[k] <= at and k < PARTS - 1:
                k = int32(k + 1)
            packs[u] = load_ragged(address_in(arrays, ends, k, at), ends[k] - at)

        # Sum.
        total = Sum(0)
        for u in unrolled(UNROLL):
            for i in unrolled(WIDTH):
                total += Sum(packs[u][i]) * Sum(packs[u][i])
        total = combine_row(total, slots, int32(THREADS))
        if cuda.threadIdx.x == 0:
            sums[cuda.blockIdx.x] = total

    return squares_many

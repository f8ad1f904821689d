"""totals[bin] += amount, for each (bin, amount) = entry(inputs[i]).

Algorithm: a histogram that is privatized and replicated in shared memory.

A block owns one tile in every gridDim.x, and a thread UNROLL vectors of each, a block's width apart. The
block sums into `copies` interleaved histograms, a power of two, and a thread always uses the same one. From
32 copies on, no two lanes of a warp meet in a bank, however skewed the data. Each input is read once, and a
block ends with at most one global atomic for each bin. Assumes bins from 0 to `bins` - 1, and skips any
other. If WIDTH > 1, every step is 1.
"""

from numba import cuda

from rawkern.numba_src.lib.atomic import make_atomic_add, make_shared_add
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    quotient,
    registers,
    uint8,
    uint32,
    unrolled,
)
from rawkern.numba_src.lib.operands import element_each, load_each, packs_of


def build(
    *,
    entry: Function,
    Inputs: Group,
    Sum: Type,
    Total: Type,
    Index: Type,
    THREADS: int,
    UNROLL: int,
    WIDTH: int,
    LOADS: str,
) -> Kernel:
    INPUTS, Loaded = len(Inputs), packs_of(Inputs, WIDTH)
    shared_add, atomic_add = make_shared_add(Sum), make_atomic_add(Total)

    @device
    def add(values: Group, scalars: Group, sums: Pointer, bins: int, copies: int) -> None:
        bin, amount = entry(values, scalars)
        if bin < uint32(bins):
            shared_add(advance(sums, int32(int32(bin) * copies + (cuda.threadIdx.x & (copies - 1)))), amount)

    @device
    def seek(index: int, steps: Group, offsets: Pointer) -> None:
        for k in unrolled(INPUTS):
            offsets[k] = index if WIDTH > 1 else Index(index * steps[k])

    @cuda.jit(launch_bounds=THREADS)
    def histogram(
        inputs: Group, totals: Pointer, scalars: Group, steps: Group, count: int, bins: int, copies: int
    ) -> None:
        sums = carve(cuda.shared.array(0, uint8, alignment=16), 0, Sum)
        thread = slot = int32(cuda.threadIdx.x)
        while slot < int32(bins * copies):
            sums[slot] = 0
            slot = int32(slot + THREADS)
        cuda.syncthreads()

        # Sum the whole vectors. Past the end, the last one stands in for a load.
        loaded, offsets = registers(Loaded, UNROLL), registers(Index, INPUTS)
        vectors = quotient(Index, count, WIDTH)
        first = Index(Index(cuda.blockIdx.x) * THREADS * UNROLL + thread)
        while first < vectors:
            for u in unrolled(UNROLL):
                seek(Index(min(Index(first + u * THREADS), Index(vectors - 1)) * WIDTH), steps, offsets)
                loaded[u] = load_each(inputs, offsets, offsets, WIDTH, LOADS)
            for u in unrolled(UNROLL):
                if Index(first + u * THREADS) >= vectors:
                    break
                for i in unrolled(WIDTH):
                    add(element_each(loaded[u], i), scalars, sums, bins, copies)
            first = Index(first + cuda.gridDim.x * THREADS * UNROLL)

        # Sum the few elements after them.
        if cuda.blockIdx.x == 0 and Index(vectors * WIDTH + thread) < count:
            seek(Index(vectors * WIDTH + thread), steps, offsets)
            add(element_each(load_each(inputs, offsets, offsets, 1, LOADS), 0), scalars, sums, bins, copies)
        cuda.syncthreads()

        # Add up each bin's copies. Neighbouring threads start at different ones, and so in different banks.
        bin = thread
        while bin < bins:
            total = Sum(0)
            for copy in range(copies):
                total = Sum(total + sums[int32(bin * copies + ((copy + thread) & (copies - 1)))])
            if total != Sum(0):
                atomic_add(advance(totals, bin), Total(total))
            bin = int32(bin + THREADS)

    return histogram

"""histograms[row, p, d] = how many of the row's keys have d as their digit number p.

Algorithm: the upfront histogram of Onesweep radix sort.

A block owns one of a row's `shares`, a tile in every so many. It counts all the digits in shared
memory, and adds those counts to the row's. Each element is read once.
Assumes that a row is dense, and zeros in `histograms`.
"""

from numba import cuda

from rawkern.numba_src.lib.atomic import make_atomic_add
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    int32,
    int64,
    quotient,
    registers,
    size_of,
    unrolled,
)
from rawkern.numba_src.sort.digits import DIGIT_BITS, RADIX, THREADS, digit_of, increment, make_key_of


def build(*, encode: Function, Element: Type, Index: Type, ITEMS: int) -> Kernel:
    PASSES, TILE, COUNTS = size_of(Element), THREADS * ITEMS, size_of(Element) * RADIX
    key_of, fetch_add = make_key_of(encode), make_atomic_add(Index)

    @cuda.jit(launch_bounds=THREADS)
    def radix_count(
        source: Pointer, histograms: Pointer, order: Group, pitch: int, count: int, shares: int
    ) -> None:
        counts = carve(cuda.shared.array(COUNTS, int32), 0, int32)
        thread, row = cuda.threadIdx.x, quotient(int32, cuda.blockIdx.x, shares)
        for p in unrolled(PASSES):
            counts[p * RADIX + thread] = 0
        cuda.syncthreads()

        # Count.
        first, held = Index((cuda.blockIdx.x - row * shares) * TILE + thread), registers(Element, ITEMS)
        while first < count:
            own, left = advance(source, row * pitch + first), Index(count - first)
            for i in unrolled(ITEMS):
                if i * THREADS < left:
                    held[i] = own[i * THREADS]
            for i in unrolled(ITEMS):
                if i * THREADS >= left:
                    break
                key = key_of(held[i], order)
                for p in unrolled(PASSES):
                    increment(advance(counts, p * RADIX + digit_of(key, int32(p * DIGIT_BITS))))
            first = Index(first + shares * TILE)
        cuda.syncthreads()

        # Add to the row's counts.
        for p in unrolled(PASSES):
            fetch_add(
                advance(histograms, (int64(row) * PASSES + p) * RADIX + thread), counts[p * RADIX + thread]
            )

    return radix_count

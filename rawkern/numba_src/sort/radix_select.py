"""From each tile of a row, the `kept` elements with the lowest keys, and where each came from.

Algorithm: radix select, from the most significant digit down.

A block owns a tile, and each warp one stretch of it, in which a lane holds ITEMS keys, a warp's width
apart. The block finds the last key to keep, one digit at a time from the top. It stores all below that
key and then the first that equal it, so equal keys stay in their order. A short last tile may give
fewer, and a row gives `found` in all. If `mapped`, indices are looked up in `origins`. Each element is
read once, and the few kept ones again. Assumes dense rows, one `pitch` for `source` and `origins`,
and that `kept` is at most a quarter of a tile.
"""

from numba import cuda

from rawkern.numba_src.lib.ballot import ballot, count_bits, count_earlier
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
    select,
    size_of,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP
from rawkern.numba_src.sort.digits import (
    DIGIT_BITS,
    RADIX,
    THREADS,
    WARPS,
    digit_of,
    increment,
    make_key_of,
    make_scan_block,
)

TIE = 1 << 16  # two counts share a word: keys below the last, and in these units its equals


def build(*, encode: Function, Element: Type, Key: Type, ITEMS: int) -> Kernel:
    PASSES, TILE, CHOSEN = size_of(Element), THREADS * ITEMS, THREADS * ITEMS // 4
    key_of, scan_block = make_key_of(encode), make_scan_block(int32)

    @cuda.jit(launch_bounds=(THREADS, 4))
    def radix_select(
        source: Pointer,
        origins: Pointer,
        values: Pointer,
        indices: Pointer,
        order: Group,
        pitch: int,
        count: int,
        found: int,
        tiles: int,
        kept: int,
        mapped: int,
    ) -> None:
        counts = carve(cuda.shared.array(RADIX, int32), 0, int32)
        chosen = carve(cuda.shared.array(CHOSEN, int32), 0, int32)
        slots, choice = cuda.shared.array(WARPS, int32), cuda.shared.array(2, int32)
        thread, lane = cuda.threadIdx.x, int32(cuda.threadIdx.x & (WARP - 1))
        row, inside = quotient(int32, cuda.blockIdx.x, tiles), int32((thread - lane) * ITEMS + lane)
        tile = int64(cuda.blockIdx.x - row * tiles)
        first, to, size = (
            tile * TILE + inside,
            row * found + tile * kept,
            int32(min(count - tile * TILE, TILE)),
        )
        start, left, taken = row * pitch + first, int32(size - inside), min(kept, size)

        # Load. Padding has the largest key, and lies after every element.
        keys, source = registers(Key, ITEMS), advance(source, start)
        for i in unrolled(ITEMS):
            keys[i] = source[i * WARP] if i * WARP < left else Element(0)
        for i in unrolled(ITEMS):
            keys[i] = key_of(Element(keys[i]), order) | Key(-int32(i * WARP >= left))

        # Find the last key. Of those that share its `known` bits, `ties` are kept.
        last, known, ties, shift = Key(0), Key(0), taken, int32((PASSES - 1) * DIGIT_BITS)
        while shift >= 0:
            counts[thread] = 0
            cuda.syncthreads()
            for i in unrolled(ITEMS):
                if Key(keys[i] & known) == last:
                    increment(advance(counts, digit_of(keys[i], shift)))
            cuda.syncthreads()
            own = counts[thread]
            lower = scan_block(own, slots)
            rest = int32(ties - lower.warps - lower.lanes)
            if 0 < rest <= own:
                choice[0], choice[1] = thread, rest
            cuda.syncthreads()
            last, known = Key(last | Key(choice[0]) << shift), Key(known | Key(RADIX - 1) << shift)
            ties, shift = choice[1], int32(shift - DIGIT_BITS)

        # Count what the earlier warps keep.
        own = int32(0)
        for i in unrolled(ITEMS):
            own = int32(own + select(keys[i] < last, 1, select(keys[i] == last, TIE, 0)))
        earlier = scan_block(own, slots).warps
        next_below, next_tie = int32(earlier & (TIE - 1)), int32(taken - ties + quotient(int32, earlier, TIE))

        # List the places in shared memory, and store what lies at them.
        for i in unrolled(ITEMS):
            either = ballot(keys[i] <= last)
            if either:
                below = ballot(keys[i] < last)
                equal = int32(either ^ below)
                at = int32(
                    next_below + count_earlier(below) if keys[i] < last else next_tie + count_earlier(equal)
                )
                if keys[i] <= last and at < taken:
                    chosen[at] = inside + i * WARP
                next_below, next_tie = (
                    int32(next_below + count_bits(below)),
                    int32(next_tie + count_bits(equal)),
                )
        cuda.syncthreads()
        at = thread
        while at < taken:
            offset = int32(chosen[at] - inside)
            values[to + at] = source[offset]
            indices[to + at] = origins[start + offset] if mapped else first + offset
            at = int32(at + THREADS)

    return radix_select

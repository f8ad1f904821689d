"""Bit b of words[w] = test(mask[32 * w + b]), and counts[t] = how many bits are set in tile t, of 32 words.

Algorithm: the counting pass of stream compaction, which also packs the mask into bits.

A warp owns a tile of 1024 elements. It loads them as coalesced vectors, and the lanes that share a word join
their bits by shuffles. The mask is read once, and an eighth of a byte is written for each element. Assumes a
mask that is not empty, whose elements lie `step` apart, and room in `words` and `counts` for every warp of
the grid.
"""

from numba import cuda

from rawkern.numba_src.lib.ballot import ballot, count_bits
from rawkern.numba_src.lib.base import (
    Function,
    Kernel,
    Pack,
    Pointer,
    Type,
    advance,
    device,
    int32,
    load,
    quotient,
    read,
    registers,
    select,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS, make_butterfly

TILE = WARP * WARP

join_lanes = make_butterfly(device(lambda a, b: int32(a | b)))
sum_lanes = make_butterfly(device(lambda a, b: int32(a + b)))


def build(*, test: Function, Element: Type, Count: Type, Index: Type, THREADS: int, WIDTH: int) -> Kernel:
    SHARERS = WARP // WIDTH  # the lanes to a word, and so the loads of a lane
    Vector, bit_of = Pack(Element, WIDTH), device(lambda value: int32(test((value,), ())[0]))

    @cuda.jit(launch_bounds=THREADS)
    def pack_mask(mask: Pointer, words: Pointer, counts: Pointer, count: int, step: int) -> None:
        lane = int32(cuda.threadIdx.x & (WARP - 1))
        tile = Index(Index(cuda.blockIdx.x) * (THREADS // WARP) + (cuda.threadIdx.x >> WARP_BITS))
        start, word = Index(tile * TILE), int32(0)
        slot = lane  # which of the tile's words this lane ends up with

        if Index(count - start) >= TILE:
            # Load.
            stride = Index(WIDTH) if WIDTH > 1 else step  # from one lane's vector to the next
            first = advance(mask, Index((tile * (TILE // WIDTH) + lane) * stride))
            packs = registers(Vector, SHARERS)
            for u in unrolled(SHARERS):
                packs[u] = load(first, Index(u * WARP * stride), WIDTH)

            # Join. Each of a word's sharers keeps the word of a different load.
            place = int32(lane & (SHARERS - 1))
            slot = int32(place * WIDTH + quotient(int32, lane, SHARERS))
            for u in unrolled(SHARERS):
                bits = int32(0)
                for i in unrolled(WIDTH):
                    bits = int32(bits | bit_of(packs[u][i]) << i)
                if WIDTH == 1:
                    bits = ballot(bits != 0)
                else:
                    bits = join_lanes(int32(bits << place * WIDTH), int32(1), int32(SHARERS))
                word = select(u == place, bits, word)
        else:
            # In a ragged tile, each lane makes a word alone. Past the end, the last element stands in for a
            # load.
            for i in unrolled(WARP):
                index = Index(start + lane * WARP + i)
                bit = bit_of(read(mask, Index(min(index, Index(count - 1)) * step))) & int32(index < count)
                word = int32(word | bit << i)

        # Store.
        words[Index(tile * WARP + slot)] = word
        total = sum_lanes(count_bits(word), int32(1), int32(WARP))
        if lane == 0:
            counts[tile] = total

    return pack_mask

"""For the r-th set bit of a packed mask, at position i: targets[k][r] = sources[k][i], or the reverse.

Algorithm: the scatter pass of stream compaction, with ranks from ballots. EXPANDS reverses it.

A warp owns a tile of 32 words from `pack_mask`, and `ends` has the running sums of the tiles' counts. The
words are ready-made ballots: the warp takes one at a time, lane b has its bit b, and the set bits below give
that lane's rank. Only the selected elements move, once. The offset calculator gives their offsets in the
arrays that have the mask's shape, and in the others they are `step` apart. A source whose access is "i" gives
the offset itself.
"""

from numba import cuda

from rawkern.numba_src.lib.ballot import count_bits, count_earlier, from_lane
from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    boolean,
    device,
    int32,
    registers,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import load_each, packs_of, store_each
from rawkern.numba_src.lib.prefix import make_scan_warp

TILE = WARP * WARP

scan_warp = make_scan_warp(device(lambda a, b: int32(a + b)))


def build(
    *,
    Elements: Group,
    Count: Type,
    Index: Type,
    RANK: int,
    THREADS: int,
    UNROLL: int,
    LOADS: str,
    STORES: str,
    EXPANDS: bool,
) -> Kernel:
    ARRAYS, Loaded = len(Elements), packs_of(Elements, 1)
    OFFSETS, locate = UNROLL * ARRAYS, make_locate(Index, RANK, ARRAYS)

    @cuda.jit(launch_bounds=THREADS)
    def masked_copy(
        sources: Group, targets: Group, words: Pointer, ends: Pointer, offset_calc: Group, step: int
    ) -> None:
        lane = int32(cuda.threadIdx.x & (WARP - 1))
        tile = Index(Index(cuda.blockIdx.x) * (THREADS // WARP) + (cuda.threadIdx.x >> WARP_BITS))

        # Rank the words. A warp with nothing to move leaves as a whole.
        own, end = words[Index(tile * WARP + lane)], Index(ends[tile])
        before, total = scan_warp(count_bits(own), int32(0), int32(1), int32(WARP))
        if total == 0:
            return

        first = int32(0)
        while first < WARP:
            # Load.
            loaded, selected = registers(Loaded, UNROLL), registers(boolean, UNROLL)
            spread, packed = registers(Index, OFFSETS), registers(Index, OFFSETS)
            for u in unrolled(UNROLL):
                word = from_lane(own, first + u)
                rank = Index(end - total + from_lane(before, first + u) + count_earlier(word))
                selected[u] = int32(word & int32(1 << lane)) != 0
                locate(
                    Index(tile * TILE + (first + u) * WARP + lane), offset_calc, advance(spread, u * ARRAYS)
                )
                for k in unrolled(ARRAYS):
                    packed[u * ARRAYS + k] = Index(rank * step)
                offsets = advance(packed if EXPANDS else spread, u * ARRAYS)
                if selected[u]:
                    loaded[u] = load_each(sources, offsets, offsets, 1, LOADS)

            # Store.
            for u in unrolled(UNROLL):
                offsets = advance(spread if EXPANDS else packed, u * ARRAYS)
                if selected[u]:
                    store_each(targets, offsets, offsets, loaded[u], STORES)
            first = int32(first + UNROLL)

    return masked_copy

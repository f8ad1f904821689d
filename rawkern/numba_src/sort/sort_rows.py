"""The first `kept` elements of each short row in the order of their keys, and where each came from.

Algorithm: bitonic sort.

A group of 2^lane_bits neighbouring threads owns a row, and sorts it in registers by a bitonic network, ITEMS
entries to a thread. An entry is a key and its place in the row. So no two are equal, which makes the sort
stable, and padding with the largest key comes last. Partners in other lanes are reached by shuffles, and
those in other warps through shared memory. Each element is read from memory once, and again from the cache.
`wanted` has bit 0 for values, bit 1 for indices, and bit 2 to look those up in `origins`. Assumes that a row
is dense and fits its group, and one `pitch` for `source` and `origins`.
"""

from numba import cuda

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
    int64,
    registers,
    select,
    size_of,
    uint32,
    uint64,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.sort.digits import THREADS, make_key_of


def build(*, encode: Function, Element: Type, Key: Type, ITEMS: int) -> Kernel:
    key_of, TILE, ITEM_BITS, NARROW = (
        make_key_of(encode),
        THREADS * ITEMS,
        ITEMS.bit_length() - 1,
        size_of(Key) == 4,
    )

    @device
    def precedes(key: int, place: int, other_key: int, other_place: int) -> bool:
        if NARROW:
            return uint64(key) << 32 | uint32(place) < uint64(other_key) << 32 | uint32(other_place)
        return (key < other_key) | ((key == other_key) & (place < other_place))

    @device
    def merge_held(keys: Pointer, places: Pointer, size: int, descends: bool) -> None:
        """Merges each run of `size` of a thread's entries. If there are several, every other descends."""
        for step in unrolled(ITEM_BITS):
            distance = ITEMS // 2 >> step
            for i in unrolled(ITEMS):
                if distance < size and not i & distance:
                    j = i ^ distance
                    key, other_key, place, other_place = keys[i], keys[j], places[i], places[j]
                    stays = precedes(key, place, other_key, other_place) != (descends | (i & size != 0))
                    keys[i], keys[j] = select(stays, key, other_key), select(stays, other_key, key)
                    places[i], places[j] = (
                        select(stays, place, other_place),
                        select(stays, other_place, place),
                    )

    @device
    def keep(keys: Pointer, places: Pointer, i: int, key: int, place: int, earlier: bool) -> None:
        """Keeps the earlier of entry i and another, or else the later."""
        takes = precedes(key, place, keys[i], places[i]) == earlier
        keys[i], places[i] = select(takes, key, keys[i]), select(takes, place, places[i])

    @device
    def swizzled(at: int) -> int:
        """Spreads a thread's run of entries over the banks."""
        return int32(at ^ (at >> WARP_BITS & (ITEMS - 1)))

    @cuda.jit(launch_bounds=(THREADS, 3 if NARROW else 2))
    def sort_rows(
        source: Pointer,
        origins: Pointer,
        values: Pointer,
        indices: Pointer,
        order: Group,
        rows: int,
        pitch: int,
        count: int,
        kept: int,
        lane_bits: int,
        wanted: int,
    ) -> None:
        shared_keys = carve(cuda.shared.array(TILE, Key), 0, Key)
        shared_places = carve(cuda.shared.array(TILE, int32), 0, int32)
        thread, lanes = cuda.threadIdx.x, int32(1 << lane_bits)
        lane = int32(thread & (lanes - 1))
        row = int64(cuda.blockIdx.x) * (THREADS >> lane_bits) + (thread >> lane_bits)
        source = advance(source, min(row, rows - 1) * pitch)

        # Load. A group past the last row repeats it, and stores nothing.
        keys, places = registers(Key, ITEMS), registers(int32, ITEMS)
        for i in unrolled(ITEMS):
            places[i] = i * lanes + lane
            keys[i] = key_of(source[min(places[i], int32(count - 1))], order) | Key(
                -int32(places[i] >= count)
            )

        # Sort the runs inside a thread.
        for step in unrolled(ITEM_BITS - 1):
            merge_held(keys, places, int32(2 << step), False)

        # Merge the entries of `size` threads: between warps, between lanes, and within each thread.
        size = int32(1)
        while size <= lanes:
            descends, distance = lane & size != 0, int32(size >> 1)
            while distance > 0:
                earlier = (lane & distance != 0) == descends
                if distance >= WARP:
                    for i in unrolled(ITEMS):
                        shared_keys[i * THREADS + thread], shared_places[i * THREADS + thread] = (
                            keys[i],
                            places[i],
                        )
                    cuda.syncthreads()
                    for i in unrolled(ITEMS):
                        at = i * THREADS + int32(thread ^ distance)
                        keep(keys, places, i, shared_keys[at], shared_places[at], earlier)
                    cuda.syncthreads()
                else:
                    for i in unrolled(ITEMS):
                        keep(
                            keys,
                            places,
                            i,
                            shuffle_xor(keys[i], distance),
                            shuffle_xor(places[i], distance),
                            earlier,
                        )
                distance = int32(distance >> 1)
            merge_held(keys, places, int32(ITEMS), descends)
            size = int32(size * 2)

        # Deal the places out along the group, and store what lies at them.
        for i in unrolled(ITEMS):
            shared_places[swizzled(int32(thread * ITEMS + i))] = places[i]
        cuda.syncthreads()
        to = lane
        while to < kept and row < rows:
            place = shared_places[swizzled(int32((thread - lane) * ITEMS + to))]
            if wanted & 1:
                values[row * kept + to] = source[place]
            if wanted & 2:
                indices[row * kept + to] = origins[row * pitch + place] if wanted & 4 else place
            to = int32(to + lanes)

    return sort_rows

"""Each row of the target = that row of every part, end to end.

Algorithm: one copy over a table of pointers, in which a binary search finds each vector's part.

The table comes as parameters, so that nothing is uploaded, and a block first copies it to shared memory,
where it can be indexed. For each part it has an address and the column at which the part ends, and then, if
STRIDED, the pitch of its rows and the step between its elements. All but the step are in bytes. A block owns
THREADS * UNROLL neighbouring vectors of the target, and every byte moves once. Assumes that vectors of BYTES
are aligned, that none spans two parts, and that one is a single element wherever the step is not 1.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    carve,
    int32,
    int64,
    load,
    named_registers,
    registers,
    select,
    store,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP
from rawkern.numba_src.lib.llvm.addresses import address_of, pointer_at
from rawkern.numba_src.lib.offset_calculator import make_locate


class Place(NamedTuple):
    target: int
    row: int
    column: int


def build(*, Index: Type, THREADS: int, UNROLL: int, BYTES: int, PARTS: int, STRIDED: bool) -> Kernel:
    WARPS = THREADS // WARP
    SHARE, BOUNDS, HALVINGS = PARTS // WARPS, PARTS + 1, (PARTS - 1).bit_length()
    PITCHES, STEPS = PARTS, 2 * PARTS  # in the table
    Vector, locate = Pack(uint8, BYTES), make_locate(Index, 2, len(Place._fields))

    @cuda.jit(launch_bounds=THREADS)
    def join_rows(target: Pointer, addresses: Group, table: Group, offset_calc: Group, count: int) -> None:
        starts = carve(cuda.shared.array(PARTS, int64), 0, int64)
        pitches = carve(cuda.shared.array(PARTS, int64), 0, int64)
        steps = carve(cuda.shared.array(PARTS, int64), 0, int64)
        # Part k has the columns from bounds[k] up to bounds[k + 1].
        bounds = carve(cuda.shared.array(BOUNDS, Index), 0, Index)

        # Stage the table. The first lane of each warp has a share of the parts.
        if cuda.threadIdx.x == 0:
            bounds[0] = 0
        for warp in unrolled(WARPS):
            if cuda.threadIdx.x == warp * WARP:
                for own in unrolled(SHARE):
                    at = warp * SHARE + own
                    starts[at], bounds[at + 1] = address_of(addresses[at]), Index(table[at])
                    if STRIDED:
                        pitches[at], steps[at] = table[PITCHES + at], table[STEPS + at]
        cuda.syncthreads()

        # Search and load. Past the end, the last vector stands in.
        first = Index(Index(cuda.blockIdx.x) * THREADS * UNROLL + cuda.threadIdx.x)
        packs, targets = registers(Vector, UNROLL), registers(Index, UNROLL)
        place = named_registers(Index, Place)
        for u in unrolled(UNROLL):
            locate(min(Index(first + u * THREADS), Index(count - 1)), offset_calc, place)
            k, left = int32(0), PARTS
            for _ in unrolled(HALVINGS):
                middle = int32(k + left // 2)
                k = select(bounds[middle] <= place.column, middle, k)
                left -= left // 2
            along = Index(place.column - bounds[k])
            dense = Index(place.row * (bounds[k + 1] - bounds[k]) + along)
            offset = place.row * pitches[k] + along * steps[k] if STRIDED else dense
            packs[u] = load(pointer_at(starts[k], uint8), offset, BYTES)
            targets[u] = place.target

        # Store.
        for u in unrolled(UNROLL):
            if Index(first + u * THREADS) < count:
                store(target, targets[u], packs[u])

    return join_rows

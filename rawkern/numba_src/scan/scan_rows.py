"""An inclusive scan of each row, where memory runs along the rows.

target[row, j] = lift(source[row, 0]), ... lift(source[row, j]), combined.

Algorithm: a single-pass scan with decoupled look-back, over a fixed tree so that results repeat bit for bit.

A group of 2^lane_bits neighbouring threads owns a tile of a row. Each of its warps has one stretch, in which
a lane holds STEPS vectors, a warp's width apart. A row of several `tiles` has groups of a whole block, which
publish their totals as a tree of status entries: level 0 has those of tiles, and each further level those of
32 entries below. What precedes a tile is then up to 31 entries on each level. So no chain of waits runs along
the row, and the order of combination is fixed. Each element is read once and written once, by one thread, so
`target` may be `source`. What is held past a row's end reaches no result. A block waits for the slowest load
of all those before it, so each fetches into L2 the tile that is `ahead`. Assumes that WIDTH divides `count`,
steps of 1 unless WIDTH is 1, and zeros in `status`.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    advance,
    device,
    int32,
    int64,
    load,
    make_pack,
    named_registers,
    quotient,
    registers,
    reused,
    size_of,
    store,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.look_back import make_status, make_take_ticket
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.prefetch import prefetch
from rawkern.numba_src.lib.prefix import make_scan_warp, on_numbers


class Bases(NamedTuple):
    """Where a row starts in each array."""

    source: int
    target: int


@reused
def make_look_back(join: Function, State: Type) -> Function:
    scan_warp, (publish_status, await_status) = make_scan_warp(join), make_status(State)

    @device
    def look_back(
        status: Pointer, tile: int, tiles: int, levels: int, total: float, identity: float, found: Pointer
    ) -> None:
        """Look back: warp w combines the status entries of level w that precede the tile.

        The first warp also publishes the tile's total and that of every subtree that the tile ends, each
        before it waits for anything higher.
        """
        warp, place = int32(cuda.threadIdx.x >> WARP_BITS), int32(cuda.threadIdx.x & (WARP - 1))
        level = warp
        while level < levels:
            own = int32(tile >> WARP_BITS * level)
            earlier, slot = int32(own & (WARP - 1)), int64(level) * tiles + own
            if cuda.threadIdx.x == 0:
                publish_status(status, slot, int32(1), total)
            state = identity
            if place < earlier:
                state = await_status(status, slot - earlier + place, int32(1))
            state = scan_warp(state, identity, int32(1), int32(WARP))[1]
            if level == warp and place == 0:
                found[level] = state
            if warp > 0 or earlier < WARP - 1:
                break
            total, level = join(state, total), int32(level + 1)

    return look_back


def build(
    *,
    lift: Function,
    combine: Function,
    Input: Type,
    State: Type,
    Output: Type,
    Index: Type,
    RANK: int,
    THREADS: int,
    BLOCKS: int,
    STEPS: int,
    WIDTH: int,
) -> Kernel:
    Loaded, WARPS, HELD, WORDS = Pack(Input, WIDTH), THREADS // WARP, STEPS * WIDTH, size_of(State) // 4
    join, locate, take_ticket = (
        on_numbers(combine),
        make_locate(Index, RANK, len(Bases._fields)),
        make_take_ticket(int64),
    )
    scan_warp, look_back = make_scan_warp(join), make_look_back(join, State)

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def scan_rows(
        source: Pointer,
        target: Pointer,
        counter: Pointer,
        status: Pointer,
        identity: float,
        kept: Group,
        source_step: int,
        target_step: int,
        rows: int,
        count: int,
        tiles: int,
        levels: int,
        lane_bits: int,
        ahead: int,
    ) -> None:
        totals, found = cuda.shared.array(WARPS, State), cuda.shared.array(WARPS, State)
        ticket, thread = cuda.shared.array(1, int32), cuda.threadIdx.x

        # Find the tile.
        number = take_ticket(counter, ticket) if tiles > 1 else cuda.blockIdx.x
        group, warp, lanes = quotient(int32, number, tiles), int32(thread >> WARP_BITS), int32(1 << lane_bits)
        tile, lane = int32(number - group * tiles), int32(thread & (lanes - 1))
        apart = int32(min(lanes, int32(WARP)) * WIDTH)
        row = Index(group * (THREADS >> lane_bits) + (thread >> lane_bits))
        first = Index(tile * THREADS * HELD + ((lane & -WARP) * STEPS + (lane & (WARP - 1))) * WIDTH)
        left = Index(count - first if row < rows else 0)
        bases = named_registers(Index, Bases)
        locate(min(row, Index(rows - 1)), kept, bases)
        if WIDTH > 1:
            source_step = target_step = Index(1)

        # Load.
        if WIDTH > 1 and int32(tile + ahead) < int32(tiles - 1):
            prefetch(advance(source, Index(bases.source + ((tile + ahead) * THREADS + thread) * HELD)))
        loaded = registers(Loaded, STEPS)
        for s in unrolled(STEPS):
            if int32(s * apart) < left:
                loaded[s] = load(source, Index(bases.source + (first + s * apart) * source_step), WIDTH)

        # Scan each vector, and then the warp's stretch.
        states, total = registers(State, HELD), identity
        for s in unrolled(STEPS):
            vector = advance(states, s * WIDTH)
            for i in unrolled(WIDTH):
                own = lift((loaded[s][i],), ())[0]
                vector[i] = join(vector[i - 1], own) if i > 0 else own
            step_before, step_total = scan_warp(vector[WIDTH - 1], identity, int32(1), lanes)
            before = join(total, step_before)
            for i in unrolled(WIDTH):
                vector[i] = join(before, vector[i])
            total = join(total, step_total)

        # Take in the group's earlier warps, and the row's earlier tiles.
        before = identity
        if lanes > WARP:
            if thread & (WARP - 1) == 0:
                totals[warp] = total
            cuda.syncthreads()
            total = identity
            for w in unrolled(WARPS):
                if int32(warp - (lane >> WARP_BITS)) <= w < warp:
                    before = join(before, totals[w])
                total = join(total, totals[w])
        if tiles > 1:
            look_back(
                advance(status, group * levels * tiles * WORDS), tile, tiles, levels, total, identity, found
            )
            cuda.syncthreads()
            for level in unrolled(WARPS):
                if level < levels:
                    before = join(found[level], before)

        # Store.
        for s in unrolled(STEPS):
            vector = advance(states, s * WIDTH)
            for i in unrolled(WIDTH):
                vector[i] = join(before, vector[i])
            if int32(s * apart) < left:
                at = Index(bases.target + (first + s * apart) * target_step)
                store(target, at, make_pack(Output, vector, WIDTH))

    return scan_rows

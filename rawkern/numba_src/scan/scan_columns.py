"""An inclusive scan of each column, where memory runs across the columns.

target[j, column] = lift(source[0, column]), ... lift(source[j, column]), combined.

Algorithm: a single-pass chained scan or, without CHAINED, the last step of reduce-then-scan.

A block owns a tile, 2^across_bits vectors wide, and a thread STEPS successive rows of one vector. `tiles` of
them side by side make a band. If CHAINED, each tile waits for the running totals of the one above and
publishes its own in their place, with the next band as the tag. Otherwise `carries` has a row of running
totals for each band but the first. Each element is read once and written once, by one thread, so `target` may
be `source`. What is held past a column's end reaches no result. Assumes that WIDTH divides the fastest kept
extent, and zeros in `status`.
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
    carve,
    int32,
    int64,
    load,
    make_pack,
    named_registers,
    quotient,
    registers,
    store,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.look_back import make_status, make_take_ticket
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.prefix import make_scan_warp, on_numbers


class Bases(NamedTuple):
    """Where a column starts in each array."""

    source: int
    target: int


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
    CHAINED: bool,
) -> Kernel:
    Loaded, HELD, TOTALS = Pack(Input, WIDTH), STEPS * WIDTH, THREADS * WIDTH
    join, locate, take_ticket = (
        on_numbers(combine),
        make_locate(Index, RANK, len(Bases._fields)),
        make_take_ticket(int64),
    )
    scan_warp, (publish_status, await_status) = make_scan_warp(join), make_status(State)

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def scan_columns(
        source: Pointer,
        target: Pointer,
        counter: Pointer,
        status: Pointer,
        carries: Pointer,
        identity: float,
        kept: Group,
        source_step: int,
        target_step: int,
        columns: int,
        count: int,
        tiles: int,
        bands: int,
        across_bits: int,
    ) -> None:
        totals = carve(cuda.shared.array(TOTALS, State), 0, State)
        ticket, thread = cuda.shared.array(1, int32), cuda.threadIdx.x

        # Find the tile.
        number = take_ticket(counter, ticket) if CHAINED and bands > 1 else cuda.blockIdx.x
        band, across = quotient(int32, number, tiles), int32(1 << across_bits)
        breadth, inside = int32(across * WIDTH), int32((thread & (across - 1)) * WIDTH)
        apart_bits = max(across_bits, int32(WARP_BITS))
        corner = Index((number - band * tiles) * breadth)
        first = Index((band * (THREADS >> across_bits) + (thread >> across_bits)) * STEPS)
        left = Index(count - first if Index(corner + inside) < columns else 0)
        bases = named_registers(Index, Bases)
        locate(min(Index(corner + inside), Index(columns - 1)), kept, bases)

        # Load.
        loaded = registers(Loaded, STEPS)
        for s in unrolled(STEPS):
            if s < left:
                loaded[s] = load(source, Index(bases.source + (first + s) * source_step), WIDTH)

        # Scan each thread's rows, and then those of its warp.
        states, before = registers(State, HELD), registers(State, WIDTH)
        own_totals = advance(totals, int32((thread >> apart_bits) * breadth + inside))
        for i in unrolled(WIDTH):
            for s in unrolled(STEPS):
                own = lift((loaded[s][i],), ())[0]
                states[s * WIDTH + i] = join(states[(s - 1) * WIDTH + i], own) if s > 0 else own
            last = states[(STEPS - 1) * WIDTH + i]
            before[i], total = scan_warp(last, identity, min(across, int32(WARP)), int32(WARP))
            if thread & (WARP - 1) < across:
                own_totals[i] = total
        cuda.syncthreads()

        # One thread for each column turns the warps' totals into all that precedes them.
        c, stop = thread, int32((THREADS >> apart_bits) * breadth)
        while c < breadth and Index(corner + c) < columns:
            total, carry, at = identity, identity, c
            while at < stop:
                totals[at], total = total, join(total, totals[at])
                at = int32(at + breadth)
            if band > 0:
                carry = (
                    await_status(status, corner + c, band)
                    if CHAINED
                    else carries[(band - 1) * columns + corner + c]
                )
            if CHAINED and band + 1 < bands:
                publish_status(status, corner + c, int32(band + 1), join(carry, total))
            at = c
            while at < stop:
                totals[at] = join(carry, totals[at])
                at = int32(at + breadth)
            c = int32(c + THREADS)
        cuda.syncthreads()

        # Store.
        for i in unrolled(WIDTH):
            before[i] = join(own_totals[i], before[i])
        for s in unrolled(STEPS):
            vector = advance(states, s * WIDTH)
            for i in unrolled(WIDTH):
                vector[i] = join(before[i], vector[i])
            if s < left:
                store(
                    target, Index(bases.target + (first + s) * target_step), make_pack(Output, vector, WIDTH)
                )

    return scan_columns

"""EDGE x DEPTH elements of a product's operand, on their way from global memory to each thread's registers.

The edge is m for a and n for b, and the depth is k. Threads read vectors of WIDTH, along k or along the edge,
whichever is faster in memory. In shared memory the panel is converted to Accumulator and has a padded row for
each k, from which a thread takes runs of RUN. With COMPLEX, the two parts of a number are neighbours along
the edge, so vectors lie along that even where the threads go along k.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pack,
    Pointer,
    Type,
    advance,
    device,
    int32,
    load,
    make_load_if,
    make_pack,
    registers,
    reused,
    store,
    unrolled,
    write,
)
from rawkern.numba_src.lib.tiles import split


class Panel(NamedTuple):
    fetch: Function
    store_panel: Function
    gather: Function
    Fetched: Type
    PASSES: int
    SIZE: int


@reused
def make_panel(
    T: Type,
    Accumulator: Type,
    Index: Type,
    EDGE: int,
    DEPTH: int,
    THREADS: int,
    RUN: int,
    WIDTH: int,
    ALONG_K: bool,
    COMPLEX: bool = False,
) -> Panel:
    PITCH, TRANSPOSES = EDGE + RUN, ALONG_K and not COMPLEX
    FAST, SLOW = (1, WIDTH) if ALONG_K and COMPLEX else (WIDTH, 1)  # a vector's extents
    LANES, PASSES = (DEPTH if ALONG_K else EDGE) // FAST, EDGE * DEPTH // (WIDTH * THREADS)
    assert THREADS % LANES == 0 and PASSES > 0
    load_if = make_load_if(T, WIDTH)

    @device
    def place(turn: int) -> tuple[int, int]:
        """Where this thread's vector starts in some pass: along the edge, and along k."""
        slow, lane = split(cuda.threadIdx.x, LANES)
        fast, slow = int32(lane * FAST), int32((slow + turn * (THREADS // LANES)) * SLOW)
        return (slow, fast) if ALONG_K else (fast, slow)

    @device
    def fetch(fetched: Pointer, source: Pointer, strides: Group, edge: int, depth: int) -> Pointer:
        """Load the panel at `source`, with zeros past the `edge` and `depth` left. Returns the next."""
        for turn in unrolled(PASSES):
            at, k = place(turn)
            wanted = at < Index(edge) and k < Index(depth)
            fetched[turn] = load_if(wanted, source, Index(at * strides.edge + k * strides.k))
        return advance(source, Index(DEPTH * strides.k))

    @device
    def store_panel(panel: Pointer, fetched: Pointer) -> None:
        values = registers(Accumulator, WIDTH)
        for turn in unrolled(PASSES):
            at, k = place(turn)
            for i in unrolled(WIDTH):
                values[i] = Accumulator(fetched[turn][i])
                if TRANSPOSES:
                    write(panel, (k + i) * PITCH + at, values[i])
            if not TRANSPOSES:
                store(panel, k * PITCH + at, make_pack(Accumulator, values, WIDTH))

    @device
    def gather(values: Pointer, count: int, first: Pointer, k: int) -> None:
        """Read `count` values for one k, in runs spread along the edge from `first`, in row 0."""
        for run in unrolled(count // RUN):
            pack = load(first, k * PITCH + run * (EDGE * RUN // count), RUN)
            for i in unrolled(RUN):
                values[run * RUN + i] = pack[i]

    return Panel(fetch, store_panel, gather, Pack(T, WIDTH), PASSES, DEPTH * PITCH)

"""y = epilogue(the fold of a window of x, extras), channel by channel: pooling, stencils and narrow groups.

Algorithm: a direct sliding window with register blocking.

A fold starts from `neutral`, which is also what the padding holds, and takes in one pixel at a time by
combine(total, value, weight). A thread owns WIDTH channels of RUN results, one above another, whose
windows start STEP taps apart. It goes across the window TAPS rows at a time, and loads a pixel once for
all of its results. Neighbouring threads share the rest through the caches, so x and y move about once.
Assumes that TAPS divides the window's rows, and that channels lie in aligned vectors of WIDTH.

With GROUPED, each result takes in all `group.channels` channels of its group, WIDTH at a time.
"""

from typing import Any, NamedTuple

from numba import cuda

from rawkern.numba_src.conv.image import make_is_below
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    advance,
    compute_type,
    device,
    load,
    make_pack,
    named_registers,
    registers,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import pack_each, store_all, values_of


class Place(NamedTuple):
    """A thread's offsets in three arrays, its first window's corner, and its place in y."""

    x: int
    w: int
    y: int
    channel: int
    top: int
    left: int
    row: int
    pixel: int


def build(
    *,
    combine: Function,
    Input: Type,
    Weight: Type,
    Outputs: Group,
    Accumulator: Type,
    Index: Type,
    RANK: int,
    WEIGHTED: bool,
    THREADS: int,
    WIDTH: int,
    RUN: int,
    STEP: int,
    TAPS: int,
    GROUPED: bool,
    **epilogue: Any,
) -> Kernel:
    SPAN = (RUN - 1) * STEP + TAPS  # the pixels of one column that a thread holds
    MIXED = WIDTH if GROUPED else 1  # the channels of a pixel that each result takes in
    HELD = TAPS * MIXED
    TOTALS, Pixel, Weights = RUN * WIDTH, Pack(Input, WIDTH), Pack(Weight, WIDTH)
    Value, Finished = compute_type(Input), values_of(Outputs)
    finish = make_finish(Index, WIDTH, **epilogue)
    locate, is_below = make_locate(Index, RANK, len(Place._fields)), make_is_below(Index)

    @device
    def take_column(totals: Pointer, pixels: Pointer, weights: Pointer) -> None:
        for at in unrolled(RUN * HELD):
            run, tap = divmod(at // MIXED, TAPS)
            for i in unrolled(WIDTH):
                value = Accumulator(pixels[run * STEP + tap][at % MIXED if GROUPED else i])
                weight = Accumulator(weights[at % HELD][i]) if WEIGHTED else value
                totals[run * WIDTH + i] = combine((totals[run * WIDTH + i], value, weight), ())[0]

    # Told that one block to an SM will do, the assembler spends registers to start all of a column's loads at
    # once. Otherwise a pool has only two in flight.
    @cuda.jit(launch_bounds=THREADS if WEIGHTED else (THREADS, 1))
    def window_fold(
        x: Pointer,
        w: Pointer,
        extras: Group,
        extra_calc: Group,
        extra_steps: Group,
        scalars: Group,
        y: Group,
        offset_calc: Group,
        down: Group,
        across: Group,
        neutral: float,
        results: Group,
        count: int,
        group: Group,
    ) -> None:
        index = Index(Index(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x)
        if index >= count:
            return
        place = named_registers(Index, Place)
        locate(index, offset_calc, place)
        padding, totals = registers(Value, WIDTH), registers(Accumulator, TOTALS)
        for i in unrolled(TOTALS):
            totals[i], padding[i % WIDTH] = Accumulator(neutral), neutral

        # Fold.
        pixels, weights = registers(Pixel, SPAN), registers(Weights, HELD)
        first, channel = Index(0), Index(0)
        while first < down.taps:
            top, column = Index(place.top - down.padding + first * down.dilation), Index(0)
            start = Index(place.x + channel * group.x_stride) if GROUPED else place.x
            while column < across.taps:
                left = Index(place.left - across.padding + column * across.dilation)
                for at in unrolled(SPAN):
                    row = Index(top + at * down.dilation)
                    pixels[at] = make_pack(Input, padding, WIDTH)
                    if is_below(row, down.extent) and is_below(left, across.extent):
                        offset = start + row * down.x_stride + left * across.x_stride
                        pixels[at] = load(x, Index(offset), WIDTH)
                for tap in unrolled(TAPS * WEIGHTED):
                    offset = place.w + (first + tap) * down.w_stride + column * across.w_stride
                    if GROUPED:
                        for i in unrolled(MIXED):
                            weights[tap * MIXED + i] = load(
                                w, Index(offset + (channel + i) * group.w_stride), WIDTH
                            )
                    else:
                        weights[tap] = load(w, Index(offset), WIDTH)
                take_column(totals, pixels, weights)
                column = Index(column + 1)
            if GROUPED:
                channel = Index(channel + WIDTH) if channel + WIDTH < group.channels else Index(0)
            if not GROUPED or channel == 0:
                first = Index(first + TAPS)

        # Finish and store.
        params = EpilogueParams(
            extras, extra_calc, extra_steps, scalars, place.pixel, place.channel, RUN * results.columns, WIDTH
        )
        values = registers(Finished, WIDTH)
        for run in unrolled(RUN):
            if Index(place.row + run) >= results.rows:
                return
            finish(params, advance(totals, run * WIDTH), run * results.columns, 0, values)
            store_all(y, Index(place.y + run * results.pitch), pack_each(y, values, WIDTH))

    return window_fold

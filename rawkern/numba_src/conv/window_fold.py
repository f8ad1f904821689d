"""y = epilogue(the fold of a window of x, extras), channel by channel: pooling and depthwise convolution.

Algorithm: a direct sliding window with register blocking.

A fold starts from `neutral`, which is also what the padding holds, and takes in one pixel at a time by
combine(total, value, weight). A thread owns WIDTH channels of RUN results, one above another, whose
windows start STEP taps apart. It goes across the window TAPS rows at a time, and loads a pixel once for
all of its results. Neighbouring threads share the rest through the caches, so x and y move about once.
Assumes that TAPS divides the window's rows, and that channels lie in aligned vectors of WIDTH.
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
    **epilogue: Any,
) -> Kernel:
    SPAN = (RUN - 1) * STEP + TAPS  # the pixels of one column that a thread holds
    TOTALS, Pixel, Weights = RUN * WIDTH, Pack(Input, WIDTH), Pack(Weight, WIDTH)
    Value, Finished = compute_type(Input), values_of(Outputs)
    finish = make_finish(Index, WIDTH, **epilogue)
    locate, is_below = make_locate(Index, RANK, len(Place._fields)), make_is_below(Index)

    @device
    def take_column(totals: Pointer, pixels: Pointer, weights: Pointer) -> None:
        for at in unrolled(RUN * TAPS):
            run, tap = divmod(at, TAPS)
            for i in unrolled(WIDTH):
                value = Accumulator(pixels[run * STEP + tap][i])
                weight = Accumulator(weights[tap][i]) if WEIGHTED else value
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
        pixels, weights = registers(Pixel, SPAN), registers(Weights, TAPS)
        first = Index(0)
        while first < down.taps:
            top, column = Index(place.top - down.padding + first * down.dilation), Index(0)
            while column < across.taps:
                left = Index(place.left - across.padding + column * across.dilation)
                for at in unrolled(SPAN):
                    row = Index(top + at * down.dilation)
                    pixels[at] = make_pack(Input, padding, WIDTH)
                    if is_below(row, down.extent) and is_below(left, across.extent):
                        offset = place.x + row * down.x_stride + left * across.x_stride
                        pixels[at] = load(x, Index(offset), WIDTH)
                for tap in unrolled(TAPS * WEIGHTED):
                    offset = place.w + (first + tap) * down.w_stride + column * across.w_stride
                    weights[tap] = load(w, Index(offset), WIDTH)
                take_column(totals, pixels, weights)
                column = Index(column + 1)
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

"""y = epilogue(the fold of a window of x, extras), channel by channel: pooling and depthwise convolution.

A fold starts from `neutral`, which is also what the padding holds, and takes in one pixel at a time by
combine(total, value, weight). A thread owns WIDTH channels of RUN results, one above another, whose
windows start STEP taps apart. It goes across the window TAPS rows at a time, and loads a pixel once for
all of its results. Neighbouring threads share the rest through the caches, so x and y move about once.
Assumes that TAPS divides the window's rows, and that channels lie in aligned vectors of WIDTH.
"""

from typing import Any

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
    registers,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import Outlet, make_finish
from rawkern.numba_src.lib.operands import pack_each, store_all, values_of
from rawkern.numba_src.lib.walk import make_locate

# What the walk gives: a thread's offsets in three arrays, its first window's corner, and its place in y.
AT_X, AT_W, AT_Y, CHANNEL, TOP, LEFT, ROW, PIXEL, PLACES = range(9)


def build(
    *,
    combine: Function,
    Input: Type,
    Weight: Type,
    Outputs: Group,
    Sum: Type,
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
    locate, is_below = make_locate(Index, RANK, PLACES), make_is_below(Index)

    @device
    def take_column(totals: Pointer, pixels: Pointer, weights: Pointer) -> None:
        for at in unrolled(RUN * TAPS):
            run, tap = divmod(at, TAPS)
            for i in unrolled(WIDTH):
                value = Sum(pixels[run * STEP + tap][i])
                weight = Sum(weights[tap][i]) if WEIGHTED else value
                totals[run * WIDTH + i] = combine((totals[run * WIDTH + i], value, weight), ())[0]

    @cuda.jit(launch_bounds=THREADS)
    def window_fold(
        x: Pointer,
        w: Pointer,
        extras: Group,
        extra_walk: Group,
        scalars: Group,
        y: Group,
        walk: Group,
        down: Group,
        across: Group,
        neutral: float,
        results: Group,
        count: int,
    ) -> None:
        index = Index(Index(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x)
        if index >= count:
            return
        height, rows, row_padding, row_dilation, x_row_stride, w_row_stride = down
        width, columns, column_padding, column_dilation, x_column_stride, w_column_stride = across
        places = registers(Index, PLACES)
        locate(index, walk, places)
        padding, totals = registers(Value, WIDTH), registers(Sum, TOTALS)
        for i in unrolled(TOTALS):
            totals[i], padding[i % WIDTH] = Sum(neutral), neutral

        # Fold.
        pixels, weights = registers(Pixel, SPAN), registers(Weights, TAPS)
        first = Index(0)
        while first < rows:
            top, column = Index(places[TOP] - row_padding + first * row_dilation), Index(0)
            while column < columns:
                left = Index(places[LEFT] - column_padding + column * column_dilation)
                for at in unrolled(SPAN):
                    row = Index(top + at * row_dilation)
                    pixels[at] = make_pack(Input, padding, WIDTH)
                    if is_below(row, height) and is_below(left, width):
                        offset = places[AT_X] + row * x_row_stride + left * x_column_stride
                        pixels[at] = load(x, Index(offset), WIDTH)
                for tap in unrolled(TAPS * WEIGHTED):
                    offset = places[AT_W] + (first + tap) * w_row_stride + column * w_column_stride
                    weights[tap] = load(w, Index(offset), WIDTH)
                take_column(totals, pixels, weights)
                column = Index(column + 1)
            first = Index(first + TAPS)

        # Finish and store.
        result_rows, result_columns, result_pitch = results
        pixel, channel = places[PIXEL], places[CHANNEL]
        outlet = Outlet(extras, extra_walk, scalars, pixel, channel, RUN * result_columns, WIDTH)
        values = registers(Finished, WIDTH)
        for run in unrolled(RUN):
            if Index(places[ROW] + run) >= result_rows:
                return
            finish(outlet, advance(totals, run * WIDTH), run * result_columns, 0, values)
            store_all(y, Index(places[AT_Y] + run * result_pitch), pack_each(y, values, WIDTH))

    return window_fold

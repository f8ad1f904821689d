"""y = the largest value in each window of x, and winners = its tap, counted along the window's rows.

Algorithm: a direct sliding window, for a max pool whose gradient will be taken.

The first of equal values wins, as does the last NaN, and the padding never. A thread owns WIDTH channels of
one result, and loads TAPS neighbouring pixels at a time. Neighbouring threads share pixels through the
caches, so x is read about once. Assumes that TAPS divides the window's columns, and that y and the winners
are laid out alike.
"""

import math
from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.conv.image import make_is_below
from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    compute_type,
    load,
    make_pack,
    named_registers,
    registers,
    select,
    store,
    strided,
    unrolled,
)
from rawkern.numba_src.lib.offset_calculator import make_locate


class Place(NamedTuple):
    """A thread's offset in y, that of its channels and image in x, and its result's row and column."""

    y: int
    x: int
    row: int
    column: int


def build(*, Element: Type, Winner: Type, Index: Type, THREADS: int, WIDTH: int, TAPS: int) -> Kernel:
    Real, Pixel = compute_type(Element), Pack(Element, WIDTH)
    locate, is_below = make_locate(Index, 4, len(Place._fields)), make_is_below(Index)

    @cuda.jit(launch_bounds=THREADS)
    def pool_argmax(
        x: Pointer, y: Pointer, winners: Pointer, offset_calc: Group, down: Group, across: Group, count: int
    ) -> None:
        index = Index(Index(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x)
        if index >= count:
            return
        place = named_registers(Index, Place)
        locate(index, offset_calc, place)
        top = Index(place.row * down.stride - down.padding)
        left = Index(place.column * across.stride - across.padding)
        first_row, stop_row = max(top, Index(0)), min(Index(top + down.taps), down.extent)
        best, taps, pixels = registers(Real, WIDTH), registers(Index, WIDTH), registers(Pixel, TAPS)
        for i in unrolled(WIDTH):
            best[i], taps[i] = Real(-math.inf), (first_row - top) * across.taps + max(Index(-left), Index(0))
        padding = make_pack(Element, best, WIDTH)

        # Search.
        for row in strided(first_row, stop_row, Index(1)):
            for first in strided(Index(0), across.taps, Index(TAPS)):
                for t in unrolled(TAPS):
                    column, pixels[t] = Index(left + first + t), padding
                    if is_below(column, across.extent):
                        pixels[t] = load(x, Index(place.x + row * down.step + column * across.step), WIDTH)
                for t in unrolled(TAPS):
                    tap = Index((row - top) * across.taps + first + t)
                    for i in unrolled(WIDTH):
                        value = pixels[t][i]
                        wins = (value > best[i]) | (value != value)
                        best[i], taps[i] = select(wins, value, best[i]), select(wins, tap, taps[i])

        # Store.
        narrowed = registers(Winner, WIDTH)
        for i in unrolled(WIDTH):
            narrowed[i] = taps[i]
        store(y, place.y, make_pack(Element, best, WIDTH))
        store(winners, place.y, make_pack(Winner, narrowed, WIDTH))

    return pool_argmax

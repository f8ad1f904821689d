"""dx = epilogue(the sum of g over the windows that hold a pixel, extras): the gradient of a pool.

Algorithm: a gather, so it needs no atomics and repeats bit for bit.

With CHOSEN, a window counts only for the pixel at its winning tap. A thread owns WIDTH channels of one pixel.
Neighbouring threads share windows through the caches, so g is read about once. Assumes that g and the winners
are laid out alike.
"""

from typing import Any, NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    compute_type,
    device,
    load,
    named_registers,
    quotient,
    registers,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import pack_each, store_all, values_of


class Place(NamedTuple):
    """A thread's offset in dx, that of its channels and image in g, and where its pixel lies."""

    dx: int
    g: int
    row: int
    column: int
    channel: int
    pixel: int


def build(
    *,
    Element: Type,
    Winner: Type,
    Outputs: Group,
    Index: Type,
    THREADS: int,
    WIDTH: int,
    CHOSEN: bool,
    **epilogue: Any,
) -> Kernel:
    Real, Finished = compute_type(Element), values_of(Outputs)
    locate, finish = make_locate(Index, 4, len(Place._fields)), make_finish(Index, WIDTH, **epilogue)

    @device
    def last_cover(pixel: int, slide: Group) -> tuple[int, int]:
        """Along one axis: the last window that starts at or before a pixel, and the pixel's tap in it."""
        window = min(quotient(Index, pixel + slide.padding, slide.stride), Index(slide.results - 1))
        return window, Index(pixel + slide.padding - window * slide.stride)

    @cuda.jit(launch_bounds=THREADS)
    def pool_spread(
        g: Pointer,
        winners: Pointer,
        extras: Group,
        extra_calc: Group,
        extra_steps: Group,
        scalars: Group,
        dx: Group,
        offset_calc: Group,
        down: Group,
        across: Group,
        count: int,
    ) -> None:
        index = Index(Index(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x)
        if index >= count:
            return
        place = named_registers(Index, Place)
        locate(index, offset_calc, place)
        (row, row_tap), last_column = last_cover(place.row, down), last_cover(place.column, across)

        # Gather.
        totals = registers(Real, WIDTH)
        for i in unrolled(WIDTH):
            totals[i] = 0
        while row >= 0 and row_tap < down.taps:
            column, column_tap = last_column
            while column >= 0 and column_tap < across.taps:
                at = Index(place.g + row * down.step + column * across.step)
                shares, tap = load(g, at, WIDTH), Index(row_tap * across.taps + column_tap)
                if CHOSEN:
                    taps = load(winners, at, WIDTH)
                for i in unrolled(WIDTH):
                    if not CHOSEN or Index(taps[i]) == tap:
                        totals[i] += shares[i]
                column, column_tap = Index(column - 1), Index(column_tap + across.stride)
            row, row_tap = Index(row - 1), Index(row_tap + down.stride)

        # Finish and store.
        params = EpilogueParams(
            extras, extra_calc, extra_steps, scalars, place.pixel, place.channel, 1, WIDTH
        )
        values = registers(Finished, WIDTH)
        finish(params, totals, 0, 0, values)
        store_all(dx, place.dx, pack_each(dx, values, WIDTH))

    return pool_spread

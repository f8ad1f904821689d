"""A convolution as one product for each group, whose matrix of patches is never formed.

A row is a pixel of y, a column is a filter, and k runs over the window's taps and the group's channels.
`pixels` is an offset calculator over the columns, rows and images of y, and `taps` over channels, columns and
rows of a window. `image` describes x. `steps` lead from filter to filter in w and in y, and from group to
group in x.
"""

from typing import NamedTuple

from numba.cuda import types

from rawkern.numba_src.conv.image import make_is_below
from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    advance,
    device,
    named_registers,
    registers,
    reused,
    unrolled,
)
from rawkern.numba_src.lib.epilogue import EpilogueParams
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import pack_each, store_all, values_of


class Place(NamedTuple):
    """What the offset calculators give for a pixel or for a tap.

    For a pixel, that is its window's corner in x and, as `other`, its result's offset in y. For a tap, it is
    the way on from that corner and, as `other`, its offset in a filter.
    """

    in_x: int
    down: int
    across: int
    other: int


class Patches(NamedTuple):
    locate_place: Function
    locate_window: Function
    is_on_image: Function
    PlaceType: Type


@reused
def make_patches(Index: Type) -> Patches:
    locate, is_below = make_locate(Index, 3, len(Place._fields)), make_is_below(Index)

    @device
    def locate_place(index: int, offset_calc: Group) -> Place:
        found = named_registers(Index, Place)
        locate(Index(index), offset_calc, found)
        return Place(found.in_x, found.down, found.across, found.other)

    @device
    def locate_window(pixel: int, pixels: Group, image: Group) -> Place:
        """Locate a pixel's window, with its corner counted from the image and not from the padding."""
        window = locate_place(pixel, pixels)
        return Place(
            window.in_x,
            Index(window.down - image.top_padding),
            Index(window.across - image.left_padding),
            window.other,
        )

    @device
    def is_on_image(window: Place, tap: Place, image: Group) -> bool:
        """Whether a tap of a window falls on the image, and not on its padding."""
        return is_below(window.down + tap.down, image.height) & is_below(
            window.across + tap.across, image.width
        )

    return Patches(locate_place, locate_window, is_on_image, types.NamedUniTuple(Index, 4, Place))


@reused
def make_find_windows(Index: Type, COUNT: int, APART: int) -> Function:
    locate_window = make_patches(Index).locate_window

    @device
    def find_windows(windows: Pointer, pixel: int, end: int, pixels: Group, image: Group) -> None:
        """Find COUNT windows, APART pixels apart. Past the end, the last serves."""
        for i in unrolled(COUNT):
            windows[i] = locate_window(min(Index(pixel + i * APART), Index(end - 1)), pixels, image)

    return find_windows


@reused
def make_find_filters(Index: Type, COUNT: int, APART: int) -> Function:
    @device
    def find_filters(starts: Pointer, first_of_group: int, filter: int, end: int, step: int) -> None:
        """Where COUNT of a group's filters start, APART filters apart. Past the end, the last serves."""
        for i in unrolled(COUNT):
            starts[i] = (first_of_group + min(Index(filter + i * APART), Index(end - 1))) * step

    return find_filters


@reused
def make_store_pixel(finish: Function, Outputs: Group, Index: Type, WIDTH: int, COUNT: int) -> Function:
    Results, locate_place = values_of(Outputs), make_patches(Index).locate_place

    @device
    def store_pixel(
        y: Group, params: EpilogueParams, acc: Pointer, pixel: int, filter: int, pixels: Group, step: int
    ) -> None:
        """Finish and store one pixel's results for COUNT neighbouring filters, if inside the edge."""
        start, results = locate_place(pixel, pixels).other, registers(Results, WIDTH)
        for part in unrolled(COUNT // WIDTH):
            own = Index(filter + part * WIDTH)
            if Index(pixel) < params.rows and own < params.columns:
                finish(params, advance(acc, part * WIDTH), pixel, own, results)
                store_all(y, Index(start + own * step), pack_each(y, results, WIDTH))

    return store_pixel

"""The plan for the gradient of a convolution's filters, in halves on Hopper's tensor cores."""

import itertools
import math
from typing import NamedTuple

from rawkern._core.device import WARP, WARPGROUP, DeviceInfo
from rawkern._core.dtypes import FLOAT32, HALVES, INT32
from rawkern._core.plan import View
from rawkern._core.sizes import gcd, least, most
from rawkern._core.spec import ArraySpec, Shape, dense_strides
from rawkern._plan.builder import PlanBuilder, cdiv, reads, struct, writes
from rawkern._plan.conv import wgmma
from rawkern._plan.conv.plan import Settings
from rawkern._plan.conv.window import CHANNELS_LAST, Slide, Window, make_window, permuted
from rawkern._plan.elementwise.maps import plan_copy
from rawkern._plan.epilogue import Epilogue
from rawkern._plan.layout import Axis, offset_calculator
from rawkern._plan.matmul.cost import CACHE_RATE
from rawkern._plan.matmul.split import combine_parts
from rawkern._scalar.term import scalar_graph

BOX, BOX_BYTES = 64, 8192
MAX_STAGES = 8
MIN_SHARE = 256  # the fewest pixels that a block sums
MAX_RESULTS = 2**21  # for each filter, which keeps the grid within its limits
# An SM's cycles, for the product of two boxes and for the load of one.
PRODUCT_CYCLES, LOAD_CYCLES = 128, 180
# A block's boxes of g, and of x. Three warpgroups have too few registers for four.
TILES = [it for it in itertools.product((1, 2, 3), (1, 2, 3, 4)) if it != (3, 4)]


def suits_weight_gradient(device: DeviceInfo, x: ArraySpec, w: ArraySpec, settings: Settings) -> bool:
    window = make_window("conv2d", x.shape, w.shape[2:], *settings[:3])
    pixels = x.shape[0] * window[0].padded * window[1].padded
    return (
        device.has_wgmma
        and x.dtype == w.dtype in HALVES
        and settings.groups == 1
        and all(map(wgmma.suits_im2col, window))
        and min(x.size, w.size) > 0
        and max(pixels, 4 * w.size) <= wgmma.MAX_COORDINATE
        and w.size <= MAX_RESULTS * w.shape[0]
    )


class _Tiling(NamedTuple):
    windows: tuple[Window, Window]  # over g, and over x
    boxes: Shape  # of each
    tile: Shape  # a block's
    pixels: int
    share: int  # of the pixels, for a block

    @property
    def grid(self) -> Shape:
        return (*map(cdiv, self.boxes, self.tile), cdiv(self.pixels, self.share))

    def cycles(self, device: DeviceInfo) -> float:
        """The busiest SM's. Each of its float32 sums is stored, and loaded again."""
        stage = max(math.prod(self.tile) * PRODUCT_CYCLES, sum(self.tile) * LOAD_CYCLES)
        finish = math.prod(self.tile) * 4 * BOX_BYTES / CACHE_RATE
        return cdiv(math.prod(self.grid), device.sm_count) * (self.share // BOX * stage + finish)


def _choose(device: DeviceInfo, g: View, x: View, window: Window) -> _Tiling:
    (down, across), tilings = window, []
    g_down, g_across, x_down = (Slide(it, 1, 1, 0, 1) for it in (*g.shape[2:4], down.extent))
    choices = [((g_down, g_across), window)]
    if down.stride == 1 < down.taps:  # g can take the rows of taps, from the last to the first
        moving = Slide(g_down.extent, down.taps, 1, down.reach - down.padding, down.dilation)
        choices.append(((moving, g_across), (x_down, across)))
    for windows, tile in itertools.product(choices, TILES):
        boxes = tuple(
            cdiv(view.shape[-1], BOX) * own[0].taps * own[1].taps
            for view, own in zip((g, x), windows, strict=True)
        )
        pixels = g.shape[1] * windows[0][0].results * across.results
        parts = most(least(device.sm_count // math.prod(map(cdiv, boxes, tile)), pixels // MIN_SHARE), 1)
        tilings.append(_Tiling(windows, boxes, tile, pixels, cdiv(pixels, parts * BOX) * BOX))
    return min(tilings, key=lambda it: it.cycles(device))


def plan_weight_gradient(plan: PlanBuilder, x: View, g: View, taps: Shape, settings: Settings) -> View:
    """From the images and the gradient of the results. The filters' gradient has its channels last."""
    window, shape = make_window("conv2d", x.shape, taps, *settings[:3]), (g.shape[1], x.shape[1], *taps)
    result = plan.allocate(shape, x.dtype, dense_strides(shape, CHANNELS_LAST))
    x, g = (permuted(it, CHANNELS_LAST) for it in (x, g))
    x, g = (it.restride((1, *it.shape), (0, *it.strides)) for it in (x, g))
    if wgmma.suits_wide_pixels(x, x.dtype, window):
        x, window = wgmma.wide_pixels(plan, x, x.dtype, window)
    x, g = (wgmma.mapped_images(plan, it, x.dtype) for it in (x, g))
    sums_shape = (shape[0], window[0].taps, window[1].taps, x.shape[-1])
    partials = _launch(plan, g, x, sums_shape, _choose(plan.device, g, x, window))

    is_padded = math.prod(sums_shape) > result.spec.size  # as wide pixels may be
    sums = (
        plan.allocate(sums_shape, x.dtype) if is_padded else result.restride(sums_shape, partials.strides[1:])
    )
    combine_parts(plan, partials, sums, Epilogue(scalar_graph(list, [FLOAT32]), x.dtype))
    if is_padded:
        plan_copy(
            plan, result, sums.restride(shape, (sums.strides[0], 1, sums.strides[1], x.shape[-1] // taps[1]))
        )
    return result


def _launch(plan: PlanBuilder, g: View, x: View, shape: Shape, tiling: _Tiling) -> View:
    """Launch `conv_weights_wgmma`, and return its sums, which have that `shape` for each share."""
    (of_g, of_x), (consumers, boxes_x) = tiling.windows, tiling.tile
    partials = plan.allocate((tiling.grid[2], *shape), FLOAT32)
    _, pitch, row_step, column_step, _ = partials.strides

    def boxes(view: View, window: Window, step: int) -> list[Axis]:
        down, across = window
        return [
            Axis(cdiv(view.shape[-1], BOX), (BOX, 0, 0, 0)),
            Axis(across.taps, (0, across.dilation, 0, column_step)),
            Axis(down.taps, (0, 0, down.dilation, step)),
        ]

    pixels = [
        Axis(of_x[1].results, (0, 1, 0, of_x[1].stride, 0)),
        Axis(of_x[0].results, (0, 0, 1, 0, of_x[0].stride)),
        Axis(x.shape[1], (1, 0, 0, 0, 0)),
    ]
    stage_bytes = (consumers + boxes_x) * BOX_BYTES + 16  # with its two barriers
    stages = min(plan.device.shared_bytes // stage_bytes, MAX_STAGES)
    plan.launch(
        "conv_weights_wgmma",
        {
            "Input": x.dtype,
            "CONSUMERS": consumers,
            "BOXES_X": boxes_x,
            "STAGES": stages,
            "WIDTH": gcd(shape[-1], 2),
        },
        {
            "g": reads(g, wgmma.im2col_map(g, g.shape[:0:-1], of_g, BOX)),
            "x": reads(x, wgmma.im2col_map(x, x.shape[:0:-1], of_x, BOX)),
            "partials": writes(
                partials.restride(
                    (partials.shape[0], shape[0], of_g[0].taps, shape[1] // of_g[0].taps, *shape[2:]),
                    (*partials.strides[:2], -row_step, *partials.strides[2:]),
                    skip=(of_g[0].taps - 1) * row_step,
                )
            ),
            "boxes_g": offset_calculator(boxes(g, of_g, -row_step), INT32),
            "boxes_x": offset_calculator(boxes(x, of_x, row_step), INT32),
            "pixels": offset_calculator(pixels, INT32),
            "corners": struct(
                INT32, g_down=-of_g[0].padding, x_across=-of_x[1].padding, x_down=-of_x[0].padding
            ),
            "extents": struct(
                INT32,
                boxes_g=tiling.boxes[0],
                boxes_x=tiling.boxes[1],
                pixels=tiling.pixels,
                share=tiling.share,
                filters=shape[0],
                channels=shape[-1],
                pitch=pitch,
            ),
        },
        grid=tiling.grid,
        threads=consumers * WARPGROUP + WARP,
        shared_bytes=stages * stage_bytes,
        work=cdiv(tiling.pixels * math.prod(shape), 128),
        pdl=True,
    )
    return partials

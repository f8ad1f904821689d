"""Launching `conv_wgmma`, for halves, tf32 and tf32x3 on Hopper's tensor cores."""

import math
from dataclasses import replace
from typing import NamedTuple

from rawkern._core.device import WARPGROUP, DeviceInfo
from rawkern._core.dtypes import FLOAT32, HALVES, INT32, DType
from rawkern._core.kernel import Im2col, TensorMapLayout
from rawkern._core.plan import View
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES, Shape
from rawkern._plan.builder import PlanBuilder, cdiv, int32, reads, struct, writes
from rawkern._plan.conv.problem import Convolution, embedded
from rawkern._plan.conv.window import CHANNELS_LAST, Slide, Window, permuted
from rawkern._plan.elementwise.maps import plan_converted, plan_copy, plan_map
from rawkern._plan.matmul.operands import SPLIT_TF32, allocate_rows
from rawkern._plan.matmul.wgmma import box_columns

ROW_BYTES, SLICE_BYTES = 128, 32  # of one pixel in a stage, and in one wgmma
WARP_ROWS = 16
MAX_STRIDE, MAX_CORNER = 8, 127  # im2col mode's limits
MAX_COORDINATE, MAX_STRIDE_BYTES = 2**30 - 2**16, 2**40


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    consumers: int  # warpgroups
    stages: int
    buffers: int  # boxes of results that a warp may have on their way out
    speed: float  # roughly, against the best

    def shared_bytes(self, planes: int) -> int:
        stage = planes * (self.tile_m + self.tile_n) * ROW_BYTES + 16  # with its two barriers
        return self.stages * stage + 4 * self.consumers * self.buffers * WARP_ROWS * ROW_BYTES


# By the number of planes.
TILINGS = {
    1: (
        Tiling(128, 256, 2, 4, 2, 1.0),
        Tiling(192, 128, 3, 4, 2, 0.92),
        Tiling(256, 64, 2, 4, 4, 0.6),
        Tiling(64, 64, 1, 8, 2, 0.35),
    ),
    2: (Tiling(128, 128, 2, 3, 2, 1.0), Tiling(128, 64, 2, 4, 2, 0.7)),
}


def suits_im2col(it: Slide) -> bool:
    return it.stride <= MAX_STRIDE and max(it.padding, abs(it.padding + it.extra - it.reach)) <= MAX_CORNER


def suits_wgmma(device: DeviceInfo, conv: Convolution) -> bool:
    counts = (*conv.extents, *conv.x.shape, conv.y.shape[1], conv.tile_count(64, 64))
    return (
        device.has_wgmma
        and conv.dtype.itemsize <= 4
        and all(map(suits_im2col, conv.window))
        and max(counts) <= MAX_COORDINATE
    )


def launch_wgmma(plan: PlanBuilder, conv: Convolution, planes: int) -> None:
    """Launch `conv_wgmma`. With two planes (tf32x3), float32 is split into high and low parts."""
    conv = _mapped(plan, conv) if planes == 1 else _split(plan, conv)
    x, w, (down, across) = conv.x, conv.w, conv.window
    (pixels, filters, _), (groups, images, height, width, channels) = conv.extents, x.shape
    tiling = min(TILINGS[planes], key=lambda it: conv.estimate(plan.device, it.tile_m, it.tile_n) / it.speed)
    in_vectors = all(_is_in_vectors(view, filters) for view in conv.outputs)
    mapped_y = in_vectors and permuted(conv.y, CHANNELS_LAST).spec.contiguous
    if not (mapped_y or (in_vectors and all(view.dtype in HALVES for view in conv.outputs))):
        tiling = tiling._replace(buffers=0)
    tile_m, tile_n, consumers, stages, buffers, _ = tiling

    # Groups lie side by side among x's channels, or else one after another among its images.
    side_by_side = groups > 1 and x.strides[0] == channels < x.strides[1]
    if side_by_side:
        shape = (groups * channels, width, height, images)
        map_steps = struct(INT32, group_channels=channels, group_images=0, plane_images=0)
    else:
        shape = (channels, width, height, planes * groups * images)
        map_steps = struct(INT32, group_channels=0, group_images=images, plane_images=groups * images)
    taps, tf32 = down.taps * across.taps, conv.dtype == FLOAT32 and planes == 1
    map_x = replace(im2col_map(x, shape, conv.window, tile_m), tf32=tf32)
    shape_w, strides_w = (channels, groups * filters, planes * taps), (w.strides[0], _tap_stride(w))
    map_w = replace(_tensor_map(w.dtype, shape_w, strides_w, (tile_n, 1)), tf32=tf32)
    layout_y = (filters, pixels, groups), (groups * filters, filters), (WARP_ROWS, 1)

    index = conv.index()
    constants, arguments = conv.common_parameters(index, 2, tile_m, tile_n, (0, 1, 0, 0))
    channel_bytes = channels * conv.dtype.itemsize
    constants |= {
        "TILE_M": tile_m,
        "TILE_N": tile_n,
        "SLICES": cdiv(min(channel_bytes, ROW_BYTES), SLICE_BYTES),
        "PLANES": planes,
        "CONSUMERS": consumers,
        "STAGES": stages,
        "BUFFERS": buffers,
        "MAPPED_Y": mapped_y,
        "EARLY": conv.epilogue.early_extra(conv.y) if mapped_y else -1,
        "OUT_BOX": box_columns(conv.outputs),
    }
    count = conv.tile_count(tile_m, tile_n)
    plan.launch(
        "conv_wgmma",
        constants,
        {
            "x": reads(x, map_x),
            "w": reads(w, map_w),
            "y": [writes(y, _tensor_map(y.dtype, *layout_y) if mapped_y else None) for y in conv.outputs],
            **arguments,
            "window": struct(
                INT32,
                channels=channels,
                rows=down.taps,
                columns=across.taps,
                row_dilation=down.dilation,
                column_dilation=across.dilation,
            ),
            "map_steps": map_steps,
            "stage_count": int32(taps * cdiv(channel_bytes, ROW_BYTES)),
            "tile_count": int32(count),
        },
        grid=min(count, plan.device.sm_count),
        threads=(consumers + 1) * WARPGROUP,
        shared_bytes=tiling.shared_bytes(planes),
        work=cdiv(conv.multiplies, 128),
        pdl=True,
    )


def _is_in_vectors(y: View, filters: int) -> bool:
    """Whether y, whose groups have so many filters each, can be stored 16 bytes at a time."""
    in_vectors = y.strides[1] == 1 and filters * y.dtype.itemsize % VECTOR_BYTES == 0
    return in_vectors and y.dtype in (*HALVES, FLOAT32)


def _tensor_map(dtype: DType, shape: Shape, strides: Shape, box: Shape) -> TensorMapLayout:
    """Describe a tensor whose boxes have rows of 128 bytes.

    `strides` and `box` are for the axes after the first. An axis of one element may have any stride.
    """
    steps = (
        stride * dtype.itemsize if extent > 1 else VECTOR_BYTES
        for extent, stride in zip(shape[1:], strides, strict=True)
    )
    return TensorMapLayout(dtype.itemsize, shape, tuple(steps), (ROW_BYTES // dtype.itemsize, *box), 128)


def im2col_map(x: View, shape: Shape, window: Window, pixels: int) -> TensorMapLayout:
    """Describe images, of a `shape` that has the channels first, with boxes of so many windows' `pixels`."""
    lower, upper, strides = zip(
        *((-it.padding, it.padding + it.extra - it.reach, it.stride) for it in reversed(window)), strict=True
    )
    layout = _tensor_map(x.dtype, shape, x.strides[3:0:-1], (pixels,))
    return replace(layout, im2col=Im2col(lower, upper, strides))


def _tap_stride(w: View) -> int:
    """The stride from one tap of a filter to the next, or 0 if they are not evenly spaced."""
    (rows, columns), (row_stride, column_stride) = w.shape[1:3], w.strides[1:3]
    if columns == 1:
        return row_stride
    return column_stride if rows == 1 or row_stride == columns * column_stride else 0


def _mappable(view: View, dtype: DType, axes: list[tuple[int, int]]) -> bool:
    """Whether TMA can read a view's channels, and step along axes of these extents and strides."""
    steps = (stride * dtype.itemsize for extent, stride in axes if extent > 1)
    dense = (
        view.dtype == dtype
        and view.spec.align == VECTOR_BYTES
        and (view.strides[-1] == 1 or view.shape[-1] == 1)
    )
    return dense and all(0 < step < MAX_STRIDE_BYTES and step % VECTOR_BYTES == 0 for step in steps)


def _copied(plan: PlanBuilder, view: View, dtype: DType) -> View:
    target = allocate_rows(plan, view.shape, dtype)
    plan_copy(plan, target, view)
    return target


def mapped_images(plan: PlanBuilder, x: View, dtype: DType) -> View:
    """The images or, if TMA cannot read them, a copy with its channels last and padded."""
    is_mappable = _mappable(x, dtype, list(zip(x.shape[1:4], x.strides[1:4], strict=True)))
    return x if is_mappable else _copied(plan, x, dtype)


def _mapped(plan: PlanBuilder, conv: Convolution) -> Convolution:
    """Replace operands that TMA cannot read by copies."""
    x, w, window, dtype = conv.x, conv.w, conv.window, conv.dtype
    if suits_wide_pixels(x, dtype, window):
        down, across = window
        x, window = wide_pixels(plan, x, dtype, window)
        columns = cdiv(across.taps, across.stride) * across.stride
        w = embedded(plan, w, (w.shape[0], down.taps, columns, x.shape[-1] // across.taps), dtype)
        w = w.restride((w.shape[0], down.taps, 1, x.shape[-1]), w.strides)

    # No wgmma may reach into the next group's channels: a NaN there would survive a weight of zero.
    channel_bytes = conv.channels * dtype.itemsize
    whole = channel_bytes % (ROW_BYTES if channel_bytes > ROW_BYTES else SLICE_BYTES) == 0
    apart = conv.groups == 1 or (whole and conv.channels < x.strides[1])
    x = mapped_images(plan, x, dtype) if apart else _copied(plan, x, dtype)
    if not _mappable(w, dtype, [(w.shape[0], w.strides[0]), (math.prod(w.shape[1:3]), _tap_stride(w))]):
        w = _copied(plan, w, dtype)
    return replace(conv, x=x, w=w, window=window)


def suits_wide_pixels(x: View, dtype: DType, window: Window) -> bool:
    has_few_channels = x.shape[0] == 1 and x.shape[-1] * dtype.itemsize <= SLICE_BYTES
    return has_few_channels and window[1].taps > 1 and window[1].dilation == 1


def wide_pixels(plan: PlanBuilder, x: View, dtype: DType, window: Window) -> tuple[View, Window]:
    """Turn each row of a window into one tap with all its channels, which may be padded.

    x is copied once, with its padding at left and right. The wide pixels then overlap in that copy.
    """
    (down, across), (_, images, height, _, channels) = window, x.shape
    per_vector = VECTOR_BYTES // dtype.itemsize
    multiple = per_vector // gcd(per_vector, across.stride)
    held, width = cdiv(channels, multiple) * multiple, cdiv(across.padded, across.stride) * across.stride
    x = embedded(plan, x, (1, images, height, width, held), dtype, across.padding * held)
    shape = (1, images, height, across.results, across.taps * held)
    return x.restride(shape, (*x.strides[:3], across.stride * held, 1)), (
        down,
        Slide(across.results, 1, 1, 0, 1),
    )


def _split(plan: PlanBuilder, conv: Convolution) -> Convolution:
    """Split the operands for tf32x3, and return the convolution of their high parts.

    Low parts follow all of x's images, and each filter's taps.
    """
    x = allocate_rows(plan, (2, *conv.x.shape), FLOAT32)
    w = allocate_rows(plan, (conv.w.shape[0], 2, *conv.w.shape[1:]), FLOAT32)
    high_x, low_x = (x.restride(conv.x.shape, x.strides[1:], skip=at * x.strides[0]) for at in (0, 1))
    high_w, low_w = (
        w.restride(conv.w.shape, (w.strides[0], *w.strides[2:]), skip=at * w.strides[1]) for at in (0, 1)
    )
    for source, parts in ((conv.x, [high_x, low_x]), (conv.w, [high_w, low_w])):
        source = source if source.dtype == FLOAT32 else plan_converted(plan, source, FLOAT32)
        plan_map(plan, SPLIT_TF32, [source], parts)
    return replace(conv, x=high_x, w=high_w)

"""Launching `conv_grouped`, for halves in groups that are far narrower than a product's tile."""

import itertools
import math
from dataclasses import replace

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import HALVES, INT32, UINT32
from rawkern._core.plan import View
from rawkern._core.sizes import most
from rawkern._plan.builder import PlanBuilder, cdiv, int32, reads, struct, writes
from rawkern._plan.conv.problem import Convolution
from rawkern._plan.conv.window import Window
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.matmul.product import row_width

THREADS, SLAB, WARP_FILTERS, PIXEL_BYTES = 128, 64, 16, 144
EDGES = (7, 8, 14, 16)  # of a tile: images' edges tend to be multiples of one of these
MAX_SHARED_BYTES = 48 * 1024
MAX_WEIGHTS, FEW_WEIGHTS = 72, 18  # registers in a thread


def _halo(window: Window, tile: tuple[int, ...]) -> list[int]:
    """The rows and columns of pixels that a tile of results reads."""
    return [(edge - 1) * it.stride + it.reach + 1 for edge, it in zip(tile, window, strict=True)]


def _shared_bytes(window: Window, tile: tuple[int, ...]) -> int:
    """The halo's, with the padding of its rows."""
    height, width = _halo(window, tile)
    return height * (width * PIXEL_BYTES + (tile[1] - width) % 8 * 16)


def _weights(conv: Convolution) -> int:
    return conv.window[0].taps * conv.window[1].taps * max(conv.channels // 4, 2)


def suits_grouped(device: DeviceInfo, conv: Convolution) -> bool:
    return (
        device.arch >= 80
        and conv.dtype in HALVES
        and conv.groups > 1
        and conv.channels in (2, 4, 8, 16, 32)
        and conv.x.spec.size > 0
        and conv.extents[1] == conv.channels
        and conv.y.shape[1] % WARP_FILTERS == 0
        and conv.extents[0] < 2**30
        and _weights(conv) <= MAX_WEIGHTS
        and _shared_bytes(conv.window, (EDGES[0],) * 2) <= MAX_SHARED_BYTES
    )


def launch_grouped(plan: PlanBuilder, conv: Convolution) -> None:
    (down, across), filters = conv.window, conv.y.shape[1]

    def in_vectors(view: View, width: int) -> View:
        suits = view.dtype == conv.dtype and row_width(view) >= width
        return view if suits else plan_converted(plan, view, conv.dtype)

    # To the kernel's copies and stores, all the channels are one group.
    x = in_vectors(conv.x.restride((1, *conv.x.shape[1:4], filters), (0, *conv.x.strides[1:])), 8)
    w = in_vectors(conv.w, 2)
    whole = replace(conv, x=x, w=w)
    w = w.restride((*w.shape[:3], conv.channels // 2), (*(it // 2 for it in w.strides[:3]), 1), dtype=UINT32)

    def per_image(tile: tuple[int, ...]) -> tuple[int, int]:
        return cdiv(down.results, tile[0]), cdiv(across.results, tile[1])

    def cost(tile: tuple[int, ...]) -> int:
        """The pixels that an image's tiles copy, and twice those that they multiply."""
        copied = math.prod(_halo(conv.window, tile))
        return math.prod(per_image(tile)) * (copied + 2 * 16 * cdiv(math.prod(tile), 16))

    tiles = itertools.product(EDGES, EDGES)
    tile = min((it for it in tiles if _shared_bytes(conv.window, it) <= MAX_SHARED_BYTES), key=cost)
    (rows, columns), shared = per_image(tile), _shared_bytes(conv.window, tile)
    blocks_per_sm = min(
        6 if _weights(conv) <= FEW_WEIGHTS else 4, plan.device.shared_bytes // (shared + 1024)
    )
    slabs, count = cdiv(filters, SLAB), x.shape[1] * rows * columns
    turns = cdiv(count, most(blocks_per_sm * plan.device.sm_count // slabs, 1))

    index = whole.index(x, w)
    constants, arguments = whole.common_parameters(index, 4, 1, 1, x.strides)
    for axis, slide, edge in zip("HW", conv.window, tile, strict=True):
        named = {"TILE": edge, "TAPS": slide.taps, "STRIDE": slide.stride, "DILATION": slide.dilation}
        constants |= {f"{name}_{axis}": value for name, value in named.items()}
    arguments["tiling"] = struct(INT32, rows=rows, columns=columns, band=1)
    plan.launch(
        "conv_grouped",
        constants | {"CHANNELS": conv.channels, "BLOCKS_PER_SM": blocks_per_sm},
        {
            "x": reads(x),
            "w": reads(w),
            "y": [*map(writes, conv.outputs)],
            **arguments,
            "strides_x": struct(index, image=x.strides[1], row=x.strides[2], column=x.strides[3]),
            "strides_w": struct(index, filter=w.strides[0], row=w.strides[1], column=w.strides[2]),
            "results": struct(index, rows=down.results, columns=across.results),
            "tile_count": int32(count),
        },
        grid=(slabs, cdiv(count, turns)),
        threads=THREADS,
        shared_bytes=shared,
        work=cdiv(conv.multiplies, 32),
        pdl=True,
    )

"""Launching `conv_mma`: for float64, for cards other than Hopper, and for windows beyond im2col mode."""

from dataclasses import replace

from rawkern._core.plan import View
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.builder import PlanBuilder, cdiv, reads, writes
from rawkern._plan.conv.problem import Convolution, embedded
from rawkern._plan.matmul.mma import Tiling
from rawkern._plan.matmul.operands import SPLIT_TF32
from rawkern._plan.matmul.product import row_width

# Each is within 99 KB of shared memory. The wide one has too few registers for float64.
WIDE, NARROW = Tiling(128, 128, 64, 32, 3, 1, 1.0), Tiling(128, 64, 32, 32, 4, 1, 0.8)


def launch_mma(plan: PlanBuilder, conv: Convolution, planes: int) -> None:
    width = VECTOR_BYTES // conv.dtype.itemsize

    def in_vectors(view: View) -> View:
        """Return the view or, if need be, a copy with its channels last and padded with zeros."""
        if view.dtype == conv.dtype and row_width(view) == width:
            return view
        return embedded(plan, view, (*view.shape[:-1], cdiv(conv.channels, width) * width), conv.dtype)

    conv = replace(conv, x=in_vectors(conv.x), w=in_vectors(conv.w))
    tilings = (WIDE, NARROW) if conv.dtype.itemsize < 8 else (NARROW,)
    tiling = min(tilings, key=lambda it: conv.estimate(plan.device, it.tile_m, it.tile_n) / it.speed)
    tile_m, tile_n, warp_m, warp_n, stages, blocks_per_sm, _ = tiling
    index = conv.index(conv.x, conv.w)
    constants, arguments = conv.common_parameters(index, 2, tile_m, tile_n, conv.x.strides)
    constants |= {
        "split_tf32": SPLIT_TF32,
        "TILE_M": tile_m,
        "TILE_N": tile_n,
        "WARP_M": warp_m,
        "WARP_N": warp_n,
        "STAGES": stages,
        "PLANES": planes,
        "BLOCKS_PER_SM": blocks_per_sm,
    }
    plan.launch(
        "conv_mma",
        constants,
        {
            "x": reads(conv.from_padding()),
            "w": reads(conv.w),
            "y": [*map(writes, conv.outputs)],
            **arguments,
            "taps": conv.taps(index),
        },
        grid=conv.tile_count(tile_m, tile_n),
        threads=32 * (tile_m // warp_m) * (tile_n // warp_n),
        shared_bytes=tiling.shared_bytes(),
        work=cdiv(conv.multiplies, 32),
    )

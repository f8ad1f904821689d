"""Launching `conv_tiled`, which serves every dtype, window and GPU."""

from dataclasses import replace

from rawkern._core.plan import View
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.builder import PlanBuilder, cdiv, reads, writes
from rawkern._plan.conv.problem import Convolution
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.matmul.product import row_width
from rawkern._plan.matmul.tiled import Tiling

# By the size of an accumulator in bytes.
TILINGS = {
    4: (
        Tiling(256, 128, 8, 16, 8, 1, 1.0),
        Tiling(128, 64, 16, 8, 8, 3, 0.9),
        Tiling(64, 16, 16, 4, 2, 4, 0.3),
    ),
    8: (Tiling(128, 64, 8, 8, 4, 1, 1.0), Tiling(64, 16, 8, 4, 2, 4, 0.5)),
}


def launch_tiled(plan: PlanBuilder, conv: Convolution) -> None:
    tilings = TILINGS[conv.accumulator_dtype.itemsize]
    tiling = min(tilings, key=lambda it: conv.estimate(plan.device, it.tile_m, it.tile_n) / it.speed)
    tile_m, tile_n, tile_k, rows, columns, blocks_per_sm, _ = tiling
    run = min(VECTOR_BYTES // conv.accumulator_dtype.itemsize, rows, columns)
    widest = min(run, tile_n * tile_k // tiling.threads)

    def in_vectors(view: View) -> View:
        """Return the view, or a copy with its channels last where that allows the widest loads."""
        worthwhile = view.spec.size and conv.channels % widest == 0 and row_width(view) < widest
        return plan_converted(plan, view, view.dtype) if worthwhile else view

    conv = replace(conv, x=in_vectors(conv.x), w=in_vectors(conv.w))
    x, w = conv.x, conv.w
    index = conv.index(x, w)
    constants, arguments = conv.common_parameters(index, run, tile_m, tile_n, x.strides)
    constants |= {
        "Weight": w.dtype,
        "Accumulator": conv.accumulator_dtype,
        "TILE_M": tile_m,
        "TILE_N": tile_n,
        "TILE_K": tile_k,
        "ROWS": rows,
        "COLUMNS": columns,
        "RUN": run,
        "BLOCKS_PER_SM": blocks_per_sm,
        "WIDTH": min(widest, row_width(x), row_width(w)),
    }
    plan.launch(
        "conv_tiled",
        constants,
        {
            "x": reads(conv.from_padding()),
            "w": reads(w),
            "y": [*map(writes, conv.outputs)],
            **arguments,
            "taps": conv.taps(index),
        },
        grid=conv.tile_count(tile_m, tile_n),
        threads=tiling.threads,
        shared_bytes=2 * tile_k * (tile_m + tile_n + 2 * run) * conv.accumulator_dtype.itemsize,
        work=cdiv(conv.multiplies, 16),
    )

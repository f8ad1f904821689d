"""Launching `gemm_tiled`, which serves every dtype, layout and GPU."""

from typing import NamedTuple

from rawkern._core.plan import View
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.builder import PlanBuilder, cdiv, writes
from rawkern._plan.layout import index_dtype
from rawkern._plan.matmul.cost import Cost, choose
from rawkern._plan.matmul.product import Product, reads_parts, row_width, runs_along_k, transposed
from rawkern._plan.matmul.split import split_k


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    tile_k: int
    rows: int  # of one thread's accumulators
    columns: int
    blocks_per_sm: int  # the fewest that the registers must leave room for
    speed: float  # roughly, against the best

    @property
    def threads(self) -> int:
        return self.tile_m * self.tile_n // (self.rows * self.columns)


# By the size of an accumulator in bytes.
TILINGS = {
    4: (
        Tiling(256, 128, 8, 16, 8, 1, 1.0),
        Tiling(128, 128, 8, 8, 16, 2, 0.9),
        Tiling(64, 64, 16, 4, 4, 2, 0.65),
        Tiling(16, 128, 16, 4, 4, 4, 0.5),
        Tiling(16, 16, 16, 2, 2, 4, 0.2),
    ),
    8: (Tiling(128, 64, 8, 8, 4, 1, 1.0), Tiling(16, 16, 16, 2, 2, 4, 0.3)),
}
RATES = {4: 100, 8: 40}  # multiplies in a cycle


def launch_tiled(plan: PlanBuilder, product: Product) -> None:
    size = product.accumulator_dtype.itemsize

    def cost(tiling: Tiling) -> Cost:
        tile_m, tile_n, *_, blocks, speed = tiling
        rate, finish = RATES[size] * speed / blocks, product.finish_cycles(tile_m, tile_n)
        return Cost(tile_m, tile_n, blocks * plan.device.sm_count, rate, finish)

    tiling, chunk = choose(plan.device, product, {it: cost(it) for it in TILINGS[size]})
    with split_k(plan, product, chunk) as part:
        _launch(plan, part, tiling, cdiv(product.multiplies, 16))


def _launch(plan: PlanBuilder, product: Product, tiling: Tiling, work: int) -> None:
    a, b = product.a, product.b
    tile_m, tile_n, tile_k, rows, columns, blocks_per_sm, _ = tiling
    run = min(VECTOR_BYTES // product.accumulator_dtype.itemsize, rows, columns)

    def width(operand: View, edge: int) -> int:
        allowed = row_width(operand if runs_along_k(operand) else transposed(operand))
        if product.parts > 1:  # whole numbers, side by side along the edge
            allowed = 2 if runs_along_k(operand) else 2 * allowed
        return min(allowed, run, edge * tile_k // tiling.threads)

    # A pointer steps over a whole panel, even one that reaches past the operand.
    steps = (abs(view.strides[-1]) * product.parts * tile_k for view in (a, b))
    index = index_dtype(product.views, *product.extents, *steps)
    constants, arguments = product.common_parameters(index, run, tile_m, tile_n)
    constants |= {
        "Accumulator": product.accumulator_dtype,
        "TILE_M": tile_m,
        "TILE_N": tile_n,
        "TILE_K": tile_k,
        "ROWS": rows,
        "COLUMNS": columns,
        "RUN": run,
        "BLOCKS_PER_SM": blocks_per_sm,
        "WIDTH_A": width(a, tile_m),
        "WIDTH_B": width(b, tile_n),
        "COMPLEX": product.parts > 1,
    }
    plan.launch(
        "gemm_tiled",
        constants,
        {
            "a": reads_parts(a),
            "b": reads_parts(b),
            "c": [*map(writes, product.outputs)],
            **arguments,
            "strides_a": product.steps(a, index),
            "strides_b": product.steps(b, index),
        },
        grid=product.tile_count(tile_m, tile_n),
        threads=tiling.threads,
        shared_bytes=2 * tile_k * (tile_m + tile_n + 2 * run) * product.accumulator_dtype.itemsize,
        work=work,
    )

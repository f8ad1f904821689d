"""Launching `gemm_mma`, for sums in float64, 8-bit weights, and the tensor cores of cards but Hopper."""

from dataclasses import replace
from typing import NamedTuple

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import BYTES, FLOAT32, FLOAT64, HALVES
from rawkern._core.plan import Scalar, View
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.builder import PlanBuilder, cdiv, writes
from rawkern._plan.layout import index_dtype
from rawkern._plan.matmul.cost import CHUNK_STEP, MIN_CHUNK, Cost, choose
from rawkern._plan.matmul.operands import (
    SPLIT_TF32,
    aligned,
    aligned_copy,
    fastest_last,
    is_aligned,
    is_dense,
    pitch_of,
)
from rawkern._plan.matmul.product import Product, reads_parts, runs_along_k
from rawkern._plan.matmul.split import split_k

LINE_BYTES = 128  # of k, in one stage
MMA_K = 16  # of halves
LONE_SPEED = 0.6  # of the smallest tile, where no other block on its SM hides its waits
SHALLOW = 512  # up to this depth, an update in place needs other blocks on its SM to hide its loads
MAX_WIDENING_ROWS = 256  # more repay a converted copy of 8-bit weights


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    warp_m: int
    warp_n: int
    stages: int
    blocks_per_sm: int  # the fewest that the registers must leave room for
    speed: float  # roughly, against the best

    def shared_bytes(self, b_bytes: int = LINE_BYTES) -> int:
        return self.stages * (self.tile_m * LINE_BYTES + self.tile_n * b_bytes)


_SMALL = Tiling(64, 64, 32, 32, 4, 2, 0.55)
_PLAIN = (Tiling(128, 128, 64, 64, 3, 2, 1.0), _SMALL)
_DOUBLES = (
    (128, 128, 64, 32, 3, 1),
    (128, 64, 32, 32, 4, 1),
    (64, 64, 32, 32, 4, 3),
    (64, 32, 32, 16, 4, 4),
    (32, 32, 16, 16, 3, 4),
)


def _of_doubles(*speeds: float) -> tuple[Tiling, ...]:
    return tuple(Tiling(*it, speed) for it, speed in zip(_DOUBLES, speeds, strict=True))


# By method. Each has tilings within 99 KB of shared memory.
TILINGS = {
    "bytes": _PLAIN,
    "halves": _PLAIN,
    "widened bytes": (
        Tiling(64, 128, 64, 32, 6, 1, 1.0),
        Tiling(32, 128, 32, 32, 8, 1, 0.75),
        Tiling(16, 128, 16, 32, 8, 1, 0.45),
    ),
    "tf32": _PLAIN,
    "tf32x3": (Tiling(128, 64, 32, 32, 4, 1, 1.0), _SMALL),
    "widened float32": _of_doubles(1.0, 0.98, 0.98, 0.93, 0.8),
    "float64": _of_doubles(1.0, 0.94, 0.87, 0.72, 0.69),
}
# Multiplies in a cycle.
RATES = {
    "bytes": 2200,
    "halves": 1100,
    "widened bytes": 700,
    "tf32": 450,
    "tf32x3": 130,
    "widened float32": 120,
    "float64": 120,
}


def widens_bytes(product: Product) -> bool:
    """Whether b holds 8-bit weights that are best widened to a's half type in registers."""
    rows, _, depth = product.extents
    return (
        product.dtype in HALVES and product.b.dtype in BYTES and rows <= MAX_WIDENING_ROWS and depth >= MMA_K
    )


def _method(product: Product) -> str:
    if product.dtype in HALVES:
        return "widened bytes" if widens_bytes(product) else "halves"
    if product.accumulator_dtype == FLOAT32:
        return "widened float32" if product.precision == "ieee" else product.precision
    return "bytes" if product.dtype in BYTES else "float64"


def _readable(plan: PlanBuilder, product: Product, operand: View) -> View:
    """Return the operand, or a copy that cp.async can read. That moves no fewer than 4 bytes."""
    if widens_bytes(product):
        if operand.dtype in BYTES:
            return aligned(plan, operand, operand.dtype, any_axis=True)
        if not runs_along_k(operand):  # the tiles are too low for lines along m
            return aligned_copy(plan, operand, product.dtype)
    is_read = is_dense(operand, product.dtype) and operand.dtype.itemsize >= 4
    return operand if is_read else aligned(plan, operand, product.dtype)


def _copy_bytes(operand: View) -> int:
    return VECTOR_BYTES if is_aligned(fastest_last(operand), operand.dtype) else operand.dtype.itemsize


def _spreading_bytes(device: DeviceInfo, blocks: int) -> int:
    """The shared memory that keeps an SM from taking more than its share of a few blocks.

    An early launch gives them to whichever SMs have room first.
    """
    share = next((it for it in range(1, 5) if blocks <= it * device.sm_count), None)
    return device.shared_bytes // (share + 1) + 1024 if share and device.has_clusters else 0


def launch_mma(plan: PlanBuilder, product: Product) -> None:
    a = _readable(plan, product, product.a)
    b = a if product.symmetric else _readable(plan, product, product.b)
    method, b_bytes = _method(product), LINE_BYTES * b.dtype.itemsize // a.dtype.itemsize

    def cost(tiling: Tiling) -> Cost:
        tile_m, tile_n, warp_m, warp_n, *_, speed = tiling
        if warp_m == warp_n == 16 and product.tile_count(tile_m, tile_n) <= plan.device.sm_count:
            speed *= LONE_SPEED
        finish = product.finish_cycles(tile_m, tile_n)
        return Cost(tile_m, tile_n, plan.device.sm_count, RATES[method] * speed, finish)

    fitting = (it for it in TILINGS[method] if it.shared_bytes(b_bytes) <= plan.device.shared_bytes)
    if product.epilogue.in_place and product.extents[2] <= SHALLOW:
        fitting = (it for it in fitting if it.blocks_per_sm > 1)
    costs = {it: cost(it) for it in fitting if it.tile_m == it.tile_n or not product.symmetric}
    tiling, chunk = choose(plan.device, product, costs)
    tile_m, tile_n, warp_m, warp_n, stages, blocks_per_sm, _ = tiling
    if warp_m == warp_n == 16 and blocks_per_sm * MIN_CHUNK <= chunk < product.extents[2]:
        chunk = cdiv(chunk, blocks_per_sm * CHUNK_STEP) * CHUNK_STEP  # more parts hide each other's waits
    pitch_a, pitch_b = (product.parts * pitch_of(fastest_last(view)) for view in (a, b))
    with split_k(plan, replace(product, a=a, b=b), chunk) as part:
        # A pointer steps over a whole tile, even one that reaches past the operand.
        reach = max(abs(pitch_a), abs(pitch_b)) * max(tile_m, tile_n)
        index = index_dtype(part.views, *part.extents, reach)
        constants, arguments = part.common_parameters(index, 2, tile_m, tile_n)
        constants |= {
            "split_tf32": SPLIT_TF32,
            "Sum": FLOAT64 if method == "widened float32" else part.accumulator_dtype,
            "COPY_A": _copy_bytes(a),
            "COPY_B": _copy_bytes(b),
            "TILE_M": tile_m,
            "TILE_N": tile_n,
            "WARP_M": warp_m,
            "WARP_N": warp_n,
            "STAGES": stages,
            "PLANES": part.planes,
            "BLOCKS_PER_SM": blocks_per_sm,
            "COMPLEX": part.parts > 1,
            "SYMMETRIC": part.symmetric,
        }
        arguments |= {"pitch_a": Scalar(pitch_a, index), "pitch_b": Scalar(pitch_b, index)}
        count = part.tile_count(tile_m, tile_n)
        plan.launch(
            "gemm_mma",
            constants,
            {"a": reads_parts(a), "b": reads_parts(b), "c": [*map(writes, part.outputs)], **arguments},
            grid=count,
            threads=32 * (tile_m // warp_m) * (tile_n // warp_n),
            shared_bytes=max(tiling.shared_bytes(b_bytes), _spreading_bytes(plan.device, count)),
            work=cdiv(product.multiplies, 32),
            pdl=True,
        )

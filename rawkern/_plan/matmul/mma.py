"""Launching `gemm_mma`, for float64 and for the tensor cores of cards other than Hopper."""

from dataclasses import replace
from typing import NamedTuple

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import part_of
from rawkern._core.plan import Scalar
from rawkern._plan.builder import PlanBuilder, cdiv, writes
from rawkern._plan.layout import index_dtype
from rawkern._plan.matmul.cost import Cost, choose
from rawkern._plan.matmul.operands import SPLIT_TF32, aligned, fastest_last, pitch_of
from rawkern._plan.matmul.product import Product, reads_parts
from rawkern._plan.matmul.split import split_k

LINE_BYTES = 128  # of k, in one stage


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    warp_m: int
    warp_n: int
    stages: int
    blocks_per_sm: int  # the fewest that the registers must leave room for
    speed: float  # roughly, against the best

    def shared_bytes(self) -> int:
        return self.stages * (self.tile_m + self.tile_n) * LINE_BYTES


_SMALL = Tiling(64, 64, 32, 32, 4, 2, 0.55)
# By the size of an element in bytes, and the planes. Each has tilings within 99 KB of shared memory.
TILINGS = {
    (1, 1): (Tiling(128, 128, 64, 64, 3, 2, 1.0), _SMALL),
    (2, 1): (Tiling(128, 128, 64, 64, 3, 2, 1.0), _SMALL),
    (4, 1): (Tiling(128, 128, 64, 64, 3, 2, 1.0), _SMALL),
    (4, 2): (Tiling(128, 64, 32, 32, 4, 1, 1.0), _SMALL),
    (8, 1): (Tiling(128, 128, 64, 32, 3, 1, 1.0), _SMALL),
}
RATES = {(1, 1): 2200, (2, 1): 1100, (4, 1): 450, (4, 2): 130, (8, 1): 120}  # multiplies in a cycle


def _costs(device: DeviceInfo, product: Product) -> dict[Tiling, Cost]:
    kind = part_of(product.dtype).itemsize, product.planes

    def cost(tiling: Tiling) -> Cost:
        tile_m, tile_n, *_, speed = tiling
        return Cost(
            tile_m, tile_n, device.sm_count, RATES[kind] * speed, product.finish_cycles(tile_m, tile_n)
        )

    return {it: cost(it) for it in TILINGS[kind] if it.shared_bytes() <= device.shared_bytes}


def launch_mma(plan: PlanBuilder, product: Product) -> None:
    a = aligned(plan, product.a, product.dtype)
    b = a if product.symmetric else aligned(plan, product.b, product.dtype)
    tiling, chunk = choose(plan.device, product, _costs(plan.device, product))
    tile_m, tile_n, warp_m, warp_n, stages, blocks_per_sm, _ = tiling
    pitch_a, pitch_b = (product.parts * pitch_of(fastest_last(view)) for view in (a, b))
    with split_k(plan, replace(product, a=a, b=b), chunk) as part:
        # A pointer steps over a whole tile, even one that reaches past the operand.
        reach = max(pitch_a, pitch_b) * max(tile_m, tile_n)
        index = index_dtype(part.views, *part.extents, reach)
        constants, arguments = part.common_parameters(index, 2, tile_m, tile_n)
        constants |= {
            "split_tf32": SPLIT_TF32,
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
        plan.launch(
            "gemm_mma",
            constants,
            {"a": reads_parts(a), "b": reads_parts(b), "c": [*map(writes, part.outputs)], **arguments},
            grid=part.tile_count(tile_m, tile_n),
            threads=32 * (tile_m // warp_m) * (tile_n // warp_n),
            shared_bytes=tiling.shared_bytes(),
            work=cdiv(product.multiplies, 32),
        )

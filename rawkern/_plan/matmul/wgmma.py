"""Launching `gemm_wgmma`, for 8-bit integers, float16, bfloat16 and tf32 on Hopper's tensor cores."""

from dataclasses import replace
from typing import NamedTuple

from rawkern._core.device import WARPGROUP, DeviceInfo
from rawkern._core.dtypes import BYTES, FLOAT32, HALVES
from rawkern._core.kernel import TensorMapLayout
from rawkern._core.plan import View
from rawkern._core.sizes import gcd
from rawkern._core.spec import Shape
from rawkern._plan.builder import PlanBuilder, cdiv, int32, reads, writes
from rawkern._plan.layout import index_dtype
from rawkern._plan.matmul.cost import Cost, choose
from rawkern._plan.matmul.mma import widens_bytes
from rawkern._plan.matmul.operands import (
    aligned,
    aligned_copy,
    batch_strides,
    fastest_last,
    high_and_low,
    is_aligned,
    pitch_of,
)
from rawkern._plan.matmul.product import Product, runs_along_k
from rawkern._plan.matmul.split import split_k

BOX, WARP_ROWS, SWIZZLE_BYTES = 64, 16, 128
MAX_COORDINATE = 2**31 - 2**24  # leaves room for tiles and parts past the edge
BYTES_RATE = 4096  # multiplies in a cycle, times the size of an element
MAX_ACCUMULATORS = 128  # more leave no registers for an epilogue, or for stores that TMA cannot make
MIN_REUSE = 256  # float32 that has to be laid out anew repays that only if it meets so many rows


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    consumers: int  # warpgroups
    ping_pong: bool  # whether two consumers take tiles in turn, and do not share each
    stages: int
    cluster: int  # blocks, one above another, that share b
    buffers: int  # boxes of results that a warp may have on their way out
    speed: float  # roughly, against the best

    def accumulators(self) -> int:
        """The accumulators that one thread holds."""
        return self.tile_m * self.tile_n * (1 + self.ping_pong) // (self.consumers * WARPGROUP)

    def shared_bytes(self, planes: int) -> int:
        stage = planes * (self.tile_m + self.tile_n) * SWIZZLE_BYTES + 16  # with its two barriers
        return self.stages * stage + 4 * self.consumers * self.buffers * WARP_ROWS * SWIZZLE_BYTES


# By the number of planes: 2 for tf32x3, and otherwise 1.
TILINGS = {
    1: (
        Tiling(128, 256, 2, False, 4, 2, 2, 1.0),
        Tiling(128, 256, 2, False, 4, 1, 2, 0.97),
        Tiling(128, 192, 2, True, 5, 2, 1, 1.01),
        Tiling(128, 192, 2, False, 4, 2, 3, 0.94),
        Tiling(128, 128, 2, True, 6, 2, 2, 0.87),
        Tiling(128, 128, 2, False, 6, 1, 2, 0.8),
        Tiling(64, 128, 1, False, 8, 1, 2, 0.55),
        Tiling(64, 64, 1, False, 8, 1, 2, 0.35),
    ),
    2: (Tiling(128, 128, 2, False, 3, 2, 2, 1.0), Tiling(64, 64, 1, False, 6, 1, 2, 0.35)),
}


def suits_wgmma(device: DeviceInfo, product: Product) -> bool:
    """Whether `gemm_wgmma` should run a product that is already known to suit tensor cores."""
    rows, columns, _ = product.extents
    if not device.has_wgmma or max(*product.extents, 2 * product.tile_count(BOX, BOX)) > MAX_COORDINATE:
        return False
    if product.dtype != FLOAT32:
        return product.dtype in (*BYTES, *HALVES) and not widens_bytes(product)
    if product.precision == "ieee":
        return False
    uses = ((product.a, columns), (product.b, rows))
    return all(reuse >= MIN_REUSE or (runs_along_k(view) and product.planes == 1) for view, reuse in uses)


def launch_wgmma(plan: PlanBuilder, product: Product, may_split: bool = True) -> None:
    a, b = (_readable(plan, product, view) for view in (product.a, product.b))
    tiling, chunk = choose(plan.device, product, _costs(plan.device, product))
    with split_k(plan, replace(product, a=a, b=b), chunk if may_split else product.extents[2]) as part:
        _launch(plan, part, tiling, cdiv(product.multiplies * product.planes**2, 128))


def _costs(device: DeviceInfo, product: Product) -> dict[Tiling, Cost]:
    rate = BYTES_RATE / product.dtype.itemsize / (2 * product.planes - 1)

    def cost(tiling: Tiling) -> Cost:
        tile_m, tile_n, _, ping_pong, _, cluster, _, speed = tiling
        finish = product.finish_cycles(tile_m, tile_n) * (1 + ping_pong)
        return Cost(
            tile_m * cluster, tile_n, device.sm_count // cluster, rate * cluster * speed, finish, ping_pong
        )

    plain = _is_mappable_result(product.c) and not product.epilogue.is_fused
    fitting = (it for it in TILINGS[product.planes] if plain or it.accumulators() <= MAX_ACCUMULATORS)
    return {it: cost(it) for it in fitting if it.cluster <= device.sm_count}


def box_columns(outputs: list[View]) -> int:
    """The columns that a warp finishes at a time: 128 bytes of the narrowest output, and at most 64."""
    return min(BOX, SWIZZLE_BYTES // min(view.dtype.itemsize for view in outputs))


def _is_mappable_result(c: View) -> bool:
    return (c.dtype in HALVES or c.dtype.itemsize == 4) and is_aligned(c, c.dtype)


def _readable(plan: PlanBuilder, product: Product, operand: View) -> View:
    """Return the operand, or a copy that TMA and the tensor cores can read: float32 must run along k."""
    if product.planes > 1:
        return high_and_low(plan, operand)
    if product.dtype == FLOAT32 and not runs_along_k(operand):
        return aligned_copy(plan, operand, FLOAT32)
    too_far_apart = _matrix_steps(operand, 1)[2] > MAX_COORDINATE
    return aligned(plan, operand, product.dtype, copy=too_far_apart)


def _launch(plan: PlanBuilder, product: Product, tiling: Tiling, work: int) -> None:
    a, b, outputs, planes = product.a, product.b, product.outputs, product.planes
    mapped_c = all(map(_is_mappable_result, outputs))
    if not mapped_c and any(c.dtype not in HALVES for c in outputs):
        tiling = tiling._replace(buffers=0)
    early = product.epilogue.early_extra(product.c) if mapped_c else -1
    if early >= 0 and tiling.ping_pong:  # a stage makes room for all of a tile's boxes
        tiling = tiling._replace(stages=tiling.stages - 1, buffers=tiling.buffers + 2)
    tile_m, tile_n, consumers, ping_pong, stages, cluster, buffers, _ = tiling
    # float32 counts as running along k even where k is a single value.
    views = [view if product.dtype == FLOAT32 else fastest_last(view) for view in (a, b)]
    (map_a, steps_a), (map_b, steps_b) = (_tensor_map(view, BOX, planes) for view in views)
    index = index_dtype((*outputs, *product.epilogue.extras))
    constants, arguments = product.common_parameters(index, 2, tile_m * cluster, tile_n, [steps_a, steps_b])
    constants |= {
        "TILE_M": tile_m,
        "TILE_N": tile_n,
        "CONSUMERS": consumers,
        "PING_PONG": ping_pong,
        "STAGES": stages,
        "CLUSTER": cluster,
        "BUFFERS": buffers,
        "MAPPED_C": mapped_c,
        "WIDTH_C": 2 if mapped_c else constants["WIDTH_C"],  # even where padded rows have an odd length
        "OUT_BOX": box_columns(outputs),
        "EARLY": early,
        "PLANES": planes,
        "A_ALONG_K": views[0] is a,
        "B_ALONG_K": views[1] is b,
    }
    targets = [
        writes(c, replace(_tensor_map(c, WARP_ROWS, 1)[0], tf32=False) if mapped_c else None) for c in outputs
    ]
    # The fewest clusters that need no more waves: the rest would only draw power.
    count = product.tile_count(tile_m * cluster, tile_n)
    clusters = cdiv(count, cdiv(count, plan.device.sm_count // cluster))
    plan.launch(
        "gemm_wgmma",
        constants,
        {"a": reads(a, map_a), "b": reads(b, map_b), "c": targets, **arguments, "tile_count": int32(count)},
        grid=clusters * cluster,
        threads=(consumers + 1) * WARPGROUP,
        shared_bytes=tiling.shared_bytes(planes),
        work=work,
        pdl=True,
    )


def _matrix_steps(view: View, planes: int) -> tuple[int, Shape, int]:
    """One stride that reaches every matrix, how many of it each batch axis takes, and how many in all."""
    strides, size = batch_strides(view), view.shape[-2] * pitch_of(view)
    apart = size if planes > 1 else gcd(*strides) or size or 1
    steps = tuple(stride // apart for stride in strides)
    return (
        apart,
        steps,
        planes + sum((extent - 1) * step for extent, step in zip(view.shape, steps, strict=False)),
    )


def _tensor_map(view: View, box_rows: int, planes: int) -> tuple[TensorMapLayout, Shape]:
    """Describe a batch of matrices as a 3-D tensor map, with each batch axis's step along its last."""
    (rows, columns), size = view.shape[-2:], view.dtype.itemsize
    apart, steps, matrices = _matrix_steps(view, planes)
    strides, box = (pitch_of(view) * size, apart * size), (SWIZZLE_BYTES // size, box_rows, 1)
    return TensorMapLayout(size, (columns, rows, matrices), strides, box, 128, view.dtype == FLOAT32), steps

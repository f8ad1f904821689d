"""Launching `gemm_wgmma`, for float16 and bfloat16 on Hopper's tensor cores."""

import math
from dataclasses import replace
from typing import NamedTuple

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import HALVES, DType
from rawkern._core.kernel import TensorMapLayout
from rawkern._core.plan import View
from rawkern._core.spec import VECTOR_BYTES, Shape, dense_strides
from rawkern._plan.builder import PlanBuilder, cdiv, int32, reads, writes
from rawkern._plan.elementwise import plan_copy
from rawkern._plan.layout import index_dtype
from rawkern._plan.matmul_product import Product, runs_along_k, transposed

BOX, WARP_ROWS, WARPGROUP = 64, 16, 128
ITEMSIZE = 2
ALIGNMENT = VECTOR_BYTES // ITEMSIZE  # of a tensor map's strides, in elements
MAX_COORDINATE = 2**31 - 2**16  # leaves room for tiles past the edge
MIN_MULTIPLIES = 32**3  # in one matrix: below it, a tile is nearly all padding
MIN_COPIED_EXTENT = 16  # a thinner product would spend more on copying an operand than on multiplying


class Tiling(NamedTuple):
    tile_m: int
    tile_n: int
    consumers: int  # warpgroups
    stages: int
    cluster: int  # blocks, one above another, that share b
    buffers: int  # boxes of results that a warp may have on their way out
    speed: float  # roughly, against the best

    def shared_bytes(self) -> int:
        stage = (self.tile_m + self.tile_n) * BOX * ITEMSIZE + 16  # with its two barriers
        return self.stages * stage + 4 * self.consumers * self.buffers * WARP_ROWS * BOX * ITEMSIZE


TILINGS = (
    Tiling(128, 256, 2, 4, 2, 2, 1.0),
    Tiling(128, 256, 2, 4, 1, 2, 0.97),
    Tiling(128, 192, 2, 4, 2, 3, 0.94),
    Tiling(128, 128, 2, 6, 1, 2, 0.8),
    Tiling(64, 128, 1, 8, 1, 2, 0.55),
    Tiling(64, 64, 1, 8, 1, 2, 0.35),
)


def suits_wgmma(device: DeviceInfo, product: Product) -> bool:
    if not device.has_wgmma or product.dtype not in HALVES or math.prod(product.extents) < MIN_MULTIPLIES:
        return False
    if max(*product.extents, product.tile_count(BOX, BOX)) > MAX_COORDINATE:
        return False
    in_place = all(_mappable(view, product.dtype) for view in (product.a, product.b))
    return in_place or min(product.extents) >= MIN_COPIED_EXTENT


def choose_tiling(device: DeviceInfo, product: Product) -> Tiling:
    def time(tiling: Tiling) -> float:
        count = product.tile_count(tiling.tile_m * tiling.cluster, tiling.tile_n)
        return cdiv(count, device.sm_count // tiling.cluster) * tiling.tile_m * tiling.tile_n / tiling.speed

    return min((tiling for tiling in TILINGS if tiling.cluster <= device.sm_count), key=time)


def launch_wgmma(plan: PlanBuilder, product: Product) -> None:
    a, b = (_mapped_or_copied(plan, view, product.dtype) for view in (product.a, product.b))
    product, c = replace(product, a=a, b=b), product.c
    tiling = choose_tiling(plan.device, product)
    if c.dtype not in HALVES or c.shape[-1] % ALIGNMENT or c.spec.align < VECTOR_BYTES:
        tiling = tiling._replace(buffers=0)
    tile_m, tile_n, consumers, stages, cluster, buffers, _ = tiling

    (map_a, steps_a), (map_b, steps_b) = (_tensor_map(_fastest_last(view), BOX) for view in (a, b))
    index = index_dtype(filter(None, (c, product.bias)))
    constants, arguments = product.common_parameters(index, 2, tile_m * cluster, tile_n, [steps_a, steps_b])
    constants |= {
        **{"TILE_M": tile_m, "TILE_N": tile_n, "CONSUMERS": consumers},
        **{"STAGES": stages, "CLUSTER": cluster, "BUFFERS": buffers},
    }
    target = writes(c, _tensor_map(c, WARP_ROWS)[0] if buffers else None)
    # The fewest clusters that need no more waves: the rest would only draw power.
    count = product.tile_count(tile_m * cluster, tile_n)
    clusters = cdiv(count, cdiv(count, plan.device.sm_count // cluster))
    plan.launch(
        "gemm_wgmma",
        constants,
        {"a": reads(a, map_a), "b": reads(b, map_b), "c": target, **arguments, "tile_count": int32(count)},
        grid=clusters * cluster,
        threads=(consumers + 1) * WARPGROUP,
        shared_bytes=tiling.shared_bytes(),
        work=cdiv(product.multiplies, 128),
    )


def _fastest_last(operand: View) -> View:
    return operand if runs_along_k(operand) else transposed(operand)


def _batch_strides(view: View) -> Shape:
    return tuple(
        stride if extent > 1 else 0 for extent, stride in zip(view.shape[:-2], view.strides, strict=False)
    )


def _mappable(operand: View, dtype: DType) -> bool:
    """Whether TMA can read an operand where it lies."""
    view = _fastest_last(operand)
    (rows, columns), (pitch, step) = view.shape[-2:], view.strides[-2:]
    if view.dtype != dtype or view.spec.align < VECTOR_BYTES or (step != 1 and columns > 1):
        return False
    if rows > 1 and (pitch < columns or pitch % ALIGNMENT):
        return False
    if any(stride < 0 or stride % ALIGNMENT for stride in _batch_strides(view)):
        return False
    return _tensor_map(view, BOX)[0].shape[-1] <= MAX_COORDINATE


def _mapped_or_copied(plan: PlanBuilder, operand: View, dtype: DType) -> View:
    """An operand that TMA can read: if need be, a copy of its distinct matrices with padded rows."""
    if _mappable(operand, dtype):
        return operand
    view = _fastest_last(operand)
    kept = _batch_strides(view)
    shape = (
        *(extent if stride else 1 for extent, stride in zip(view.shape, kept, strict=False)),
        *view.shape[-2:],
    )
    padded = (*shape[:-1], cdiv(shape[-1], ALIGNMENT) * ALIGNMENT)
    copy = plan.allocate(padded, dtype).restride(shape, dense_strides(padded))
    plan_copy(plan, copy, view.restride(shape, view.strides))
    copy = copy.restride(view.shape, _batch_strides(copy) + copy.strides[-2:])
    return copy if runs_along_k(operand) else transposed(copy)


def _tensor_map(view: View, box_rows: int) -> tuple[TensorMapLayout, Shape]:
    """A map of three axes, and how far each batch axis moves along its last.

    That axis steps by the batch strides' greatest common divisor, so it reaches every matrix.
    """
    (rows, columns), strides = view.shape[-2:], _batch_strides(view)
    pitch = view.strides[-2] if rows > 1 else cdiv(columns, ALIGNMENT) * ALIGNMENT
    apart = math.gcd(*strides) or rows * pitch
    steps = tuple(stride // apart for stride in strides)
    matrices = 1 + sum((extent - 1) * step for extent, step in zip(view.shape, steps, strict=False))
    byte_strides = (pitch * ITEMSIZE, apart * ITEMSIZE)
    return TensorMapLayout(ITEMSIZE, (columns, rows, matrices), byte_strides, (BOX, box_rows, 1), 128), steps

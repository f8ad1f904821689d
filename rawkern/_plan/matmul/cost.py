"""The cost model, which picks a product's tiling and how many ways to split k.

Times are in an SM's cycles, and the rates are roughly an H100's. Only their ratios matter.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

from rawkern._core.device import DeviceInfo
from rawkern._core.sizes import least, most
from rawkern._plan.builder import cdiv
from rawkern._plan.matmul.product import Product

MEMORY_RATE = 13.0  # the bytes that memory delivers in a cycle, for each SM of the card
LONE_RATE = 21  # the most that one SM can draw
CACHE_RATE = 25  # the same through L2, with all SMs at work
LAUNCH_CYCLES = 5000
CHUNK_STEP, MIN_CHUNK = 64, 256  # of the values of k in one part
MIN_LONG_CHUNK, MAX_WAVES = 4096, 4  # of a split that takes several waves
STAGE_BYTES = 128  # of k, in the tensor-core kernels: a part is whole stages
# A product with an epilogue stays one launch, unless two are twice as fast or save this many cycles.
FUSED_PENALTY = 20_000

Tiling = TypeVar("Tiling")


class Cost(NamedTuple):
    """What a kernel spends on one tile."""

    tile_m: int
    tile_n: int
    slots: int  # the tiles that the card works on at once
    rate: float  # multiplies in a cycle
    finish: float  # the cycles that it takes to store a tile
    overlapped: bool = False  # whether the next tile's multiplies hide those


def choose(device: DeviceInfo, product: Product, costs: Mapping[Tiling, Cost]) -> tuple[Tiling, int]:
    """The fastest tiling, and the values of k in each part."""
    plans = [(tiling, chunk) for tiling, cost in costs.items() for chunk in _chunks(product, cost)]
    return min(plans, key=lambda it: _cycles(device, product, costs[it[0]], it[1]))


def _chunks(product: Product, cost: Cost) -> Iterator[int]:
    """Yield the depths to try for a part: all of k, and splits that fill one wave or, if k is long, a few."""
    depth, tiles = product.extents[2], product.tile_count(cost.tile_m, cost.tile_n)
    yield depth
    step = max(CHUNK_STEP, STAGE_BYTES // product.dtype.itemsize)
    if (parts := least(cost.slots // tiles, depth // MIN_CHUNK)) > 1:
        yield cdiv(depth, parts * step) * step
    elif tiles < cost.slots and depth >= 2 * MIN_LONG_CHUNK:
        for waves in range(2, MAX_WAVES + 1):
            yield cdiv(depth, least(waves * cost.slots // tiles, depth // MIN_LONG_CHUNK) * step) * step


def _cycles(device: DeviceInfo, product: Product, cost: Cost, chunk: int) -> float:
    depth = product.extents[2]
    parts = cdiv(depth, chunk) if chunk < depth else 1
    tiles = parts * product.tile_count(cost.tile_m, cost.tile_n)
    waves = cdiv(tiles, cost.slots)
    multiplying = cost.tile_m * cost.tile_n * chunk / cost.rate
    if cost.overlapped:
        computing = (waves - 1) * most(multiplying, cost.finish / 2) + multiplying + cost.finish
    else:
        computing = waves * (multiplying + cost.finish)
    busy = tiles / (waves * cost.slots)
    moving = product.nbytes / (device.sm_count * least(MEMORY_RATE, busy * LONE_RATE))
    # The two overlap, but never perfectly.
    cycles = most(computing, moving) + 0.1 * least(computing, moving)
    if parts == 1:
        return cycles
    partials = parts * product.c.spec.size * product.accumulator_dtype.itemsize
    cycles += LAUNCH_CYCLES + 2 * partials / (device.sm_count * CACHE_RATE)
    return cycles + least(cycles, FUSED_PENALTY) if product.epilogue.is_fused else cycles

"""Launching the kernels in which a team of threads holds a small matrix in shared memory."""

import math
from collections.abc import Mapping

from rawkern._core.device import WARP, DeviceInfo
from rawkern._core.dtypes import INT32, DType
from rawkern._core.plan import Access, Scalar, View
from rawkern._core.sizes import least, pinned
from rawkern._core.spec import dense_strides
from rawkern._plan.builder import PlanBuilder, cdiv, next_power_of_two, struct
from rawkern._plan.layout import axes_of, index_dtype, offset_calculator
from rawkern._plan.linalg.blocks import number_constants

THREADS, MAX_THREADS = 128, 512  # a block of several teams has THREADS
MAX_TEAM_EXTENT = 128  # a larger matrix is faster by blocks
BYTES_PER_LANE = 256  # of shared memory: more would leave an SM too few threads to hide its waits
BUSY_LANES = 512  # on each SM: a batch with fewer gets larger teams
STATIC_BYTES = 1024  # the most shared memory that a kernel declares itself

# A view, and the steps in a tile from row to row and along one.
Tiled = tuple[View, int, int]


def fits_a_tile(device: DeviceInfo, numbers: int, dtype: DType) -> bool:
    return numbers * dtype.itemsize <= device.shared_bytes - STATIC_BYTES


def bits_of(count: int) -> int:
    """The exponent of the first power of two that is at least `count`."""
    return next_power_of_two(count).bit_length() - 1


def choose_lanes(plan: PlanBuilder, batch: int, numbers: int, dtype: DType, useful: int) -> int:
    """The size of a team whose tile holds `numbers`, and which has work for `useful` lanes at most."""
    lanes = next_power_of_two(cdiv(numbers * dtype.itemsize, BYTES_PER_LANE))
    while lanes < useful and batch * lanes < BUSY_LANES * plan.device.sm_count:
        lanes *= 2
    # Many columns in a low tile would make its block too large.
    roomy = cdiv(THREADS * numbers * dtype.itemsize, plan.device.shared_bytes // 2)
    return min(
        max(min(lanes, next_power_of_two(useful)), min(next_power_of_two(roomy), THREADS)), MAX_THREADS
    )


def launch_teams(
    plan: PlanBuilder,
    name: str,
    pointers: Mapping[str, Access],
    tiled: Mapping[str, Tiled],
    extents: Mapping[str, int],
    *,
    numbers: int,
    lanes: int,
    work: int,
) -> None:
    """Launch a team for each matrix of the views in `tiled`, whose tile holds `numbers`.

    `work` is the multiply-adds for one matrix.
    """
    views = [it[0] for it in tiled.values()]
    shape, dtype = views[0].shape[:-2], views[0].dtype
    batch, threads = math.prod(shape), lanes if lanes > WARP else THREADS
    # The teams of a warp use different banks if their tiles lie an odd number of their lanes apart.
    spacing = lanes * (cdiv(numbers, lanes) | 1) if lanes < WARP else numbers
    index = index_dtype([*views, *(it.view for it in pointers.values())], (batch + 4 * MAX_THREADS) * spacing)

    def calculator(view: View, *steps: int) -> list[Scalar]:
        in_tiles = (*(spacing * it for it in dense_strides(shape)), *steps)
        matrix = (-1, -2) if abs(view.strides[-1]) <= abs(view.strides[-2]) else (-2, -1)
        order = (*matrix, *reversed(range(len(shape))))
        # No step is taken along an axis of one element, so its stride need not fit the index.
        strides = tuple(it if extent > 1 else 0 for extent, it in zip(view.shape, view.strides, strict=True))
        axes = axes_of(view.shape, [strides, in_tiles], order)
        if 0 in view.shape:  # nothing is copied, and so nothing is divided
            return [
                Scalar(0, index) for _ in offset_calculator([it._replace(extent=1) for it in axes], index)
            ]
        return offset_calculator(axes, index)

    plan.launch(
        name,
        {
            **number_constants(dtype),
            "Index": index,
            "RANK": len(shape) + 2,
            "MAX_THREADS": MAX_THREADS,
        },
        {
            **pointers,
            **{f"calc_{key}": calculator(*it) for key, it in tiled.items()},
            "teams": struct(index, batch=batch, lane_bits=bits_of(lanes), spacing=spacing),
            "extents": struct(INT32, **extents),
        },
        grid=cdiv(batch, threads // lanes),
        threads=threads,
        shared_bytes=pinned(threads // lanes * spacing * dtype.itemsize),
        work=batch * cdiv(work, 8),
    )


def across_bits(count: int, lanes: int) -> int:
    """How many lanes share `count` columns in a substitution."""
    return bits_of(least(count, lanes))

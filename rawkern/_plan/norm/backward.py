"""The plan for the gradients of layer_norm and rms_norm, for rows that a block can hold."""

from typing import Any

from rawkern._core.device import WARP
from rawkern._core.dtypes import FLOAT64, DType, compute_dtype
from rawkern._core.plan import Scalar, View
from rawkern._core.sizes import gcd, least, most
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.builder import PlanBuilder, cdiv, int32, int64, next_power_of_two, reads, writes
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.reduce.launch import launch_reduce
from rawkern._plan.reduce.reducers import Fold, Together
from rawkern._plan.threads_per_row import MAX_THREADS, THREADS
from rawkern._scalar.term import scalar_graph

# What a lane holds of a row at most. For halves, 16 bytes take 8 registers, and 16 for their column sums.
LANE_BYTES, MAX_VECTORS = 64, 16
SM_THREADS = 512  # which leaves each 128 registers


def _width(count: int, dtype: DType) -> int:
    return gcd(count, VECTOR_BYTES // dtype.itemsize)


def _per_lane(count: int, dtype: DType) -> int:
    """The most elements that a lane can hold."""
    return min(LANE_BYTES // dtype.itemsize, MAX_VECTORS * _width(count, dtype))


def suits_norm_backward(count: int, dtype: DType) -> bool:
    return 0 < count <= MAX_THREADS * _per_lane(count, dtype)


def plan_norm_backward(plan: PlanBuilder, g: View, x: View, *rest: Any) -> tuple[View, ...]:
    """Plan the gradient of x, and then those of the weight and the bias where the norm has them.

    `rest` is the weight if there is one, and any array to add to x's gradient. Then come the dtypes of the
    weight and the bias, with None for one left out, whether to centre, and eps.
    """
    *views, kinds, centred, eps = rest
    g, x, *views = (
        it if it.spec.contiguous and it.spec.align == VECTOR_BYTES else plan_converted(plan, it, it.dtype)
        for it in (g, x, *views)
    )
    scaled, shifted = (it is not None for it in kinds)
    weight, addends = views[0] if scaled else x, views[scaled:]  # x stands in for what is never read
    count, real = x.shape[-1], compute_dtype(x.dtype)
    rows, width = x.spec.size // count, _width(count, x.dtype)
    lanes = next_power_of_two(cdiv(count, _per_lane(count, x.dtype)))
    threads = most(lanes, THREADS)
    vectors = cdiv(count // width, lanes)
    blocks_per_sm = SM_THREADS // threads if x.dtype != FLOAT64 else 1
    # Lanes that are far from full keep too few bytes in flight while they wait at a layer norm's barriers.
    # A prefetch gains up to 25% there on an H100, and costs up to 14% elsewhere.
    percent_full = 100 * count * x.dtype.itemsize // (lanes * LANE_BYTES)
    looks_ahead = bool(centred and lanes > WARP and percent_full < (70 if blocks_per_sm > 1 else 80))
    # The fewest blocks that need no more turns.
    tiles = cdiv(rows, threads // lanes)
    blocks = cdiv(tiles, cdiv(tiles, least(tiles, blocks_per_sm * plan.device.sm_count)))
    dx, partials = plan.allocate(x.shape, x.dtype), plan.allocate((blocks, scaled + shifted, count), real)
    plan.launch(
        "norm_backward",
        {
            "Element": x.dtype,
            "Weight": weight.dtype,
            "THREADS": threads,
            "BLOCKS": blocks_per_sm,
            "LANES": lanes,
            "VECTORS": vectors,
            "WIDTH": width,
            "CENTRED": centred,
            "SCALED": scaled,
            "SHIFTED": shifted,
            "ADDED": bool(addends),
            "AHEAD": looks_ahead,
        },
        {
            "g": reads(g),
            "x": reads(x),
            "weight": reads(weight),
            "addend": reads(addends[0] if addends else x),
            "dx": writes(dx),
            "partials": writes(partials),
            "rows": int64(rows),
            "count": int32(count),
            "eps": Scalar(eps, real),
        },
        grid=blocks,
        threads=threads,
        work=x.spec.size,
    )
    sums = [plan.allocate((count,), it) for it in kinds if it is not None]
    if sums:
        shares = [
            partials.restride((blocks, count), partials.strides[::2], skip=at * count)
            for at in range(len(sums))
        ]
        unchanged = scalar_graph(list, [real] * len(sums))
        finish = scalar_graph(
            lambda totals: [total.astype(it.dtype) for total, it in zip(totals, sums, strict=True)],
            [real] * len(sums),
        )
        targets = [it.restride((1, count), (count, 1)) for it in sums]
        adding = Together([Fold("add", real)] * len(sums))
        launch_reduce(plan, adding, unchanged, finish, shares, (blocks, count), (0,), targets, [])
    return dx, *sums

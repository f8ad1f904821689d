"""The plan for the gradients of layer_norm and rms_norm, for rows that a block can hold."""

from typing import Any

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

MAX_VECTORS = 4  # in a lane. For halves, each takes 8 registers, and 16 for its column sums.
SM_THREADS = 512  # which leaves each 128 registers


def _width(count: int, dtype: DType) -> int:
    return gcd(count, VECTOR_BYTES // dtype.itemsize)


def suits_norm_backward(count: int, dtype: DType) -> bool:
    return 0 < count // _width(count, dtype) <= MAX_THREADS * MAX_VECTORS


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
    lanes = next_power_of_two(cdiv(count // width, MAX_VECTORS))
    threads = most(lanes, THREADS)
    vectors = cdiv(count // width, lanes)
    blocks_per_sm = SM_THREADS // threads if x.dtype != FLOAT64 else 1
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

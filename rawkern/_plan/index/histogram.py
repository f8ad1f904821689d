"""The plans for counting, or summing weights, by bin."""

from rawkern._core.dtypes import BOOL, FLOAT64, UINT32, UINT64
from rawkern._core.plan import Scalar, View
from rawkern._plan.builder import PlanBuilder, cdiv, int32, reads, writes
from rawkern._plan.elementwise.maps import plan_fill
from rawkern._plan.index.plan import Selection, plan_scatter_add
from rawkern._plan.layout import index_dtype, vector_width
from rawkern._plan.reduce.plan import Reduction, plan_reduction
from rawkern._scalar.term import Term, scalar_graph

THREADS, UNROLL = 1024, 4  # one block on each SM
# Counts need a copy for each lane. Adding a float64 is a compare-and-swap loop, which warps contend for too.
COUNT_COPIES, WEIGHT_COPIES = 32, 256
COPIES_BYTES = 96 * 1024  # of all copies together, which leaves the rest to L1
BLOCK_ELEMENTS = 2**30  # so that a block's counts fit in 32 bits


def plan_highest(plan: PlanBuilder, x: View, report: View) -> None:
    """Store the bits of a vector's largest integer. Read as unsigned, a negative one is larger still."""
    highest = plan_reduction(
        plan, x if x.dtype == BOOL else x.as_bits(), Reduction("max", (0,), False, UINT64)
    )
    plan.redirect(highest.slot, report)


def plan_histogram(plan: PlanBuilder, totals: View, x: View, weights: View | None = None) -> None:
    """Add 1, or weights[i], to totals[x[i]]. All are vectors, `totals` is dense, and `x` is in its bounds."""
    (bins,), (count,) = totals.shape, x.shape
    partial = FLOAT64 if weights else UINT32
    nbytes = bins * partial.itemsize
    if nbytes > plan.device.shared_bytes:
        if weights is None:
            weights = plan.allocate((), totals.dtype)
            plan_fill(plan, weights, 1)
        plan_scatter_add(plan, totals, weights, x, Selection((None,), (0,), "clip"))
        return
    copies = WEIGHT_COPIES if weights else COUNT_COPIES
    while copies > 1 and copies * nbytes > min(COPIES_BYTES, plan.device.shared_bytes):
        copies //= 2

    def entry(values: list[Term]) -> list[Term]:
        bin = values[0].to(UINT32)
        return [bin, values[1].to(FLOAT64) if weights else bin.like(1)]

    keys = x if x.dtype == BOOL else x.as_bits()
    inputs = [keys, weights] if weights else [keys]
    kinds = tuple(view.dtype for view in inputs)
    width = min(vector_width(view, ()) if view.strides[0] == 1 else 1 for view in inputs)
    index, unroll = index_dtype(inputs, count), UNROLL if width > 1 else 2 * UNROLL
    blocks = min(cdiv(count, THREADS * unroll * width), plan.device.sm_count)
    plan.launch(
        "histogram",
        {
            "entry": scalar_graph(entry, kinds),
            "Inputs": kinds,
            "Sum": partial,
            "Total": FLOAT64 if weights else UINT64,
            "Index": index,
            "THREADS": THREADS,
            "UNROLL": unroll,
            "WIDTH": width,
            "LOADS": "v" * len(inputs),
        },
        {
            "inputs": [reads(view) for view in inputs],
            "totals": writes(totals if weights else totals.as_bits()),
            "steps": [Scalar(view.strides[0] if count > 1 else 0, index) for view in inputs],
            "count": Scalar(count, index),
            "bins": int32(bins),
            "copies": int32(copies),
        },
        grid=max(blocks, cdiv(count, BLOCK_ELEMENTS)),
        threads=THREADS,
        shared_bytes=copies * nbytes,
        work=count,
    )

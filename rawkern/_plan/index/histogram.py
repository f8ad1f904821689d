"""The plans for counting, or summing weights, by bin."""

from collections.abc import Callable
from typing import Any

from rawkern._core.dtypes import BOOL, FLOAT64, INT32, INT64, UINT32, UINT64
from rawkern._core.plan import Scalar, View, Word
from rawkern._plan.builder import PlanBuilder, cdiv, int32, reads, writes
from rawkern._plan.elementwise.maps import Positions, plan_fill, plan_map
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
    """Store the bits of an array's largest integer. Read as unsigned, a negative one is larger still."""
    over_all = Reduction("max", tuple(range(len(x.shape))), False, UINT64)
    highest = plan_reduction(plan, x if x.dtype == BOOL else x.as_bits(), over_all)
    plan.redirect(highest.slot, report)


def plan_histogram(plan: PlanBuilder, totals: View, x: View, weights: View | None = None) -> None:
    """Add 1, or weights[i], to totals[x[i]]. All are vectors, `totals` is dense, and `x` is in its bounds."""
    if totals.shape[0] * (FLOAT64 if weights else UINT32).itemsize > plan.device.shared_bytes:
        if weights is None:
            weights = plan.allocate((), totals.dtype)
            plan_fill(plan, weights, 1)
        plan_scatter_add(plan, totals, weights, x, Selection((None,), (0,), "clip"))
        return
    _launch(plan, totals, x if x.dtype == BOOL else x.as_bits(), weights, lambda key: key.to(UINT32), 0)


def plan_equal_bins(plan: PlanBuilder, x: View, *rest: Any) -> tuple[View, View]:
    """Count the elements of a vector in equal bins, or sum their weights. Returns the totals and the edges.

    `rest` is any weights, the spec of the edges, and a working dtype. Edge k is `k * step + first`, worked
    out in that dtype, but for the last. The words are `first`, `last`, `step`, `1 / step` and the last bin's
    number, in that dtype too.
    """
    *weights, like, working = rest

    def numbers(beside: Term) -> list[Term]:
        return [beside.builder.add("scalar", working, value=k) for k in range(5)]

    def edge(k: Term) -> Term:
        first, _, step, _, _ = numbers(k)
        return (k.apply(f"{working}_product", step) + first).astype(like.dtype).to(working)

    def edge_at(positions: list[Term]) -> list[Term]:
        k = positions[0].to(working)
        _, last, _, _, top = numbers(k)
        return [(k > top).select(last, edge(k)).astype(like.dtype)]

    def bin_of(element: Term) -> Term:
        value = element.to(working)
        first, last, _, scale, top = numbers(value)

        # Rounding may put the guess one bin off.
        guess = ((value - first) * scale).apply("floor")
        guess = (guess < top).select(guess, top)
        higher = ((guess < top) & (edge(guess + 1) <= value)).select(guess + 1, guess)
        found = (value < edge(guess)).select(guess - 1, higher)
        return ((edge(value.like(0)) <= value) & (value <= last)).select(found, -1).to(INT32).to(UINT32)

    totals = plan.allocate((like.size - 1,), FLOAT64 if weights else INT64)
    edges = plan.allocate(like.shape, like.dtype)
    plan_fill(plan, totals, 0)
    _launch(plan, totals, x, weights[0] if weights else None, bin_of, 5)
    plan_map(plan, scalar_graph(edge_at, [INT64]), [Positions(like.shape, (1,))], [edges], range(5))
    return totals, edges


def _launch(
    plan: PlanBuilder,
    totals: View,
    keys: View,
    weights: View | None,
    bin_of: Callable[[Term], Term],
    words: int,
) -> None:
    (bins,), (count,) = totals.shape, keys.shape
    partial = FLOAT64 if weights else UINT32
    nbytes = bins * partial.itemsize
    copies = WEIGHT_COPIES if weights else COUNT_COPIES
    while copies > 1 and copies * nbytes > min(COPIES_BYTES, plan.device.shared_bytes):
        copies //= 2

    def entry(values: list[Term]) -> list[Term]:
        bin = bin_of(values[0])
        return [bin, values[1].to(FLOAT64) if weights else bin.like(1)]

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
            "scalars": [Word(at) for at in range(words)],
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

"""Launching `reduce_pairs`, for reductions whose inputs are small and meet by broadcasting."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rawkern._core.dtypes import UINT8
from rawkern._core.plan import Scalar, View, Word
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES, Shape
from rawkern._plan.builder import PlanBuilder, cdiv, int32, writes
from rawkern._plan.elementwise.maps import Positions, pointers_to
from rawkern._plan.layout import axes_of, index_dtype, merge, offset_calculator, vector_width
from rawkern._plan.reduce import launch as reduce
from rawkern._plan.reduce.reducers import Fold, Reducer
from rawkern._scalar.graph import Graph
from rawkern._scalar.term import scalar_graph

THREADS, SM_THREADS = 128, 4096  # of a block, and what splitting aims for
STEPS = 8  # the pairs on one iteration
STEP_REGISTERS = 64  # the most that their offsets and states may take
SHORT_DEPTH = 4  # an inner reduction of no more is unrolled
MIN_ITERATIONS = 4  # of a thread: fewer do not repay splitting
MAX_ITERATIONS = 512  # bounds a chain of roundings


class Nested(NamedTuple):
    """The inner reduction. It runs over the last axis of those inputs that have one more than the others."""

    reducer: Reducer
    lift: Graph


def is_of_pairs(inputs: Sequence[View | Positions], shape: Shape, axes: Shape) -> bool:
    """Whether this is an all-pairs reduction.

    There, some arrays move along kept axes alone, and the others along reduced axes alone.
    """
    kinds = {
        frozenset(axis in axes for axis in range(len(shape)) if view.strides[axis])
        for view in inputs
        if isinstance(view, View)
    }
    return kinds - {frozenset()} == {frozenset([True]), frozenset([False])}


def launch_pairs(
    plan: PlanBuilder,
    reducer: Reducer,
    lift: Graph,
    finish: Graph,
    inputs: Sequence[View | Positions],
    shape: Shape,
    axes: Shape,
    outputs: Sequence[View],
    words: Sequence[int],
    nested: Nested | None,
) -> None:
    """Launch `reduce_pairs`, with the arguments of `launch_reduce`.

    `lift` takes the inputs and then the state of the inner reduction.
    """
    strides = [it.strides[: len(shape)] for it in inputs]
    kept = merge(axes_of(shape, strides, reduce.kept_axes(outputs[0], axes)), len(inputs))
    reduced = merge(axes_of(shape, strides, sorted(axes, reverse=True)), len(inputs))
    results, count = (math.prod(axis.extent for axis in each) for each in (kept, reduced))
    inner = {k: it for k, it in enumerate(inputs) if len(it.shape) > len(shape)}
    depth = max((it.shape[-1] for it in inner.values()), default=1)
    sources = pointers_to(inputs, outputs[0])
    dtypes = tuple(source.view.dtype for source in sources)
    nested = nested or Nested(
        Fold("add", UINT8), scalar_graph(lambda it: [it[0].builder.constant(0, UINT8)], dtypes)
    )

    moving = [it for it in inner.values() if isinstance(it, View) and it.strides[-1]]
    widths = (vector_width(it, it.strides[:-1]) if it.strides[-1] == 1 else 1 for it in moving)
    width = gcd(depth, VECTOR_BYTES // 4, *widths)

    def access(it: View | Positions) -> str:
        return "i" if isinstance(it, Positions) else {0: "b", 1: "v"}.get(it.strides[-1], "g")

    changing = [k for k in range(len(inputs)) if any(axis.strides[k] for axis in reduced)]
    steps = STEPS
    registers = 2 * len(changing) + sum(cdiv(it.itemsize, 4) for it in nested.reducer.dtypes)
    while steps > 1 and (steps * registers > STEP_REGISTERS or steps >= 2 * count):
        steps //= 2
    iterations, state_bytes = cdiv(count, steps), sum(dtype.itemsize for dtype in reducer.dtypes)
    busy = min(plan.device.sm_count * SM_THREADS // results, iterations // MIN_ITERATIONS)
    splits = max(
        min(max(busy, cdiv(iterations, MAX_ITERATIONS)), reduce.SCRATCH_BYTES // (results * state_bytes)), 1
    )
    targets = outputs if splits == 1 else reduce.allocate_shares(plan, splits, results, reducer.dtypes)
    views = [it for it in inputs if isinstance(it, View)]
    index = index_dtype(views, count + splits * steps, results * splits)
    outer, within = (reduce.state_graphs(it, in_order=True) for it in (reducer, nested.reducer))
    plan.launch(
        "reduce_pairs",
        {
            **{name: outer[name] for name in ("identity", "append", "States")},
            "inner_identity": within["identity"],
            "inner_append": within["append"],
            "Inner": within["States"],
            "lift": lift,
            "inner_lift": nested.lift,
            "Inputs": dtypes,
            "Index": index,
            "finish": finish if splits == 1 else scalar_graph(list, reducer.dtypes),
            "Outputs": tuple(view.dtype for view in targets),
            "KEPT_RANK": len(kept),
            "REDUCED_RANK": len(reduced),
            "THREADS": THREADS,
            "STEPS": steps,
            "WIDTH": width,
            "DEPTH": depth if depth <= SHORT_DEPTH else 0,
            "CHANGING": sum(1 << k for k in changing),
            "LOADS": "".join(
                "-" if k in inner else "v" if isinstance(it, View) else "i" for k, it in enumerate(inputs)
            ),
            "INNER_LOADS": "".join(access(it) if k in inner else "-" for k, it in enumerate(inputs)),
        },
        {
            "inputs": sources,
            "outputs": [writes(view) for view in targets],
            "scalars": [Word(word) for word in words],
            "kept": offset_calculator(kept, index),
            "reduced": offset_calculator(reduced, index),
            "along": [Scalar(it.strides[-1] * (k in inner), index) for k, it in enumerate(inputs)],
            "results": Scalar(results, index),
            "count": Scalar(count, index),
            "splits": Scalar(splits, index),
            "depth": int32(depth),
        },
        grid=cdiv(results * splits, THREADS),
        threads=THREADS,
        work=results * count * depth,
    )
    if splits > 1:
        reduce.combine_shares(plan, reducer, targets, finish, outputs, [Word(word) for word in words])

"""Plans for gathers, scatters and binary searches."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rawkern._core import dtypes
from rawkern._core.dtypes import INT64, UINT64
from rawkern._core.plan import Scalar, View
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES, Shape, broadcast_strides
from rawkern._plan.builder import PlanBuilder, cdiv, int64, reads, writes
from rawkern._plan.elementwise.maps import plan_converted, plan_copy
from rawkern._plan.layout import axes_of, index_dtype, merge, offset_calculator, vector_width
from rawkern._scalar.term import Term, scalar_graph
from rawkern._scalar.ufuncs import UFUNCS

THREADS, UNROLL = 256, 4
GATHER, SCATTER, ADD = range(3)


class Selection(NamedTuple):
    """Which element of a table each item of `shape` stands for. The index arrays broadcast to that shape."""

    shape: Shape
    follows: tuple[int | None, ...]  # for each of its axes, the table's axis that moves with it, if one does
    indexed: Shape  # for each index array, the table's axis
    mode: str  # "raise" is for indices that have been checked, and counts a negative one from the end


def plan_gather(plan: PlanBuilder, table: View, *rest: Any) -> View:
    """Plan a gather from `table`. `rest` is the index arrays, and the Selection."""
    items = plan.allocate(rest[-1].shape, table.dtype)
    _launch(plan, GATHER, table.as_bits(), items.as_bits(), rest[:-1], rest[-1])
    return items


def plan_scatter(plan: PlanBuilder, table: View, items: View, *rest: Any) -> None:
    """Plan a scatter into `table`. `items` broadcast to the selection, and overlap nothing."""
    items = items if items.dtype == table.dtype else plan_converted(plan, items, table.dtype)
    _launch(plan, SCATTER, table.as_bits(), items.as_bits(), rest[:-1], rest[-1])


def plan_scatter_add(plan: PlanBuilder, table: View, items: View, *rest: Any) -> None:
    """Plan an atomic scatter-add. A table narrower than 32 bits is summed in a wider copy."""
    wide = table.dtype
    if wide.itemsize < 4:
        wide = dtypes.FLOAT32 if dtypes.is_float(wide) else dtypes.INT32
    sums, items = (
        view if view.dtype == wide else plan_converted(plan, view, wide) for view in (table, items)
    )
    operands = (sums, items) if dtypes.is_float(wide) else (sums.as_bits(), items.as_bits())
    _launch(plan, ADD, *operands, rest[:-1], rest[-1])
    if sums is not table:
        plan_copy(plan, table, sums)


def _in_bounds(index: Term, extent: Term, mode: str) -> Term:
    if index.dtype == UINT64:
        limit = extent.to(UINT64)
        inside = index.apply("modulo", limit) if mode == "wrap" else (index < limit).select(index, limit - 1)
        return inside.to(INT64)
    index = index.to(INT64)
    if mode == "wrap":
        return UFUNCS["remainder"](index, extent)  # type: ignore[return-value]
    index = (index < 0).select(index + extent, index) if mode == "raise" else index
    return (index < 0).select(0, (index < extent).select(index, extent - 1))


def _launch(
    plan: PlanBuilder, operation: int, table: View, items: View, indices: Sequence[View], selection: Selection
) -> None:
    shape, follows, indexed, mode = selection
    starts = tuple(0 if axis is None or table.shape[axis] == 1 else table.strides[axis] for axis in follows)
    strides = [
        *(broadcast_strides(it.spec, shape) for it in indices),
        starts,
        broadcast_strides(items.spec, shape),
    ]
    if 0 in shape:
        return
    first, *others = axes = merge(axes_of(shape, strides, reversed(range(len(shape)))), len(strides))
    count, width = math.prod(shape), 1
    if operation != ADD and first.strides == (*(0 for _ in indices), 1, 1):
        in_table = [*(axis.strides[-2] for axis in others), *(table.strides[axis] for axis in indexed)]
        in_items = (axis.strides[-1] for axis in others)
        width = gcd(first.extent, vector_width(table, in_table), vector_width(items, in_items))
        width = min(width, VECTOR_BYTES // table.dtype.itemsize)

    def place(values: list[Term]) -> list[Term]:
        builder = values[0].builder
        offset = builder.constant(0, INT64)
        for k, index in enumerate(values):
            extent, stride = (builder.add("scalar", INT64, value=2 * k + it) for it in range(2))
            offset = offset + _in_bounds(index, extent, mode) * stride
        return [offset]

    kinds = tuple(view.dtype for view in indices)
    index = index_dtype([table, items, *indices], count)
    unroll = UNROLL if count >= 4 * plan.device.sm_count * THREADS * UNROLL * width else 1
    source, target = (table, items) if operation == GATHER else (items, table)
    plan.launch(
        "indexed_copy",
        {
            "place": scalar_graph(place, kinds),
            "Indices": kinds,
            "Element": table.dtype,
            "Index": index,
            "RANK": len(axes),
            "THREADS": THREADS,
            "UNROLL": unroll,
            "WIDTH": width,
            "LOADS": "v" * len(indices),
            "OPERATION": operation,
        },
        {
            "source": reads(source),
            "target": writes(target),
            "indices": [reads(it) for it in indices],
            "scalars": [int64(each[axis]) for axis in indexed for each in (table.shape, table.strides)],
            "offset_calc": offset_calculator(axes, index),
            "count": Scalar(count, index),
        },
        grid=cdiv(count, THREADS * unroll * width),
        threads=THREADS,
        work=count,
    )


def plan_search(plan: PlanBuilder, table: View, values: View, right: bool) -> View:
    if len(table.shape) != 1:
        raise ValueError(f"searchsorted takes a sorted array of one dimension, not of shape {table.shape}")
    dtype = dtypes.result_type(table.dtype, values.dtype)

    def precedes(pair: list[Term]) -> list[Term]:
        """Whether an element sorts before a value, with NaN last."""
        low, high = (it.to(dtype) for it in (pair[::-1] if right else pair))
        less = (low < high) | (high.differs(high) & low.equals(low))
        return [~less if right else less]

    places, count = plan.allocate(values.shape, INT64), values.spec.size
    if count:
        axes = merge(axes_of(values.shape, [values.strides], reversed(range(len(values.shape)))), 1)
        index = index_dtype([table, values, places], count, *table.shape)
        numbers = {"count": count, "extent": table.shape[0], "step": table.strides[0] * (table.shape[0] > 1)}
        plan.launch(
            "search_sorted",
            {
                "precedes": scalar_graph(precedes, [table.dtype, values.dtype]),
                "Element": table.dtype,
                "Value": values.dtype,
                "Index": index,
                "RANK": len(axes),
                "THREADS": THREADS,
            },
            {
                "table": reads(table),
                "values": reads(values),
                "places": writes(places),
                "offset_calc": offset_calculator(axes, index),
                **{name: Scalar(number, index) for name, number in numbers.items()},
            },
            grid=cdiv(count, THREADS),
            threads=THREADS,
            work=count,
        )
    return places

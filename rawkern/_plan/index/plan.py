"""Plans for gathers, scatters and binary searches."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, INT64, UINT64, DType
from rawkern._core.plan import Scalar, View, Word
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES, ArraySpec, Shape, broadcast_shapes, broadcast_strides
from rawkern._plan.builder import PlanBuilder, cdiv, int64, reads, writes
from rawkern._plan.elementwise.maps import Positions, plan_converted, plan_copy, pointers_to, strides_over
from rawkern._plan.layout import axes_of, index_dtype, merge, offset_calculator, vector_width
from rawkern._scalar.term import Term, scalar_graph
from rawkern._scalar.ufuncs import UFUNCS

THREADS, UNROLL = 256, 4
GATHER, SCATTER, ADD, CHECK = range(4)


class Selection(NamedTuple):
    """Which element of a table each item stands for. It has no sizes, so one plan serves many shapes."""

    follows: tuple[int | None, ...]  # for each axis of the items, the table's that moves with it, if one does
    indexed: Shape  # for each index array, the table's axis
    mode: str  # "raise" counts a negative index from the end
    after: int = 0  # how many of the items' axes come after those of the index arrays


class Placed(NamedTuple):
    """What the kernel does for one item."""

    positions: Sequence[Term]  # along each indexed axis of the table, and in bounds unless a number stands in
    is_bad: Term | bool = False  # an index was out of bounds, which is to be reported
    stands_in: Term | bool = False  # `number` takes the place of the element that would be loaded
    number: Term | None = None


# From an item's indices, the extents of their axes as int64, the call's words, and the type of offsets.
Place: TypeAlias = Callable[[list[Term], list[Term], Callable[[int, DType], Term], DType], Placed]


def plan_gather(plan: PlanBuilder, table: View, *rest: Any, report: View | None = None) -> View:
    """Plan a gather from `table`. `rest` is the index arrays, and the Selection."""
    *indices, selection = rest
    shape = selected_shape(table.spec, [it.spec for it in indices], selection)
    items, place = plan.allocate(shape, table.dtype), _by_mode(selection.mode, reports=bool(report))
    launch_indexed(plan, GATHER, table, items, shape, indices, selection, place, report=report)
    return items


def plan_checked_gather(plan: PlanBuilder, table: View, *rest: Any) -> View:
    """The same with a report after the index arrays. It is set if an item's index is out of bounds."""
    *indices, report, selection = rest
    return plan_gather(plan, table, *indices, selection, report=report)


def plan_check(plan: PlanBuilder, table: View, *rest: Any) -> None:
    """Only set the report. `rest` is the index arrays, the report, and the table's axis for each array."""
    *indices, report, indexed = rest
    shape = _joint_shape([it.spec for it in indices])
    extents = report.restride(table.shape, (0,) * len(table.shape))  # all that is used of the table
    selection, place = Selection((None,) * len(shape), indexed, "raise"), _by_mode("raise", reports=True)
    launch_indexed(plan, CHECK, extents, None, shape, indices, selection, place, report=report)


def plan_scatter(plan: PlanBuilder, table: View, items: View, *rest: Any) -> None:
    """Plan a scatter into `table`. `items` broadcast to the selection, and overlap nothing."""
    items = items if items.dtype == table.dtype else plan_converted(plan, items, table.dtype)
    _store(plan, SCATTER, table, items, *rest)


def plan_scatter_add(plan: PlanBuilder, table: View, items: View, *rest: Any) -> None:
    """Plan an atomic scatter-add. A table narrower than 32 bits is summed in a wider copy."""
    wide = table.dtype
    if wide.itemsize < 4:
        wide = dtypes.FLOAT32 if dtypes.is_float(wide) else dtypes.INT32
    sums, items = (
        view if view.dtype == wide else plan_converted(plan, view, wide) for view in (table, items)
    )
    _store(plan, ADD, sums, items, *rest)
    if sums is not table:
        plan_copy(plan, table, sums)


def plan_scatter_word(plan: PlanBuilder, table: View, *rest: Any) -> None:
    """Store the element whose bits are the call's word. The table is real."""
    _store(plan, SCATTER, table, None, *rest)


def plan_scatter_add_word(plan: PlanBuilder, table: View, *rest: Any) -> None:
    """Add the element whose bits are the call's word. The table is real, and has 32 bits or more."""
    _store(plan, ADD, table, None, *rest)


def _store(plan: PlanBuilder, operation: int, table: View, items: View | None, *rest: Any) -> None:
    *indices, selection = rest
    shape = selected_shape(table.spec, [it.spec for it in indices], selection)
    if items:
        items = items.restride(shape, broadcast_strides(items.spec, shape))
    place = _by_mode(selection.mode, word=None if items else as_moved(table, operation).dtype)
    launch_indexed(plan, operation, table, items, shape, indices, selection, place, words=int(not items))


def _joint_shape(indices: Sequence[ArraySpec]) -> Shape:
    try:
        return broadcast_shapes(*(it.shape for it in indices))
    except ValueError:
        shapes = " ".join(str(it.shape) for it in indices)
        raise IndexError(f"index arrays could not be broadcast together with shapes {shapes}") from None


def selected_shape(table: ArraySpec, indices: Sequence[ArraySpec], selection: Selection) -> Shape:
    followed = tuple(1 if axis is None else table.shape[axis] for axis in selection.follows)
    return broadcast_shapes(followed, _joint_shape(indices) + (1,) * selection.after)


def _by_mode(mode: str, *, reports: bool = False, word: DType | None = None) -> Place:
    """Place by arrays of indices. With a `word`, the call's first is an item of that dtype."""

    def place(indices: list[Term], extents: list[Term], words: Callable[..., Term], _: DType) -> Placed:
        positions, is_bad = [], extents[0].builder.constant(False, BOOL)
        for index, extent in zip(indices, extents, strict=True):
            index = index if index.dtype == UINT64 else index.to(INT64)
            extent = extent.to(index.dtype)
            if mode == "wrap":
                index = UFUNCS["remainder"](index, extent)  # type: ignore[assignment]
            elif index.is_signed:
                index = (index < 0).select(index + extent if mode == "raise" else 0, index)
            is_outside = index.to(UINT64) >= extent.to(UINT64)
            positions.append(index if mode == "wrap" else is_outside.select(extent - 1, index))
            is_bad |= is_outside
        return Placed(
            positions, reports and is_bad, word is not None, None if word is None else words(0, word)
        )

    return place


def as_moved(view: View, operation: int) -> View:
    """What the kernel takes: bits, except in a float sum, and complex numbers as an axis of two parts."""
    view = view.as_reals()
    return view if operation == ADD and dtypes.is_float(view.dtype) else view.as_bits()


def launch_indexed(
    plan: PlanBuilder,
    operation: int,
    table: View,
    items: View | None,
    shape: Shape,
    indices: Sequence[View | Positions],
    selection: Selection,
    place: Place,
    *,
    words: int = 0,
    report: View | None = None,
) -> None:
    """Launch `indexed_copy` over the items of this shape, with so many of the call's words."""
    follows, indexed, _, after = selection
    if 0 in shape:
        return
    if table.dtype.kind == "c":
        shape, follows, after = (*shape, 2), (*follows, len(table.shape)), after + 1
    table, items = as_moved(table, operation), items and as_moved(items, operation)
    starts = tuple(0 if axis is None or table.shape[axis] == 1 else table.strides[axis] for axis in follows)
    leading = len(shape) - after
    strides = [
        *(strides_over(it, shape[:leading]) + (0,) * after for it in indices),
        starts,
        broadcast_strides(items.spec, shape) if items else starts,
    ]
    first, *others = axes = merge(axes_of(shape, strides, reversed(range(len(shape)))), len(strides))
    count, width = math.prod(shape), 1
    if operation != ADD and first.strides == (*(0 for _ in indices), 1, 1):
        in_table = [*(axis.strides[-2] for axis in others), *(table.strides[axis] for axis in indexed)]
        in_items = (axis.strides[-1] for axis in others)
        width = gcd(first.extent, vector_width(table, in_table), vector_width(items or table, in_items))
        width = min(width, VECTOR_BYTES // table.dtype.itemsize)
    arrays = [it for it in (table, items, *indices) if isinstance(it, View)]
    index = index_dtype(arrays, count)
    sizes = [each[axis] for each in (table.shape, table.strides) for axis in indexed]

    def results(values: list[Term]) -> list[Term]:
        builder = values[0].builder

        def scalar(at: int, dtype: DType) -> Term:
            return builder.add("scalar", dtype, value=at)

        extents = [scalar(k, INT64) for k in range(len(indexed))]
        positions, *flags, number = place(values, extents, lambda at, it: scalar(len(sizes) + at, it), index)
        offset = builder.constant(0, index)
        for k, position in enumerate(positions, len(indexed)):
            offset = offset + position.to(index) * scalar(k, index)
        truths = (it if isinstance(it, Term) else builder.constant(it, BOOL) for it in flags)
        return [offset, *truths, number or builder.constant(0, table.dtype)]

    pointers = pointers_to(indices, table)
    kinds = tuple(it.view.dtype for it in pointers)
    unroll = UNROLL if count >= 4 * plan.device.sm_count * THREADS * UNROLL * width else 1
    source, target = (table, items or table) if operation == GATHER else (items or table, table)
    plan.launch(
        "indexed_copy",
        {
            "place": scalar_graph(results, kinds),
            "Indices": kinds,
            "Element": table.dtype,
            "Index": index,
            "RANK": len(axes),
            "THREADS": THREADS,
            "UNROLL": unroll,
            "WIDTH": width,
            "LOADS": "".join("v" if isinstance(it, View) else "i" for it in indices),
            "OPERATION": operation,
        },
        {
            "source": reads(source),
            "target": writes(target),
            "report": writes(report or target.restride((), (), dtype=INT64)),  # or any pointer stands in
            "indices": pointers,
            "sizes": [*map(int64, sizes)],
            "words": [*map(Word, range(words))] or [int64(0)],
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

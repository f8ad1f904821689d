"""Plans for joining arrays.

Cut at the axis, the result and each part are matrices with the same rows, and the parts lie side by side.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rawkern._core import dtypes
from rawkern._core.dtypes import UINT8, DType
from rawkern._core.plan import Argument, Scalar, View, Word
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES, ArraySpec, Shape
from rawkern._plan.builder import PlanBuilder, cdiv, int64, reads, writes
from rawkern._plan.elementwise.maps import plan_copy
from rawkern._plan.layout import Axis, axes_of, index_dtype, merge, offset_calculator

THREADS, UNROLL = 256, 4
CAPACITIES = (8, 32, 120)  # of the table, in parts. The last nearly fills a launch's parameters.
# A part of so many bytes, in rows as long as this, takes longer to copy than to launch for.
LARGE_PART, LONG_ROW = 2**22, 256


class Rows(NamedTuple):
    """How a part lies in memory, as a matrix."""

    length: int  # of a row, in bytes
    pitch: int  # from one row to the next, in bytes
    step: int  # from one element to the next, in elements
    vector: int  # the most bytes that one access may move

    @property
    def is_dense(self) -> bool:
        return self.step == 1 and self.pitch == self.length


def rows_of(part: ArraySpec, axis: int) -> Rows | None:
    """Cut a part before `axis`. None if the axes on either side do not step as one."""
    size = part.dtype.itemsize
    if not part.size:
        return Rows(0, 0, 1, VECTOR_BYTES)
    down, across = (
        merge(axes_of(part.shape, [part.strides], reversed(axes)), 1)
        for axes in (range(axis), range(axis, part.ndim))
    )
    if len(down) + len(across) > 2 or part.align < size:
        return None
    (rows, (pitch,)), (length, (step,)) = down[0], across[0]
    length, pitch = length * size, (length if rows == 1 else pitch) * size
    step = 1 if across[0].extent == 1 else step
    return Rows(length, pitch, step, gcd(part.align, length, pitch) if step == 1 else size)


def capacity_for(parts: int) -> int:
    return next(it for it in CAPACITIES if parts <= it)


def joined_dtype(kinds: Sequence[DType], dtype: DType | None) -> DType:
    dtype = dtypes.result_type(*kinds) if dtype is None else dtype
    for kind in kinds:
        dtypes.check_same_kind(kind, dtype)
    return dtype


def plan_concatenate(plan: PlanBuilder, *rest: Any) -> View:
    """`rest` is the parts, the axis, and the dtype or None."""
    *parts, axis, dtype = rest
    dtype = joined_dtype([it.dtype for it in parts], dtype)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    if any(
        it.spec.ndim <= axis or (it.shape[:axis], it.shape[axis + 1 :]) != (before, after) for it in parts
    ):
        raise ValueError(f"shapes {' '.join(str(it.shape) for it in parts)} must match but for axis {axis}")
    *starts, extent = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    whole = plan.allocate((*before, extent, *after), dtype)
    if whole.spec.size and not _launch_tables(plan, whole, parts, axis):
        for part, start in zip(parts, starts, strict=True):
            plan_copy(plan, whole.restride(part.shape, whole.strides, skip=start * whole.strides[axis]), part)
    return whole


def plan_stack(plan: PlanBuilder, *rest: Any) -> View:
    """The same along a new axis."""
    *parts, axis, dtype = rest
    shape = parts[0].shape
    if any(it.shape != shape for it in parts):
        raise ValueError(
            f"all arrays must have the same shape, not {' '.join(str(it.shape) for it in parts)}"
        )

    def inserted(numbers: Shape, number: int) -> Shape:
        return (*numbers[:axis], number, *numbers[axis:])

    slices = (it.restride(inserted(shape, 1), inserted(it.strides, 0)) for it in parts)
    return plan_concatenate(plan, *slices, axis, dtype)


def _launch_tables(plan: PlanBuilder, whole: View, parts: Sequence[View], axis: int) -> bool:
    """Join by `join_rows`, and say so, unless it cannot or a copy for each part is better."""
    count, nbytes = math.prod(whole.shape[:axis]), whole.spec.high
    if len(parts) == 1 or any(it.dtype != whole.dtype for it in parts):
        return False
    found = [(it, rows) for it in parts if (rows := rows_of(it.spec, axis))]
    if len(found) < len(parts):
        return False
    pitch, is_strided = nbytes // count, not all(rows.is_dense for _, rows in found)
    if nbytes >= LARGE_PART * len(parts) and (is_strided or pitch >= LONG_ROW * len(parts)):
        return False
    vector, start = math.gcd(*(rows.vector for _, rows in found)), 0
    for first in range(0, len(found), CAPACITIES[-1]):
        group = found[first : first + CAPACITIES[-1]]
        group += [(group[0][0], Rows(0, 0, 1, vector))] * (capacity_for(len(group)) - len(group))
        table = [*itertools.accumulate(rows.length for _, rows in group)]
        width = table[-1]
        if is_strided:
            table += [*(rows.pitch for _, rows in group), *(rows.step for _, rows in group)]
        target = whole.restride((), (), dtype=UINT8).restride((count, width), (pitch, 1), skip=start)
        addresses = [reads(it.restride((), (), dtype=UINT8)) for it, _ in group]
        _launch(plan, target, addresses, [*map(int64, table)], vector)
        start += width
    return True


def plan_join_words(plan: PlanBuilder, target: View, capacity: int, is_strided: bool, vector: int) -> None:
    """Fill a matrix of bytes from parts that no plan knows: the call's words are the kernel's whole table."""
    words = [*map(Word, range(capacity * (4 if is_strided else 2)))]
    _launch(plan, target, words[:capacity], words[capacity:], vector)


def _launch(
    plan: PlanBuilder, target: View, addresses: Sequence[Argument], table: Sequence[Argument], vector: int
) -> None:
    (rows, width), pitch = target.shape, target.strides[0]
    if not width:
        return
    axes = [Axis(width // vector, (vector, 0, vector)), Axis(rows, (pitch, 1, 0))]
    count, index = rows * axes[0].extent, index_dtype([target], pitch)
    plan.launch(
        "join_rows",
        {
            "Index": index,
            "THREADS": THREADS,
            "UNROLL": UNROLL,
            "BYTES": vector,
            "PARTS": len(addresses),
            "STRIDED": len(table) > len(addresses),
        },
        {
            "target": writes(target),
            "addresses": addresses,
            "table": table,
            "offset_calc": offset_calculator(axes, index),
            "count": Scalar(count, index),
        },
        grid=cdiv(count, THREADS * UNROLL),
        threads=THREADS,
        work=count,
    )

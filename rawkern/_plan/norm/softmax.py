"""Plans for softmax and log_softmax: a row in registers where it fits, and two passes where it does not."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from rawkern._core import dtypes
from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import FLOAT64, DType, compute_dtype
from rawkern._core.plan import Scalar, View
from rawkern._core.spec import VECTOR_BYTES, dense_strides
from rawkern._plan.builder import Parameter, PlanBuilder, cdiv, int32, reads, writes
from rawkern._plan.elementwise.maps import plan_copy, plan_map
from rawkern._plan.layout import (
    Axis,
    axes_of,
    index_dtype,
    memory_order,
    merge,
    offset_calculator,
    vector_width,
)
from rawkern._plan.reduce.launch import plan_reduce
from rawkern._plan.reduce.reducers import Normaliser
from rawkern._plan.threads_per_row import MAX_REGISTERS, MIN_LANES, RowLayout, column_layout, row_layout
from rawkern._scalar.term import Term, scalar_graph

END_REGISTERS = 8  # what the ends of a row take of a lane's MAX_REGISTERS
OTHER_REGISTERS = 21  # what a thread needs besides
LINE_BYTES = 128


def plan_softmax(plan: PlanBuilder, x: View, axis: int, log: bool) -> View:
    dtype = dtypes.ufunc_signature(np.exp, [x.dtype])[0]
    order = memory_order(x.shape, [x.strides])
    y = plan.allocate(x.shape, dtype, dense_strides(x.shape, order))
    if 0 in x.shape:
        return y
    if x.dtype != dtype:
        plan_copy(plan, y, x)
        x = y
    held = spread_rows(plan.device, x, y, axis, order, log)
    if held is None:
        _plan_two_passes(plan, x, y, axis, log)
    elif held.layout.cluster > 1:
        held.launch(plan, "softmax_cluster", {"CLUSTER": held.layout.cluster}, {})
    else:
        held.launch(plan, "softmax_block", {"COLUMNS": held.in_columns}, {})
    return y


def _width(x: View, along: Axis, rows: Sequence[Axis]) -> tuple[int, bool]:
    """The vector width, and whether rows have ends that lie outside their vectors."""
    if along.strides != (1, 1):
        return 1, False
    aligned = vector_width(x, [along.extent, *(stride for axis in rows for stride in axis.strides)])
    alike = vector_width(x, [axis.strides[0] - axis.strides[1] for axis in rows])
    return (alike, True) if aligned < alike and along.extent >= 2 * MIN_LANES * alike else (aligned, False)


class HeldRows(NamedTuple):
    """The layout of the rows, with the constants and arguments of `norm/held_softmax`."""

    layout: RowLayout
    in_columns: bool  # whether memory runs across the rows
    index_dtype: DType
    row_count: int
    size: int
    constants: dict[str, Hashable]
    arguments: dict[str, Parameter]

    def launch(
        self,
        plan: PlanBuilder,
        name: str,
        constants: dict[str, Hashable],
        arguments: dict[str, Parameter],
        *,
        may_overwrite: bool = False,
    ) -> None:
        """Launch the kernel `name`, whose own constants and arguments come after the shared ones."""
        plan.launch(
            name,
            self.constants | constants,
            self.arguments | arguments,
            grid=self.layout.grid(self.row_count),
            threads=self.layout.threads,
            work=self.size,
            may_overwrite=may_overwrite,
        )


def holds_rows(device: DeviceInfo, count: int, dtype: DType) -> bool:
    """Whether rows of so many elements fit in registers, if x and y are dense."""
    vectors = count * dtype.itemsize // VECTOR_BYTES
    return bool(row_layout(device, vectors, 8 if dtype == FLOAT64 else 4, MAX_REGISTERS - END_REGISTERS))


def spread_rows(
    device: DeviceInfo,
    x: View,
    y: View,
    axis: int,
    order: Sequence[int],
    log: bool,
    others: Sequence[View] = (),
    more_registers: int = 0,
) -> HeldRows | None:
    """Spread the rows along `axis` over registers. None if they are too long for that.

    A kernel that does more than a softmax names the `others` that it indexes, and the registers that it adds.
    """
    strides = [x.strides, y.strides]
    (along,) = merge(axes_of(x.shape, strides, [axis] if x.shape else []), 2)
    rows = merge(axes_of(x.shape, strides, (other for other in reversed(order) if other != axis)), 2)
    count, itemsize = along.extent, y.dtype.itemsize
    width, ragged = _width(x, along, rows)
    # Addresses of single elements and exponentials in float64 take about as many registers again.
    registers = cdiv(width * itemsize, 4) * (2 if y.dtype == FLOAT64 or width * itemsize <= 4 else 1)
    columns = along.strides[1] > 1
    if columns:
        layout = column_layout(count, registers, along.strides[1], itemsize)
    else:
        budget = MAX_REGISTERS - END_REGISTERS * ragged
        layout = row_layout(device, count // width, registers, budget)
    if layout is None:
        return None

    size, row_count = layout.lanes * layout.cluster, math.prod(axis.extent for axis in rows)
    # A group with a lane for each element of a longer head starts its vectors on a cache line.
    align = LINE_BYTES // itemsize if size * itemsize >= 2 * LINE_BYTES else width
    index = index_dtype([x, y, *others], row_count)
    constants: dict[str, Hashable] = {
        "Element": y.dtype,
        "Index": index,
        "RANK": len(rows),
        "THREADS": layout.threads,
        "LANES": layout.lanes,
        "VECTORS": layout.vectors,
        "WIDTH": width,
        "LOG": log,
        "ALIGN": align if ragged else 0,
        "ENDS": cdiv(align + width - 2, size) if ragged else 0,
        "BLOCKS": layout.blocks_per_sm(layout.vectors * registers + OTHER_REGISTERS + more_registers),
    }
    arguments: dict[str, Parameter] = {
        "x": reads(x),
        "y": writes(y),
        "offset_calc": offset_calculator(rows, index),
        "rows": Scalar(row_count, index),
        "count": int32(count),
        "stride_x": Scalar(along.strides[0], index),
        "stride_y": Scalar(along.strides[1], index),
    }
    return HeldRows(layout, columns, index, row_count, y.spec.size, constants, arguments)


def _plan_two_passes(plan: PlanBuilder, x: View, y: View, axis: int, log: bool) -> None:
    """Reduce each row to its normaliser, and read it again to apply that."""
    real: DType = compute_dtype(x.dtype)

    def normalise(values: list[Term]) -> list[Term]:
        logit, maximum, total = (value.to(real) for value in values)
        return [logit - maximum - total.apply("log") if log else (logit - maximum).apply("exp") / total]

    unchanged = scalar_graph(list, [x.dtype])
    normaliser = plan_reduce(plan, Normaliser(real), unchanged, [x], x.shape, (axis,), [[real], [real]])
    plan_map(plan, scalar_graph(normalise, [x.dtype, real, real]), [x, *normaliser], [y])

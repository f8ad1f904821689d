"""Plans for softmax and log_softmax: a row in registers where it fits, and two passes where it does not."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64, DType, compute_dtype
from rawkern._core.plan import Scalar, View
from rawkern._core.spec import dense_strides
from rawkern._ir.term import Term, scalar_graph
from rawkern._plan.builder import PlanBuilder, cdiv, int32, next_power_of_two, reads, writes
from rawkern._plan.elementwise import plan_copy, plan_map
from rawkern._plan.layout import Axis, axes_of, index_dtype, memory_order, merge, vector_width, walk
from rawkern._plan.reduce import WARP, plan_reduce
from rawkern._plan.reducers import Normaliser

THREADS, MAX_THREADS = 256, 512
MAX_CLUSTER = 8
FEW_REGISTERS = 16  # for a lane's part of a row, while its block has lanes to spare
MAX_REGISTERS = 64
END_REGISTERS = 8  # what the ends of a row take of that
OTHER_REGISTERS = 21  # what a thread needs besides
SM_REGISTERS, SM_THREADS = 65536, 1024  # the least that any supported GPU has
MIN_LANES = 8  # so that a team's access is a whole cache line
LINE_BYTES = 128


class Team(NamedTuple):
    """The threads that hold one row."""

    lanes: int  # in one block
    cluster: int
    vectors: int  # in each lane
    threads: int  # of a block


def plan_softmax(plan: PlanBuilder, x: View, axis: int, log: bool) -> View:
    dtype = dtypes.ufunc_signature(np.exp, [x.dtype])[0]
    order = memory_order(x.shape, [x.strides])
    y = plan.allocate(x.shape, dtype, dense_strides(x.shape, order))
    if 0 in x.shape:
        return y
    if x.dtype != dtype:
        plan_copy(plan, y, x)
        x = y
    strides = [x.strides, y.strides]
    (along,) = merge(axes_of(x.shape, strides, [axis] if x.shape else []), 2)
    rows = merge(axes_of(x.shape, strides, (other for other in reversed(order) if other != axis)), 2)
    if not _plan_held(plan, x, y, along, rows, log):
        _plan_two_passes(plan, x, y, axis, log)
    return y


def _width(x: View, along: Axis, rows: Sequence[Axis]) -> tuple[int, bool]:
    """The vector width, and whether rows have ends that lie outside their vectors."""
    if along.strides != (1, 1):
        return 1, False
    aligned = vector_width(x, [along.extent, *(stride for axis in rows for stride in axis.strides)])
    alike = vector_width(x, [axis.strides[0] - axis.strides[1] for axis in rows])
    return (alike, True) if aligned < alike and along.extent >= 2 * MIN_LANES * alike else (aligned, False)


def row_team(vectors: int, registers: int, budget: int, max_cluster: int) -> Team | None:
    """For a row of `vectors`, each of which takes `registers` of a lane's `budget`."""
    least, roomy = (next_power_of_two(cdiv(vectors * registers, it)) for it in (budget, FEW_REGISTERS))
    if least > MAX_THREADS * max_cluster:
        return None
    lanes = max(least, min(roomy, THREADS), min(next_power_of_two(vectors) // 2, MIN_LANES))
    threads = max(THREADS, lanes // max_cluster)
    return Team(min(lanes, threads), cdiv(lanes, threads), cdiv(vectors, lanes), threads)


def _column_team(count: int, registers: int, across: int, itemsize: int) -> Team | None:
    """For a row of `count` single elements, with `across` rows side by side in memory."""
    lanes = next_power_of_two(cdiv(count * registers, MAX_REGISTERS))
    teams = min(next_power_of_two(across), WARP)
    # Single halves keep too few bytes in flight for a large block: two passes in vectors are faster.
    if lanes * min(teams, MIN_LANES) > MAX_THREADS or (itemsize < 4 and lanes * teams > THREADS):
        return None
    lanes = max(lanes, min(THREADS // teams, next_power_of_two(count) // MIN_LANES))
    return Team(lanes, 1, cdiv(count, lanes), min(max(lanes * teams, THREADS), MAX_THREADS))


def _plan_held(plan: PlanBuilder, x: View, y: View, along: Axis, rows: list[Axis], log: bool) -> bool:
    """Launch a kernel that holds each row in registers, if the rows are short enough."""
    count, itemsize = along.extent, y.dtype.itemsize
    width, ragged = _width(x, along, rows)
    # Addresses of single elements and exponentials in float64 take about as many registers again.
    registers = cdiv(width * itemsize, 4) * (2 if y.dtype == FLOAT64 or width * itemsize <= 4 else 1)
    columns = along.strides[1] > 1
    if columns:
        team = _column_team(count, registers, along.strides[1], itemsize)
    else:
        budget = MAX_REGISTERS - END_REGISTERS * ragged
        team = row_team(count // width, registers, budget, MAX_CLUSTER if plan.device.has_clusters else 1)
    if team is None:
        return False

    size, row_count = team.lanes * team.cluster, math.prod(axis.extent for axis in rows)
    # A team with a lane for each element of a longer head starts its vectors on a cache line.
    align = LINE_BYTES // itemsize if size * itemsize >= 2 * LINE_BYTES else width
    index = index_dtype([x, y], row_count)
    blocks = SM_REGISTERS // (team.threads * (team.vectors * registers + OTHER_REGISTERS))
    constants: dict[str, Hashable] = {
        "Element": y.dtype,
        "Index": index,
        "RANK": len(rows),
        "THREADS": team.threads,
        "LANES": team.lanes,
        "VECTORS": team.vectors,
        "WIDTH": width,
        "LOG": log,
        "ALIGN": align if ragged else 0,
        "ENDS": cdiv(align + width - 2, size) if ragged else 0,
        "BLOCKS": min(blocks, SM_THREADS // team.threads),
    }
    plan.launch(
        "softmax_cluster" if team.cluster > 1 else "softmax_block",
        constants | ({"CLUSTER": team.cluster} if team.cluster > 1 else {"COLUMNS": columns}),
        {
            "x": reads(x),
            "y": writes(y),
            "walk": walk(rows, index),
            "rows": Scalar(row_count, index),
            "count": int32(count),
            "stride_x": Scalar(along.strides[0], index),
            "stride_y": Scalar(along.strides[1], index),
        },
        grid=cdiv(row_count, team.threads // team.lanes) * team.cluster,
        threads=team.threads,
        work=y.spec.size,
    )
    return True


def _plan_two_passes(plan: PlanBuilder, x: View, y: View, axis: int, log: bool) -> None:
    """Reduce each row to its normaliser, and read it again to apply that."""
    real: DType = compute_dtype(x.dtype)

    def normalise(values: list[Term]) -> list[Term]:
        logit, top, total = (value.to(real) for value in values)
        return [logit - top - total.apply("log") if log else (logit - top).apply("exp") / total]

    unchanged = scalar_graph(list, [x.dtype])
    normaliser = plan_reduce(plan, Normaliser(real), unchanged, [x], x.shape, (axis,), [[real], [real]])
    plan_map(plan, scalar_graph(normalise, [x.dtype, real, real]), [x, *normaliser], [y])

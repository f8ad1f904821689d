"""Plans for an optimizer's step: the squares of the gradients, and the update.

Both kernels see many dense arrays as one line, in which each starts at a multiple of a vector's width.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rawkern._core.dtypes import FLOAT64, HALVES, DType, compute_dtype
from rawkern._core.plan import Scalar, View
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.builder import PlanBuilder, cdiv, int64, reads, writes
from rawkern._plan.optim.rules import Rule, rule_graph

THREADS, UNROLL, ROUNDS = 256, 8, 4
CAPACITIES = (16, 160)  # of a table, in arrays. The last nearly fills a launch's parameters.


def line_starts(sizes: Iterable[int], dtype: DType) -> list[int]:
    """Where arrays of these sizes start in a line with vectors of `dtype`, and then its length."""
    width = VECTOR_BYTES // dtype.itemsize
    return [*itertools.accumulate((cdiv(size, width) * width for size in sizes), initial=0)]


class _Table(NamedTuple):
    """The arrays of one launch, which are a stretch of the line."""

    members: list[int]  # with the last repeated, to fill the table
    start: int
    ends: list[Scalar]  # counted from the start
    length: int


def _tables(arrays: Sequence[View], dtype: DType) -> Iterator[_Table]:
    sizes = [it.spec.size for it in arrays]
    starts, filled = line_starts(sizes, dtype), [at for at, size in enumerate(sizes) if size]
    for first in range(0, len(filled), CAPACITIES[-1]):
        members = filled[first : first + CAPACITIES[-1]]
        members += members[-1:] * (next(it for it in CAPACITIES if len(members) <= it) - len(members))
        ends = [starts[at] + sizes[at] - starts[members[0]] for at in members]
        yield _Table(members, starts[members[0]], [*map(int64, ends)], ends[-1])


def plan_squares(plan: PlanBuilder, arrays: Sequence[View]) -> View:
    """A short vector whose sum is that of the squares of all the arrays' elements.

    It is float64, as a float32 gradient that explodes has a square past float32's range.
    """
    launches = []
    for dtype in dict.fromkeys(it.dtype for it in arrays):
        alike, width = [it for it in arrays if it.dtype == dtype], VECTOR_BYTES // dtype.itemsize
        for table in _tables(alike, dtype):
            launches.append(([alike[at] for at in table.members], table, width))
    grids = [cdiv(table.length, THREADS * UNROLL * width) for _, table, width in launches]
    sums = plan.allocate((sum(grids),), FLOAT64)
    for (members, table, width), grid, first in zip(
        launches, grids, itertools.accumulate(grids, initial=0), strict=False
    ):
        constants = {"THREADS": THREADS, "UNROLL": UNROLL, "WIDTH": width, "PARTS": len(members)}
        plan.launch(
            "squares_many",
            {"Element": members[0].dtype, "Sum": FLOAT64, **constants},
            {
                "sums": writes(sums.restride((grid,), (1,), skip=first)),
                "given_arrays": [*map(reads, members)],
                "given_ends": table.ends,
            },
            grid=grid,
            threads=THREADS,
            work=table.length,
        )
    return sums


def plan_update(plan: PlanBuilder, arrays: Sequence[View], rule: Rule, moments: int) -> None:
    """Apply a rule that keeps so many moments.

    `arrays` are the factors, the state, the weights and their gradients. The state has a line in each row:
    the moments, and then any masters. The weights share a dtype, and so do the gradients.
    """
    factors, state, *rest = arrays
    weights, gradients = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    real = compute_dtype(weights[0].dtype)
    width = VECTOR_BYTES // real.itemsize
    constants: dict[str, Any] = {"rule": rule_graph(rule, real, factors.spec.size)}
    constants |= {"Weight": weights[0].dtype, "Gradient": gradients[0].dtype, "Factor": factors.dtype}
    constants |= {"THREADS": THREADS, "ROUNDS": ROUNDS, "WIDTH": width}
    constants |= {"MOMENTS": moments, "FACTORS": factors.spec.size}
    # A line that the kernel does not use points at the first.
    rows = {"masters": moments if weights[0].dtype in HALVES else 0, "firsts": 0, "seconds": int(moments > 1)}
    for table in _tables(weights, real):
        skips = {name: row * state.strides[0] + table.start for name, row in rows.items()}
        plan.launch(
            "update_many",
            constants | {"PARTS": len(table.members)},
            {
                **{name: writes(state.restride((), (), skip=skip)) for name, skip in skips.items()},
                "factors": reads(factors),
                "given_weights": [writes(weights[at]) for at in table.members],
                "given_gradients": [reads(gradients[at]) for at in table.members],
                "given_ends": table.ends,
            },
            grid=cdiv(table.length, THREADS * ROUNDS * width),
            threads=THREADS,
            work=table.length,
        )

"""What `attention_wgmma` needs for the faster ways of `attention/masks`."""

import math
from collections.abc import Sequence

from rawkern._core.dtypes import BOOL, INT32, INT64
from rawkern._core.plan import View
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.attention.rules import Problem
from rawkern._plan.builder import Parameter, PlanBuilder, cdiv, reads, struct
from rawkern._plan.elementwise.maps import Positions
from rawkern._plan.layout import vector_width
from rawkern._plan.reduce.launch import launch_reduce
from rawkern._plan.reduce.reducers import Reducer, State
from rawkern._scalar.term import Term, scalar_graph

BEYOND = 2**30  # past every key


def shows(entry: Term) -> Term:
    return entry if entry.dtype == BOOL else entry.differs(-math.inf)


def has_one_row(problem: Problem) -> bool:
    """Whether there is a mask, and all of a head's queries have the same row of it."""
    return problem.mask is not None and not problem.mask.strides[2]


def staged_pitch(problem: Problem, tile: int) -> int:
    """The bytes of a row of the mask in shared memory, or 0 if it cannot be copied there in vectors."""
    mask = problem.mask
    if mask is None or has_one_row(problem) or mask.strides[3] != 1 or mask.dtype.itemsize > 4:
        return 0
    size = mask.dtype.itemsize
    is_aligned = vector_width(mask, mask.strides[:3]) * size == VECTOR_BYTES
    return tile * size + (16 if size < 4 else 32) if is_aligned else 0


class _Ranges(Reducer):
    """Finds a row's `Range`. Lifts (entry, key).

    The state is the ends of the keys that it shows, the ends of those that it leaves as they are, and how
    many those are.
    """

    dtypes, identity = (INT32,) * 5, (BEYOND, 0, BEYOND, 0, 0)

    def lift(self, values: Sequence[Term]) -> State:
        entry, key = values[0], values[1].to(INT32)
        plain = entry if entry.dtype == BOOL else entry.equals(0)
        ends = (
            end for it in (shows(entry), plain) for end in (it.select(key, BEYOND), it.select(key + 1, 0))
        )
        return [*ends, plain.to(INT32)]

    def combine(self, a: State, b: State) -> State:
        ends = ((a[at] > b[at] if at % 2 else a[at] < b[at]).select(a[at], b[at]) for at in range(4))
        return [*ends, a[4] + b[4]]

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        first, stop, plain_first, plain_stop, count = state
        is_all = count.equals(stop - first)  # then the range alone does all that the row would
        plain_stop = count.equals(plain_stop - plain_first).select(plain_stop, 0)
        return [first, stop, is_all.select(0, plain_first), is_all.select(BEYOND, plain_stop)]


def plan_ranges(plan: PlanBuilder, problem: Problem, stand_in: View) -> dict[str, Parameter]:
    """The arguments `ranges` and `range_steps`. Unless the mask has one row, they are never read."""
    if problem.mask is None or not has_one_row(problem):
        return {
            "ranges": reads(stand_in.restride((), (), dtype=INT32)),
            "range_steps": struct(INT64, batch=0, head=0, field=0),
        }
    batch_stride, head_stride, _, key_stride = problem.mask.strides
    batch, heads = problem.batch if batch_stride else 1, problem.heads if head_stride else 1
    rows = problem.mask.restride((batch, heads, problem.keys), (batch_stride, head_stride, key_stride))
    field = cdiv(batch * heads, 4) * 4  # which keeps each aligned
    ranges, reducer = plan.allocate((4, field), INT32), _Ranges()
    fields = [ranges.restride((batch, heads, 1), (heads, 1, 1), skip=at * field) for at in range(4)]
    lift = scalar_graph(reducer.lift, [rows.dtype, INT64])
    finish = scalar_graph(lambda state: reducer.finish(state, state[0]), reducer.dtypes)
    launch_reduce(
        plan, reducer, lift, finish, [rows, Positions((problem.keys,), (1,))], rows.shape, (2,), fields, ()
    )
    steps = struct(INT64, batch=heads if batch_stride else 0, head=1 if head_stride else 0, field=field)
    return {"ranges": reads(ranges), "range_steps": steps}

"""LU factorisation with partial pivoting, and the solves that use it."""

from rawkern._core.device import WARP
from rawkern._core.dtypes import INT32, INT64
from rawkern._core.plan import View
from rawkern._core.sizes import pinned
from rawkern._plan.builder import PlanBuilder, cdiv, reads, struct, writes
from rawkern._plan.elementwise.maps import plan_converted, plan_copy
from rawkern._plan.epilogue import broadcast
from rawkern._plan.linalg.blocks import (
    block,
    copy_unless_failed,
    first_part,
    fixed,
    number_constants,
    set_identity,
    subtract_product,
    workspace,
    writes_parts,
)
from rawkern._plan.linalg.slabs import THREADS, Slabs, batch_grid
from rawkern._plan.linalg.teams import MAX_TEAM_EXTENT, across_bits, choose_lanes, fits_a_tile, launch_teams
from rawkern._plan.linalg.triangular import solve_in_place
from rawkern._plan.matmul.product import reads_parts

LARGEST_PART = 512  # the depth of the products that update the rest of the matrix
CACHED_BYTES = 24 * 2**20  # so much stays in L2, and so may be updated after every panel


def plan_lu(plan: PlanBuilder, a: View) -> tuple[View, View, View]:
    """Returns l and u in one array, the pivots, and `info`: the number of the first zero pivot, or 0."""
    batch, m, n = a.shape
    pivots, info = plan.allocate((batch, min(m, n)), INT32), plan.allocate((batch,), INT32)
    if _suits_teams(plan, a, 0):
        lu = plan.allocate(a.shape, a.dtype)
        _launch_teams(plan, a, None, lu, pivots, info)
    else:
        lu = plan_converted(plan, fixed(a), a.dtype)
        _factor(plan, lu, pivots, info)
    return lu, pivots, info


def plan_solve(plan: PlanBuilder, a: View, b: View | None = None) -> tuple[View, View]:
    """Returns the solutions, which are NaN for a singular matrix, and `info`. With no `b` it inverts."""
    x, info = plan.allocate((b or a).shape, a.dtype), plan.allocate(a.shape[:1], INT32)
    if _suits_teams(plan, a, x.shape[-1]):
        if b is None:
            b = plan.allocate((1, *a.shape[1:]), a.dtype)
            set_identity(plan, b)
            b = broadcast(b, a.shape)
        _launch_teams(plan, a, b, x, info, info)
        return x, info
    # With b to the right of a, the factorisation is its forward substitution too.
    batch, n, count = pinned(x.shape)
    # Products store pairs of columns, so there may be one to spare, which mixes with no other.
    both = workspace(plan, (batch, n, 2 * cdiv(n + count, 2)), a.dtype)
    left, right = block(both, columns=slice(n)), block(both, columns=slice(n, n + count))
    plan_copy(plan, left, fixed(a))
    if b is None:
        set_identity(plan, right)
    else:
        plan_copy(plan, right, fixed(b))
    _factor(plan, both, plan.allocate((batch, n), INT32), info)
    solve_in_place(plan, left, right, False, "own")
    copy_unless_failed(plan, x, right, info)
    return x, info


def plan_swapped(plan: PlanBuilder, b: View, pivots: View, backwards: bool) -> View:
    """`b` with its rows swapped as int32 `pivots` say or, `backwards`, with that undone."""
    x = plan_converted(plan, fixed(b), b.dtype)
    dense = pivots if pivots.spec.contiguous else plan_converted(plan, pivots, INT32)
    _swap_rows(plan, x, dense, 0, pivots.shape[-1], backwards=backwards)
    return x


def _suits_teams(plan: PlanBuilder, a: View, count: int) -> bool:
    _, m, n = a.shape
    return max(m, n, count) <= MAX_TEAM_EXTENT and fits_a_tile(plan.device, m * (n + count + 1), a.dtype)


def _launch_teams(plan: PlanBuilder, a: View, b: View | None, result: View, pivots: View, info: View) -> None:
    batch, (m, n, count) = a.shape[0], pinned((*a.shape[1:], b.shape[-1] if b else 0))
    pitch = (n + count) | 1
    lanes = choose_lanes(plan, batch, m * pitch, a.dtype, max(m, n + count - 1))
    launch_teams(
        plan,
        "lu_team",
        {
            "a": reads_parts(a),
            "b": reads_parts(b or a),
            "result": writes_parts(result),
            "pivots": writes(pivots),
            "info": writes(info),
        },
        {"a": (a, pitch, 1), "b": (b or a, pitch, 1), "result": (result, pitch, 1)},
        {"rows": m, "columns": n, "count": count, "pitch": pitch, "across_bits": across_bits(count, lanes)},
        numbers=m * pitch,
        lanes=lanes,
        work=m * n * (n // 3 + count + 1),
    )


def _factor(plan: PlanBuilder, a: View, pivots: View, info: View) -> None:
    """Factor in place, by halving the columns. A panel's swaps reach all other columns at once."""
    if a.shape[1] >= 2**31:
        raise ValueError(f"too many rows for int32 pivots: the shape is {a.shape[1:]}")
    (batch, rows, _), steps = a.shape, min(a.shape[1:])
    slabs = Slabs(plan, a, in_registers=True)
    # A slab has one more column, for the places of its rows.
    spill = a if slabs.on_chip else plan.allocate((batch, rows, min(slabs.width, steps) + 1), a.dtype)
    own = {"pivots": writes(pivots), "info": writes(info)}

    def factor(first: int, stop: int, reach: int) -> None:
        """Factor the columns from `first` to `stop`, and bring those up to `reach` up to date."""
        while first < stop:
            is_cached = batch * (rows - first) * (reach - first) * a.dtype.itemsize <= CACHED_BYTES
            size = slabs.width if is_cached else first_part(stop - first, slabs.width, LARGEST_PART)
            cut = min(first + size, stop)
            done, below, later = slice(first, cut), slice(cut, None), slice(cut, reach)
            if size == slabs.width:
                slabs.launch("lu_panel", block(a, slice(first, None), done), spill, first, steps, own)
                _swap_rows(plan, a, pivots, first, cut, reach)
            else:
                factor(first, cut, cut)
                solve_in_place(plan, block(a, done, done), block(a, done, later), True, "ones")
            subtract_product(plan, block(a, below, later), block(a, below, done), block(a, done, later))
            first = cut

    factor(0, steps, a.shape[-1])


def _swap_rows(
    plan: PlanBuilder, a: View, pivots: View, first: int, stop: int, reach: int = 0, backwards: bool = False
) -> None:
    """With a `reach`, the swaps are those of a panel, and the columns up to it get their rows of u."""
    skipped = stop - first if reach else 0
    (batch, rows, columns), (stride, pitch, _) = a.shape, a.strides
    layout = {"batch": batch, "rows": rows, "columns": columns, "stride": stride, "pitch": pitch}
    swaps = {
        "steps": pivots.shape[-1],
        "first": first,
        "stop": stop,
        "skipped": skipped,
        "reach": reach,
        "backwards": int(backwards),
    }
    plan.launch(
        "swap_rows",
        {**number_constants(a.dtype), "THREADS": THREADS},
        {"a": writes_parts(a), "pivots": reads(pivots), "extents": struct(INT64, **layout, **swaps)},
        grid=batch_grid(cdiv(columns - skipped, WARP), batch),
        threads=THREADS,
        work=batch * (stop - first) * columns,
        pdl=True,
    )

"""The Cholesky factorisation: left-looking by strips of columns, which are halved down to panels."""

from rawkern._core.dtypes import INT32, INT64
from rawkern._core.plan import View
from rawkern._core.sizes import pinned
from rawkern._plan.builder import PlanBuilder, cdiv, struct, writes
from rawkern._plan.elementwise.maps import plan_copy
from rawkern._plan.linalg.blocks import (
    adjoint,
    block,
    copy_unless_failed,
    first_part,
    fixed,
    number_constants,
    subtract_product,
    workspace,
    writes_parts,
)
from rawkern._plan.linalg.slabs import batch_grid
from rawkern._plan.linalg.teams import MAX_TEAM_EXTENT, choose_lanes, fits_a_tile, launch_teams
from rawkern._plan.matmul.product import reads_parts, transposed

STRIP = 512  # the columns that are brought up to date by one product
THREADS, ROW_BYTES = 128, 512  # of a block that factors a panel, and the most that a thread holds


def plan_cholesky(plan: PlanBuilder, a: View) -> tuple[View, View]:
    """Returns the lower factor, and `info`: the order of the first minor that is not positive definite, or 0.

    What is above the diagonal of `a` is carried along, and never mixes with the rest.
    """
    factor, info, n = plan.allocate(a.shape, a.dtype), plan.allocate(a.shape[:1], INT32), pinned(a.shape[-1])
    if n <= MAX_TEAM_EXTENT and fits_a_tile(plan.device, n * (n + 1), a.dtype):
        _launch_teams(plan, a, factor, info)
        return factor, info
    a, width = fixed(a), min(ROW_BYTES // a.dtype.itemsize, THREADS // 2)
    lower, strip = (transposed(workspace(plan, (a.shape[0], it, n), a.dtype)) for it in (n, min(n, STRIP)))

    def update(work: View, row: int, first: int) -> None:
        """Subtract what the factor's columns from `first` to `row` add to those that start at `row`."""
        left = block(lower, slice(row, None), slice(first, row))
        subtract_product(plan, work, left, adjoint(plan, block(left, slice(work.shape[-1]))))

    def halve(work: View, first: int) -> None:
        """Factor columns that start on the diagonal at `first`, and are up to date."""
        if work.shape[-1] <= width:
            _launch_panel(
                plan, work, block(lower, slice(first, None), slice(first, None)), info, first, width
            )
            return
        cut = first_part(work.shape[-1], width, STRIP)
        halve(block(work, columns=slice(cut)), first)
        later = block(work, slice(cut, None), slice(cut, None))
        update(later, first + cut, first)
        halve(later, first + cut)

    for first in range(0, n, STRIP):
        source = block(a, slice(first, None), slice(first, first + STRIP))
        work = block(strip, *map(slice, source.shape[1:]))
        plan_copy(plan, work, source)
        if first:
            update(work, first, 0)
        halve(work, first)
    copy_unless_failed(plan, factor, lower, info, lower=True)
    return factor, info


def _launch_panel(plan: PlanBuilder, a: View, lower: View, info: View, first: int, held: int) -> None:
    batch, rows, width = a.shape
    strides = {
        "stride_a": a.strides[0],
        "pitch_a": a.strides[2],
        "stride_l": lower.strides[0],
        "pitch_l": lower.strides[2],
    }
    plan.launch(
        "cholesky_panel",
        {**number_constants(a.dtype), "WIDTH": held, "THREADS": THREADS},
        {
            "a": reads_parts(a),
            "l": writes_parts(lower),
            "info": writes(info),
            "panel": struct(INT64, batch=batch, rows=rows, width=width, first=first, **strides),
        },
        grid=batch_grid(max(cdiv(rows - held, THREADS - held), 1), batch),
        threads=THREADS,
        work=a.spec.size * cdiv(width, 8),
        pdl=True,
    )


def _launch_teams(plan: PlanBuilder, a: View, factor: View, info: View) -> None:
    n = pinned(a.shape[-1])
    pitch = n | 1
    launch_teams(
        plan,
        "cholesky_team",
        {"a": reads_parts(a), "l": writes_parts(factor), "info": writes(info)},
        {"a": (a, pitch, 1), "l": (factor, pitch, 1)},
        {"rows": n, "pitch": pitch},
        numbers=n * pitch,
        lanes=choose_lanes(plan, a.shape[0], n * pitch, a.dtype, n),
        work=n * n * (n // 6 + 1),
    )

"""The Cholesky factorisation: halve the matrix, and factor on chip at the leaves."""

from rawkern._core.dtypes import INT32
from rawkern._core.plan import View
from rawkern._core.sizes import pinned
from rawkern._plan.builder import PlanBuilder, writes
from rawkern._plan.linalg.blocks import (
    adjoint,
    block,
    conjugate,
    copy_unless_failed,
    first_part,
    fixed,
    subtract_product,
    working_copy,
    writes_parts,
)
from rawkern._plan.linalg.teams import MAX_TEAM_EXTENT, choose_lanes, fits_a_tile, launch_teams
from rawkern._plan.linalg.triangular import solve_in_place
from rawkern._plan.matmul.product import reads_parts, transposed

LEAF = 64
LARGEST_PART = 512  # the depth of the products that update the rest of the matrix


def plan_cholesky(plan: PlanBuilder, a: View) -> tuple[View, View]:
    """Returns the lower factor, and `info`: the order of the first minor that is not positive definite, or 0.

    What is above the diagonal of `a` is carried along, and never mixes with the rest.
    """
    factor, info, n = plan.allocate(a.shape, a.dtype), plan.allocate(a.shape[:1], INT32), pinned(a.shape[-1])
    if n <= MAX_TEAM_EXTENT and fits_a_tile(plan.device, n * (n + 1), a.dtype):
        _launch_teams(plan, a, factor, info, 0)
        return factor, info
    work = working_copy(plan, fixed(a))
    leaf = LEAF if fits_a_tile(plan.device, LEAF * (LEAF + 1), a.dtype) else LEAF // 2

    def halve(first: int, stop: int) -> None:
        while stop - first > leaf:
            cut = first + first_part(stop - first, leaf, LARGEST_PART)
            done, later = slice(first, cut), slice(cut, stop)
            halve(first, cut)
            below = block(work, later, done)
            solve_in_place(plan, conjugate(plan, block(work, done, done)), transposed(below), True, "own")
            subtract_product(plan, block(work, later, later), below, adjoint(plan, below))
            first = cut
        square = block(work, slice(first, stop), slice(first, stop))
        _launch_teams(plan, square, square, info, first)

    halve(0, n)
    copy_unless_failed(plan, factor, work, info, lower=True)
    return factor, info


def _launch_teams(plan: PlanBuilder, a: View, factor: View, info: View, first: int) -> None:
    n = pinned(a.shape[-1])
    pitch = n | 1
    launch_teams(
        plan,
        "cholesky_team",
        {"a": reads_parts(a), "l": writes_parts(factor), "info": writes(info)},
        {"a": (a, pitch, 1), "l": (factor, pitch, 1)},
        {"rows": n, "pitch": pitch, "first": first},
        numbers=n * pitch,
        lanes=choose_lanes(plan, a.shape[0], n * pitch, a.dtype, n),
        work=n * n * (n // 6 + 1),
    )

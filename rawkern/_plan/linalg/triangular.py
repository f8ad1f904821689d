"""Triangular solves: halve the triangle, solve on chip at the leaves, and do the rest by products."""

from typing import Literal, TypeAlias

from rawkern._core.plan import View
from rawkern._plan.builder import PlanBuilder, next_power_of_two
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.linalg.blocks import (
    block,
    first_part,
    fixed,
    subtract_product,
    writes_parts,
)
from rawkern._plan.linalg.teams import across_bits, choose_lanes, fits_a_tile, launch_teams
from rawkern._plan.matmul.product import reads_parts

LEAF, CHUNK = 64, 32  # the most rows, and columns of b, that a team takes
LARGEST_PART = 1024

# What stands on a triangle's diagonal: its own entries, ones, or the inverses of a column of numbers.
Diagonal: TypeAlias = Literal["own", "ones"] | View


def plan_solve_triangular(plan: PlanBuilder, t: View, b: View, lower: bool, diagonal: Diagonal) -> View:
    x = plan_converted(plan, fixed(b), b.dtype)
    solve_in_place(plan, fixed(t), x, lower, diagonal)
    return x


def solve_in_place(plan: PlanBuilder, t: View, b: View, lower: bool, diagonal: Diagonal) -> None:
    """`b = inverse(t) @ b`. The other triangle of `t` does not count."""
    n = t.shape[-1]
    leaf = LEAF if fits_a_tile(plan.device, LEAF * (LEAF + CHUNK + 1), t.dtype) else LEAF // 2

    def part(rows: slice) -> tuple[View, View, Diagonal]:
        own = block(diagonal, rows) if isinstance(diagonal, View) else diagonal
        return block(t, rows, rows), block(b, rows), own

    if 0 in b.shape:
        return
    if n <= leaf:
        _launch_leaf(plan, *part(slice(None, None, 1 if lower else -1)))
        return
    cut = first_part(n, leaf, max(LARGEST_PART, n // 8 // leaf * leaf))
    first, second = (slice(cut), slice(cut, None))[:: 1 if lower else -1]
    for rows in (first, second):
        triangle, columns, own = part(rows)
        solve_in_place(plan, triangle, columns, lower, own)
        if rows is first:
            subtract_product(plan, block(b, second), block(t, second, first), columns)


def _launch_leaf(plan: PlanBuilder, t: View, b: View, diagonal: Diagonal) -> None:
    """The columns of `b` go in chunks, as one more batch axis. Those left over take a second launch."""
    batch, n, total = b.shape
    for start, chunks, count in ((0, total // CHUNK, CHUNK), (total - total % CHUNK, 1, total % CHUNK)):
        if not chunks or not count:
            continue

        def chunked(view: View, columns: int, step: int = 0, chunks: int = chunks) -> View:
            return view.restride((batch, chunks, n, columns), (view.strides[0], step, *view.strides[1:]))

        pitch = (n + count) | 1
        triangle = chunked(t, n)
        reciprocals = chunked(diagonal if isinstance(diagonal, View) else t, 1)
        columns = chunked(block(b, columns=slice(start, None)), count, CHUNK * b.strides[-1])
        lanes = choose_lanes(plan, batch * chunks, n * pitch, t.dtype, next_power_of_two(count) * n // 2)
        launch_teams(
            plan,
            "triangular_team",
            {
                "t": reads_parts(triangle),
                "reciprocals": reads_parts(reciprocals),
                "b": writes_parts(columns),
            },
            {"t": (triangle, pitch, 1), "reciprocals": (reciprocals, pitch + 1, 0), "b": (columns, pitch, 1)},
            {
                "rows": n,
                "count": count,
                "pitch": pitch,
                "across_bits": across_bits(count, lanes),
                "diagonal": 2 if isinstance(diagonal, View) else int(diagonal == "ones"),
            },
            numbers=n * pitch,
            lanes=lanes,
            work=n * n * count // 2,
        )

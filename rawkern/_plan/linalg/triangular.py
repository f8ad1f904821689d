"""Triangular solves: halve the triangle, solve on chip at the leaves, and do the rest by products."""

from typing import Literal, TypeAlias

from rawkern._core.device import WARP
from rawkern._core.dtypes import INT64
from rawkern._core.plan import View
from rawkern._plan.builder import PlanBuilder, cdiv, next_power_of_two, struct
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.linalg.blocks import (
    block,
    first_part,
    fixed,
    number_constants,
    subtract_product,
    writes_parts,
)
from rawkern._plan.linalg.slabs import THREADS, batch_grid
from rawkern._plan.linalg.teams import across_bits, choose_lanes, fits_a_tile, launch_teams
from rawkern._plan.matmul.product import reads_parts

LEAF, WARP_COLUMNS = 64, 4  # the most rows of a leaf, and the columns that a warp takes if there are many
TEAM_ROWS = 16  # a triangle of so few rows would leave a warp idle, so it goes to teams
CHUNK = 32  # the columns that a team takes
MANY_COLUMNS = 8192  # in the whole batch: enough for teams to fill the card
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
    leaf = LEAF if fits_a_tile(plan.device, LEAF * (LEAF + 1), t.dtype) else LEAF // 2

    def part(rows: slice) -> tuple[View, View, Diagonal]:
        own = block(diagonal, rows) if isinstance(diagonal, View) else diagonal
        return block(t, rows, rows), block(b, rows), own

    if 0 in b.shape:
        return
    if n <= leaf:
        flipped = part(slice(None, None, 1 if lower else -1))
        if n <= TEAM_ROWS and b.shape[0] * b.shape[2] > MANY_COLUMNS:
            _launch_teams(plan, *flipped)
        else:
            _launch_leaf(plan, *flipped, leaf)
        return
    cut = first_part(n, leaf, max(LARGEST_PART, n // 8 // leaf * leaf))
    first, second = (slice(cut), slice(cut, None))[:: 1 if lower else -1]
    for rows in (first, second):
        triangle, columns, own = part(rows)
        solve_in_place(plan, triangle, columns, lower, own)
        if rows is first:
            subtract_product(plan, block(b, second), block(t, second, first), columns)


def _launch_leaf(plan: PlanBuilder, t: View, b: View, diagonal: Diagonal, leaf: int) -> None:
    batch, n, count = b.shape
    own = t.restride((batch, n), (t.strides[0], t.strides[1] + t.strides[2]))
    entries, warps = diagonal if isinstance(diagonal, View) else own, THREADS // WARP
    columns = 1 if batch * count <= warps * plan.device.sm_count else WARP_COLUMNS
    flags = {"is_unit": int(diagonal == "ones"), "is_turned": int(abs(t.strides[1]) < abs(t.strides[2]))}
    constants = {"ROWS": leaf // WARP, "COLUMNS": columns, "DIVIDES": diagonal == "own", "THREADS": THREADS}
    plan.launch(
        "triangular_leaf",
        number_constants(t.dtype) | constants,
        {
            "t": reads_parts(t),
            "diagonal": reads_parts(entries),
            "b": writes_parts(b),
            "steps_t": struct(INT64, matrix=t.strides[0], row=t.strides[1], column=t.strides[2]),
            "steps_diagonal": struct(INT64, matrix=entries.strides[0], row=entries.strides[1]),
            "steps_b": struct(INT64, matrix=b.strides[0], row=b.strides[1], column=b.strides[2]),
            "extents": struct(INT64, batch=batch, rows=n, count=count, **flags),
        },
        grid=batch_grid(cdiv(count, warps * columns), batch),
        threads=THREADS,
        shared_bytes=leaf * (leaf + 1) * t.dtype.itemsize,
        work=b.spec.size * cdiv(n, 16),
        pdl=True,
    )


def _launch_teams(plan: PlanBuilder, t: View, b: View, diagonal: Diagonal) -> None:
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

"""Singular values of matrices that fit on chip."""

from rawkern._core.device import WARP, DeviceInfo
from rawkern._core.dtypes import DType, part_of
from rawkern._core.plan import View
from rawkern._core.sizes import pinned
from rawkern._plan.builder import PlanBuilder, cdiv, next_power_of_two, writes
from rawkern._plan.linalg.blocks import writes_parts
from rawkern._plan.linalg.teams import bits_of, choose_lanes, fits_a_tile, launch_teams
from rawkern._plan.matmul.product import reads_parts

MAX_COLUMNS = 64


def suits_jacobi(device: DeviceInfo, m: int, n: int, dtype: DType) -> bool:
    """A matrix that is more than twice as tall as wide is better reduced to its triangle first."""
    return n <= MAX_COLUMNS and m <= max(2 * n, WARP) and fits_a_tile(device, n * (m + n + 2), dtype)


def plan_jacobi(plan: PlanBuilder, a: View, vectors: bool) -> tuple[View, ...]:
    """Returns the values and, with `vectors`, `v` and `a @ v`."""
    batch, (m, n) = a.shape[0], pinned(a.shape[1:])
    values = plan.allocate((batch, n), part_of(a.dtype))
    v_rows, w_rows = n * vectors, m * vectors
    v, w = (plan.allocate((batch, rows, n), a.dtype) for rows in (v_rows, w_rows))
    pairs = next_power_of_two(cdiv(n, 2))
    pitch = (m + v_rows + 1) | 1
    lanes = choose_lanes(plan, batch, n * pitch, a.dtype, pairs * min(cdiv(m, 4), WARP))
    rows = {"rows": m, "v_rows": v_rows, "w_rows": w_rows}
    launch_teams(
        plan,
        "jacobi_team",
        {"a": reads_parts(a), "values": writes(values), "w": writes_parts(w), "v": writes_parts(v)},
        {"a": (a, 1, pitch)},
        {**rows, "columns": n, "pitch": pitch, "group_bits": bits_of(min(lanes // pairs, WARP))},
        numbers=n * pitch,
        lanes=lanes,
        work=16 * n * n * (m + v_rows),
    )
    return (values, v, w) if vectors else (values,)

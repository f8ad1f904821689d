"""The QR factorisation of matrices that fit on chip."""

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import DType
from rawkern._core.plan import View
from rawkern._core.sizes import pinned
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.linalg.blocks import writes_parts
from rawkern._plan.linalg.teams import MAX_TEAM_EXTENT, choose_lanes, fits_a_tile, launch_teams
from rawkern._plan.matmul.product import reads_parts


def suits_small_qr(device: DeviceInfo, m: int, n: int, columns: int, dtype: DType) -> bool:
    return max(m, n) <= MAX_TEAM_EXTENT and fits_a_tile(device, (m + 2) * (n + columns + 1), dtype)


def plan_small_qr(plan: PlanBuilder, a: View, columns: int, rows: int, positive: bool) -> tuple[View, View]:
    """Returns `columns` of q and `rows` of r, either of which may be none."""
    batch, (m, n) = a.shape[0], pinned(a.shape[1:])
    q, r = plan.allocate((batch, m, columns), a.dtype), plan.allocate((batch, rows, n), a.dtype)
    pitch = (n + columns) | 1
    launch_teams(
        plan,
        "qr_team",
        {"a": reads_parts(a), "q": writes_parts(q), "r": writes_parts(r)},
        {"a": (a, pitch, 1), "q": (q, pitch, 1), "r": (r, pitch, 1)},
        {
            "rows": m,
            "columns": n,
            "pitch": pitch,
            "q_columns": columns,
            "r_rows": rows,
            "positive": int(positive),
        },
        numbers=(m + 2) * pitch,
        lanes=choose_lanes(plan, batch, (m + 2) * pitch, a.dtype, max(n, columns)),
        work=m * min(m, n) * (n + columns),
    )
    return q, r

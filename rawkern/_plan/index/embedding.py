"""The plan for an embedding's gradient, which repeats bit for bit."""

from rawkern._core.dtypes import UINT16, UINT32
from rawkern._core.plan import View
from rawkern._core.sizes import least
from rawkern._plan.builder import MAX_GRID, PlanBuilder, cdiv, int64, reads, writes
from rawkern._plan.elementwise.maps import plan_converted, plan_fill
from rawkern._plan.layout import vector_width
from rawkern._plan.sort.plan import plan_argsort

THREADS = 64


def plan_sum_rows(plan: PlanBuilder, items: View, rows: View, extent: int) -> View:
    """Add each row of `items` to the row of a new table that int64 `rows` names. All are below `extent`."""
    items, rows = (it if it.spec.contiguous else plan_converted(plan, it, it.dtype) for it in (items, rows))
    narrow = UINT16 if extent <= 2**16 else UINT32 if extent <= 2**32 else rows.dtype  # a pass sorts a byte
    order = plan_argsort(plan, plan_converted(plan, rows, narrow), 0, "ascending")
    count, columns = items.shape
    table, width = plan.allocate((extent, columns), items.dtype), vector_width(items, [columns])
    plan_fill(plan, table, 0)
    plan.launch(
        "sum_rows",
        {"Element": items.dtype, "WIDTH": width, "THREADS": THREADS},
        {
            "items": reads(items),
            "rows": reads(rows),
            "order": reads(order),
            "table": writes(table),
            "count": int64(count),
            "columns": int64(columns),
        },
        grid=(count, least(cdiv(columns, THREADS * width), MAX_GRID[1])),
        threads=THREADS,
        work=items.spec.size,
    )
    return table

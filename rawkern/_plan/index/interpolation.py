"""The plan for linear interpolation between knots."""

from rawkern._core.dtypes import FLOAT64, DType
from rawkern._core.plan import Scalar, View
from rawkern._plan.builder import PlanBuilder, cdiv, reads, writes
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.layout import index_dtype
from rawkern._scalar.term import Term, scalar_graph

THREADS = 256


def _on_segment(values: list[Term]) -> list[Term]:
    x, x0, x1, y0, y1 = values
    slope = (y1 - y0) / (x1 - x0)
    line = slope * (x - x0) + y0
    # An infinite height gives NaN when counted from its own end only.
    line = line.equals(line).select(line, slope * (x - x1) + y1)
    line = (line.differs(line) & y0.equals(y1)).select(y0, line)
    return [x.differs(x).select(x, (x >= x1).select(y1, (x <= x0).select(y0, line)))]


def plan_interpolate(plan: PlanBuilder, x: View, knots: View, heights: View) -> View:
    """`knots` and `heights` are vectors of one length, which is not 0. The result is float64, in C order."""

    def dense(view: View, dtype: DType) -> View:
        return view if view.dtype == dtype and view.spec.contiguous else plan_converted(plan, view, dtype)

    inputs = {"values": dense(x, x.dtype), "knots": dense(knots, FLOAT64), "heights": dense(heights, FLOAT64)}
    results, count = plan.allocate(x.shape, FLOAT64), x.spec.size
    index = index_dtype([*inputs.values(), results], count, *knots.shape)
    plan.launch(
        "interpolate",
        {
            "on_segment": scalar_graph(_on_segment, [FLOAT64] * 5),
            "Value": x.dtype,
            "Index": index,
            "THREADS": THREADS,
        },
        {
            **{name: reads(view) for name, view in inputs.items()},
            "results": writes(results),
            "count": Scalar(count, index),
            "extent": Scalar(knots.shape[0], index),
        },
        grid=cdiv(count, THREADS),
        threads=THREADS,
        work=count,
    )
    return results

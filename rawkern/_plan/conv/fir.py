"""The plan for sliding a vector of taps along a signal."""

from rawkern._core.dtypes import compute_dtype, is_float, unsigned
from rawkern._core.plan import Scalar, View
from rawkern._core.spec import ArraySpec
from rawkern._plan.builder import PlanBuilder, cdiv, reads, struct, writes
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.layout import index_dtype
from rawkern._scalar.term import scalar_graph

THREADS, RUN, CHUNK = 128, 7, 252


def plan_fir(plan: PlanBuilder, x: View, taps: View, like: ArraySpec, mode: str) -> View:
    """Correlate two vectors into one like `like`, which is of real numbers, and not of booleans.

    The padding is what that length needs. `mode` says which end gets the odd one: "before" or "after".
    """
    y, dtype = plan.allocate(like.shape, like.dtype), like.dtype
    x, taps = (it if it.dtype == dtype else plan_converted(plan, it, dtype) for it in (x, taps))
    launch_fir(plan, x, taps, y, padding_before(x, taps, like, mode), repair=False)
    return y


def padding_before(x: View, taps: View, like: ArraySpec, mode: str) -> int:
    return (like.shape[0] + taps.shape[0] - 1 - x.shape[0] + (mode == "before")) // 2


def launch_fir(plan: PlanBuilder, x: View, taps: View, y: View, before: int, *, repair: bool) -> None:
    """To `repair` is to compute only the tiles of `y` that have a NaN or an infinity."""
    (count,), (length,), (results,), dtype = x.shape, taps.shape, y.shape, y.dtype
    total = compute_dtype(dtype) if is_float(dtype) else unsigned(max(dtype.itemsize, 4))
    x, taps, stored = (it if is_float(dtype) else it.as_bits() for it in (x, taps, y))
    index = index_dtype([x, taps, y], count + 2 * length)
    plan.launch(
        "fir",
        {
            "multiply_add": scalar_graph(lambda it: [it[0] + it[1] * it[2]], [total] * 3),
            "Element": x.dtype,
            "Sum": total,
            "Index": index,
            "THREADS": THREADS,
            "RUN": RUN,
            "CHUNK": CHUNK,
            "REPAIR": repair,
        },
        {
            "x": reads(x),
            "taps": reads(taps),
            "y": writes(stored),
            "counts": struct(index, x=count, taps=length, y=results),
            "steps": struct(index, x=x.strides[0] * (count > 1), taps=taps.strides[0] * (length > 1)),
            "before": Scalar(before, index),
        },
        grid=cdiv(results, THREADS * RUN),
        threads=THREADS,
        work=results if repair else cdiv(results * length, 4),
    )

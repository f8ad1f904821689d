"""The plan for `vecdot`: one reduction, which multiplies as it reads."""

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL
from rawkern._core.plan import View
from rawkern._core.spec import as_axis, broadcast_shapes
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.reduce.launch import plan_reduce
from rawkern._plan.reduce.reducers import Fold
from rawkern._scalar.term import Term, scalar_graph


def plan_vecdot(plan: PlanBuilder, a: View, b: View, axis: int) -> View:
    shapes = f"shapes {a.shape} and {b.shape}"
    if not a.shape or not b.shape:
        raise ValueError(f"vecdot needs operands of at least one dimension, not {shapes}")
    a, b = (_axis_last(view, as_axis(axis, len(view.shape))) for view in (a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: {shapes} differ along axis {axis}, as {a.shape[-1]} is not {b.shape[-1]}")
    try:
        shape = broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise ValueError(f"vecdot: the other axes of {shapes} do not broadcast") from None
    dtype = dtypes.result_type(a.dtype, b.dtype)

    def multiply(values: list[Term]) -> list[Term]:
        x, y = (value.to(dtype) for value in values)
        return [x & y if dtype == BOOL else x * y]

    total = Fold("logical_or" if dtype == BOOL else "add", dtype)
    producer = scalar_graph(multiply, [a.dtype, b.dtype])
    (result,) = plan_reduce(plan, total, producer, [a, b], shape, (len(shape) - 1,), [[dtype]])
    return result.restride(result.shape[:-1], result.strides[:-1])


def _axis_last(view: View, axis: int) -> View:
    shape, strides = ((*each[:axis], *each[axis + 1 :], each[axis]) for each in (view.shape, view.strides))
    return view.restride(shape, strides)

"""The plan for `vecdot`: one reduction, which multiplies as it reads."""

from rawkern._core.plan import View
from rawkern._core.spec import as_axis, broadcast_shapes
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.matmul.dots import plan_dots


def plan_vecdot(plan: PlanBuilder, a: View, b: View, axis: int) -> View:
    shapes = f"shapes {a.shape} and {b.shape}"
    if not a.shape or not b.shape:
        raise ValueError(f"vecdot needs operands of at least one dimension, not {shapes}")
    a, b = (_axis_last(view, as_axis(axis, len(view.shape))) for view in (a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: {shapes} differ along axis {axis}, as {a.shape[-1]} is not {b.shape[-1]}")
    try:
        broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise ValueError(f"vecdot: the other axes of {shapes} do not broadcast") from None
    return plan_dots(plan, a, b, 1)


def _axis_last(view: View, axis: int) -> View:
    shape, strides = ((*each[:axis], *each[axis + 1 :], each[axis]) for each in (view.shape, view.strides))
    return view.restride(shape, strides)

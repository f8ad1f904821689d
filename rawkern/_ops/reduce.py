"""Reductions."""

from collections.abc import Callable
from typing import Any

from rawkern._core import dtypes
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, array_spec, as_axis, broadcast_strides, dense_strides, reduced_shape
from rawkern._ops.elementwise import UFUNCS
from rawkern._ops.op import Op
from rawkern._ops.views import TRANSPOSE
from rawkern._plan.layout import memory_order
from rawkern._plan.matmul.dots import plan_dots
from rawkern._plan.reduce.launch import without_axes
from rawkern._plan.reduce.plan import (
    Reduction,
    plan_complex_product,
    plan_complex_sum,
    plan_masked_reduction,
    plan_reduction,
    recipe_for,
)
from rawkern._plan.reduce.vecdot import plan_vecdot


def _reduced(x: ArraySpec, *rest: Any) -> ArraySpec:
    """The spec of a reduction's result.

    `rest` is any mask, and the Reduction. A fused operand may be too large for the planner to be asked.
    """
    *masks, call = rest
    dtypes.refuse_complex("this function", [x.dtype])
    dtype = recipe_for(x, masks[0] if masks else None, call).result
    order = memory_order(x.shape, [broadcast_strides(spec, x.shape) for spec in (x, *masks)])
    shape = reduced_shape(x.shape, call.axes)
    kept = View(0, array_spec(shape, dtype, dense_strides(shape, order), device=x.device))
    return without_axes(kept, call.axes, call.keepdims).spec


def _sum_of_products(apply: Callable[..., Any], a: Any, b: Any, axis: int) -> Any:
    def axis_last(x: Any) -> Any:
        last = as_axis(axis, x.ndim)
        return apply(TRANSPOSE, [x], (*(it for it in range(x.ndim) if it != last), last))

    return _dots(apply, axis_last(a), axis_last(b), 1)


def _dots(apply: Callable[..., Any], terms: Any, *rest: Any) -> Any:
    *factors, count = rest
    for factor in factors:
        terms = apply(UFUNCS["multiply"], [terms, factor], None)
    dtype = None if dtypes.is_float(terms.dtype) else terms.dtype
    return apply(
        REDUCE, [terms], Reduction("sum", tuple(range(terms.ndim - count, terms.ndim)), False, dtype)
    )


REDUCE = Op("reduce", plan_reduction, results=_reduced, is_reduction=True)
MASKED_REDUCE = Op("masked_reduce", plan_masked_reduction, results=_reduced, is_reduction=True)
COMPLEX_SUM = Op("complex_sum", plan_complex_sum, takes_complex=True)
COMPLEX_PRODUCT = Op("complex_product", plan_complex_product)
VECDOT = Op("vecdot", plan_vecdot, decomposition=_sum_of_products)
DOTS = Op("dots", plan_dots, decomposition=_dots, takes_complex=True)  # when traced, of real numbers only

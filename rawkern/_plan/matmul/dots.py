"""Sums of products as one reduction, which multiplies as it reads. It serves where a tile would be empty."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from rawkern._core import dtypes
from rawkern._core.dtypes import DType
from rawkern._core.plan import View, real_views
from rawkern._core.sizes import least
from rawkern._core.spec import Shape, broadcast_shapes, broadcast_strides, dense_strides, reduced_shape
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_map
from rawkern._plan.epilogue import Epilogue, trace_epilogue
from rawkern._plan.layout import memory_order
from rawkern._plan.matmul.product import Product, accumulator_dtype_for, with_axis
from rawkern._plan.matmul.thin import suits_thin
from rawkern._plan.reduce.launch import launch_reduce, without_axes
from rawkern._plan.reduce.reducers import Reducer, State
from rawkern._scalar.term import Pair, Term, scalar_graph

MAX_SHORT_DEPTH = 8  # of a matrix times a vector: `gemm_thin` would leave most of its threads idle
MIN_BATCH, MAX_MULTIPLIES = 256, 8**3  # so many matrices, each so small, are not worth a block each


class _Sums(Reducer):
    """Adds up several values side by side."""

    def __init__(self, dtype: DType, count: int) -> None:
        self.dtypes, self.identity = (dtype,) * count, (0,) * count

    def lift(self, values: Sequence[Term]) -> State:
        return values

    def combine(self, a: State, b: State) -> State:
        return list(map(operator.add, a, b))

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return state


def suits_dots(product: Product) -> bool:
    rows, columns, depth = product.extents
    if product.epilogue.extras or product.epilogue.second:
        return False
    if product.dtype.kind == "c" and suits_thin(product.in_parts()):  # which needs no second launch
        return False
    has_vector = least(rows, columns) == 1
    if product.dtype.kind != "c" and (rows * columns == 1 or (has_vector and depth <= MAX_SHORT_DEPTH)):
        return True
    if not product.batch or math.prod(product.batch) < MIN_BATCH or suits_thin(product):
        return False
    return has_vector or rows * columns * depth <= MAX_MULTIPLIES


def launch_dots(plan: PlanBuilder, product: Product) -> None:
    a, b, c = with_axis(product.a, 1), with_axis(product.b, 2), with_axis(product.c, 0)
    _reduce(plan, [a, b], c, (len(c.shape) - 1,), product.accumulator_dtype, product.epilogue)


def plan_dots(plan: PlanBuilder, *rest: Any) -> View:
    """Multiply arrays that broadcast, and sum over their last axes. `rest` is the arrays, and that count."""
    *factors, count = rest
    shape = broadcast_shapes(*(it.shape for it in factors))
    axes = tuple(range(len(shape) - count, len(shape)))
    dtype = dtypes.result_type(*(it.dtype for it in factors))
    order = memory_order(shape, [broadcast_strides(it.spec, shape) for it in factors])
    kept = reduced_shape(shape, axes)
    result = plan.allocate(kept, dtype, dense_strides(kept, order))
    if 0 not in kept:
        accumulator = accumulator_dtype_for(dtype, math.prod(shape[at] for at in axes))
        epilogue = trace_epilogue(accumulator, dtypes.part_of(dtype), None, None)
        _reduce(plan, factors, result, axes, accumulator, epilogue)
    return without_axes(result, axes, False)


def _reduce(
    plan: PlanBuilder, factors: list[View], result: View, axes: Shape, accumulator: DType, epilogue: Epilogue
) -> None:
    """`result` is dense, and has `axes` with an extent of 1. A complex one takes no epilogue."""
    shape, is_complex = broadcast_shapes(*(it.shape for it in factors)), result.dtype.kind == "c"
    inputs = real_views(*factors)

    def multiply(values: list[Term]) -> Sequence[Term]:
        given = iter(values)
        numbers = [Pair(next(given), next(given)) if it.dtype.kind == "c" else next(given) for it in factors]
        wide = result.dtype if is_complex else accumulator
        product = functools.reduce(operator.mul, (it.to(wide) for it in numbers))
        return product.parts if isinstance(product, Pair) else [product]

    lift, sums = scalar_graph(multiply, [it.dtype for it in inputs]), _Sums(accumulator, 1 + is_complex)
    if not is_complex:
        launch_reduce(plan, sums, lift, epilogue.graph, inputs, shape, axes, [result], epilogue.words)
        return
    # A reduction's outputs are dense, so a map interleaves the two parts.
    parts = [plan.allocate(result.shape, accumulator, result.strides) for _ in range(2)]
    unchanged = scalar_graph(list, sums.dtypes)
    launch_reduce(plan, sums, lift, unchanged, inputs, shape, axes, parts, ())
    plan_map(plan, unchanged, parts, result.parts())

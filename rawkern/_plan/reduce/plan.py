"""NumPy's reductions: their dtypes, their errors, and which reducer each one is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rawkern._core.dtypes import BOOL, FLOAT64, INT32, INT64, UINT64, DType, is_float, result_type
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, Shape, broadcast_strides, dense_strides
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import Positions
from rawkern._plan.reduce.launch import plan_reduce, without_axes
from rawkern._plan.reduce.reducers import (
    ComplexProduct,
    Extreme,
    Fold,
    Length,
    Masked,
    Mean,
    Reducer,
    Variance,
    WithoutNan,
)
from rawkern._scalar.term import Term, scalar_graph

FOLDS = {
    "sum": "add",
    "prod": "multiply",
    "min": "minimum",
    "max": "maximum",
    "any": "logical_or",
    "all": "logical_and",
    "nanmin": "fmin",
    "nanmax": "fmax",
}
EXTREMES = {"argmin": "minimum", "argmax": "maximum"}
MOMENTS = ("mean", "var", "std")
SELECTIONS = ("min", "max", "nanmin", "nanmax")  # their result is one of the elements


class Reduction(NamedTuple):
    """One call of the NumPy function `name`."""

    name: str
    axes: Shape
    keepdims: bool
    dtype: DType | None = None
    stored: DType | None = None  # the dtype of `out`
    setting: float | None = None  # `initial` or `ddof`


def plan_reduction(plan: PlanBuilder, x: View, call: Reduction) -> View:
    return _plan(plan, x, None, call)


def plan_complex_sum(plan: PlanBuilder, z: View, call: Reduction) -> View:
    """A sum or a mean of complex numbers. Their two parts are one more axis, which is kept."""
    found = _plan(plan, z.as_reals(), None, call)
    assert found.strides[-1] == 1
    return found.restride(found.shape[:-1], tuple(it // 2 for it in found.strides[:-1]), dtype=z.dtype)


def plan_masked_reduction(plan: PlanBuilder, x: View, where: View, call: Reduction) -> View:
    return _plan(plan, x, where, call)


class Recipe(NamedTuple):
    """How to carry out one of NumPy's reductions.

    The reducer lifts the elements as `dtype`, then the positions and the mask, where there are any.
    """

    reducer: Reducer
    dtype: DType
    positions: Positions | None
    result: DType


def recipe_for(x: ArraySpec, where: ArraySpec | None, call: Reduction) -> Recipe:
    if call.name.startswith("nan") and (call.name not in FOLDS or not is_float(x.dtype)):
        plain = recipe_for(x, where, call._replace(name=call.name.removeprefix("nan")))
        if not is_float(x.dtype):
            return plain
        skipping = WithoutNan(plain.reducer, None if plain.dtype == x.dtype else plain.dtype)
        return Recipe(skipping, x.dtype, None, plain.result)
    if call.name == "count_nonzero":
        return Recipe(Fold("add", INT64), BOOL, None, INT64)
    dtype = _working_dtype(x.dtype, call)
    if where is not None:
        broadcast_strides(where, x.shape)
        if where.dtype != BOOL:
            raise TypeError(f"where must be an array of bool, not of {where.dtype}")
        if call.name in SELECTIONS and call.setting is None:
            raise ValueError(
                f"{call.name} has no identity, so to use a where mask one has to specify 'initial'"
            )
    reducer = _reducer(call, dtype, x.shape)
    if call.name not in EXTREMES:
        return Recipe(reducer if where is None else Masked(reducer), dtype, None, dtype)
    counted = tuple(extent if axis in call.axes else 1 for axis, extent in enumerate(x.shape))
    return Recipe(reducer, dtype, Positions(counted, dense_strides(counted)), INT64)


def _working_dtype(x: DType, call: Reduction) -> DType:
    """The dtype that elements are converted to: also the result's, but for argmin and argmax."""
    if call.name in ("any", "all"):
        return BOOL
    if call.name in EXTREMES:
        return x
    if call.dtype is not None:
        if call.name in ("var", "std") and not is_float(call.dtype):
            raise TypeError(f"{call.name} needs a floating-point dtype, not {call.dtype}")
        return call.dtype
    if call.name in (*MOMENTS, "norm") and not is_float(x):
        return FLOAT64
    if call.stored is not None:
        return result_type(x, call.stored)
    if call.name in ("sum", "prod") and not is_float(x):
        return UINT64 if x.kind == "u" else INT64
    return x


def _reducer(call: Reduction, dtype: DType, shape: Shape) -> Reducer:
    count = math.prod(shape[axis] for axis in call.axes)
    if count == 0 and call.setting is None and call.name in (*SELECTIONS, *EXTREMES):
        raise ValueError(
            f"zero-size array to reduction operation {call.name}, which has no identity: "
            f"shape {shape}, axes {call.axes}"
        )
    if call.name in FOLDS:
        return Fold(FOLDS[call.name], dtype, call.setting)
    if call.name in EXTREMES:
        if call.stored is not None and not np.can_cast(call.stored, INT64):
            raise TypeError(f"{call.name} cannot store its int64 result in an out of {call.stored}")
        return Extreme(EXTREMES[call.name], dtype, INT32 if count <= np.iinfo(INT32).max else INT64)
    if call.name == "norm":
        return Length(dtype)
    if call.name == "mean":
        return Mean(dtype)
    return Variance(dtype, call.setting or 0, root=call.name == "std")


def _plan(plan: PlanBuilder, x: View, where: View | None, call: Reduction) -> View:
    reducer, dtype, positions, natural = recipe_for(x.spec, where.spec if where else None, call)
    inputs = [it for it in (x, positions, where) if it is not None]

    def convert(values: list[Term]) -> Sequence[Term]:
        return values if dtype == x.dtype else [values[0].astype(dtype), *values[1:]]

    producer = scalar_graph(convert, [it.dtype if isinstance(it, View) else INT64 for it in inputs])
    conversions = [natural] if call.stored is None or call.stored == natural else [natural, call.stored]
    (result,) = plan_reduce(plan, reducer, producer, inputs, x.shape, call.axes, [conversions])
    return without_axes(result, call.axes, call.keepdims)


def plan_complex_product(plan: PlanBuilder, real: View, imag: View, call: Reduction) -> tuple[View, ...]:
    """The two parts of the product of the complex numbers that have these parts."""
    both, reducer = scalar_graph(list, [real.dtype] * 2), ComplexProduct(real.dtype)
    parts = plan_reduce(plan, reducer, both, [real, imag], real.shape, call.axes, [[real.dtype]] * 2)
    return tuple(without_axes(it, call.axes, call.keepdims) for it in parts)

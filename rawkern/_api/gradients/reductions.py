"""The gradients of reductions, scans and sorts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._api.gradients.rules import RESULT, Step, all_operands, apply, conj, expansion, or_zeros, rule
from rawkern._api.numpy.complex_parts import joined
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import ones_like, zeros
from rawkern._api.numpy.gathers import put_along_axis, take_along_axis
from rawkern._api.numpy.views import broadcast_to, flip, moveaxis
from rawkern._core.dtypes import compute_dtype, result_type
from rawkern._core.spec import Shape, reduced_shape
from rawkern._ops.op import Op
from rawkern._ops.reduce import COMPLEX_PRODUCT, MASKED_REDUCE, REDUCE
from rawkern._ops.scan import SCAN
from rawkern._ops.sort import ARGSORT, SORT, TOPK
from rawkern._plan.reduce.plan import Reduction

where: Any = np.where


def _products_before(rows: Any) -> Any:
    """For each element of the last axis, the product of those before it."""
    return concatenate([ones_like(rows[..., :1]), rows[..., :-1].cumprod(-1)], -1)


def _products_of_others(x: Any, axes: Shape) -> Any:
    """With no division, so that it is right where there are zeros."""
    last = tuple(range(x.ndim - len(axes), x.ndim))
    moved = moveaxis(x, axes, last)
    rows = moved.reshape(*moved.shape[: x.ndim - len(axes)], math.prod(x.shape[it] for it in axes))
    others = _products_before(rows) * flip(_products_before(flip(rows, -1)), -1)
    return moveaxis(others.reshape(moved.shape), last, axes)


@rule(REDUCE, MASKED_REDUCE, reads=lambda wanted: [RESULT, *all_operands(wanted)])
def _reduce(step: Step, g: Any) -> list[Any]:
    (x, *masks), call = step.operands, step.settings[0]
    name, axes, kept = call.name.removeprefix("nan"), call.axes, reduced_shape(x.shape, call.axes)
    wide = compute_dtype(result_type(x.dtype, g.dtype))
    g, y, x = g.reshape(kept).astype(wide), step.result.reshape(kept), x.astype(wide, copy=False)
    masks += [x == x] * (name != call.name)
    counts = broadcast_to(masks[0] & masks[-1], x.shape) if masks else None
    count: Any = (
        math.prod(x.shape[it] for it in axes) if counts is None else counts.sum(axes, wide, keepdims=True)
    )

    def counted(values: Any, otherwise: int = 0) -> Any:
        return values if counts is None else where(counts, values, otherwise)

    if name in ("sum", "mean"):
        return [counted(g if name == "sum" else g / count)]
    if name == "prod":
        initial = 1 if call.setting is None else call.setting
        return [counted(g * initial * _products_of_others(counted(x, 1), axes))]
    if name in ("max", "min"):  # equal extremes share it
        is_chosen = counted((x.astype(y.dtype) == y) | ((x != x) & (y != y))) != 0
        return [where(is_chosen, g / np.maximum(is_chosen.sum(axes, wide, keepdims=True), 1), 0)]
    if name != "norm":
        x = x - counted(x).sum(axes, keepdims=True) / count
        g = g / (count - (call.setting or 0))
    return [counted(2 * g * x if name == "var" else where(y == 0, 0, g / where(y == 0, 1, y)) * x)]


# A plain sum or mean needs none of its values, and in a loop with stores they would be copied.
_SUM = Op("sum", REDUCE.planner, results=REDUCE.results, is_reduction=True)


@expansion(REDUCE)
def _plain_sum(x: Any, call: Reduction) -> Any:
    return apply(_SUM, (x,), call) if call.name in ("sum", "mean") else NotImplemented


@rule(_SUM)
def _sum(step: Step, g: Any) -> list[Any]:
    shape, call = step.operands[0].shape, step.settings[0]
    g = g.reshape(reduced_shape(shape, call.axes))
    return [
        g
        if call.name == "sum"
        else g.astype(compute_dtype(g.dtype)) / math.prod(shape[it] for it in call.axes)
    ]


@rule(COMPLEX_PRODUCT, reads=[0, 1])
def _complex_product(step: Step, gs: Sequence[Any]) -> list[Any]:
    z, axes = joined(*step.operands), step.settings[0].axes
    g = joined(*map(or_zeros, gs, step.result))
    found = g.reshape(reduced_shape(z.shape, axes)) * conj(_products_of_others(z, axes))
    return [found.real, found.imag]


@rule(SCAN, reads=[0])
def _scan(step: Step, g: Any) -> list[Any]:
    scan = step.settings[0]
    x, g = moveaxis(step.operands[0], scan.axis, -1), moveaxis(g, scan.axis, -1)[..., scan.include_initial :]
    if scan.name == "sum":
        return [moveaxis(flip(flip(g, -1).cumsum(-1), -1), -1, scan.axis)]
    # Element i has the products before it times s[i] = g[i] + x[i + 1] * s[i + 1], which doubling solves.
    x = conj(x.astype(g.dtype))
    factors, reach = x[..., 1:], 1
    while reach < x.shape[-1]:
        g = concatenate([g[..., :-reach] + factors * g[..., reach:], g[..., -reach:]], -1)
        factors, reach = factors[..., :-reach] * factors[..., reach:], 2 * reach
    return [moveaxis(g * _products_before(x), -1, scan.axis)]


@expansion(SORT)
def _sort(x: Any, axis: int, order: str) -> Any:
    return take_along_axis(x, apply(ARGSORT, (x,), axis, order), axis, mode="clip")


@rule(TOPK, reads=[RESULT])
def _topk(step: Step, gs: Sequence[Any]) -> list[Any]:
    found = zeros(step.operands[0].shape, gs[0].dtype)
    put_along_axis(found, step.result[1], gs[0], step.settings[0], mode="clip")
    return [found]

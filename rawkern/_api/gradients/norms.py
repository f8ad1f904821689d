"""The gradients of layer_norm, rms_norm and batch_norm. Gradients of those go through the composed forms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._api.gradients.rules import CONSTANT, Step, all_operands, apply, expansion, rule, wide
from rawkern._api.nn.batch_norm import by_channel, by_own_moments
from rawkern._core.spec import Shape
from rawkern._ops.norm import BATCH_MOMENTS, BATCH_NORM_BACKWARD, NORM, NORM_BACKWARD
from rawkern._plan.norm.backward import suits_norm_backward

CONSTANT.add(BATCH_MOMENTS)


def _composed(u: Any, x: Any, axes: Shape, is_centred: bool, eps: float) -> tuple[Any, Any]:
    """The gradient of x, given the gradient `u` of the normalised x, and that normalised x."""
    x = wide(x) - wide(x).mean(axes, keepdims=True) if is_centred else wide(x)
    scale = 1 / np.sqrt((x * x).mean(axes, keepdims=True) + eps)
    normal = x * scale
    by_x = u - normal * (u * normal).mean(axes, keepdims=True)
    return (by_x - u.mean(axes, keepdims=True) if is_centred else by_x) * scale, normal


@rule(NORM, reads=all_operands)
def _norm(step: Step, g: Any) -> Sequence[Any]:
    """The kernel also adds the gradient that x has so far, as from a residual connection."""
    (x, *others), (names, *settings) = step.operands, step.settings
    given = dict(zip(names, others, strict=True))
    kinds = tuple(given[it].dtype if it in given else None for it in ("weight", "bias"))
    operands = [g, x, *others[: "weight" in given]]
    if not (step.wanted[0] and x.size and suits_norm_backward(x.shape[-1], x.dtype)):
        return _composed_norm(*operands, kinds, *settings)
    if (earlier := step.sources[0].take_whole()) is not None:
        operands.append(earlier)
    return apply(NORM_BACKWARD, operands, kinds, *settings)


@expansion(NORM_BACKWARD)
def _composed_norm(g: Any, x: Any, *rest: Any) -> list[Any]:
    """The tape sums the parameters' gradients over the rows."""
    *others, kinds, is_centred, eps = rest
    g, is_scaled = wide(g), kinds[0] is not None
    by_x, normal = _composed(g * others[0] if is_scaled else g, x, (-1,), is_centred, eps)
    by_parameters = (it for it, kind in zip((g * normal, g), kinds, strict=True) if kind is not None)
    return [sum(others[is_scaled:], by_x), *by_parameters]


@rule(by_own_moments, reads=range(4))
def _batch_norm(step: Step, g: Any) -> list[Any]:
    x, mean, scale, weight, _, eps = step.operands
    operands = [g, x, mean, scale] + ([] if weight is None else [weight])
    by_x, by_weight, by_bias = apply(BATCH_NORM_BACKWARD, operands, eps)
    return [by_x, None, None, by_weight, by_bias]


@expansion(BATCH_NORM_BACKWARD)
def _composed_batch_norm(g: Any, x: Any, mean: Any, scale: Any, *rest: Any) -> tuple[Any, ...]:
    (*weight, eps), g, axes = rest, wide(g), (0, *range(2, x.ndim))
    by_x, normal = _composed(g * by_channel(weight[0], x) if weight else g, x, axes, True, eps)
    return by_x, (g * normal).sum(axes), g.sum(axes)

"""What each optimizer does to one element, in the order of PyTorch's operations.

A rule takes a weight, its gradient, two moments and then the step's factors, which all elements share. It
returns the new weight and moments. A moment that it does not keep is passed through.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from rawkern._core.dtypes import DType
from rawkern._core.spec import array_spec
from rawkern._scalar.graph import Graph
from rawkern._scalar.program import trace_function
from rawkern._scalar.term import replay, scalar_graph

Rule: TypeAlias = Callable[..., tuple[Any, Any, Any]]


def adamw(weight: Any, gradient: Any, first: Any, second: Any, *factors: Any) -> tuple[Any, Any, Any]:
    """`rate` and `unbias` make up for moments that started at 0."""
    clip, kept, rate, unbias, gain1, beta2, gain2, eps = factors
    gradient = gradient * clip
    first = first + gain1 * (gradient - first)
    second = beta2 * second + gain2 * gradient * gradient
    return weight * kept - rate * (first / (np.sqrt(second) * unbias + eps)), first, second


def _decayed(weight: Any, gradient: Any, clip: Any, decay: Any) -> Any:
    """With no decay an infinite weight, such as a mask's, must not give NaN."""
    return np.where(decay == 0, gradient * clip, gradient * clip + decay * weight)


def sgd(weight: Any, gradient: Any, first: Any, second: Any, *factors: Any) -> tuple[Any, Any, Any]:
    clip, rate, decay, _, _ = factors
    return weight - rate * _decayed(weight, gradient, clip, decay), first, second


def heavy_ball(weight: Any, gradient: Any, first: Any, second: Any, *factors: Any) -> tuple[Any, Any, Any]:
    clip, rate, decay, momentum, gain = factors
    first = momentum * first + gain * _decayed(weight, gradient, clip, decay)
    return weight - rate * first, first, second


def nesterov(weight: Any, gradient: Any, first: Any, second: Any, *factors: Any) -> tuple[Any, Any, Any]:
    clip, rate, decay, momentum, _ = factors
    gradient = _decayed(weight, gradient, clip, decay)
    first = momentum * first + gradient
    return weight - rate * (gradient + momentum * first), first, second


@functools.cache
def rule_graph(rule: Rule, real: DType, factors: int) -> Graph:
    """A rule's scalar graph. Its inputs keep their places, even if some are not read."""
    kinds = [real] * (4 + factors)
    graph, used, _ = trace_function(rule, [array_spec((), it) for it in kinds]).graph(range(3), [real] * 3)
    return scalar_graph(lambda values: replay(values[0].builder, graph, [values[k] for k in used]), kinds)

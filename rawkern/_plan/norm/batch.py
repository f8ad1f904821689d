"""Plans for a batch norm's moments and gradients, which are reductions and maps over (N, C, ...) arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from rawkern._core.dtypes import compute_dtype
from rawkern._core.plan import View
from rawkern._core.spec import Shape, dense_strides
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_map
from rawkern._plan.layout import memory_order
from rawkern._plan.reduce.launch import plan_reduce
from rawkern._plan.reduce.reducers import Fold, State, Together, Variance
from rawkern._scalar.graph import Graph, to_word
from rawkern._scalar.term import Term, scalar_graph


class _Moments(Variance):
    """The mean, the variance, and the scale that normalises."""

    def __init__(self, x: View, eps: float) -> None:
        super().__init__(x.dtype, 0, root=False)
        self._eps = eps

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        (variance,) = super().finish(state, setting)
        scale = variance.like(1) / (variance + self._eps).apply("sqrt")
        return [(state[1] + state[2]) / self.SCALE, variance, scale]


class _Means(Together):
    """Two sums, and each over the count, which is the setting."""

    def __init__(self, x: View) -> None:
        super().__init__([Fold("add", compute_dtype(x.dtype))] * 2)
        self.setting = to_word(x.spec.size // x.shape[1], self.dtypes[0])

    def finish(self, state: State, setting: Term | None = None) -> Sequence[Term]:
        assert setting
        return [*state, *(it / setting for it in state)]


def _other_axes(x: View) -> Shape:
    return (0, *range(2, len(x.shape)))


def _flat(view: View) -> View:
    return view.restride(view.shape[1:2], view.strides[1:2])


def plan_batch_moments(plan: PlanBuilder, x: View, eps: float) -> tuple[View, ...]:
    unchanged, kinds = scalar_graph(list, [x.dtype]), [[compute_dtype(x.dtype)]] * 3
    return tuple(
        map(_flat, plan_reduce(plan, _Moments(x, eps), unchanged, [x], x.shape, _other_axes(x), kinds))
    )


def plan_batch_norm_backward(plan: PlanBuilder, g: View, x: View, *rest: Any) -> tuple[View, View, View]:
    """The gradients of x, the weight and the bias. `rest` is the mean, the scale, any weight, and eps."""
    real, after = compute_dtype(x.dtype), len(x.shape) - 2
    mean, scale, *weights = (
        it.restride((*it.shape, *[1] * after), (*it.strides, *[0] * after)) for it in rest[:-1]
    )

    def mapped(function: Callable[..., list[Term]], inputs: list[View]) -> Graph:
        return scalar_graph(
            lambda values: function(*(it.to(real) for it in values)), [it.dtype for it in inputs]
        )

    terms = mapped(lambda g, x, mean: [g, g * (x - mean)], [g, x, mean])
    by_bias, along, mean_g, mean_along = plan_reduce(
        plan, _Means(x), terms, [g, x, mean], x.shape, _other_axes(x), [[real]] * 4
    )

    def factors(total: Term, mean: Term, scale: Term, *weight: Term) -> list[Term]:
        return [total * scale, mean * scale * scale, scale * weight[0] if weight else scale]

    inputs, outputs = (
        [along, mean_along, scale, *weights],
        [plan.allocate(along.shape, real) for _ in range(3)],
    )
    plan_map(plan, mapped(factors, inputs), inputs, outputs)
    by_weight, slope, gain = outputs
    dx = plan.allocate(x.shape, x.dtype, dense_strides(x.shape, memory_order(x.shape, [x.strides])))
    inputs = [g, x, mean, mean_g, slope, gain]
    by_x = mapped(lambda g, x, mean, mean_g, slope, gain: [(g - mean_g - (x - mean) * slope) * gain], inputs)
    plan_map(plan, by_x, inputs, [dx])
    return dx, _flat(by_weight), _flat(by_bias)

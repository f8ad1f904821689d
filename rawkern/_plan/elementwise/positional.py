"""Plans for dropout and rope: elementwise work that depends on where an element lies."""

from rawkern._core import dtypes
from rawkern._core.dtypes import INT64, INTEGERS, UINT32, UINT64, compute_dtype
from rawkern._core.plan import View
from rawkern._core.spec import broadcast_strides, dense_strides
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import Positions, plan_map
from rawkern._plan.layout import memory_order
from rawkern._scalar.distributions import philox_word
from rawkern._scalar.term import Term, scalar_graph


def _like(plan: PlanBuilder, x: View, what: str) -> View:
    if not dtypes.is_float(x.dtype):
        raise TypeError(f"{what} takes a floating-point array, not {x.dtype}")
    return plan.allocate(x.shape, x.dtype, dense_strides(x.shape, memory_order(x.shape, [x.strides])))


def plan_dropout(plan: PlanBuilder, x: View, seed: View | None = None) -> View:
    """Plan dropout. Its run-time scalars are the threshold of 32 random bits, the scale, and a seed."""
    y = _like(plan, x, "dropout")
    if seed and (seed.dtype not in INTEGERS or seed.spec.size != 1):
        raise ValueError(f"seed must be one integer, not {seed.dtype} of shape {seed.shape}")

    def drop(values: list[Term]) -> list[Term]:
        value, position = values[:2]
        kinds = (UINT32, compute_dtype(x.dtype), UINT64)
        threshold, scale, word = (
            value.builder.add("scalar", kind, value=at) for at, kind in enumerate(kinds)
        )
        bits = philox_word(position.to(UINT64), values[2].to(UINT64) if seed else word)
        return [(bits >= threshold).select(value * scale, 0)]

    seeds = [seed.restride((), ())] if seed else []
    graph = scalar_graph(drop, [x.dtype, INT64, *(view.dtype for view in seeds)])
    plan_map(plan, graph, [x, Positions(x.shape, dense_strides(x.shape)), *seeds], [y], range(3))
    return y


def plan_rope(plan: PlanBuilder, x: View, cos: View, sin: View, interleaved: bool) -> View:
    y = _like(plan, x, "rope")
    if not x.shape or x.shape[-1] % 2:
        raise ValueError(f"rope turns pairs, so the last axis must be even, and x has shape {x.shape}")
    shape = (*x.shape[:-1], x.shape[-1] // 2)
    try:
        for table in (cos, sin):
            broadcast_strides(table.spec, shape)
    except ValueError:
        raise ValueError(
            f"cos and sin must broadcast to {shape}, and have shapes {cos.shape} and {sin.shape}"
        ) from None

    def halves(view: View) -> list[View]:
        step = view.strides[-1]
        strides = (*view.strides[:-1], 2 * step if interleaved else step)
        apart = step if interleaved else step * shape[-1]
        return [view.restride(shape, strides, skip=skip) for skip in (0, apart)]

    def turn(values: list[Term]) -> list[Term]:
        first, second, cosine, sine = (value.to(compute_dtype(x.dtype)) for value in values)
        return [first * cosine - second * sine, second * cosine + first * sine]

    plan_map(
        plan, scalar_graph(turn, [x.dtype, x.dtype, cos.dtype, sin.dtype]), [*halves(x), cos, sin], halves(y)
    )
    return y

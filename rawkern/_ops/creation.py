"""Operations that make an array from nothing. Their first setting is its spec, which names the device."""

import operator
from collections.abc import Callable
from typing import Any

from rawkern._core.dtypes import INT64, DType
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, Shape, array_spec
from rawkern._ops.elementwise import ASTYPE, UFUNCS
from rawkern._ops.op import Op
from rawkern._ops.views import RESHAPE
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import Positions, plan_map, plan_set_bits
from rawkern._scalar.program import trace_function


def _plan_generated(
    plan: PlanBuilder, like: ArraySpec, formula: Callable[..., Any], steps: Shape, kinds: tuple[DType, ...]
) -> View:
    """`formula(position, *numbers)` for each element, whose position is its offset under `steps`.

    The numbers, of these kinds, are the call's words.
    """
    result, dtype = plan.allocate(like.shape, like.dtype), like.dtype
    program = trace_function(lambda *values: formula(*values).astype(dtype), [array_spec((), INT64), *kinds])
    graph, _, words = program.graph([0], [dtype])
    plan_map(plan, graph, [Positions(like.shape, steps)], [result], words)
    return result


def _plan_eye(plan: PlanBuilder, like: ArraySpec) -> View:
    """The call's word is the diagonal."""
    return _plan_generated(plan, like, operator.eq, (-1, 1), (INT64,))


def _eye_of_ramps(apply: Callable[..., Any], diagonal: Any, like: ArraySpec) -> Any:
    """`eye` as a comparison of two vectors, so that the matrix need never be stored."""
    down, across = (array_spec((extent,), INT64, device=like.device) for extent in like.shape)
    rows = apply(GENERATE, [diagonal], down, operator.add, (1,), (INT64,))
    columns = apply(GENERATE, [], across, operator.pos, (1,), ())
    equal = apply(UFUNCS["equal"], [apply(RESHAPE, [rows], (down.size, 1)), columns], None)
    return apply(ASTYPE, [equal], like.dtype, "C")


def _plan_empty(plan: PlanBuilder, like: ArraySpec) -> View:
    return plan.allocate(like.shape, like.dtype, like.strides)


def _plan_full(plan: PlanBuilder, like: ArraySpec) -> View:
    """The call's word has the bits of an element."""
    plan_set_bits(plan, result := _plan_empty(plan, like))
    return result


EMPTY, FULL = Op("empty", _plan_empty), Op("full", _plan_full)
GENERATE = Op("generate", _plan_generated)
EYE = Op("eye", _plan_eye, decomposition=_eye_of_ramps)

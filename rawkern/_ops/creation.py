"""Operations that make an array from nothing. Their last setting is the device, as no operand names one."""

import operator
from collections.abc import Callable
from typing import Any

from rawkern._core.dtypes import INT64, DType
from rawkern._core.plan import View
from rawkern._core.spec import Shape, array_spec
from rawkern._ops.elementwise import ASTYPE, UFUNCS
from rawkern._ops.op import Op
from rawkern._ops.views import RESHAPE
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import Positions, plan_map
from rawkern._scalar.program import trace_function


def _plan_generated(
    plan: PlanBuilder,
    formula: Callable[..., Any],
    positions: Positions,
    dtype: DType,
    kinds: tuple[DType, ...],
    device: int,
) -> View:
    """`formula(position, *numbers)` at every position. The numbers, of these kinds, are the call's words."""
    source, result = array_spec(positions.shape, INT64), plan.allocate(positions.shape, dtype)
    program = trace_function(lambda *values: formula(*values).astype(dtype), [source, *kinds])
    graph, _, words = program.graph([0], [dtype])
    plan_map(plan, graph, [positions], [result], words)
    return result


def _plan_eye(plan: PlanBuilder, shape: Shape, dtype: DType, device: int) -> View:
    """The call's word is the diagonal."""
    return _plan_generated(plan, operator.eq, Positions(shape, (-1, 1)), dtype, (INT64,), device)


def _eye_of_ramps(apply: Callable[..., Any], diagonal: Any, shape: Shape, dtype: DType, device: int) -> Any:
    """`eye` as a comparison of two vectors, so that the matrix need never be stored."""
    rows = apply(GENERATE, [diagonal], operator.add, Positions(shape[:1], (1,)), INT64, (INT64,), device)
    columns = apply(GENERATE, [], operator.pos, Positions(shape[1:], (1,)), INT64, (), device)
    equal = apply(UFUNCS["equal"], [apply(RESHAPE, [rows], (shape[0], 1)), columns], None)
    return apply(ASTYPE, [equal], dtype, "C")


EMPTY = Op("empty", lambda plan, shape, dtype, strides, device: plan.allocate(shape, dtype, strides))
GENERATE = Op("generate", _plan_generated)
EYE = Op("eye", _plan_eye, decomposition=_eye_of_ramps)

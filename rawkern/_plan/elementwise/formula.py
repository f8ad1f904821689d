"""The plan for one elementwise op on its own, which is always a single map."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from rawkern._core.dtypes import DType, check_same_kind, part_of
from rawkern._core.plan import View, real_views
from rawkern._core.spec import ArraySpec, broadcast_shapes, broadcast_strides, dense_strides
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_map
from rawkern._plan.layout import memory_order
from rawkern._scalar.graph import Graph
from rawkern._scalar.program import Program, stand_in
from rawkern._scalar.term import Pair
from rawkern._scalar.trace import Trace
from rawkern._scalar.tracer import Tracer, as_tracer


@dataclass(frozen=True, eq=False)
class TracedFormula:
    """An op's formula for some dtypes, which serves every shape."""

    graph: Graph
    leaves: list[int]  # its inputs, among the real arrays and the two parts of each complex one
    scalars: list[int]  # its run-time scalars, among the words
    words: Callable[[Sequence[Any]], list[int]]  # from the call's operands
    results: list[DType | None]  # the dtype of each new array, and None for a result that has an `out`


def trace_formula(
    formula: Callable[..., Any],
    kinds: Sequence[ArraySpec | type | None],
    settings: Sequence[Hashable],
    outs: Sequence[DType | None],
) -> TracedFormula:
    """Trace a formula for arrays of these specs' dtypes. `outs` is empty, or has an entry for each result."""
    trace, operands, leaves = Trace(), list[Any](), 0
    for at, kind in enumerate(kinds):
        if isinstance(kind, ArraySpec):
            parts = [
                trace.add("input", part_of(kind.dtype), (), leaves + k) for k in range(_parts(kind.dtype))
            ]
            operands.append(Tracer(trace, Pair(*parts) if parts[1:] else parts[0], ()))
            leaves += len(parts)
        else:
            operands.append(kind and stand_in(trace, kind, at))
    found = formula(*operands, *settings)
    values = [as_tracer(trace, it) for it in (found if isinstance(found, tuple) else (found,))]
    outs = outs or [None] * len(values)
    if len(outs) != len(values):
        raise ValueError(f"out has {len(outs)} arrays, but there are {len(values)} results")
    stored, dtypes = list[Tracer](), list[DType]()
    for value, out in zip(values, outs, strict=True):
        dtype = value.dtype if out is None else out
        check_same_kind(value.dtype, dtype)
        converted = value.astype(dtype) if "c" in (value.dtype.kind, dtype.kind) else value
        stored += (Tracer(trace, term, ()) for term in converted.terms)
        dtypes += [part_of(dtype)] * _parts(dtype)
    graph = Program(trace, tuple(stored), True).graph(range(len(stored)), dtypes)
    made = [value.dtype if out is None else None for value, out in zip(values, outs, strict=True)]
    return TracedFormula(*graph, trace.words, made)


def _parts(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


def plan_formula(plan: PlanBuilder, *rest: Any) -> View | tuple[View, ...]:
    """Plan a map, and return the new arrays. `rest` is the operands, any outs, and the TracedFormula."""
    *views, formula = rest
    count = len(views) - sum(dtype is None for dtype in formula.results)
    operands, outs = views[:count], views[count:]
    wanted = broadcast_shapes(*(it.shape for it in operands))
    shape = broadcast_shapes(wanted, *(it.shape for it in outs))
    for out in outs:
        if out.shape != shape:
            raise ValueError(f"out has shape {out.shape}, which cannot hold a result of shape {wanted}")
    made = []
    if len(outs) < len(formula.results):
        strides = dense_strides(
            shape, memory_order(shape, [broadcast_strides(it.spec, shape) for it in operands])
        )
        made = [plan.allocate(shape, dtype, strides) for dtype in formula.results if dtype is not None]
    given, new, leaves = iter(outs), iter(made), real_views(*operands)
    targets = real_views(*[next(given if dtype is None else new) for dtype in formula.results])
    plan_map(plan, formula.graph, [leaves[at] for at in formula.leaves], targets, formula.scalars)
    return made[0] if len(made) == 1 else tuple(made)

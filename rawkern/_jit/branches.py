"""`if` on a run-time scalar. Both ways are traced, and both set each variable that they leave unlike."""

import operator
from typing import Any, NamedTuple

from rawkern._core.dtypes import compute_dtype
from rawkern._jit.merging import Cells, are_alike, is_same, is_traced, joined_kind, out_of_reach, truth_of
from rawkern._jit.operations import converted
from rawkern._jit.program import Statement, Variable
from rawkern._jit.python_numbers import marked, mirrored, python_type, slot_of
from rawkern._jit.values import Block, BlockTrace, Pointer, current_trace, number_in, plane_of, shape_of
from rawkern._python.bytecode import summarise
from rawkern._python.guards import BodyGuards
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced

_MISSING = object()
_IS_TAKEN = (operator.truth, operator.not_)  # of each way, by the test


class _Way(NamedTuple):
    statements: list[Statement]
    visible: set[int]
    variables: dict[str, Any]
    result: Any


def run_if(test: Any, *bodies: Any) -> Any:
    """Run an `if` that has been transformed, and give what its way returns."""
    if not isinstance(test, Traced):
        return bodies[0 if test else 1]()
    trace = current_trace()
    condition, guards = (
        truth_of(trace, test),
        BodyGuards(bodies[0], bodies[1:], is_traced, carries_cells=True),
    )
    if guards.reason:
        raise TraceError(
            f"both ways of a run-time branch are traced, which they cannot be, as {guards.reason}"
        )
    cells, outer, visible = Cells(bodies, guards), trace.statements, trace.visible
    before, ways, loops = cells.read(), [], trace.open_loops[-1:]
    for body, is_taken in zip(bodies, _IS_TAKEN, strict=True):
        cells.restore(before)
        trace.statements, trace.visible = [], visible.copy()
        with trace.only_if(is_taken, test):
            result = body()
        trace.check_loops_ended(*loops)
        ways.append(_Way(trace.statements, trace.visible, cells.read(), result))
        for contents in (it for it in guards.contents if not it.is_unchanged()):
            contents.restore()
            raise TraceError(
                f"a run-time branch cannot change the contents of {contents.name}: set plain variables"
            )

    first, (then, other) = len(trace.variables), ways
    names = then.variables | other.variables
    values = {
        it: _merged(trace, test, it, ways, [way.variables.get(it, _MISSING) for way in ways]) for it in names
    }
    result = _merged(trace, test, "its result", ways, [then.result, other.result])
    made = {it.target for it in then.statements if it.target >= first}
    trace.statements, trace.visible = outer, visible | made
    trace.emit("if", [condition.term], body=tuple(then.statements), other=tuple(other.statements))
    cells.write(values)
    return result


def _merged(trace: BlockTrace, test: Any, name: str, ways: list[_Way], values: list[Any]) -> Any:
    """What stands after the branch for a value of each way."""
    a, b = values
    if is_same(a, b):
        return a
    if type(a) is type(b) is tuple and len(a) == len(b):
        return tuple(_merged(trace, test, name, ways, list(pair)) for pair in zip(a, b, strict=True))
    # No stand-in can answer `is`.
    are_numbers = all(is_traced(it) or type(it) in (int, float) for it in values)
    may_be_asked = a is None or b is None or summarise(trace.function.__code__).compares_identity
    if may_be_asked and not are_numbers and all(it is not _MISSING for it in values):
        raise TraceError(f"`is` could not tell which value this branch leaves in {name}: use numbers, and ==")
    can_hold = are_alike(a, b) and all(
        trace.reaches(number_in(it), way.visible) for it, way in zip(values, ways, strict=True)
    )
    kind = joined_kind(trace, *sorted(values, key=lambda it: not python_type(it))) if can_hold else None
    if kind is None or len({shape_of(it) for it in values if not python_type(it)}) > 1:
        return out_of_reach(trace, name, b if a is _MISSING else a)
    target = len(trace.variables)
    term = trace.variable(Variable("computed", compute_dtype(kind.dtype), plane_of(kind.shape))).to(
        kind.dtype
    )
    for way, value, is_taken in zip(ways, values, _IS_TAKEN, strict=True):
        trace.statements, trace.visible = way.statements, way.visible
        with trace.only_if(is_taken, test):
            trace.emit("assign", [converted(number_in(value), kind.dtype)], kind.shape, target=target)
    if kind.number:
        intervals = trace.intervals
        slot = (
            intervals.either(slot_of(intervals, a), slot_of(intervals, b)) if kind.number.kind is int else -1
        )
        number = marked(term, kind.number._replace(slot=slot))
        is_test = kind.number.kind is bool  # as `and`, `or` and `not` make
        return mirrored(number, lambda it, yes, no: yes if it else no, test, a, b) if is_test else number
    block = Block(trace, term, kind.shape)
    return Pointer(a.array, a.element, block) if isinstance(a, Pointer) else block

"""Running a kernel's Python once, to get its statements."""

import builtins
import functools
import operator
import traceback
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from rawkern._core.dtypes import FLOAT32, FLOAT64, INT64, DType
from rawkern._jit import operations
from rawkern._jit.branches import run_if
from rawkern._jit.loops import block_range, run_for, run_while
from rawkern._jit.python_numbers import python_type
from rawkern._jit.rolling import first_turn_differs
from rawkern._jit.values import Block, BlockTrace, Pointer, current_trace, shape_of
from rawkern._python.control_flow import FOR, IF, WHILE, with_control_flow_as_calls
from rawkern._scalar.program import active_trace, is_user_file
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, Tracer, Weak

_NO_BRANCH = (
    "a kernel cannot branch on a run-time value here, but only in the test of an `if` or a `while` of an "
    "@rk.jit function that has its source, with no `break`, and no `return` from a loop. Use a mask or "
    "rl.where(condition, a, b), write & and | for `and` and `or`, or annotate the argument with rl.constexpr"
)
_NO_NUMBER = (
    "a run-time value is no Python number: use .to(dtype), rl.sqrt and the like in place of math's, or "
    "annotate the argument with rl.constexpr. A helper that loops to it needs @rk.jit"
)
# By the method of a traced value that Python called.
_ADVICE = {
    "__bool__": _NO_BRANCH,
    **dict.fromkeys(("__float__", "__int__", "__index__", "__hash__"), _NO_NUMBER),
}


class ArrayOf(NamedTuple):
    dtype: DType


class Static(NamedTuple):
    """An argument that is part of the kernel: a string, a bool, None or the like."""

    value: Any


def _builtin(name: str, elementwise: Callable[[Any, Any], Block]) -> Callable[..., Any]:
    def choose(*values: Any, **keywords: Any) -> Any:
        if keywords or not any(isinstance(value, Traced) for value in values):
            return getattr(builtins, name)(*values, **keywords)
        if len(values) == 1 and shape_of(*values):
            raise TraceError(f"Python's {name} cannot reduce a block: write rl.{name}(x)")
        return functools.reduce(of_two, values)

    def of_two(*pair: Any) -> Any:
        number = current_trace().operate(name, pair)
        return elementwise(*pair) if number is None else number

    return choose


def _isinstance(value: Any, kinds: Any) -> bool:
    kind = python_type(value)
    found = issubclass(kind, kinds) if kind else isinstance(value, kinds)
    carried = vars(value).get("first") if isinstance(value, Tracer) else None
    if carried and _isinstance(carried[1], kinds) != found:
        raise first_turn_differs(carried[0])
    return found


_BUILTINS = vars(builtins) | {
    "min": _builtin("min", operations.minimum),
    "max": _builtin("max", operations.maximum),
    "isinstance": _isinstance,
    "range": block_range,
    FOR: run_for,
    WHILE: run_while,
    IF: run_if,
}


def run_in_kernel(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Call `function`, with control flow, a `range`, a `min` and a `max` that take run-time values."""
    code = with_control_flow_as_calls(function.__code__, function.__code__.co_filename)
    scope = function.__globals__ | {"__builtins__": _BUILTINS}
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    trace = current_trace()
    caller, trace.function = trace.function, function
    try:
        return copy(*args, **keywords)
    finally:
        trace.function = caller


def trace_kernel(function: Any, kinds: Sequence[Any], keywords: Sequence[str], index: DType) -> BlockTrace:
    """Trace a kernel with an argument for each kind: an ArrayOf, `int`, `float`, a dtype or a Static.

    The last ones go by `keywords`. The trace's scalars are worked out from the call's numbers alone.
    """
    trace = BlockTrace(index, FLOAT64 if ArrayOf(FLOAT64) in filter(_is_array, kinds) else FLOAT32)
    arguments: list[Any] = []
    arrays = numbers = 0
    for kind in kinds:
        if isinstance(kind, Static):
            arguments.append(kind.value)
        elif isinstance(kind, ArrayOf):
            arguments.append(Pointer(arrays, kind.dtype, Block(trace, trace.constant(0, INT64), ())))
            arrays += 1
        else:
            value, numbers = operator.itemgetter(numbers), numbers + 1
            is_typed = isinstance(kind, np.dtype)
            arguments.append(
                Block(trace, trace.scalar(value, kind), ()) if is_typed else Weak(trace, kind, value)
            )
    positional, token = len(kinds) - len(keywords), active_trace.set(trace)
    try:
        named = dict(zip(keywords, arguments[positional:], strict=True))
        returned = run_in_kernel(function, arguments[:positional], named)
    except TraceError as error:
        raise _located(error).with_traceback(error.__traceback__) from None
    finally:
        active_trace.reset(token)
    trace.check_loops_ended()
    if trace.intervals.steps:
        trace.step(trace.intervals.check, [lambda arguments: arguments])
    if returned is not None:
        raise TraceError(f"{function.__name__} returns a value: a kernel gives its results with rl.store")
    return trace


def _is_array(kind: Any) -> bool:
    return isinstance(kind, ArrayOf)


def _located(error: TraceError) -> TraceError:
    """Give an error the user's innermost line, and advice if that line asked for a Python value."""
    frames = traceback.extract_tb(error.__traceback__)
    last = max((at for at, frame in enumerate(frames) if is_user_file(frame.filename)), default=0)
    user = frames[last]
    problem = next((_ADVICE[frame.name] for frame in frames[last + 1 :] if frame.name in _ADVICE), error)
    line = f"\n    {user.line}" if user.line else ""
    return type(error)(f"{user.filename}:{user.lineno}: {problem}{line}")

"""A loop in a block program: whether it is rolled or runs turn by turn.

A rolled loop's body is traced a few times and stands for every turn, which is right only if the body is
closed. Any other runs once for each turn, as in Python, which takes bounds that are known when compiling.
"""

import ctypes
import dis
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from rawkern._jit.merging import Cells, is_traced, truth_of
from rawkern._jit.operations import full
from rawkern._jit.python_numbers import MODEST
from rawkern._jit.rolling import Rolling
from rawkern._jit.values import current_trace, is_integer, shape_of
from rawkern._python.control_flow import PREFIX
from rawkern._python.guards import BodyGuards
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, Weak, host_value

ALWAYS_UNROLLED, MOST_UNROLLED = 8, 1024
MOST_STAGES = 32
_FLAG = "the condition"


def block_range(*bounds: Any, stages: int = 0) -> "range | _Range":
    """`range` inside a kernel."""
    if not 1 <= len(bounds) <= 3 or not all(is_integer(it) and not shape_of(it) for it in bounds):
        raise TraceError("range takes one to three integer scalars: use // or .to(rl.int32) on a float")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, Weak):
        current_trace().step(_check_step, [host_value(step)])
    elif not isinstance(step, Traced):
        _check_step(step)
    turns = None if any(isinstance(bound, Traced) for bound in bounds) else range(*bounds)
    if turns is not None and len(turns) <= ALWAYS_UNROLLED and not stages:
        return turns
    return _Range(current_trace().function, (start, stop, step), turns, stages)


def _check_step(step: int) -> None:
    if step == 0:
        raise TraceError("the step of a range must not be zero")


def run_for(items: Iterable[Any], body: Any) -> None:
    """Run a `for` statement that has been transformed. `body` has the loop's variables in its closure."""
    if type(items) is not _Range or not _roll(items, body):
        for item in items.unrolled() if type(items) is _Range else items:
            body(item)


def _roll(items: "_Range", body: Any) -> bool:
    """Try to trace a body as a rolled loop. If that fails and it can be unrolled, all is as it was."""
    guards = BodyGuards(body, (), _is_traced, carries_cells=True)
    if not items.may_roll(guards):
        return False
    trace, cells = current_trace(), Cells([body], guards)
    rolling = Rolling(trace, items.bounds, cells.read, cells.write, guards, items.stages)
    could_unroll, trace.can_unroll = trace.can_unroll, items.can_unroll
    try:
        for counter in rolling.turns(_place(body)):
            with trace.only_if(lambda start, stop, step: (stop - start) * step > 0, *items.bounds):
                body(counter)
    except Exception:  # a body may do with a Python int much that it cannot do with a run-time value
        if not items.can_unroll:
            raise
    else:
        return True
    finally:
        trace.can_unroll = could_unroll
    rolling.undo()
    cells.restore(rolling.before)
    return False


def run_while(test: Any, body: Any) -> None:
    """Run a transformed `while` statement: as Python does, until its test is a run-time value."""
    while not isinstance(goes_on := test(), Traced):
        if not goes_on:
            return
        body()
    trace, guards = current_trace(), BodyGuards(body, [test], _is_traced, carries_cells=True)
    if guards.reason:
        raise TraceError(f"this loop's body cannot stand for every turn, as {guards.reason}")
    cells, flag = Cells([body, test], guards), {_FLAG: truth_of(trace, goes_on)}

    def write(values: dict[str, Any]) -> None:
        flag[_FLAG] = values[_FLAG]
        cells.write({name: value for name, value in values.items() if name != _FLAG})

    bounds = (0, full((), MODEST, np.int32), 1)  # as for any number of turns that only the device knows
    rolling = Rolling(trace, bounds, lambda: cells.read() | flag, write, guards, flag=_FLAG)
    for _ in rolling.turns(_place(body)):
        with trace.only_if(bool, goes_on):
            body()
            flag[_FLAG] = truth_of(trace, test())


def _place(body: Any) -> str:
    return f"{body.__code__.co_filename}:{body.__code__.co_firstlineno}"


def _is_traced(value: Any) -> bool:
    return is_traced(value) or isinstance(value, _Range)


class _Range:
    def __init__(self, kernel: Any, bounds: tuple[Any, ...], known: range | None, stages: int) -> None:
        self._kernel, self.bounds, self._known, self.stages = kernel, bounds, known, stages
        self.can_unroll = known is not None and len(known) <= MOST_UNROLLED

    def may_roll(self, guards: BodyGuards) -> bool:
        """Whether a body with these guards is closed. If it is not, it must be one that can be unrolled."""
        reason = guards.reason or (
            guards.calls_type and guards.compares_identity and "it tests a type with `is`"
        )
        if reason and not self.can_unroll:
            raise TraceError(
                f"this loop's body must run once for each turn, as {reason}: that takes a range of at "
                f"most {MOST_UNROLLED} turns that is known when compiling"
            )
        return not reason

    def __iter__(self) -> Iterator[Any]:
        """For a loop that is not transformed, as it has no source. Its variables are those of a frame."""
        frame = sys._getframe(1)
        if not _starts_for_statement(frame):
            return iter(self.unrolled())
        values = [it for name, it in frame.f_locals.items() if not name.startswith(PREFIX)]
        guards = BodyGuards(self._kernel, values, _is_traced, carries_cells=False)
        if not self.may_roll(guards):
            return iter(self.unrolled())
        rolling = Rolling(
            current_trace(), self.bounds, lambda: dict(frame.f_locals), _setter(frame), guards, self.stages
        )
        return rolling.turns(f"{frame.f_code.co_filename}:{frame.f_lineno}")

    def __len__(self) -> int:
        return len(self.unrolled())

    def __getitem__(self, index: Any) -> Any:
        return self.unrolled()[index]

    def unrolled(self) -> range:
        if self._known is None:
            raise TraceError("a range with run-time bounds must stand alone: write for i in range(...):")
        return self._known


def _starts_for_statement(frame: FrameType) -> bool:
    names = (dis.opname[op] for op in frame.f_code.co_code[frame.f_lasti :: 2])
    ahead = (name for name in names if name not in ("CACHE", "EXTENDED_ARG"))
    is_plain = not frame.f_code.co_flags & inspect.CO_GENERATOR and not frame.f_code.co_name.endswith("comp>")
    # From Python 3.12 a comprehension is inlined, under a handler that starts by swapping its variables back.
    is_plain &= not any(
        it.start <= frame.f_lasti < it.end and dis.opname[frame.f_code.co_code[it.target]] == "SWAP"
        for it in dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    )
    return is_plain and (next(ahead), next(ahead)) == ("GET_ITER", "FOR_ITER")


def _setter(frame: FrameType) -> Callable[[dict[str, Any]], None]:
    def write(values: dict[str, Any]) -> None:
        frame.f_locals.update(values)
        if sys.version_info < (3, 13):  # from then on, f_locals writes through
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))

    return write

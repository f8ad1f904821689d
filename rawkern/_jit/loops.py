"""`for i in range(...)` in a block program: whether it is rolled or runs turn by turn.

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

from rawkern._jit.rolling import Lost, Rolling
from rawkern._jit.values import Pointer, current_trace, is_integer, shape_of
from rawkern._python.guards import BodyGuards, cell_value
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced

ALWAYS_UNROLLED, MOST_UNROLLED = 8, 1024
_UNSET = object()


def block_range(kernel: Any, *bounds: Any) -> "range | _Range":
    """`range` inside a kernel."""
    if not 1 <= len(bounds) <= 3 or not all(is_integer(it) and not shape_of(it) for it in bounds):
        raise TraceError("range takes one to three integer scalars: use // or .to(rl.int32) on a float")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not isinstance(step, Traced) and step == 0:
        raise TraceError("the step of a range must not be zero")
    known = None if any(isinstance(bound, Traced) for bound in bounds) else range(*bounds)
    is_short = known is not None and len(known) <= ALWAYS_UNROLLED
    return known if known is not None and is_short else _Range(kernel, (start, stop, step), known)


def run_loop(items: Iterable[Any], body: Any) -> None:
    """Run a `for` statement that has been transformed. `body` has the loop's variables in its closure."""
    if type(items) is not _Range or not _roll(items, body):
        for item in items.unrolled() if type(items) is _Range else items:
            body(item)


def _roll(items: "_Range", body: Any) -> bool:
    """Try to trace a body as a rolled loop. If that fails and it can be unrolled, all is as it was."""
    guards = BodyGuards(body, (), _is_traced, carries_cells=True)
    if not items.may_roll(guards):
        return False
    cells = dict(zip(body.__code__.co_freevars, body.__closure__ or (), strict=True))
    for name, cell in guards.cells:  # which the functions that it calls set
        if not any(cell is it for it in cells.values()):
            cells[f"{name} ({len(cells)})" if name in cells else name] = cell

    def read() -> dict[str, Any]:
        return {
            name: value for name, cell in cells.items() if (value := cell_value(cell, _UNSET)) is not _UNSET
        }

    def write(values: dict[str, Any]) -> None:
        for name, value in values.items():
            cells[name].cell_contents = value

    before, rolling = read(), Rolling(current_trace(), items.bounds, read, write, guards)
    try:
        for counter in rolling.turns(f"{body.__code__.co_filename}:{body.__code__.co_firstlineno}"):
            body(counter)
    except Exception:  # a body may do with a Python int much that it cannot do with a run-time value
        if not items.can_unroll:
            raise
    else:
        return True
    rolling.undo()
    for name in read().keys() - before.keys():
        del cells[name].cell_contents
    return False


def _is_traced(value: Any) -> bool:
    return isinstance(value, Traced | Pointer | Lost | _Range)


class _Range:
    def __init__(self, kernel: Any, bounds: tuple[Any, ...], known: range | None) -> None:
        self._kernel, self.bounds, self._known = kernel, bounds, known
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
        guards = BodyGuards(self._kernel, frame.f_locals.values(), _is_traced, carries_cells=False)
        if not self.may_roll(guards):
            return iter(self.unrolled())
        rolling = Rolling(current_trace(), self.bounds, lambda: dict(frame.f_locals), _setter(frame), guards)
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

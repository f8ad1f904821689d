"""`for i in range(...)` with run-time bounds, traced with no need of the function's source.

The iterator runs the body several times. Between runs it looks at the caller's variables. Those that
changed are carried: it rebinds them to new variables of the program, forgets the statements, and runs
the body again, until a run shows nothing new. That run is the loop.
"""

import ctypes
import dis
import inspect
import sys
from collections.abc import Iterator
from types import FrameType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from rawkern._core.dtypes import INT32, INT64, DType
from rawkern._core.spec import Shape
from rawkern._jit.program import Statement, Variable
from rawkern._jit.values import (
    Block,
    BlockTrace,
    Pointer,
    current_trace,
    is_integer,
    length_of,
    number_in,
    shape_of,
)
from rawkern._scalar.term import Term
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, Tracer, as_term

MOST_UNROLLED = 8


class _Kind(NamedTuple):
    """How a loop holds a variable."""

    dtype: DType
    shape: Shape


def block_range(*bounds: Any) -> "range | _Range":
    """`range` inside a kernel."""
    if not 1 <= len(bounds) <= 3 or not all(is_integer(it) and not shape_of(it) for it in bounds):
        raise TraceError("range takes one to three integer scalars: use // or .to(rl.int32) on a float")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not isinstance(step, Traced) and step == 0:
        raise TraceError("the step of a range must not be zero")
    known = None if any(isinstance(bound, Traced) for bound in bounds) else range(*bounds)
    return known if known is not None and len(known) <= MOST_UNROLLED else _Range((start, stop, step), known)


class _Range:
    def __init__(self, bounds: tuple[Any, ...], known: range | None) -> None:
        self._bounds, self._known = bounds, known

    def __iter__(self) -> Iterator[Any]:
        frame = sys._getframe(1)
        if _starts_for_statement(frame):
            return _Loop(current_trace(), frame, self._bounds).turns()
        return iter(self._unrolled())

    def __len__(self) -> int:
        return len(self._unrolled())

    def __getitem__(self, index: Any) -> Any:
        return self._unrolled()[index]

    def _unrolled(self) -> range:
        if self._known is None:
            raise TraceError("a range with run-time bounds must stand alone: write for i in range(...):")
        return self._known


def _starts_for_statement(frame: FrameType) -> bool:
    names = (dis.opname[op] for op in frame.f_code.co_code[frame.f_lasti :: 2])
    ahead = (name for name in names if name not in ("CACHE", "EXTENDED_ARG"))
    is_plain = not frame.f_code.co_flags & inspect.CO_GENERATOR and not frame.f_code.co_name.endswith("comp>")
    return is_plain and (next(ahead), next(ahead)) == ("GET_ITER", "FOR_ITER")


def _rebind(frame: FrameType, values: dict[str, Any]) -> None:
    frame.f_locals.update(values)
    if sys.version_info < (3, 13):  # from then on, f_locals writes through
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Tracer) and isinstance(b, Tracer):
        return (a.term.index, a.dtype, a.shape) == (b.term.index, b.dtype, b.shape)
    return _identity(a) == _identity(b)


def _identity(value: Any) -> Any:
    """A number or a string counts by its value, and anything else by its identity."""
    if isinstance(value, float | str) or type(value) is int:
        return type(value), value if type(value) is int else repr(value)
    return (id(value.__self__), id(value.__func__)) if type(value) is MethodType else id(value)


def _contents(value: Any, depth: int = 3) -> list[Any]:
    """What a container or a user's object holds."""
    if not depth or callable(value) or isinstance(value, Traced | Pointer | ModuleType):
        return []
    held = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
    items = list(held.values() if isinstance(held, dict) else held)
    return items + [inner for item in items for inner in _contents(item, depth - 1)]


class _Loop:
    def __init__(self, trace: BlockTrace, frame: FrameType, bounds: tuple[Any, ...]) -> None:
        self.trace, self.frame = trace, frame
        typed = [bound.dtype for bound in bounds if isinstance(bound, Tracer | np.generic)]
        self.dtype = trace.index if all(np.can_cast(dtype, INT32) for dtype in typed) else INT64
        self.start, self.stop, self.step = (as_term(trace, bound, self.dtype) for bound in bounds)
        self.before = dict(frame.f_locals)
        self.contents = {name: _contents(value) for name, value in self.before.items()}
        self.kinds: dict[str, _Kind | None] = {}  # None for what changes but cannot be carried

    def turns(self) -> Iterator[Block]:
        trace = self.trace
        outer, visible, count = trace.statements, trace.visible.copy(), len(trace.statements)
        place = f"{self.frame.f_code.co_filename}:{self.frame.f_lineno}"
        trace.open_loops.append(place)
        while True:
            counter, entering = self._enter()
            inside, trace.statements = trace.visible.copy(), []
            entering = self.before | entering
            _rebind(self.frame, entering)
            yield Block(trace, counter, ())
            trace.check_loops_ended(place)
            leaving = dict(self.frame.f_locals)
            if not self._learn(entering, leaving, visible):
                break
            del outer[count:]
            trace.statements, trace.visible = outer, visible.copy()
        trace.open_loops.pop()

        # Blocks go first, as they may read the scalars' old values.
        carried = {name: number_in(entering[name]).term for name, kind in self.kinds.items() if kind}
        updates = [(counter, counter + self.step)]
        updates += [
            (term, as_term(trace, number_in(leaving[name]), term.dtype)) for name, term in carried.items()
        ]
        numbers = {term.index: trace.formula([term]).variables[0] for term, _ in updates}
        lengths = {index: trace.variables[number].length for index, number in numbers.items()}
        for length in sorted(set(lengths.values()), reverse=True):
            group = [(numbers[old.index], new) for old, new in updates if lengths[old.index] == length]
            trace.emit("assign", [new for _, new in group], length, targets=tuple(it for it, _ in group))
        body, trace.statements, trace.visible = tuple(trace.statements), outer, inside
        rising, falling = (self.step > 0) & (counter < self.stop), (self.step < 0) & (counter > self.stop)
        outer.append(Statement("loop", trace.formula([rising | falling]), body=body))

        # Copies, so that what the body computed from the carried values is out of reach.
        first = len(trace.variables)
        results = {name: self._hold(name, number_in(entering[name])) for name in self.kinds}
        trace.visible = visible | {it for it in trace.visible if it >= first}
        _rebind(self.frame, results)

    def _enter(self) -> tuple[Term, dict[str, Any]]:
        (counter,) = self.trace.emit("assign", [self.start], 1, [Variable("computed", self.dtype, 1)])
        return counter, {name: self._hold(name, number_in(self.before[name])) for name in self.kinds}

    def _hold(self, name: str, value: Any) -> Any:
        """A new variable that starts as `value`, or one that nothing may read."""
        trace, kind, like = self.trace, self.kinds[name], self.before[name]
        if kind is None:
            block = Block(trace, trace.variable(Variable("computed", INT32, 1)), ())
            trace.visible.discard(len(trace.variables) - 1)
            return block if isinstance(like, Traced | int | float) else _Lost(name)
        variable = Variable("computed", kind.dtype, length_of(kind.shape))
        (term,) = trace.emit("assign", [as_term(trace, value, kind.dtype)], variable.length, [variable])
        block = Block(trace, term, kind.shape)
        return Pointer(like.array, like.dtype, block) if isinstance(like, Pointer) else block

    def _learn(self, entering: dict[str, Any], leaving: dict[str, Any], visible: set[int]) -> bool:
        """Note what a run of the body changed. Returns whether any of that is news."""
        for name, kept in self.contents.items():
            now = _contents(self.before[name])
            if len(now) != len(kept) or not all(map(_is_same, now, kept)):
                raise TraceError(f"a loop cannot change the contents of {name}: carry plain variables")
        known = self.kinds.copy()
        for name, value in entering.items():
            if known.get(name, True) and not _is_same(value, leaving.get(name)):
                self.kinds[name] = self._join(self.before[name], value, leaving.get(name), visible)
        return known != self.kinds

    def _join(self, first: Any, old: Any, new: Any, visible: set[int]) -> _Kind | None:
        if len({value.array if isinstance(value, Pointer) else None for value in (first, old, new)}) > 1:
            return None
        first, old, new = map(number_in, (first, old, new))
        if not all(isinstance(it, Traced | int | float | np.number | np.bool_) for it in (first, new)):
            return None
        if not (self.trace.reaches(first, visible) and self.trace.reaches(new, self.trace.visible)):
            return None
        if len({shape_of(old), shape_of(new)} - {(), (1,)}) > 1:
            return None
        return _Kind(self.trace.dtype_of(old, new), shape_of(old, new))


class _Lost:
    """Stands for a Python object that a loop changes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *args: Any) -> Any:
        raise TraceError(
            f"a loop cannot carry {self._name}: only numbers, blocks, and pointers into one array, "
            "each in a plain variable"
        )

    __getattr__ = __getitem__ = __iter__ = __bool__ = __call__ = __add__ = __radd__ = __eq__ = _refuse

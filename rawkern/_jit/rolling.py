"""Tracing the body of a loop so that it stands for every turn.

The body runs several times. Between runs, the variables that changed are carried: they are rebound to new
variables of the program, the statements are forgotten, and the body runs again, until a run shows nothing
new. That run is the loop.
"""

from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from rawkern._core.dtypes import INT32, INT64, UINT64, DType
from rawkern._core.spec import Shape
from rawkern._jit.intervals import Carried
from rawkern._jit.program import Statement, Variable, walk
from rawkern._jit.python_numbers import (
    DTYPES,
    Number,
    is_proved,
    is_wide,
    marked,
    number_of,
    python_type,
    slot_of,
)
from rawkern._jit.values import (
    Block,
    BlockTrace,
    Pointer,
    length_of,
    number_in,
    shape_of,
)
from rawkern._python.guards import BodyGuards
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, Tracer, Weak, as_term


class _Kind(NamedTuple):
    """How a loop holds a variable."""

    dtype: DType
    shape: Shape
    number: Number | None = None  # if it stays a Python number. Its slot is not used.


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Tracer) and isinstance(b, Tracer):
        return (a.term.index, a.dtype, a.shape, number_of(a)) == (
            b.term.index,
            b.dtype,
            b.shape,
            number_of(b),
        )
    return _identity(a) == _identity(b)


def _identity(value: Any) -> Any:
    """A number or a string counts by its value, and anything else by its identity."""
    if isinstance(value, float | str) or type(value) is int:
        return type(value), value if type(value) is int else repr(value)
    return (id(value.__self__), id(value.__func__)) if type(value) is MethodType else id(value)


class Rolling:
    """`read` and `write` get and set the variables that the body can reach, by name."""

    def __init__(
        self,
        trace: BlockTrace,
        bounds: tuple[Any, ...],
        read: Callable[[], dict[str, Any]],
        write: Callable[[dict[str, Any]], None],
        guards: BodyGuards,
    ) -> None:
        self.trace, self._bounds, self._guards = trace, bounds, guards
        self._read, self._write = read, write
        self.before = read()
        self.kinds: dict[str, _Kind | None] = {}  # None for what changes but cannot be carried
        self._outer: tuple[list[Any], ...] = (trace.statements, trace.intervals.steps, trace.open_loops)
        self._lengths, self._visible = list(map(len, self._outer)), trace.visible.copy()
        # A narrow counter serves where the kernel's own indices are narrow. Others may pass its range.
        is_narrow = all(
            isinstance(it, Weak) or (not isinstance(it, Traced) and abs(int(it)) < 2**30) for it in bounds
        )
        self.dtype = trace.index if is_narrow else INT64

    def undo(self) -> None:
        """Put the trace, the variables and the containers back as they were before the loop."""
        self._rewind()
        del self.trace.open_loops[self._lengths[2] :]
        self._write(self.before)
        for contents in self._guards.contents:
            contents.restore()

    def _rewind(self) -> None:
        trace = self.trace
        trace.statements, trace.intervals.steps, _ = self._outer
        del trace.statements[self._lengths[0] :], trace.intervals.steps[self._lengths[1] :]
        trace.visible = self._visible.copy()

    def turns(self, place: str) -> Iterator[Any]:
        """The counter for each run of the body. `place` is the loop's, for errors."""
        trace, intervals, visible = self.trace, self.trace.intervals, self._visible
        outer, outer_steps, _ = self._outer
        start, stop, step = (as_term(trace, bound, self.dtype) for bound in self._bounds)
        trace.open_loops.append(place)
        reductions = []  # their lengths, in each run
        while True:
            (counter,) = trace.emit("assign", [start], 1, [Variable("computed", self.dtype, 1)])
            entering = self.before | {name: self._hold(name, self.before[name]) for name in self.kinds}
            inside, trace.statements, intervals.steps = trace.visible.copy(), [], []
            self._write(entering)
            counted = Number(int, intervals.new_slot(), is_proved(*self._bounds), is_wide(*self._bounds))
            yield marked(counter, counted)
            trace.check_loops_ended(place)
            leaving = self._read()
            reductions.append([it.length for it in walk(trace.statements) if it.op == "reduce"])
            if not self._learn(entering, leaving, visible):
                break
            self._rewind()
        trace.open_loops.pop()
        for name, kind in self.kinds.items():
            if kind and kind.shape != shape_of(self.before[name]) and reductions[0] != reductions[-1]:
                raise first_turn_differs(name)

        ints = [name for name, kind in self.kinds.items() if kind and kind.number and kind.number.kind is int]
        ends = [slot_of(intervals, leaving[name]) for name in ints]
        if self.dtype != INT64:  # the counter passes the last turn's by a step
            intervals.require(
                intervals.apply("add", [counted.slot, slot_of(intervals, self._bounds[2])]), self.dtype
            )
        body_steps, intervals.steps = intervals.steps, outer_steps
        slots = [
            Carried(slot_of(intervals, self.before[name]), slot_of(intervals, entering[name]), end)
            for name, end in zip(ints, ends, strict=True)
        ]
        intervals.loop([slot_of(intervals, it) for it in self._bounds], counted.slot, slots, body_steps)

        # Blocks go first, as they may read the scalars' old values.
        carried = {name: number_in(entering[name]).term for name, kind in self.kinds.items() if kind}
        updates = [(counter, counter + step)]
        updates += [
            (term, as_term(trace, number_in(leaving[name]), term.dtype)) for name, term in carried.items()
        ]
        numbers = {term.index: trace.formula([term]).variables[0] for term, _ in updates}
        lengths = {index: trace.variables[number].length for index, number in numbers.items()}
        for length in sorted(set(lengths.values()), reverse=True):
            group = [(numbers[old.index], new) for old, new in updates if lengths[old.index] == length]
            trace.emit("assign", [new for _, new in group], length, targets=tuple(it for it, _ in group))
        body, trace.statements, trace.visible = tuple(trace.statements), outer, inside
        rising, falling = (step > 0) & (counter < stop), (step < 0) & (counter > stop)
        outer.append(Statement("loop", trace.formula([rising | falling]), body=body))

        # Copies, so that what the body computed from the carried values is out of reach.
        first = len(trace.variables)
        results = {name: self._hold(name, entering[name], is_result=True) for name in self.kinds}
        trace.visible = visible | {it for it in trace.visible if it >= first}
        self._write(results)

    def _hold(self, name: str, value: Any, is_result: bool = False) -> Any:
        """A new variable that starts as `value`, or one that nothing may read."""
        trace, kind, like = self.trace, self.kinds[name], self.before[name]
        if kind is None:
            block = Block(trace, trace.variable(Variable("computed", INT32, 1)), ())
            trace.visible.discard(len(trace.variables) - 1)
            return block if isinstance(like, Traced | int | float) else Lost(name)
        variable = Variable("computed", kind.dtype, length_of(kind.shape))
        (term,) = trace.emit(
            "assign", [as_term(trace, number_in(value), kind.dtype)], variable.length, [variable]
        )
        if kind.number:
            own = number_of(value) if is_result else kind.number._replace(slot=trace.intervals.new_slot())
            return marked(term, own or kind.number)
        block = Block(trace, term, kind.shape)
        if not is_result:
            vars(block)["first"] = name, like  # for `isinstance`
        return Pointer(like.array, like.dtype, block) if isinstance(like, Pointer) else block

    def _learn(self, entering: dict[str, Any], leaving: dict[str, Any], visible: set[int]) -> bool:
        """Note what a run of the body changed. Returns whether any of that is news."""
        for contents in self._guards.contents:
            if not contents.is_unchanged():
                raise TraceError(
                    f"a loop cannot change the contents of {contents.name}: carry plain variables"
                )
        known = self.kinds.copy()
        for name, value in entering.items():
            if known.get(name, True) and not _is_same(value, leaving.get(name)):
                self.kinds[name] = self._join(self.before[name], value, leaving.get(name), visible)
                if self._may_tell_apart(self.before[name], leaving.get(name), self.kinds[name]):
                    raise first_turn_differs(name)
        return known != self.kinds

    def _may_tell_apart(self, first: Any, new: Any, kind: _Kind | None) -> bool:
        """Whether the body might find, with `is`, a difference that no stand-in can show."""
        if first is None or new is None:
            return self._guards.compares_none
        if kind is None:
            return self._guards.compares_identity and not isinstance(first, Traced | Pointer | Lost)
        return self._guards.compares_identity and type(first) is bool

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
        kinds = python_type(old), python_type(new)
        if all(kinds):
            kind = next(it for it in (float, int, bool) if it in kinds)
            return _Kind(
                DTYPES[kind], (), Number(kind, -1, is_proved(old, new, *self._bounds), is_wide(old, new))
            )
        if kinds[0] is float and new.dtype in (INT64, UINT64):
            raise TraceError(f"a loop cannot carry a float that turns into {new.dtype}: start from an int")
        # A Python number takes the dtype of the block that replaces it.
        weak = kinds[0](0) if kinds[0] and number_of(old) else old
        return _Kind(self.trace.dtype_of(weak, new), shape_of(old, new))


def first_turn_differs(name: str) -> TraceError:
    return TraceError(
        f"a loop's body stands for every turn, but it treats the first value of {name} differently: "
        "give it the kind and shape of the later ones"
    )


class Lost:
    """Stands for a Python object that a loop changes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *args: Any) -> Any:
        raise TraceError(
            f"a loop cannot carry {self._name}: only numbers, blocks, and pointers into one array, "
            "each in a plain variable"
        )

    __getattr__ = __getitem__ = __iter__ = __bool__ = __call__ = __add__ = __radd__ = __eq__ = _refuse

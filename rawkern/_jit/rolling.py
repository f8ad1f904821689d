"""Tracing the body of a loop so that it stands for every turn.

The body runs several times. Between runs, the variables that changed are carried: they are rebound to new
variables of the program, the statements are forgotten, and the body runs again, until a run shows nothing
new. That run is the loop.
"""

from collections.abc import Callable, Iterator
from typing import Any

from rawkern._core.dtypes import BOOL, INT64, compute_dtype
from rawkern._core.spec import Shape
from rawkern._jit.intervals import Carried
from rawkern._jit.merging import Kind, Lost, are_alike, is_same, joined_kind, out_of_reach
from rawkern._jit.program import walk
from rawkern._jit.python_numbers import (
    Number,
    is_proved,
    is_wide,
    marked,
    number_of,
    slot_of,
)
from rawkern._jit.values import (
    Block,
    BlockTrace,
    Pointer,
    number_in,
    shape_of,
)
from rawkern._python.guards import BodyGuards
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, Weak, as_term

_COMBINING = ("reduce", "scan", "atomic")


class Rolling:
    """`read` and `write` get and set the variables that the body can reach, by name.

    A `while` names its `flag`, the variable that says whether to go on. Its bounds serve only for proofs.
    """

    def __init__(
        self,
        trace: BlockTrace,
        bounds: tuple[Any, ...],
        read: Callable[[], dict[str, Any]],
        write: Callable[[dict[str, Any]], None],
        guards: BodyGuards,
        stages: int = 0,
        flag: str = "",
    ) -> None:
        self._stages, self._flag = stages, flag
        self.trace, self._bounds, self._guards = trace, bounds, guards
        self._read, self._write = read, write
        self.before = read()
        self.kinds: dict[str, Kind | None] = {}  # None for what changes but cannot be carried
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
        combined = []  # the shapes of the statements that combine elements, in each run
        while True:
            counter = trace.compute("assign", [start], (), self.dtype)
            entering = self.before | {name: self._hold(name, self.before[name]) for name in self.kinds}
            inside, trace.statements, intervals.steps = trace.visible.copy(), [], []
            self._write(entering)
            counted = Number(int, intervals.new_slot(), is_proved(*self._bounds), is_wide(*self._bounds))
            yield marked(counter, counted)
            trace.check_loops_ended(place)
            leaving = self._read()
            combined.append([it.shape for it in walk(trace.statements) if it.op in _COMBINING])
            if not self._learn(entering, leaving, visible):
                break
            self._rewind()
        trace.open_loops.pop()
        for name, kind in self.kinds.items():
            if kind and kind.shape != shape_of(self.before[name]) and combined[0] != combined[-1]:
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

        updates = [self._update(counter, counter + step, ())]
        for name, kind in self.kinds.items():
            if kind:
                new = as_term(trace, number_in(leaving[name]), kind.dtype)
                updates.append(self._update(number_in(entering[name]).term, new, kind.shape))
        body, trace.statements, trace.visible = tuple(trace.statements), outer, inside
        rising, falling = (step > 0) & (counter < stop), (step < 0) & (counter > stop)
        goes_on = as_term(trace, entering[self._flag], BOOL) if self._flag else rising | falling
        trace.emit("loop", [goes_on], body=body, other=tuple(updates), depth=self._stages)

        # Copies, so that what the body computed from the carried values is out of reach.
        first = len(trace.variables)
        results = {name: self._hold(name, entering[name], is_result=True) for name in self.kinds}
        trace.visible = visible | {it for it in trace.visible if it >= first}
        self._write(results)

    def _update(self, old: Any, new: Any, shape: Shape) -> Any:
        (target,) = self.trace.variables_of(old.index)
        return self.trace.statement("assign", [new], shape, target=target)

    def _hold(self, name: str, value: Any, is_result: bool = False) -> Any:
        """A new variable that starts as `value`, or one that nothing may read."""
        trace, kind, like = self.trace, self.kinds[name], self.before[name]
        if kind is None:
            return out_of_reach(trace, name, like)
        start = as_term(trace, number_in(value), kind.dtype)
        term = trace.compute("assign", [start], kind.shape, compute_dtype(kind.dtype)).to(kind.dtype)
        if kind.number:
            own = number_of(value) if is_result else kind.number._replace(slot=trace.intervals.new_slot())
            return marked(term, own or kind.number)
        block = Block(trace, term, kind.shape)
        if not is_result:
            vars(block)["first"] = name, like  # for `isinstance`
        return Pointer(like.array, like.element, block) if isinstance(like, Pointer) else block

    def _learn(self, entering: dict[str, Any], leaving: dict[str, Any], visible: set[int]) -> bool:
        """Note what a run of the body changed. Returns whether any of that is news."""
        for contents in self._guards.contents:
            if not contents.is_unchanged():
                raise TraceError(
                    f"a loop cannot change the contents of {contents.name}: carry plain variables"
                )
        known = self.kinds.copy()
        for name, value in entering.items():
            if known.get(name, True) and not is_same(value, leaving.get(name)):
                self.kinds[name] = self._join(self.before[name], value, leaving.get(name), visible)
                if self._may_tell_apart(self.before[name], leaving.get(name), self.kinds[name]):
                    raise first_turn_differs(name)
        return known != self.kinds

    def _may_tell_apart(self, first: Any, new: Any, kind: Kind | None) -> bool:
        """Whether the body might find, with `is`, a difference that no stand-in can show."""
        if first is None or new is None:
            return self._guards.compares_none
        if kind is None:
            return self._guards.compares_identity and not isinstance(first, Traced | Pointer | Lost)
        return self._guards.compares_identity and type(first) is bool

    def _join(self, first: Any, old: Any, new: Any, visible: set[int]) -> Kind | None:
        trace = self.trace
        can_hold = trace.reaches(number_in(first), visible) and trace.reaches(number_in(new), trace.visible)
        return joined_kind(trace, old, new, self._bounds) if can_hold and are_alike(first, old, new) else None


def first_turn_differs(name: str) -> TraceError:
    return TraceError(
        f"a loop's body stands for every turn, but it treats the first value of {name} differently: "
        "give it the kind and shape of the later ones"
    )

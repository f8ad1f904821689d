"""The tape: what a trace records besides, while a function is differentiated.

Each op that depends on a differentiated argument adds an entry. The backward pass runs the entries in
reverse, and appends its own ops to the same array graph. Tapes nest: one does its own work under the next
outer one, which gives gradients of gradients.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rawkern._api.gradients.cells import Cell, Kept, Place, ViewStep, check_view, is_inexact
from rawkern._api.gradients.regions import Region
from rawkern._api.gradients.rules import (
    CONSTANT,
    EXPANSIONS,
    RESULT,
    RULES,
    SECOND_RESULT,
    Rule,
    Step,
    apply,
    no_gradient,
)
from rawkern._api.numpy.assignment import assign
from rawkern._array import Array, may_overlap
from rawkern._core import tree
from rawkern._core.options import current_scope, in_scope
from rawkern._graph.trace import GraphTrace, Tracer, flush_trace, tracing
from rawkern._ops.elementwise import FILL
from rawkern._ops.op import Op, Settings
from rawkern._runtime.reservations import Reservation
from rawkern._scalar.trace import TraceError

ON_ANOTHER_THREAD = (
    "a value that is being differentiated was used on another thread, where its gradient cannot be followed: "
    "do that work on the calling thread, or hand over rk.stop_gradient(x)"
)


class Tape:
    def __init__(self) -> None:
        self.outer: Tape | None = None
        self.region: Region | None = None
        self.in_formula = False  # whether the ops at hand spell out one of the library's scalar functions
        self._entries: list[Callable[[bool], None]] = []
        self._places: dict[int, tuple[Any, Place]] = {}  # by an array's id: a weak reference, and its place
        self._outside: list[Cell] = []
        self._cells: list[Cell] = []  # all of them, those from outside too
        self._reservation = Reservation(ON_ANOTHER_THREAD)

    @contextlib.contextmanager
    def recording(self, trace: GraphTrace) -> Iterator[None]:
        self.outer, trace.tape, trace.recorders = trace.tape, self, (*trace.recorders, self)
        try:
            with self._reservation.held():
                yield
        finally:
            trace.tape, trace.recorders = self.outer, trace.recorders[:-1]

    def reserve(self, arrays: Iterable[Any]) -> None:
        """Keep other threads from the differentiated arrays that have memory, as no tape sees their work."""
        for x in arrays:
            if type(x) is Array and self.follows(x):
                self._reservation.add(x._buffer)

    def aside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function where only the outer tapes see it."""
        trace = tracing()
        assert trace
        own, trace.tape = trace.tape, self.outer
        try:
            return function(*args)
        finally:
            trace.tape = own

    # ---- Places ----

    def place_of(self, x: Array) -> Place:
        if known := self._places.get(id(x)):
            if known[1].spec.shape != x.shape:
                raise no_gradient("an array whose shape was set in place")
            return known[1]
        cell = Cell(x, is_outside=True)
        stored_in = [it for it in self._outside if it.is_active]
        self._refuse_aliases(cell, stored_in)
        if type(x) is Array and x._buffer in self._reservation:  # a view takes no launch, so any thread can
            apart = (it.outside for it in stored_in if type(it.outside) is Array)
            if all(it._buffer is not x._buffer for it in apart):
                raise TraceError(ON_ANOTHER_THREAD)
        self._outside.append(cell)
        self._cells.append(cell)
        return self._put(x, Place(cell))

    def _put(self, x: Array, place: Place) -> Place:
        places, key = self._places, id(x)
        places[key] = weakref.ref(x, lambda _: places.pop(key, None)), place
        return place

    def new_cell(self, x: Array, is_active: bool) -> Cell:
        """Give an array that has just been made its cell."""
        cell = self._put(x, Place(Cell(x))).cell
        cell.is_active, cell.region = is_active and is_inexact(x.dtype), self.region
        self._cells.append(cell)
        self.reserve([x])
        return cell

    def is_active(self, x: Any) -> bool:
        return isinstance(x, Array) and self.place_of(x).cell.is_active

    def follows(self, x: Array) -> bool:
        """As `is_active`, for an array that may never be used: one that is new to the tape gets no cell."""
        return id(x) in self._places and self._places[id(x)][1].cell.is_active

    def chain(self) -> Iterator["Tape"]:
        """This tape, and then each outer one."""
        yield self
        yield from self.outer.chain() if self.outer else ()

    def _refuse_aliases(self, cell: Cell, others: Sequence[Cell]) -> None:
        """A gradient would not pass between two cells for the same memory."""
        if others and any(it is not cell and may_overlap(it.outside, cell.outside) for it in others):  # type: ignore[arg-type]
            raise TraceError(
                "a differentiated value is stored in an array from outside the function, and another "
                "array from outside shows the same memory: make that array, or its views, inside the function"
            )

    # ---- Values for the backward pass ----

    def keep(self, x: Array) -> Kept:
        place = self.place_of(x)
        if self.region and place.cell.region is self.region:
            return self.region.keep_by_replay(place)
        place.cell.kept.append(kept := Kept(x))
        return kept

    def _for_replay(self, operands: Sequence[Any], written: Sequence[int] = ()) -> list[Any]:
        """How the checkpoint at hand, if there is one, will find a call's operands again."""
        if (region := self.region) is None:
            return []
        region.has_stores |= bool(written)

        def reference(x: Array, is_written: bool) -> Place | Kept:
            place = self.place_of(x)
            cell, whole = place.cell, place.cell.whole()
            is_mostly_used = is_written or 2 * x.size >= cell.spec.size
            has_no_alias = cell.outside is None or cell.is_active
            if cell.region is not region and whole is not None and has_no_alias and is_mostly_used:
                # An older array is kept whole and once, and the replay stores into a copy of it.
                region.log(lambda it: it.copy("K") if region.has_stores else it, [self.keep(whole)], [cell])
                cell.region = region
            return place if cell.region is region else self.keep(x)

        return [
            reference(it, at in written) if isinstance(it, Array) else it for at, it in enumerate(operands)
        ]

    def _before_write(self, target: Array, is_active: bool) -> Place:
        place = self.place_of(target)
        cells = [place.cell]
        for step in place.path if is_active else ():
            check_view(step)
        if place.cell.outside is not None:
            if is_active and not place.cell.is_active:
                flush_trace()  # so that every array from outside has an address
                self._refuse_aliases(place.cell, self._outside)
            cells = [it for it in self._outside if _may_share(it, place.cell)]
        self.copy_kept(cells)
        place.cell.stores += 1
        return place

    def copy_kept(self, cells: Sequence[Cell] | None = None) -> None:
        """Protect the values that are kept of some cells, by default of all, from a write."""
        for cell in self._cells if cells is None else cells:
            copies: dict[int, Array] = {}  # several rules may read one array
            for kept, x in [(it, it.value) for it in cell.kept]:
                if id(x) not in copies:
                    copies[id(x)] = self.aside(x.copy, "K")
                kept.value = copies[id(x)]
            cell.kept.clear()

    def refuse(self, what: str, values: Any, may_write: bool = False) -> None:
        """Called before `what`, which uses the arrays in a tree where no tape can follow it."""
        leaves: list[Any] = []
        tree.flatten(values, leaves)
        for x in (it for it in leaves if isinstance(it, Array)):
            if self.is_active(x):
                raise no_gradient(what)
            if may_write and x._spec.writeable:
                flush_trace()  # as the caller is about to: with addresses, fewer values need a copy
                cell = self._before_write(x, False).cell
                cell.region, cell.stores = None, cell.stores - 1
        if self.outer:
            self.aside(self.outer.refuse, what, leaves, may_write)

    # ---- Recording ----

    def apply(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        if op.layout:
            return self._view(op, operands[0], settings)
        wanted = [self.is_active(it) and op not in CONSTANT for it in operands]
        if any(wanted) and (results := self._expanded(op, operands, settings)) is not NotImplemented:
            return results
        logged = self._for_replay(operands, op.writes)
        for at in op.writes:
            self._before_write(operands[at], any(wanted) and is_inexact(operands[at].dtype))
        results = self.aside(apply, op, operands, *settings)
        made = [] if results is None else list(results) if type(results) is tuple else [results]
        places = [Place(self.new_cell(it, any(wanted))) for it in made]
        if self.region:
            older = [at for at in op.writes if type(logged[at]) is Kept]
            self.region.log(
                functools.partial(_again, op, settings, older), logged, [it.cell for it in places]
            )
        places += [self.place_of(operands[at]) for at in op.writes]
        if any(wanted) and any(is_inexact(it.spec.dtype) for it in places):
            if op not in RULES:
                raise no_gradient(op.name.replace("_", " "))
            self.record(op, RULES[op], operands, settings, results, places)
            self.reserve(operands[at] for at in op.writes)
        return results

    def _view(self, op: Op, x: Array, settings: Settings) -> Array:
        place, view = self.place_of(x), self.aside(apply, op, (x,), *settings)
        step = ViewStep(op, settings, x._spec, view._spec)
        if place.cell.is_active:
            check_view(step)
        self._put(view, Place(place.cell, (*place.path, step)))
        return view

    def _expanded(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        if op in EXPANSIONS:
            return EXPANSIONS[op](*operands, *settings)
        if op.decomposition and op not in RULES:
            return op.decomposition(apply, *operands, *settings)
        if not op.spells_out:
            return NotImplemented
        was_in_formula, self.in_formula = self.in_formula, True
        try:
            return op.formula(*operands, *settings)  # type: ignore[misc]
        finally:
            self.in_formula = was_in_formula

    def store(self, target: Array, value: Any) -> None:
        """`target[...] = value`."""
        trace, source = tracing(), self.place_of(value) if self.is_active(value) else None
        assert trace
        if isinstance(value, Array) and self.place_of(value) == self.place_of(target):
            return  # as after `x[1:] += 1`
        source = source if is_inexact(target.dtype) else None
        logged = self._for_replay([target, value], [0])
        place, node = self._before_write(target, bool(source)), type(target) is Tracer and target._node
        self.aside(trace.store, target, value)
        # If it was the last view of its memory, it has become a new array.
        is_new = type(target) is Tracer and target._node != node
        place = Place(self.new_cell(target, False)) if is_new else place
        if self.region and is_new:
            self.region.log(lambda it: apply(FILL, (it,), place.spec), logged[1:], [place.cell])
        elif self.region and type(logged[0]) is Place:
            self.region.log(assign, logged)
        else:
            place.cell.region = None
        if source or place.cell.is_active:
            self._activate(place.cell)
            self.add_entry(functools.partial(_pass_on, place, source))
            self.reserve([target])

    def call(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Call one of the library's functions that has a rule of its own. Its results are new arrays."""
        is_active, logged = any(map(self.is_active, operands)), self._for_replay(operands)
        results = self.aside(function, *operands)
        cells = [self.new_cell(it, is_active) for it in (results if type(results) is tuple else [results])]
        if self.region:
            self.region.log(function, logged, cells)
        if is_active:
            self.record(function, RULES[function], operands, (), results, list(map(Place, cells)))
        return results

    def record(
        self,
        op: Any,
        rule: Rule,
        operands: Sequence[Any],
        settings: Settings,
        results: Any,
        places: list[Place],
    ) -> None:
        """Add the entry for a call, whose results are at `places`."""
        sources = [self.place_of(it) if self.is_active(it) else None for it in operands]
        wanted = [it is not None for it in sources]
        reads = set(rule.reads(wanted))

        def held(x: Any, is_read: bool) -> Any:
            return x if not isinstance(x, Array) else self.keep(x) if is_read else x._spec

        is_several, scope = type(results) is tuple, current_scope.get()
        given = [held(it, at in reads) for at, it in enumerate(operands)]
        made = [
            held(it, RESULT in reads or (at == 1 and SECOND_RESULT in reads))
            for at, it in enumerate(results if is_several else [results])
        ]
        settings = (*settings, self.in_formula) if getattr(op, "formula", None) else settings
        for place in places:
            self._activate(place.cell)

        def backward(is_last: bool) -> None:
            gs = tuple(it.take() for it in places)
            if all(it is None for it in gs):
                return
            values, found = ([it.value if type(it) is Kept else it for it in each] for each in (given, made))
            step = Step(op, values, settings, tuple(found) if is_several else found[0], wanted, sources)
            with in_scope(scope):
                for source, g in zip(sources, rule.backward(step, gs if is_several else gs[0]), strict=False):
                    if source and g is not None:
                        source.add(g)

        self.add_entry(backward)

    def _activate(self, cell: Cell) -> None:
        """What it held until now was constant. That part's gradient is dropped, which frees its memory."""
        if not cell.is_active and is_inexact(cell.spec.dtype):
            cell.is_active = True
            self.add_entry(lambda is_last: cell.take())

    def add_entry(self, backward: Callable[[bool], None]) -> None:
        """`backward` is told whether its pass is the last."""
        self._entries.append(backward)

    def run_backward(self, *, is_last: bool) -> None:
        """The last pass lets go of each entry's values as soon as it has used them."""
        entries = self._entries if is_last else self._entries.copy()
        for cell in self._cells if is_last else ():
            cell.kept.clear()
        while entries:
            entries.pop()(is_last)

    def drop_gradients(self) -> None:
        """End a backward pass, however far it has come, so that the next finds nothing of it."""
        for cell in self._cells:
            cell.take()


def _again(op: Op, settings: Settings, older: Sequence[int], *operands: Any) -> Any:
    """What is `older` than a checkpoint, such as a generator's state, must not be written twice."""
    return apply(op, [it.copy("K") if at in older else it for at, it in enumerate(operands)], *settings)


def _pass_on(place: Place, source: Place | None, is_last: bool) -> None:
    if (g := place.take()) is not None and source:
        source.add(g)


def _may_share(first: Cell, second: Cell) -> bool:
    """An array from outside that has no memory yet could be any, even in another dtype."""
    a, b = first.outside, second.outside
    assert a is not None and b is not None
    return type(a) is Tracer or type(b) is Tracer or may_overlap(a, b)

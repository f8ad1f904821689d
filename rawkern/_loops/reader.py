"""Reading a loop's Python statements, and those of the functions that it calls, into one program.

No code of the user's runs. A branch or a loop is read once, for all the values that it may have.
"""

import ast
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any

from rawkern._loops import calls, elementwise, indexing
from rawkern._loops.evaluation import UNSET, Evaluator, Frame
from rawkern._loops.expressions import FALSE, TRUE, Expr, Var, facts_of, negated, select
from rawkern._loops.host import CannotRoll
from rawkern._loops.merges import Merger, Slot, as_type, is_number, joined, type_of
from rawkern._loops.statements import If, Jump, Loop, Set, Statement, declared_in
from rawkern._loops.values import Builder, ShortList, Value
from rawkern._python.liveness import Liveness, Names, assigned
from rawkern._python.source import definition_of, within

MAX_DEPTH = 16  # of calls
_RESULT = "the result"  # the variable that `return` sets
_PARTLY = object()  # the value of a variable that only some paths have set


class Again(Exception):
    """The reader has learnt something of a variable, and must start again."""


@dataclass
class Turns:
    """A loop that is being read."""

    node: ast.For | ast.While
    key: Hashable  # names it among the hints
    before: list[Statement]  # the block that it will be the end of
    loop: Loop
    names: Names  # the variables that it sets
    at_head: Names  # of those, the ones that the next turn may read
    at_exit: Names  # and those that what follows may read
    slots: dict[str, Slot] = field(default_factory=dict)
    entered: set[str] = field(default_factory=set)  # those whose slots start with their values
    unsure: set[str] = field(default_factory=set)  # those that some turn may leave as they were


@functools.lru_cache(maxsize=256)
def _callee(code: CodeType, _: str) -> tuple[list[ast.stmt], Liveness]:
    definition = definition_of(code)
    if definition is None or any(
        isinstance(it, ast.Yield | ast.YieldFrom) for it in within(definition.node.body)
    ):
        raise CannotRoll(f"{code.co_name} has no source, or is a generator")
    body = _returning_last(definition.node.body)
    return body, Liveness(body, Names([_RESULT]))


def _returning_last(block: Sequence[ast.stmt]) -> list[ast.stmt]:
    """A function's body with no `return` but in loops. What follows an `if` goes into its branches."""
    for at, it in enumerate(block):
        if isinstance(it, ast.Return):
            return [
                *block[:at],
                ast.copy_location(
                    ast.Assign([ast.Name(_RESULT, ast.Store())], it.value or ast.Constant(None)), it
                ),
            ]
        if isinstance(it, ast.If) and any(isinstance(inner, ast.Return) for inner in within([it])):
            ways = (_returning_last([*way, *block[at + 1 :]]) for way in (it.body, it.orelse))
            return [*block[:at], ast.copy_location(ast.If(it.test, *ways), it)]
    return [*block, ast.Assign([ast.Name(_RESULT, ast.Store())], ast.Constant(None), lineno=0)]


class Reader(Evaluator):
    """`hints` has what earlier readings have learnt: the types that variables grow into, and which swap."""

    def __init__(self, builder: Builder, hints: dict[Hashable, Any]) -> None:
        super().__init__(builder)
        self.merger, self._hints = Merger(builder), hints
        self.flags: dict[str, Var] = {}  # by a variable of the outermost loop, whether a turn has set it
        self.shared_cells = Names()  # those of its variables that a closure can see
        self._loops: list[Turns | None] = []  # with None where a function starts
        self._count = 0

    # ---- Functions ----

    def enter(self, code: CodeType, function: int, globals: int) -> Frame:
        body, liveness = _callee(code, code.co_filename)
        if len(self.frames) > MAX_DEPTH:
            raise CannotRoll(f"{code.co_name} calls itself")
        return Frame(code, liveness, function, globals, body=body)

    def run_function(self, frame: Frame) -> Any:
        line = self.builder.line
        self.frames.append(frame)
        self._loops.append(None)
        self._block(frame.body)
        self._loops.pop()
        self.builder.line, result = line, self.frames.pop().values[_RESULT]
        if result is UNSET or result is _PARTLY:
            raise CannotRoll(f"the results of {frame.code.co_name} differ in kind")
        return result

    def note_closure_read(self, name: str) -> None:
        if name in self.shared_cells:
            raise CannotRoll(f"a function reads {name} from its closure, and the loop sets it")

    def variable(self, name: str) -> Any:
        return UNSET if (value := super().variable(name)) is _PARTLY else value

    def _live(self, names: Names) -> list[Any]:
        """The values of these variables, and of all those of the callers."""
        *callers, own = self.frames
        return [
            *(it for frame in callers for it in frame.values.values()),
            *(own.values.get(it) for it in names),
        ]

    # ---- Statements ----

    def _block(self, block: Sequence[ast.stmt]) -> bool:
        """Returns whether it goes on at its end, and has not jumped."""
        return all(map(self._statement, block))

    def _statement(self, node: ast.stmt) -> bool:
        self.builder.line = f"{Path(self.frames[-1].code.co_filename).name}:{node.lineno}"
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr():
                self.evaluate(node.value)
            case ast.Assign(targets=[ast.Subscript() as target]):
                self._assign(target, self.evaluate(node.value))
            case ast.Assign() | ast.AnnAssign():
                value = self.builder.named(self.evaluate(node.value))
                for each in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._assign(each, value)
            case ast.AugAssign():
                self._update(node)
            case ast.If():
                return self._if(node)
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break() | ast.Continue():
                self._jump("break" if isinstance(node, ast.Break) else "continue")
                return False
            case _:
                raise CannotRoll(
                    f"it has a statement that a loop's kernel lacks ({type(node).__name__.lower()})"
                )
        return True

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.frames[-1].values[target.id] = self.builder.named(value)
            if len(self.frames) == 1 and target.id in self.flags:
                self.builder.emit(Set(self.flags[target.id], TRUE, False))
        elif isinstance(target, ast.Tuple | ast.List):
            if isinstance(value, Value) and value.shape and value.shape[0].number == len(target.elts):
                value = self.builder.named(tuple(self.item(value, at) for at in range(len(target.elts))))
            if type(value) not in (tuple, ShortList):
                raise CannotRoll("it unpacks something other than a tuple")
            for each, item in zip(target.elts, value, strict=True):
                self._assign(each, item)
        elif isinstance(target, ast.Subscript) and isinstance(x := self.evaluate(target.value), Value):
            indexing.setitem(self.builder, x, self.evaluate(target.slice), value)
        else:
            raise CannotRoll("it changes a Python object")

    def _update(self, node: ast.AugAssign) -> None:
        builder, target = self.builder, node.target
        if isinstance(target, ast.Subscript) and isinstance(x := self.evaluate(target.value), Value):
            old = indexing.getitem(builder, x, key := builder.named(self.evaluate(target.slice)))
        elif isinstance(target, ast.Name):
            old = self.evaluate(ast.Name(target.id))
        else:
            raise CannotRoll("it changes a Python object")
        new = self.operate(node.op, old, self.evaluate(node.value))
        if not is_number(old):
            elementwise.check_fits(new, old)
        if isinstance(target, ast.Subscript):
            indexing.setitem(builder, x, key, new)
        elif is_number(old):
            self._assign(target, new)
        else:
            indexing.store(builder, old, new)

    # ---- Branches ----

    def _if(self, node: ast.If) -> bool:
        frame, builder = self.frames[-1], self.builder
        if (truth := self.truth(node.test)) in (TRUE, FALSE):
            return self._block(node.body if truth is TRUE else node.orelse)
        live, first = frame.liveness.after[node], frame.values
        names = sorted(assigned(node) & live)
        first |= {name: self.variable(name) for name in names if name not in first}
        made, ends = If(truth, [], []), list[dict[str, Any] | None]()
        for block, way, holds in (
            (made.body, node.body, truth),
            (made.otherwise, node.orelse, negated(truth)),
        ):
            with builder.nested(block, facts_of(holds)):
                frame.values = dict(first)
                ends.append(frame.values if self._block(way) else None)
        if None in ends:  # a branch that jumps away leaves the other as the rest of the block
            goes_on = ends[0] is not None
            holds = truth if goes_on else negated(truth)
            builder.emit(If(negated(holds), made.otherwise if goes_on else made.body))
            builder.block += made.body if goes_on else made.otherwise
            builder.prover.facts += facts_of(holds)
            frame.values = ends[0] or ends[1] or {}
            return ends != [None, None]
        frame.values = first
        a, b = (it or {} for it in ends)
        changed = [name for name in names if a[name] is not b[name]]
        is_partial = {name for name in changed if any(it[name] in (UNSET, _PARTLY) for it in (a, b))}
        slots = [self._slot(name, a[name], b[name], made, live) for name in changed if name not in is_partial]
        for block, end in ((made.body, a), (made.otherwise, b)):
            with builder.nested(block):
                frame.values = end
                self.merger.move([(it, end[it.name]) for it in slots], self._live(live))
        builder.emit(made)
        frame.values = first | {name: a[name] for name in names} | {it.name: it.value for it in slots}
        frame.values |= dict.fromkeys(assigned(node) - live | is_partial, _PARTLY)
        return True

    def _slot(self, name: str, a: Any, b: Any, made: If, live: Names) -> Slot:
        """For a variable that has these values at the ends of two branches."""
        if is_number(a) and is_number(b):
            return self.merger.for_number(name, joined(name, type_of(a), type_of(b)))
        old = self.frames[-1].values.get(name)
        if (
            (old is a or old is b)
            and isinstance(old, Value)
            and self.merger.is_sole(old, self._live(live | {name}))
        ):
            return Slot(name, old)
        inner = declared_in([made])
        return self.merger.for_array(name, a, lambda var: var not in inner)

    def branch(self, truth: Expr, *ways: Callable[[], Any]) -> Any:
        """The number that the first of two ways gives if `truth` holds, and else the second."""
        builder, made, values = self.builder, If(truth, [], []), list[Any]()
        if truth in (TRUE, FALSE):
            return ways[truth is FALSE]()
        for block, way, holds in zip((made.body, made.otherwise), ways, (truth, negated(truth)), strict=True):
            with builder.nested(block, facts_of(holds)):
                values.append(builder.named(way()))
        if not all(map(is_number, values)):
            raise CannotRoll("it chooses between arrays by a value")
        kind, is_on_device = both = joined("a choice", *map(type_of, values))
        if not made.body and not made.otherwise and all(type_of(it)[0] is kind for it in values):
            parts = [
                select(truth, *it)
                for it in zip(
                    *(builder.element(as_type(builder, "", it, kind)) for it in values), strict=True
                )
            ]
            return Value(kind, (), lambda _: tuple(parts), is_on_device=is_on_device)
        slot = self.merger.for_number("a choice", both)
        for block, value in zip((made.body, made.otherwise), values, strict=True):
            with builder.nested(block):
                self.merger.move([(slot, value)], ())
        builder.emit(made)
        return slot.value

    # ---- Loops ----

    def loop(self, node: ast.For | ast.While) -> Turns | None:
        builder, frame = self.builder, self.frames[-1]
        is_outermost, items = not self._loops, None
        if node.orelse:
            raise CannotRoll("a loop has an else")
        if isinstance(node, ast.For):
            iterable = self.evaluate(node.iter)
            if type(iterable) in (tuple, ShortList) and not is_outermost:
                self._unrolled(node, builder.named(iterable))
                return None
            items = calls.items_of(builder, iterable)
        has_turns = items is None or builder.prover.proves(items.size - 1)
        if is_outermost and items and items.size.is_on_host and not builder.prover.decide(items.size - 1):
            raise CannotRoll("it has no turns")
        self._count += 1
        loop, own = Loop(builder.counter(items.size if items else None), []), self.rebound(node)
        live = frame.liveness.at_head[node], frame.liveness.after[node]
        turns = Turns(node, self._count, builder.block, loop, own, own & live[0], own & live[1])
        turns.entered = self._enter(turns, has_turns, is_outermost)
        builder.forget_memory()
        self._loops.append(turns)
        with builder.nested(loop.body):
            if items:
                self._assign(node.target, items.item(loop.counter))  # type: ignore[union-attr]
            if (items or self._while(node.test)) and self._block(node.body):  # type: ignore[union-attr]
                self._leave(turns, "continue")
        self._loops.pop()
        builder.emit(loop)
        builder.forget_memory()
        turns.unsure |= set() if has_turns else own
        unset = {name for name in own if name not in turns.entered and name in turns.unsure}
        frame.values |= dict.fromkeys(own, _PARTLY) | {
            name: it.value for name, it in turns.slots.items() if name not in unset
        }
        return turns

    def rebound(self, node: ast.For | ast.While) -> Names:
        """The variables that a loop sets. `+=` on an array changes the array, and leaves its variable."""
        updated = {it.target for it in within([node]) if isinstance(it, ast.AugAssign)}
        names = assigned(*(it for it in within([node]) if isinstance(it, ast.Name) and it not in updated))
        values = {name: self.variable(name) for name in sorted(assigned(node) - names)}
        return names.union(name for name, it in values.items() if not (isinstance(it, Value) and it.memory))

    def _unrolled(self, node: ast.For, items: Sequence[Any]) -> None:
        self._loops.append(None)
        for item in items:
            self._assign(node.target, item)
            self._block(node.body)
        self._loops.pop()

    def _while(self, test: ast.expr) -> bool:
        """Leave the loop unless `test` holds. Returns whether it can."""
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
            return all(map(self._while, test.values))
        truth = self.truth(test)
        if truth is not TRUE:
            with self.builder.nested(block := list[Statement]()):
                self._jump("break")
            self.builder.emit(If(negated(truth), block))
            self.builder.prover.facts += facts_of(truth)
        return truth is not FALSE

    def _enter(self, turns: Turns, has_turns: bool, is_outermost: bool) -> set[str]:
        """Move the variables that a loop carries into slots. Returns their names."""
        frame, merger, builder = self.frames[-1], self.merger, self.builder
        read_first = _read_first(turns.node) | (Names() if has_turns else turns.at_exit)
        kept = read_first | (turns.at_exit - _surely_set(turns.node))
        firsts = {name: self.variable(name) for name in sorted(turns.at_head | turns.at_exit) if name in kept}
        firsts = {name: it for name, it in firsts.items() if isinstance(it, Value) or is_number(it)}
        frame.values |= firsts
        live = self._live(frame.liveness.at_head[turns.node] | frame.liveness.after[turns.node])
        swapped = {name: firsts[name] for name in self._hints.get(turns.key, ())}
        slots, moves = merger.for_pointers(swapped) if swapped else [], list[tuple[Slot, Any]]()
        for name, first in (it for it in firsts.items() if it[0] not in swapped):
            if is_number(first):
                slot = merger.for_number(name, self._hints.get((turns.key, name), type_of(first)))
            else:
                slot = (
                    Slot(name, first)
                    if merger.is_sole(first, live)
                    else merger.for_array(name, first, lambda _: True)
                )
            slots.append(slot)
            moves.append((slot, first))
        merger.move(moves, live)
        if is_outermost:  # a result that no turn has set is not handed back
            builder.borrowed.clear()
            self.flags = {name: builder.variable(FALSE) for name in sorted(turns.at_exit)}
        turns.slots = {it.name: it for it in slots}
        frame.values |= dict.fromkeys(turns.names, UNSET) | {it.name: it.value for it in slots}
        return set(turns.slots)

    def _jump(self, word: str) -> None:
        if (turns := self._loops[-1]) is None:
            raise CannotRoll(f"it has a {word} in a loop over a tuple")
        self._leave(turns, word)
        self.builder.emit(Jump(word))

    def _leave(self, turns: Turns, word: str) -> None:
        """Set the slots, at the end of a turn."""
        frame, moves = self.frames[-1], list[tuple[Slot, Any]]()
        names = turns.at_exit if word == "break" else turns.at_head
        for name in sorted(names | {it.name for it in turns.slots.values() if it.is_pointer}):
            value, slot = frame.values[name], turns.slots.get(name)
            if value is UNSET or (
                slot and isinstance(value, Value) and value.memory is slot.value.memory is not None
            ):
                turns.unsure |= {name} if word == "break" or isinstance(turns.node, ast.For) else set()
            if value is _PARTLY:
                raise CannotRoll(f"{name} may have no value")
            if value is not UNSET:
                moves.append((slot or self._late_slot(turns, name, value), value))
                self._learn(turns, *moves[-1])
        self._find_swaps(turns, moves)
        live = (frame.liveness.after if word == "break" else frame.liveness.at_head)[turns.node]
        self.merger.move(moves, self._live(live))

    def _late_slot(self, turns: Turns, name: str, value: Any) -> Slot:
        """For a variable that has no value before the loop."""
        with self.builder.nested(turns.before):
            if is_number(value):
                turns.slots[name] = self.merger.for_number(
                    name, self._hints.get((turns.key, name), type_of(value))
                )
            else:
                turns.slots[name] = self.merger.for_array(
                    name, value, lambda var: var.rank < turns.loop.counter.rank
                )
        return turns.slots[name]

    def _learn(self, turns: Turns, slot: Slot, value: Any) -> None:
        if is_number(value) and is_number(slot.value):
            own, both = type_of(slot.value), joined(slot.name, type_of(slot.value), type_of(value))
            if both[0] is not own[0] or both[1] != own[1]:
                self._hints[turns.key, slot.name] = both
                raise Again

    def _find_swaps(self, turns: Turns, moves: list[tuple[Slot, Any]]) -> None:
        """Variables that only take each other's arrays, or those of pointers to them, become pointers."""
        arrays = {slot.name: (slot.value.reads, value) for slot, value in moves if slot.value.memory}
        names = {
            name
            for name, (own, it) in arrays.items()
            if isinstance(it, Value) and it.is_whole and it.reads != own
        }
        count = -1
        while count != len(names):
            count, held = len(names), frozenset[Any]().union(*(arrays[it][0] for it in names))
            names = {it for it in names if {root for root in arrays[it][1].reads if not root.family} <= held}
        if names and turns.key not in self._hints:
            self._hints[turns.key] = sorted(names)
            raise Again


def _read_first(loop: ast.For | ast.While) -> Names:
    """The variables that a turn may read before it sets them."""
    return Liveness([loop]).at_head[loop]


def _surely_set(loop: ast.For | ast.While) -> Names:
    """The variables that a loop which has turns is sure to set, or whose values before it do not count."""
    if isinstance(loop, ast.While):
        return Names()
    found = assigned(loop.target)
    for statement in loop.body:
        if any(isinstance(it, ast.Break | ast.Continue) for it in within([statement])):
            break
        found |= assigned(statement) if isinstance(statement, ast.Assign) else Names()
    return found

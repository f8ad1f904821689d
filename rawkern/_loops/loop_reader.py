"""Reading loops. The variables that one carries from turn to turn, or leaves behind, live in slots."""

import ast
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rawkern._loops import calls
from rawkern._loops.evaluation import UNSET
from rawkern._loops.expressions import FALSE, TRUE, Var, facts_of, negated
from rawkern._loops.host import CannotRoll
from rawkern._loops.merges import Slot, is_number, joined, type_of
from rawkern._loops.reader import LOST, Maybe, Reader, as_maybe
from rawkern._loops.statements import If, Jump, Loop, Set, Statement
from rawkern._loops.values import Builder, ShortList, Value
from rawkern._python.liveness import Liveness, Names, assigned
from rawkern._python.source import within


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
    flags: dict[str, Var] = field(default_factory=dict)  # for the others, whether a turn has set them
    unsure: set[str] = field(default_factory=set)  # those that some turn may leave as they were
    mixed: set[str] = field(default_factory=set)  # the numbers that a turn may give a type unlike the slot's


class LoopReader(Reader):
    """`hints` has what earlier readings have learnt: the types that variables grow into, and which swap."""

    def __init__(self, builder: Builder, hints: dict[Hashable, Any]) -> None:
        super().__init__(builder)
        self._hints, self._count = hints, 0
        self._loops: list[Turns | None] = []  # with None for one over a tuple

    def may_be_carried(self, name: str) -> bool:
        return any(it and name in it.at_head and name in _read_first(it.node) for it in self._loops)

    def loop(self, node: ast.For | ast.While) -> Turns | None:
        builder, frame = self.builder, self.frames[-1]
        is_outermost, items = not self._loops, None
        if node.orelse:
            raise CannotRoll("a loop has an `else`, and a `try` or a `with`")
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
        were_unset = {name for name in own if frame.values.get(name, UNSET) is UNSET}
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
        frame.values |= dict.fromkeys(own, LOST)
        for name, slot in turns.slots.items():
            if slot.value.mixed and name not in turns.unsure | turns.mixed:
                slot.value = replace(slot.value, mixed=None)  # only the first turn sees the other type
            if name in turns.entered or name not in turns.unsure:
                frame.values[name] = slot.value
            elif name in were_unset:
                frame.values[name] = Maybe(slot.value, turns.flags[name])
        return turns

    def rebound(self, node: ast.For | ast.While) -> Names:
        """The variables that a loop sets. `+=` on an array changes the array, and leaves its variable."""
        updated = {it.target for it in within([node]) if isinstance(it, ast.AugAssign)}
        names = assigned(*(it for it in within([node]) if isinstance(it, ast.Name) and it not in updated))
        values = {name: self.variable(name) for name in sorted(assigned(node) - names)}
        return names.union(name for name, it in values.items() if not (isinstance(it, Value) and it.memory))

    def _unrolled(self, node: ast.For, items: Sequence[Any]) -> None:
        self._loops.append(None)
        self.builder.held += items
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
                self.jump("break")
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
        if is_outermost:  # an array that no turn has replaced is not handed back
            builder.borrowed.clear()
            self.flags = {name: builder.variable(FALSE) for name in firsts}
        turns.slots = {it.name: it for it in slots}
        frame.values |= dict.fromkeys(turns.names, UNSET) | {it.name: it.value for it in slots}
        return set(turns.slots)

    def jump(self, word: str) -> None:
        if (turns := self._loops[-1]) is None:
            raise CannotRoll(f"it has a {word} in a loop over a tuple")
        self._leave(turns, word)
        self.builder.emit(Jump(word))

    def _leave(self, turns: Turns, word: str) -> None:
        """Set the slots, at the end of a turn."""
        frame, moves = self.frames[-1], list[tuple[Slot, Any]]()
        names = turns.at_exit if word == "break" else turns.at_head
        live = self._live((frame.liveness.after if word == "break" else frame.liveness.at_head)[turns.node])
        for name in sorted(names | {it.name for it in turns.slots.values() if it.is_pointer}):
            (value, is_set), slot = as_maybe(name, frame.values[name]), turns.slots.get(name)
            is_same = slot and isinstance(value, Value) and value.memory is slot.value.memory is not None
            is_same = is_same or (slot and slot.value.mixed and value is slot.value)
            if (is_same or is_set is not TRUE) and (word == "break" or isinstance(turns.node, ast.For)):
                turns.unsure.add(name)
            if is_set is FALSE:
                continue
            self._learn(turns, slot := slot or self._late_slot(turns, name, value), value)
            if name in turns.entered:
                moves.append((slot, value))
                continue
            with self.builder.nested(block := list[Statement]()):  # nothing in the loop reads this slot
                self.merger.move([(slot, value)], live)
            block.append(Set(turns.flags[name], TRUE, False))
            self.builder.block += block if is_set is TRUE else [If(is_set, block)]
        self._find_swaps(turns, moves)
        self.merger.move(moves, live)

    def _late_slot(self, turns: Turns, name: str, value: Any) -> Slot:
        """For a variable that has no value before the loop."""
        with self.builder.nested(turns.before):
            turns.flags[name] = self.builder.variable(FALSE)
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
        if not (is_number(value) and (own := slot.type)) or value is slot.value:
            return
        both = joined(slot.name, own, new := type_of(value))
        if new.mixed or new.kind is not own.kind:
            turns.mixed.add(slot.name)
        if both.kind is not own.kind:  # the next reading learns what else the turns make of it
            both = both._replace(paths=own.paths)
        elif (both.is_on_device, both.mixed) == (own.is_on_device, own.mixed):
            return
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

"""Where paths of control meet, each variable that differs between them is moved into a slot of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import part_of
from rawkern._loops import elementwise
from rawkern._loops.expressions import Expr, Var, as_index, constant
from rawkern._loops.formulas import cast
from rawkern._loops.host import CannotRoll
from rawkern._loops.python_numbers import is_python_number
from rawkern._loops.statements import Memory, Point, Set
from rawkern._loops.values import WEAK, Builder, Kind, Mixed, Value, as_value, number, whole


class NumberType(NamedTuple):
    kind: Kind
    is_on_device: bool  # in the plain call
    paths: Mixed  # those on which it is a Python number

    @property
    def mixed(self) -> Mixed | None:
        return self.paths if any(it is not self.kind for it in self.paths.kinds) else None


def is_number(value: Any) -> bool:
    return is_python_number(value) or (isinstance(value, Value) and not value.shape and not value.memory)


def type_of(operand: Any) -> NumberType:
    value, own = as_value(operand), Mixed(frozenset(), 0)
    if isinstance(value.kind, type):
        own = Mixed(frozenset([value.kind]), 8 if type(operand) in (Value, complex) else _width(operand))
    return NumberType(value.kind, value.is_on_device, _either(own, value.mixed or own))


def _width(constant: float) -> int:
    with np.errstate(over="ignore"):
        return (
            next((it for it in (2, 4) if float(np.array(constant, f"f{it}")) == constant), 8)
            if constant
            else 0
        )


def _either(a: Mixed, b: Mixed) -> Mixed:
    return Mixed(a.kinds | b.kinds, max(a.width, b.width))


def joined(name: str, a: NumberType, b: NumberType) -> NumberType:
    """The type that serves for both. A Python number takes that of a NumPy scalar, as it does in a sum."""
    weak, other = sorted(
        (a.kind, b.kind), key=lambda it: list(WEAK).index(it) if isinstance(it, type) else len(WEAK)
    )
    met = dtypes.result_type(*map(elementwise.promotable, (weak, other))) if isinstance(weak, type) else weak
    if not isinstance(other, type) and met != other:
        raise CannotRoll(f"{name} changes its dtype")
    return NumberType(other, a.is_on_device or b.is_on_device, _either(a.paths, b.paths))


def as_type(builder: Builder, name: str, operand: Any, kind: Kind) -> Value:
    value = as_value(operand)
    if isinstance(kind, type):
        parts = cast(builder.element(value), value.dtype, WEAK[kind])
        return number(kind, *parts)
    if (
        value.kind is int
        and kind.kind in "iu"
        and kind.itemsize < 4
        and builder.element(value)[0].number != 0
    ):
        raise CannotRoll(f"{name} is now a Python int and now a {kind}, which wraps around")
    return elementwise.converted(builder, operand, kind)


def arrays_in(values: Iterable[Any]) -> Iterator[Value]:
    for value in values:
        if isinstance(value, Value) and value.memory:
            yield value
        elif type(value) is not str and isinstance(value, tuple):
            yield from arrays_in(value)


@dataclass
class Slot:
    name: str
    value: Value
    is_pointer: bool = False
    type: NumberType | None = None


class Merger:
    """Where a method takes `live`, that has the values of all the variables that may yet be read."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.shown: dict[Memory, Var] = {}  # by a pointer, the host's slot of the array that it shows

    def is_sole(self, value: Value, live: Sequence[Any]) -> bool:
        """Whether an array is a whole temporary that only one variable shows."""
        memory = value.memory
        if not (memory and value.is_whole and memory.roots == {memory} and memory.slot is None):
            return False
        return sum(memory in it.memory.roots for it in arrays_in([*live, *self._builder.held])) == 1  # type: ignore[union-attr]

    def for_number(self, name: str, kind: NumberType) -> Slot:
        dtype = WEAK[kind.kind] if isinstance(kind.kind, type) else kind.kind
        parts = [self._builder.variable(constant(0, part_of(dtype))) for _ in range(1 + (dtype.kind == "c"))]
        return Slot(
            name, number(kind.kind, *parts, is_on_device=kind.is_on_device, mixed=kind.mixed), type=kind
        )

    def for_array(self, name: str, like: Any, known: Callable[[Var], bool]) -> Slot:
        """`known` says which variables have their values where the slot is made."""
        if (
            not isinstance(like, Value)
            or like.mask
            or not all(known(var) for it in like.shape for var in it.free)
        ):
            raise CannotRoll(f"{name} changes its shape, or is no array or number")
        return Slot(name, self._builder.temporary(like.dtype, like.shape))

    def for_pointers(self, firsts: dict[str, Any]) -> list[Slot]:
        """Slots for variables that swap their arrays."""
        targets = self._distinct(list(firsts.values()), next(iter(firsts.values())))
        roots, family = frozenset[Memory]().union(*(it.roots for it in targets)), object()
        for root in roots:
            root.is_pointed_at = True
        pointers = [replace(it, slot=None, roots=roots, family=family) for it in targets]
        self._builder.emit(Point(tuple(pointers), tuple(targets)))
        self.shown |= {
            it: self._builder.variable(self._slot_of(target))
            for it, target in zip(pointers, targets, strict=True)
        }
        return [
            Slot(name, whole(it, value.shape), True)
            for (name, value), it in zip(firsts.items(), pointers, strict=True)
        ]

    def _slot_of(self, memory: Memory) -> Expr:
        return self.shown.get(memory) or as_index(memory.slot or 0)

    def _distinct(self, values: list[Any], like: Value) -> list[Memory]:
        prover, memories = self._builder.prover, list[Memory]()
        for value in values:
            is_alike = (
                isinstance(value, Value) and value.is_whole and value.writeable and value.dtype == like.dtype
            )
            own, other = (
                it.memory and (*it.shape, *it.memory.layout) for it in (value if is_alike else like, like)
            )
            if not (
                is_alike and own and other and len(own) == len(other) and all(map(prover.same, own, other))
            ):
                raise CannotRoll("it swaps arrays whose layouts differ")
            if any(map(value.memory.may_alias, memories)):
                raise CannotRoll("it swaps arrays that overlap")
            memories.append(value.memory)
        return memories

    def move(self, moves: Sequence[tuple[Slot, Any]], live: Sequence[Any]) -> None:
        """Set some slots, all at once."""
        builder, pointed = self._builder, [it for it in moves if it[0].is_pointer]
        moves = [(slot, value) for slot, value in moves if value is not slot.value]
        self._copy([it for it in moves if it[0].value.memory and not it[0].is_pointer], live)
        sets: list[tuple[Expr, Expr]] = []
        if pointed:
            like = pointed[0][0].value
            targets = self._distinct([value for _, value in pointed], like)
            arrays = {it for it in like.reads if it.family is None}
            if any({it for it in target.roots if it.family is None} != arrays for target in targets):
                raise CannotRoll("it swaps arrays with new ones")
            pointers = [slot.value.memory for slot, _ in pointed if slot.value.memory]
            builder.emit(Point(tuple(pointers), tuple(targets)))
            sets += zip(map(self._slot_of, pointers), map(self._slot_of, targets), strict=True)
        for slot, value in (it for it in moves if not it[0].value.memory):
            if not is_number(value):
                raise CannotRoll(f"{slot.name} is now a number and now not")
            parts = builder.element(as_type(builder, slot.name, value, slot.value.kind))
            sets += zip(slot.value.at(()), parts, strict=True)
        targets_set = {var for var, _ in sets}
        ready = [
            (var, builder.variable(it) if it.free & targets_set - {var} else it)
            for var, it in sets
            if var is not it
        ]
        for var, part in ready:
            builder.emit(Set(var, part, False))  # type: ignore[arg-type]

    def _copy(self, moves: list[tuple[Slot, Any]], live: Sequence[Any]) -> None:
        builder = self._builder
        for slot, value in moves:
            own = slot.value
            is_alike = (
                isinstance(value, Value) and value.memory and not value.mask and value.dtype == own.dtype
            )
            if not (
                is_alike
                and len(value.shape) == len(own.shape)
                and all(map(builder.prover.same, value.shape, own.shape))
            ):
                raise CannotRoll(f"{slot.name} changes its shape or its dtype")
            if not self.is_sole(value, live):
                builder.frozen |= value.reads | own.reads
            if not self.is_sole(value, live) or value.memory in builder.borrowed:
                builder.borrowed |= own.reads
        while moves:
            free = [
                it
                for it in moves
                if not any(it[0].value.reads & other[1].reads for other in moves if other is not it)
            ]
            if not free:
                raise CannotRoll("it swaps arrays with new ones")
            (slot, value), moves = free[0], [it for it in moves if it is not free[0]]
            source = builder.copied(value) if value.reads & slot.value.reads else value
            builder.write(slot.value, source.at)

"""Values: the arrays and numbers of a loop that is being read, and the builder of its statements."""

import contextlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from rawkern._core.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType, part_of
from rawkern._loops.expressions import (
    TRUE,
    ZERO,
    Expr,
    Param,
    Substitution,
    Var,
    as_index,
    constant,
    facts_of,
    interval,
)
from rawkern._loops.formulas import Parts
from rawkern._loops.host import CannotRoll, Changes, Steps, Table
from rawkern._loops.proofs import Prover
from rawkern._loops.statements import Check, Declare, Loop, Memory, Set, Statement, Store

Kind: TypeAlias = DType | type  # Python's bool, int, float and complex are weak, as in NumPy
Indices: TypeAlias = tuple[Expr, ...]
WEAK: dict[Any, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
MAX_INT = 2**62  # a Python int in a kernel stays under this
_SMALL_INT = 2**30
MAX_STATEMENTS = 4000


class ShortList(tuple[Any, ...]):
    """A list, which a rolled loop cannot change."""


class Mask(NamedTuple):
    value: "Value"
    key: Hashable  # equal for masks that are sure to be equal


class Mixed(NamedTuple):
    """Of a number that has one type in the kernel, and on some paths of the plain loop is a Python number."""

    kinds: frozenset[type]  # the Python types
    width: int  # the bytes of the least float that holds it on those paths, or 0 if it is zero there


@dataclass(frozen=True, eq=False)
class Value:
    """An array or a number. It is a view of some memory, or else is worked out wherever it is used."""

    kind: Kind
    shape: Indices
    at: Callable[[Indices], Parts]
    memory: Memory | None = None
    place: Callable[[Indices], Indices] = tuple  # from a view's indices to its memory's
    writeable: bool = True
    reads: frozenset[Memory] = frozenset()  # the roots of the memory that it is worked out from
    born: float = math.inf  # the builder's clock when it was asked for
    mask: Mask | None = None  # it stands for `self[mask]`, which has no known length
    slot: int | None = None  # of a number that the host works out
    is_on_device: bool = True  # whether the plain call would have an rk.Array here
    may_be_view: bool = False  # it is worked out, but in the plain call it might share what it reads
    mixed: Mixed | None = None

    @property
    def is_rounded(self) -> bool:
        """Whether the plain loop may have a Python number here with more digits."""
        return bool(
            self.mixed and self.dtype.kind in "fc" and self.mixed.width > part_of(self.dtype).itemsize
        )

    @property
    def dtype(self) -> DType:
        return WEAK[self.kind] if isinstance(self.kind, type) else self.kind

    @property
    def is_weak(self) -> bool:
        return isinstance(self.kind, type)

    @property
    def is_whole(self) -> bool:
        """Whether it shows all of its memory, as that is."""
        return self.memory is not None and self.place is tuple


def number(kind: Kind, *parts: Expr, **others: Any) -> Value:
    return Value(kind, (), lambda _: parts, **{"is_on_device": False, **others})


def whole(memory: Memory, shape: Indices, *, writeable: bool = True) -> Value:
    def at(index: Indices) -> Parts:
        return tuple(memory.load(index, part) for part in memory.parts)

    return Value(memory.dtype, shape, at, memory, writeable=writeable, reads=memory.roots)


def as_value(operand: Any) -> Value:
    """A Value, or a Python number as one."""
    if isinstance(operand, Value):
        return operand
    kind = type(operand)
    if kind not in WEAK or (kind is int and abs(operand) >= MAX_INT):
        name = getattr(operand, "kind", kind).__name__  # of an object from outside
        raise CannotRoll("it has an int past 62 bits" if kind is int else f"it computes with a {name}")
    parts = (operand.real, operand.imag) if kind is complex else (operand,)
    return number(kind, *(constant(it, part_of(WEAK[kind])) for it in parts))


class Error(NamedTuple):
    kind: type[Exception]
    message: str  # with a place for the value that was reported


class Builder:
    """Collects a loop's statements, and the host's steps."""

    def __init__(self, table: Table, changes: Changes) -> None:
        self.table, self.changes, self.steps, self.prover = table, changes, Steps(), Prover(table)
        self.block: list[Statement] = []
        self.first: list[Statement] = []  # what goes ahead of all else
        self.errors: list[Error] = []
        self.line, self.ranks = "", itertools.count()
        self.written: set[Memory] = set()  # the roots that the user's code stores in
        self.frozen: set[Memory] = set()  # those that it must not, as copies stand in for views of them
        self.borrowed: set[Memory] = set()  # the temporaries among those, which cannot be results
        self.held: list[Any] = []  # what loops run over, which stays in use whatever becomes of its variable
        self.makes_0d = self.updates_scalar = (
            False  # `+=` changes a 0-d array, which is kept as a scalar here
        )
        self.pinnable: dict[Expr, str] = {}  # by an integer of the host's, its name
        self._pinned: dict[Expr, Expr] = {}
        self.bounds: dict[int, tuple[int, int]] = {}  # by slot, what holds for an integer on every launch
        self._changed: dict[Memory, int] = {}  # by a root, the clock at its last store
        self._clock = self._epoch = self._count = 0
        self._named: dict[Hashable, Expr] = {}
        self._anywhere = tuple(Var(INT64, next(self.ranks)) for _ in range(16))

    # ---- Statements ----

    def emit(self, statement: Statement) -> None:
        self._count += 1
        if self._count > MAX_STATEMENTS:
            raise CannotRoll("its body is too long for one kernel")
        self.block.append(statement)

    @contextlib.contextmanager
    def nested(self, block: list[Statement], facts: Sequence[Expr] = ()) -> Iterator[None]:
        """Add statements to another block for a while. What is learnt there is forgotten afterwards."""
        outer = self.block, self.prover.facts, self._named
        self.block, self.prover.facts, self._named = block, [*outer[1], *facts], dict(outer[2])
        yield
        self.block, self.prover.facts, self._named = outer

    def counter(self, count: Expr | None) -> Var:
        if count is not None and count.op == "max" and count.args[1] is ZERO:
            count = count.args[0]
        return Var(INT64, next(self.ranks), count)

    @contextlib.contextmanager
    def each(self, shape: Indices) -> Iterator[Indices]:
        """Add statements that run for every index of a shape, in any order."""
        with contextlib.ExitStack() as stack:
            index: list[Expr] = []
            for extent in shape:
                index.append(ZERO if extent.number == 1 else (counter := self.counter(extent)))
                if extent.number != 1:
                    self.emit(loop := Loop(counter, [], True))
                    stack.enter_context(self.nested(loop.body))
            yield tuple(index)

    def variable(self, first: Expr) -> Var:
        """A variable that may be set again."""
        self.emit(Set(var := Var(first.dtype, next(self.ranks)), first))
        return var

    def let(self, value: Expr) -> Expr:
        """A value as it is now. An integer that loads nothing stays as it is, for proofs to see into."""
        if not value.loads and (not value.args or value.dtype in (INT64, BOOL)) and value.op != "call":
            return value
        key = self._version(value)
        if key not in self._named:
            self._named[key] = var = Var(value.dtype, next(self.ranks), value=value)
            self.emit(Set(var, value))
        return self._named[key]

    def at_start(self, scalar: Value) -> Value:
        """A 0-d array that nothing changes, as a number."""
        parts = [Var(it.dtype, next(self.ranks), value=it) for it in scalar.at(())]
        self.first += (Set(it, it.value) for it in parts if it.value)
        return number(scalar.kind, *parts, is_on_device=True)

    def _version(self, *values: Expr) -> Hashable:
        roots = {root for it in values for load in it.loads for root in load.data[0].roots}
        return values, bool(roots) and self._epoch, max([self._changed.get(it, 0) for it in roots], default=0)

    def forget_memory(self) -> None:
        """Called at each end of a loop's body, as a store in one turn is seen in the next."""
        self._epoch += 1

    def check(self, truth: Expr, kind: type[Exception], message: str, value: Expr = ZERO) -> None:
        if truth is not TRUE and self._named.get(key := (Check, self._version(truth))) is None:
            self.errors.append(Error(kind, f"{self.line}: ".replace("{", "{{").replace("}", "}}") + message))
            self.emit(Check(truth, len(self.errors), value))
            self.prover.facts += facts_of(truth)
            self._named[key] = truth

    # ---- The host's numbers ----

    def from_host(self, slot: int, name: str) -> Value:
        """The Python number that the last step gave."""
        kind, value = type(self.table[slot]), self.table[slot]
        self.steps.expect(self.table, _number_class)
        if kind is complex:
            real = self.steps.add(self.table, lambda table: table[slot].real)
            imag = self.steps.add(self.table, lambda table: table[slot].imag)
            return number(kind, Param(FLOAT64, real), Param(FLOAT64, imag), slot=slot)
        param = Param(as_value(value).dtype, slot)
        if kind is int:
            limit = _SMALL_INT if abs(value) < _SMALL_INT else MAX_INT
            self.bounds[slot], self.pinnable[param] = (-limit, limit), name
        return number(kind, param, slot=slot)

    def extent(self, read: Callable[[Table], int]) -> Expr:
        """An extent or a stride, which the host works out for each launch."""
        slot = self.steps.add(self.table, read)
        self.bounds[slot] = -(2**40), 2**40
        return Param(INT64, slot)

    def magnitude(self, index: Expr) -> int:
        return min(max(map(abs, interval(index, self.bounds))), MAX_INT)

    def pinned(self, index: Expr, *, is_count: bool = False) -> Expr:
        """An integer, with those of the host's that have never changed compiled in.

        One that is first used for a loop's count is never compiled in, so that a new count compiles nothing.
        """
        found = [index]
        for it in found:
            found += (part for part in it.args if part not in found)
            name = self.pinnable.pop(it, None)
            if name and not is_count and not self.changes.varies(name, self.prover.value(it)):
                self._pinned[it] = as_index(self.fixed(it))
        return Substitution(self._pinned)(index) if self._pinned else index

    def fixed(self, index: Expr) -> int:
        """The value of an integer that the program takes for granted, such as an axis."""
        if not index.is_on_host:
            raise CannotRoll("an axis, a step or the like changes from turn to turn")
        self.prover.same(index, as_index(value := self.prover.value(index)))
        return value

    # ---- Arrays ----

    def element(self, value: Value, index: Indices = ()) -> Parts:
        self._check_fresh(value)
        return value.at(index)

    def _check_fresh(self, value: Value) -> None:
        if any(self._changed.get(root, 0) > value.born for root in value.reads):
            raise CannotRoll("an operand is changed while its expression is being worked out")

    def computed(
        self, kind: Kind, shape: Indices, at: Callable[[Indices], Parts], *sources: Value, **others: Any
    ) -> Value:
        """A value that is worked out from some others, wherever it is used."""
        reads = frozenset[Memory]().union(*[it.reads for it in sources])
        for source in sources:
            self._check_fresh(source)
        others.setdefault("is_on_device", not sources or any(it.is_on_device for it in sources))
        return Value(kind, shape, at, reads=reads, born=self._clock, **others)

    def viewed(self, x: Value, shape: Indices, place: Callable[[Indices], Indices]) -> Value:
        """The view whose every index shows the element of `x` that `place` gives."""
        return replace(
            x, shape=shape, at=lambda index: x.at(place(index)), place=lambda index: x.place(place(index))
        )

    def mask(self, value: Value) -> Mask:
        return Mask(
            value, (value.shape, self._version(*self.element(value, self._anywhere[: len(value.shape)])))
        )

    def temporary(self, dtype: DType, shape: Indices) -> Value:
        self.emit(Declare(memory := Memory(dtype, tuple(map(self._largest, shape)))))
        return whole(memory, shape)

    def _largest(self, extent: Expr) -> Expr:
        if extent.is_on_host:
            return extent
        most, wide = (interval(extent, it)[1] for it in (self.table, self.bounds))
        if most == math.inf:
            raise CannotRoll("it makes an array whose size has no bound")
        return (
            as_index(max(most, 0))
            if most == wide
            else self.extent(lambda table: max(interval(extent, table)[1], 0))
        )

    def largest_now(self, extent: Expr) -> float:
        """A bound for the host's present numbers, on which only speed may depend."""
        return interval(extent, self.table)[1]

    def write(self, target: Value, at: Callable[[Indices], Parts]) -> None:
        assert target.memory
        with self.each(target.shape) as index:
            self.emit(Store(target.memory, target.place(index), at(index)))
        self.note_store(target.memory)

    def note_store(self, memory: Memory) -> None:
        self._clock += 1
        self._changed |= dict.fromkeys(memory.roots, self._clock)

    def copied(self, value: Value) -> Value:
        """An array's elements as they are now, in a temporary."""
        copy = self.temporary(value.dtype, value.shape)
        self.write(copy, lambda index: self.element(value, index))
        return copy

    def named(self, value: Any) -> Any:
        """A value that is fit to keep in a variable, as later stores cannot change it unless it is a view."""
        if type(value) in (tuple, ShortList):
            return type(value)(map(self.named, value))
        if type(value) is slice:
            return slice(*self.named((value.start, value.stop, value.step)))
        if not isinstance(value, Value) or value.memory:
            return value
        if not value.shape:
            if value.may_be_view:
                raise CannotRoll("it reshapes an array to no axes")
            parts = map(self.let, self.element(value))
            return number(
                value.kind, *parts, slot=value.slot, is_on_device=value.is_on_device, mixed=value.mixed
            )
        copy = self.copied(value)
        if value.may_be_view:
            self.frozen |= value.reads | copy.reads
            self.borrowed |= copy.reads
        if value.mask:
            return replace(copy, mask=Mask(self.copied(value.mask.value), value.mask.key))
        return copy


def _number_class(value: Any) -> object:
    return (int, abs(value) < _SMALL_INT, abs(value) < MAX_INT) if type(value) is int else type(value)

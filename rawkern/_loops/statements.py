"""Statements: the program of a rolled loop, in which an array operation is a nest of parallel loops."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from rawkern._core.dtypes import DType, compute_dtype, part_of
from rawkern._loops.expressions import Expr, Substitution, Var, make, product


@dataclass(eq=False)
class Memory:
    """An array from outside the loop, a temporary, or a pointer to one of several."""

    dtype: DType
    shape: tuple[Expr, ...]  # for a temporary, the largest that it can have
    strides: tuple[Expr, ...] | None = None  # in elements. None is C order.
    slot: int | None = None  # in the host's table, if it is from outside
    roots: frozenset["Memory"] = frozenset()  # the arrays that it may share elements with, itself included
    family: object = None  # equal for pointers that take turns, and so never show the same array at once
    is_pointed_at: bool = False
    is_dense: bool = False  # known to be in C order in the plain call

    def __post_init__(self) -> None:
        self.roots |= {self}

    @property
    def parts(self) -> range:
        return range(1 + (self.dtype.kind == "c"))

    @property
    def layout(self) -> tuple[Expr, ...]:
        """The strides."""
        return self.strides or tuple(product(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def load(self, index: Sequence[Expr], part: int) -> Expr:
        return make("load", compute_dtype(part_of(self.dtype)), tuple(index), (self, part))

    def may_alias(self, other: "Memory") -> bool:
        are_apart = self is not other and self.family is not None and self.family is other.family
        return not are_apart and not self.roots.isdisjoint(other.roots)


@dataclass(frozen=True, eq=False)
class Set:
    var: Var
    value: Expr
    declares: bool = True  # the variable lives from here to the end of the block


@dataclass(frozen=True, eq=False)
class Fold:
    """`var = op(var, value)`, in any order: `op` is "add", "multiply", "maximum" or "minimum"."""

    var: Var
    op: str
    value: Expr


@dataclass(frozen=True, eq=False)
class Store:
    memory: Memory
    index: tuple[Expr, ...]
    values: tuple[Expr, ...]  # one for each part


@dataclass(frozen=True, eq=False)
class Declare:
    """A temporary, which lives from here to the end of the block."""

    memory: Memory


@dataclass(frozen=True, eq=False)
class Point:
    """Set some pointers, all at once."""

    pointers: tuple[Memory, ...]
    targets: tuple[Memory, ...]


@dataclass(frozen=True, eq=False)
class Check:
    """Unless `truth` holds, end the program, and report the number of an error and `value`."""

    truth: Expr
    error: int
    value: Expr


@dataclass(frozen=True, eq=False)
class Jump:
    word: str  # "break" or "continue"


@dataclass(frozen=True, eq=False)
class If:
    truth: Expr
    body: list["Statement"]
    otherwise: list["Statement"] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Loop:
    counter: Var  # with no count, only a break ends the loop
    body: list["Statement"]
    is_parallel: bool = False  # its turns may run in any order, or at once

    @property
    def count(self) -> Expr:
        """Of a loop that has one, as every parallel loop does."""
        assert self.counter.count
        return self.counter.count


Statement: TypeAlias = Set | Fold | Store | Declare | Point | Check | Jump | If | Loop


class Access(NamedTuple):
    memory: Memory
    index: tuple[Expr, ...]  # type: ignore[assignment]
    writes: bool


def blocks_of(statement: Statement) -> tuple[list[Statement], ...]:
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, Loop) else ()


def with_blocks(statement: Statement, blocks: Iterable[list[Statement]]) -> Statement:
    if isinstance(statement, If):
        return If(statement.truth, *blocks)
    return replace(statement, body=next(iter(blocks))) if isinstance(statement, Loop) else statement


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def jumps_in(block: Iterable[Statement]) -> set[str]:
    """The jumps that leave a loop's body."""
    found = set()
    for statement in block:
        if isinstance(statement, Jump):
            found.add(statement.word)
        elif isinstance(statement, If):
            found |= jumps_in((*statement.body, *statement.otherwise))
    return found


def reads_of(statement: Statement) -> tuple[Expr, ...]:
    """The expressions that a statement works out itself, without those in its blocks."""
    match statement:
        case Set() | Fold():
            return (statement.value,)
        case Store():
            return (*statement.index, *statement.values)
        case Check():
            return statement.truth, statement.value
        case If():
            return (statement.truth,)
        case Loop() if statement.counter.count:
            return (statement.counter.count,)
    return ()


def own_accesses(statement: Statement) -> set[Access]:
    found = {Access(load.data[0], load.args, False) for it in reads_of(statement) for load in it.loads}
    if isinstance(statement, Store):
        found.add(Access(statement.memory, statement.index, True))
    return found


def accesses(block: Iterable[Statement]) -> set[Access]:
    return {access for it in walk(block) for access in own_accesses(it)}


def used_in(block: Iterable[Statement]) -> set[Var]:
    return {var for it in walk(block) for value in reads_of(it) for var in value.free}


def assigned_in(block: Iterable[Statement]) -> set[Var]:
    """With counters."""
    return {
        it.counter if isinstance(it, Loop) else it.var
        for it in walk(block)
        if isinstance(it, Set | Fold | Loop)
    }


def declared_in(block: Iterable[Statement]) -> set[Var | Memory]:
    found: set[Var | Memory] = set()
    for it in walk(block):
        if isinstance(it, Loop | Declare) or (isinstance(it, Set) and it.declares):
            found.add(
                it.counter if isinstance(it, Loop) else it.memory if isinstance(it, Declare) else it.var
            )
    return found


def holds(block: Iterable[Statement], *kinds: type) -> bool:
    return any(isinstance(it, kinds) for it in walk(block))


def substituted(block: Iterable[Statement], change: Substitution) -> list[Statement]:
    def one(it: Statement) -> Statement:
        match it:
            case Set() | Fold():
                return replace(it, var=change(it.var), value=change(it.value))  # type: ignore[arg-type]
            case Store():
                return Store(it.memory, tuple(map(change, it.index)), tuple(map(change, it.values)))
            case Check():
                return Check(change(it.truth), it.error, change(it.value))
            case If():
                return If(change(it.truth), substituted(it.body, change), substituted(it.otherwise, change))
            case Loop():
                return Loop(change(it.counter), substituted(it.body, change), it.is_parallel)  # type: ignore[arg-type]
        return it

    return list(map(one, block))

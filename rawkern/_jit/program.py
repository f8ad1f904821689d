"""A block program: statements that set variables, with formulas between them.

A trace and its lowered form have the same parts. Every block is a plane of rows and columns: one of one
dimension is a single row, and a scalar a single element, of which every thread has a copy.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rawkern._core.dtypes import DType
from rawkern._core.kernel import Source
from rawkern._jit.layout import SCALAR, Layout, Plane, Tile
from rawkern._scalar.graph import Node


class Variable(NamedTuple):
    """A block of values. A "position" holds each element's column.

    Lowering gives a computed one a `layout` in registers, or a `tile` of shared memory. Only one whose
    values are rounded, as a load's are, has a half type.
    """

    kind: Literal["program_id", "num_programs", "position", "computed"]
    dtype: DType
    shape: Plane = SCALAR
    axis: int = 0  # of the grid
    layout: Layout | None = None
    width: int = 0  # if not 0, so many elements at a time stay packed as they were in memory
    tile: Tile | None = None


class Product(NamedTuple):
    """How a dot multiplies operands of `dtype`, whose shared extent is `depth`."""

    dtype: DType
    depth: int
    allows_tf32: bool = False
    method: Literal["fma", "mma", "wgmma"] = "fma"


class Descriptor(NamedTuple):
    """A matrix in an array. The host knows its rows, columns and two strides, which are these words."""

    array: int
    words: tuple[int, ...]
    block: Plane
    is_moved: bool  # whether it may start after the array's first element


class Ring(NamedTuple):
    """Stages of shared memory that asynchronous copies fill, and the statements after an await read."""

    stages: int
    box_bytes: int  # what TMA brings to each stage
    has_copies: bool  # whether cp.async brings anything
    barriers: int = 0  # where its mbarriers are

    @property
    def is_released(self) -> bool:
        """Whether warps release a stage one by one. Otherwise they meet at a barrier."""
        return self.stages > 1 and not self.has_copies


class Statement(NamedTuple):
    """One step of a block program. It evaluates its `terms` at each element of `shape`, and then:

    | op | terms | effect |
    |---|---|---|
    | assign | value | sets `target` |
    | load, store | offset, mask, value | accesses `array`; a load's value stands where masked |
    | atomic | offset, mask, value, any expected value | updates `array` as `how` says |
    | reduce, scan | value | folds it by the ufunc `how`: to the target's shape, or along `axis` |
    | dot | addend, left, right | sets `target` to the addend plus the product |
    | loop | condition | runs `body` while it holds, and after each turn assigns all of `other` at once |
    | if | condition | runs `body` or `other` |
    | barrier | none | waits for the program's other threads |
    | trap | none | ends the kernel with an error, if TMA reads through `descriptor` |

    A load through a `descriptor` has three more terms: its matrix's offset, and its first row and column.
    Lowering moves a loop's `other` into its body, and adds:

    | op | terms | effect |
    |---|---|---|
    | stage | value | writes it to the tile `target` |
    | fetch | a tile | reads it into registers |
    | pack | value | rounds it into the words of a dot's left operand |
    | copy | offset, mask | starts to load the tile `target` by cp.async |
    | box | offset, row, column | starts to load it by TMA |
    | fill | none | runs the copies and boxes in `body` for the next free stage of `ring` |
    | commit, await, release | none | ends a turn's cp.async; waits for the next stage; frees the one before |
    | settle | what they use | waits until at most `depth` wgmma groups run on |
    """

    op: str
    terms: tuple[int, ...] = ()
    shape: Plane = SCALAR
    target: int = -1
    line: str = ""  # the user's, for errors
    array: int = -1
    descriptor: int = -1
    how: str = ""
    axis: int = 1
    is_ordered: bool | None = None  # whether an atomic acquires and releases. None leaves it to lowering.
    product: Product | None = None
    body: tuple["Statement", ...] = ()
    other: tuple["Statement", ...] = ()
    depth: int = 0  # the stages that the user gave a loop, or the groups that a settle leaves running
    layout: Layout | None = None
    width: int = 1  # so many neighbours are one aligned vector
    ragged: bool = False  # a vector's mask may be partly true
    rounds: bool = False  # a box's float32 to the nearest tf32
    ring: int = -1
    scratch: int = -1  # the tile through which warps combine their results


Statements = tuple[Statement, ...]
WRITES = ("store", "atomic")


def walk(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from walk(statement.body)
        yield from walk(statement.other)


def expanded(
    statements: Sequence[Statement], change: Callable[[Statement], Iterable[Statement]]
) -> Statements:
    """Put what `change` makes of each statement in its place. Inner statements go first."""
    inner = (
        it._replace(body=expanded(it.body, change), other=expanded(it.other, change))
        if it.body or it.other
        else it
        for it in statements
    )
    return tuple(new for it in inner for new in change(it))


def terms_in(statements: Iterable[Statement]) -> list[int]:
    return [term for it in walk(statements) for term in it.terms]


def targets_in(statements: Iterable[Statement]) -> set[int]:
    return {it.target for it in walk(statements) if it.target >= 0}


@dataclass(frozen=True)
class BlockProgram(Source):
    """The lowered form, in which every choice is made. Its parameters are `arrays`, `maps` and `words`."""

    compiler = "block"
    arrays: tuple[DType, ...]
    maps: tuple[tuple[int, bool], ...]  # the descriptors that TMA reads through, and whether it rounds
    words: tuple[int, ...]  # those of the trace's that it reads
    nodes: tuple[Node, ...]
    variables: tuple[Variable, ...]
    statements: Statements
    rings: tuple[Ring, ...]
    threads: int
    shared_bytes: int

    @property
    def written(self) -> set[int]:
        """The arrays that it may change."""
        return {it.array for it in walk(self.statements) if it.op in WRITES}

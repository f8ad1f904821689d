"""A block program: statements that set variables, with scalar graphs between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rawkern._core.dtypes import DType
from rawkern._core.kernel import Source
from rawkern._scalar.graph import Graph, Node, prune


class Variable(NamedTuple):
    """A block of `length` values. Every thread holds a copy of one whose length is 1.

    "position" is each element's index, and "held" is whether the thread at hand answers for the element.
    """

    kind: Literal["program_id", "num_programs", "position", "held", "computed"]
    dtype: DType
    length: int
    axis: int = 0


class Formula(NamedTuple):
    """A graph whose inputs are these variables, and whose scalars are numbered as the launch's words."""

    graph: Graph
    variables: tuple[int, ...]

    @staticmethod
    def of(nodes: Sequence[Node], outputs: Sequence[int], variables: Sequence[int]) -> "Formula":
        """The part of some nodes that computes `outputs`. Their inputs count through `variables`."""
        graph, inputs, scalars = prune(nodes, outputs)
        kept = tuple(it._replace(value=scalars[it.value]) if it.op == "scalar" else it for it in graph.nodes)
        return Formula(Graph(graph.inputs, kept, graph.outputs), tuple(variables[it] for it in inputs))

    def part(self, results: Sequence[int]) -> "Formula":
        return Formula.of(self.graph.nodes, [self.graph.outputs[at] for at in results], self.variables)


class Statement(NamedTuple):
    """One step of a block program. It evaluates its formula at each element of a block, and then:

    | op | the formula's results | effect |
    |---|---|---|
    | assign | a value for each target | sets them all at once |
    | load, store, atomic_add | offset, mask, value | accesses `array`; a load's value stands where masked |
    | reduce | value | folds them with `combine` |
    | loop | condition | runs `body` while it holds |
    | barrier | none | waits for the program's other threads |
    """

    op: Literal["assign", "load", "store", "atomic_add", "reduce", "loop", "barrier"]
    formula: Formula
    length: int = 1
    targets: tuple[int, ...] = ()
    array: int = -1
    combine: Graph | None = None
    body: tuple["Statement", ...] = ()
    width: int = 1  # so many neighbours are one aligned vector
    ragged: bool = False  # a vector's mask may be partly true


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from walk(statement.body)


@dataclass(frozen=True)
class BlockProgram(Source):
    """Threads take turns at a block's elements, so many at a time as `runs` gives for its length."""

    compiler = "block"
    arrays: tuple[DType, ...]
    word_count: int
    variables: tuple[Variable, ...]
    statements: tuple[Statement, ...]
    threads: int
    runs: tuple[tuple[int, int], ...]

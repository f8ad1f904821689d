"""The scalar graph between a block program's statements.

A formula gives one element of a block. Its inputs read variables at that element, or at its mirror image.
So elementwise work, broadcasts and transposes move no data: they are part of the statement that uses them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rawkern._core.dtypes import DType
from rawkern._scalar.graph import Node
from rawkern._scalar.term import Builder, Term


class Read(NamedTuple):
    """An input of a formula. One that is `flipped` reads the variable's transpose."""

    variable: int
    flipped: bool = False


def read_of(node: Node) -> Read | None:
    return Read(node.value // 2, bool(node.value % 2)) if node.op == "input" else None


def reachable(nodes: Sequence[Node], roots: Iterable[int]) -> list[int]:
    """The nodes that `roots` need, each after its operands."""
    found, waiting = set(), list(roots)
    while waiting:
        if (at := waiting.pop()) not in found:
            found.add(at)
            waiting += nodes[at].args
    return sorted(found)


class Formulas(Builder):
    """Nodes, each with the inputs that it depends on. A formula is known by its last node's index."""

    def __init__(self) -> None:
        super().__init__()
        self.listed: list[Node] = []
        self._reads: list[frozenset[Read]] = []

    def add(self, op: str, dtype: DType, args: tuple[int, ...] = (), value: int = 0) -> Term:
        term = super().add(op, dtype, args, value)
        if term.index == len(self.listed):
            self.listed.append(node := next(reversed(self.nodes)))
            own = frozenset(filter(None, [read_of(node)]))
            self._reads.append(own.union(*(self._reads[it] for it in args)))
        return term

    def term(self, at: int) -> Term:
        return Term(self, at, self.listed[at].dtype)

    def input(self, read: Read, dtype: DType) -> Term:
        return self.add("input", dtype, value=2 * read.variable + read.flipped)

    def reads(self, *roots: int) -> list[Read]:
        return sorted(frozenset[Read]().union(*(self._reads[it] for it in roots)))

    def variables_of(self, *roots: int) -> set[int]:
        return {it.variable for root in roots for it in self._reads[root]}

    def rewritten(self, roots: Sequence[int], change: Callable[[int], int | None]) -> tuple[int, ...]:
        """Formulas with each node replaced by `change(node)`, unless that is None."""
        new: dict[int, int] = {}
        for at in reachable(self.listed, roots):
            op, dtype, args, value = self.listed[at]
            found = change(at)
            new[at] = (
                self.add(op, dtype, tuple(map(new.__getitem__, args)), value).index
                if found is None
                else found
            )
        return tuple(new[it] for it in roots)

    def redirected(self, roots: Sequence[int], reads: Mapping[Read, Read]) -> tuple[int, ...]:
        """Formulas that make other reads in place of some."""

        def change(at: int) -> int | None:
            read = read_of(self.listed[at])
            return self.input(reads[read], self.listed[at].dtype).index if read and read in reads else None

        return self.rewritten(roots, change) if reads else tuple(roots)

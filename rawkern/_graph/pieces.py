"""The pass that cuts an array graph at its effects, into pieces that the fuser can take.

An effect is a store, another op that writes, or a view that only memory can give. Between two effects the
graph is pure. Whatever is made before an effect and used after it goes to memory first, so each read sees
what it would in the plain call, however the arguments overlap.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rawkern._core.spec import ArraySpec
from rawkern._graph.graph import ArrayGraph
from rawkern._graph.trace import GraphTrace
from rawkern._ops.elementwise import STORE
from rawkern._ops.op import Call


class Place(NamedTuple):
    """A view of the array that a node has in memory."""

    base: int
    offset: int  # in bytes
    spec: ArraySpec


@dataclass
class Piece:
    """A pure graph, whose record is in `trace`, or else one `call` of an op that writes."""

    inputs: list[Place]
    numbers: list[int]  # positions among the whole graph's
    makes: list[int]  # the nodes that are in memory afterwards
    trace: GraphTrace = field(default_factory=GraphTrace)
    results: tuple[int, ...] = ()  # these three are as in an ArrayGraph of its own record
    outs: tuple[ArraySpec | None, ...] = ()
    escaped: tuple[int, ...] = ()
    target: Place | None = None  # of a store
    call: Call | None = None
    line: str = ""  # of the effect that ends it
    frees: list[int] = field(default_factory=list)  # the nodes that no later piece reads

    def traced(self, whole: GraphTrace) -> GraphTrace:
        """Its trace, with its share of the numbers of a call."""
        self.trace.numbers = [whole.numbers[at] for at in self.numbers]
        return self.trace


class Pieces:
    """`pieces` run in order. `ends` has a place for each result and escaped value that is then in memory.

    The others, for which it has None, are what the last piece returns.
    """

    def __init__(self, graph: ArrayGraph, effects: Sequence[int]) -> None:
        self._graph, self.pieces = graph, list[Piece]()
        nodes, roots = graph.nodes, (*graph.results, *graph.escaped)
        self._stored = {at for at, it in enumerate(nodes) if it.call is None}
        self._users: dict[int, list[int]] = {}  # by a base, the calls that take it or a view of it
        for index in graph.needed_by((*roots, *effects)):
            for operand in () if nodes[index].is_view else nodes[index].operands:
                self._users.setdefault(graph.base(operand)[0], []).append(index)
        for index in roots:
            self._users.setdefault(graph.base(index)[0], []).append(len(nodes))
        for start, effect in itertools.pairwise((0, *effects)):
            count = len(self.pieces)
            self._cut(start, effect)
            for piece in self.pieces[count:]:
                piece.line = nodes[effect].line
        self.ends = self._finish()
        kept = {it.base for it in self.ends if it}
        for piece in reversed(self.pieces):
            used = {it.base for it in (*piece.inputs, piece.target) if it}.union(piece.makes)
            piece.frees, kept = list(used - kept), kept | used

    def _place(self, index: int) -> Place:
        return Place(*self._graph.base(index), self._graph.nodes[index].spec)

    def _cut(self, start: int, effect: int) -> None:
        node = self._graph.nodes[effect]
        assert node.call
        if node.call.op is STORE:
            self._store_apart(self._graph.base(node.operands[0])[0])
        waiting = [at for at in range(start, effect) if at in self._users and at not in self._stored]
        later = [at for at in waiting if self._users[at][-1] > effect]
        if node.call.op is STORE:
            target = self._place(node.operands[0])
            self._add(node.operands[1:], (target.spec,), later).target = target
            return
        arrays = [it for it in node.operands if isinstance(self._graph.nodes[it].kind, ArraySpec)]
        places = list(map(self._place, arrays))
        if needed := sorted({*later, *(it.base for it in places)} - self._stored):
            self._add((), (), needed)
        if not node.is_view:
            numbers = [self._graph.nodes[it].position for it in node.operands[len(arrays) :]]
            makes = list(range(effect, effect + len(node.call.results)))
            self.pieces.append(Piece(places, numbers, makes, call=node.call))
            self._stored.update(makes)

    def _store_apart(self, base: int) -> None:
        """Put an array in memory, with those that it is made of and that other work needs too."""
        if base not in self._stored:
            own = set(self._unstored([base]))
            shared = (at for at in sorted(own) if not own.issuperset(self._users.get(at, ())))
            self._add((), (), [at for at in shared if at not in self._stored])

    def _is_stored(self, index: int) -> bool:
        return self._graph.base(index)[0] in self._stored

    def _unstored(self, roots: Iterable[int]) -> list[int]:
        """The nodes that compute `roots` from what is in memory, in order, with those that they read."""
        nodes, found, stack = self._graph.nodes, set[int](), list(roots)
        while stack:
            if (index := stack.pop()) not in found:
                found.add(index)
                if not self._is_stored(index):
                    first, call = index - nodes[index].position, nodes[index].call
                    stack += (
                        *nodes[index].operands,
                        *range(first, first + len(call.results if call else ())),
                    )
        return sorted(found)

    def _add(self, results: Sequence[int], outs: Sequence[ArraySpec | None], escaped: Sequence[int]) -> Piece:
        piece, nodes = Piece([], [], list(escaped), outs=tuple(outs)), self._graph.nodes
        record, lines = piece.trace.record, dict[int, str]()
        renumbered: dict[int, int] = {}
        inputs: dict[Place, int] = {}
        units: dict[int, range] = {}
        for index in self._unstored((*results, *escaped)):
            node, entry = nodes[index], list[Any]()
            renumbered[index] = at = len(record)
            if not isinstance(node.kind, ArraySpec):
                piece.numbers.append(node.position)
                entry = [node.kind]
            elif self._is_stored(index):
                renumbered[index] = inputs.setdefault(self._place(index), at)
                entry = [node.kind] if renumbered[index] == at else []
            elif node.call and not node.position:
                lines[at] = node.line
                entry = [(node.call, *map(renumbered.__getitem__, node.operands))]
                units[node.unit] = range(
                    units.get(node.unit, range(at, at)).start, at + len(node.call.results)
                )
            else:
                entry = [...]
            record += entry
        piece.inputs, piece.trace.lines = list(inputs), lines
        piece.trace.units = [it for unit, it in units.items() if unit >= 0]
        piece.results = tuple(renumbered[it] for it in results)
        piece.escaped = tuple(renumbered[it] for it in escaped)
        self._stored.update(escaped)
        self.pieces.append(piece)
        return piece

    def _finish(self) -> list[Place | None]:
        """A result that the function made and has stored in is returned as it lies, with no copy."""
        graph, taken, ends = self._graph, set[int](), list[Place | None]()
        for index, out in zip(graph.results, graph.outs, strict=True):
            base, kind = graph.base(index)[0], graph.nodes[index].kind
            is_own = graph.nodes[base].call and base in self._stored and base not in taken
            if is_own and out is None and isinstance(kind, ArraySpec) and kind.writeable:
                taken.add(base)
                ends.append(self._place(index))
            else:
                ends.append(None)
        left = [at for at, end in enumerate(ends) if end is None]
        escaped = [it for it in graph.escaped if not self._is_stored(it)]
        ends += (self._place(it) if self._is_stored(it) else None for it in graph.escaped)
        if left or escaped:
            self._add([graph.results[at] for at in left], [graph.outs[at] for at in left], escaped).makes = []
        return ends

"""ArrayGraph: the operations of one call of a function, in the order that it asked for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rawkern._core.spec import ArraySpec
from rawkern._ops.op import Call, Kind


class Node(NamedTuple):
    """One value: an input array, a number, or a result of a call. Nodes refer to each other by index."""

    kind: Kind
    position: int  # among the inputs, among the numbers, or among its call's results
    call: Call | None = None
    operands: tuple[int, ...] = ()
    line: str = ""  # where the user's code asked for it, if the trace kept that
    unit: int = -1  # equal for the nodes of one call of a function that is fused even in the plain program

    @property
    def spec(self) -> ArraySpec:
        assert isinstance(self.kind, ArraySpec)
        return self.kind

    def is_apart_from(self, other: "Node") -> bool:
        """Whether the plain program computes the two in separate calls."""
        return self.unit < 0 or self.unit != other.unit

    @property
    def is_view(self) -> bool:
        return bool(self.call and self.call.op.layout)

    @property
    def is_computed(self) -> bool:
        """Whether it can be worked out inside the kernels that use it, and so need not be stored."""
        op = self.call and self.call.op
        return bool(op and not op.layout and (op.formula or op.decomposition or op.is_reduction))


@dataclass(frozen=True)
class ArrayGraph:
    nodes: Sequence[Node]
    results: tuple[int, ...]  # what the function returns
    outs: tuple[ArraySpec | None, ...]  # for each result, the caller's array that takes it
    escaped: tuple[int, ...]  # what the function left in other places, such as attributes
    constants: Mapping[int, Any]  # by position, the numbers that are compiled in

    @property
    def inputs(self) -> list[ArraySpec]:
        return [node.kind for node in self.nodes if node.call is None and isinstance(node.kind, ArraySpec)]

    def base(self, index: int) -> tuple[int, int]:
        """The node whose memory a node shows, and how many bytes into that memory it starts."""
        offset = 0
        while (call := self.nodes[index].call) and call.op.layout:
            index, offset = self.nodes[index].operands[0], offset + call.offset
        return index, offset

    def needed_by(self, roots: Iterable[int]) -> list[int]:
        """The nodes that `roots` depend on, themselves included, in order."""
        live = set(roots)
        for index in reversed(range(len(self.nodes))):
            if index in live:
                live.update(self.nodes[index].operands)
        return sorted(live)


def nodes_of(record: Sequence[Any], lines: Mapping[int, str], units: Sequence[range]) -> list[Node]:
    """Make nodes of the compact entries that a GraphTrace records."""
    nodes: list[Node] = []
    counts = {True: 0, False: 0}  # of the inputs, and of the numbers
    unit_of = {index: unit.start for unit in units for index in unit}  # an outer one comes later, and wins
    for index, entry in enumerate(record):
        if type(entry) is tuple:
            call, line = entry[0], lines.get(index, "")
            nodes.append(
                Node(
                    call.results[0] if call.results else None,
                    0,
                    call,
                    entry[1:],
                    line,
                    unit_of.get(index, -1),
                )
            )
        elif entry is ...:
            last = nodes[-1]
            assert last.call
            nodes.append(last._replace(kind=last.call.results[last.position + 1], position=last.position + 1))
        else:
            is_input = isinstance(entry, ArraySpec)
            nodes.append(Node(entry, counts[is_input]))
            counts[is_input] += 1
    return nodes

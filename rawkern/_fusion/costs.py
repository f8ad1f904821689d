"""What a plan costs, in launches and in bytes moved."""

import math
from typing import NamedTuple

from rawkern._core.plan import Launch, Plan, View
from rawkern._core.spec import ArraySpec
from rawkern._graph.graph import ArrayGraph
from rawkern._ops.creation import EMPTY


class Cost(NamedTuple):
    launches: int
    nbytes: int

    def within(self, other: "Cost") -> bool:
        return self.launches <= other.launches and self.nbytes <= other.nbytes


def cost_of(plan: Plan) -> Cost:
    return Cost(len(plan.launches), sum(map(bytes_moved, plan.launches)))


def least_unfused_cost(graph: ArrayGraph) -> Cost:
    """A bound that needs no planning: each plain call is one launch, which moves its arrays once."""
    nodes, roots = graph.nodes, (*graph.results, *graph.escaped)
    written = {graph.base(index)[0] for index in roots}
    reads: dict[int, dict[int, int]] = {}  # for each call, the bytes of each array that it reads
    for index in graph.needed_by(roots):
        node = nodes[index]
        if node.call and not node.is_view and node.call.op is not EMPTY and node.spec.size:
            read = reads.setdefault(index - node.position if node.unit < 0 else node.unit, {})
            for operand in node.operands:
                base, kind = graph.base(operand)[0], nodes[operand].kind
                if isinstance(kind, ArraySpec) and nodes[base].is_apart_from(node):
                    read[base] = max(read.get(base, 0), _distinct_bytes(kind))  # views of it may overlap
                    written.add(base)
    made = (nodes[index] for index in written)
    nbytes = sum(_distinct_bytes(it.spec) for it in made if it.call and it.call.op is not EMPTY)
    return Cost(len(reads), nbytes + sum(sum(read.values()) for read in reads.values()))


def bytes_moved(launch: Launch) -> int:
    """What a launch reads and writes, each element counted once."""
    uses: dict[tuple[int, bool], set[View]] = {}
    for access in launch.accesses():
        uses.setdefault((access.view.slot, access.writes), set()).add(access.view)
    total = 0
    for views in uses.values():
        # Overlapping views move no more than their span. One that stands in for a missing array has no axes.
        span = max(it.offset + it.spec.high for it in views) - min(it.offset + it.spec.low for it in views)
        total += min(span, sum(_distinct_bytes(it.spec) for it in views))
    return total


def _distinct_bytes(spec: ArraySpec) -> int:
    extents = (extent for extent, stride in zip(spec.shape, spec.strides, strict=True) if stride)
    return math.prod(extents) * spec.dtype.itemsize

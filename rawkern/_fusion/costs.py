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
    """A bound that needs no planning: one launch for each op, which moves its operands and results once."""
    launches = nbytes = 0
    for node in (graph.nodes[index] for index in graph.needed_by((*graph.results, *graph.escaped))):
        if node.call and not node.is_view and node.call.op is not EMPTY and node.spec.size:
            # Views of one array count as the largest of them, as they may overlap.
            read: dict[int, int] = {}
            for operand in node.operands if not node.position else ():
                if isinstance(kind := graph.nodes[operand].kind, ArraySpec):
                    base = graph.base(operand)[0]
                    read[base] = max(read.get(base, 0), _distinct_bytes(kind))
            launches, nbytes = (
                launches + (not node.position),
                nbytes + sum(read.values()) + _distinct_bytes(node.spec),
            )
    return Cost(launches, nbytes)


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

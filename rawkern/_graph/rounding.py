"""The pass that finds the values which a fused kernel must round as separate calls would.

A fused kernel keeps half types in float32, and may join a multiply with an add. That moves a smooth
function by a rounding error, but can flip a comparison, or move a floor by a whole unit.
"""

from rawkern._core.dtypes import HALVES, is_float, part_of
from rawkern._core.spec import ArraySpec
from rawkern._graph.graph import ArrayGraph, Node
from rawkern._plan.reduce.plan import SELECTIONS


def _is_inexact(node: Node) -> bool:
    return isinstance(node.kind, ArraySpec) and is_float(part_of(node.kind.dtype))


def rounded_values(graph: ArrayGraph, live: list[int]) -> set[int]:
    """The float nodes that lead to a comparison, a conversion to integers or another jump."""
    rounded: set[int] = set()
    # A fused function that the plain program calls rounds only its result for a jump that comes later.
    before_jump: set[int] = set()
    before_own_jump: set[int] = set()  # of those, the nodes with a jump in their own such function
    for index in reversed(live):
        node = graph.nodes[index]
        if node.call is None:
            continue
        op = node.call.op
        passes_on = index in before_jump and (node.is_view or node.is_computed)
        if passes_on and op.is_reduction and node.call.settings[0].name not in SELECTIONS:  # type: ignore[attr-defined]
            # A sum's last bits depend on its order anyway, which only a half type's rounding hides.
            passes_on = node.spec.dtype in HALVES
        for at, operand in enumerate(node.operands):
            jumps = at in op.jumps_with or not _is_inexact(node)
            if not _is_inexact(graph.nodes[operand]) or not (passes_on or jumps):
                continue
            before_jump.add(operand)
            if graph.nodes[operand].is_apart_from(node):
                rounded.add(operand)
            elif jumps or index in before_own_jump:
                rounded.add(operand)
                before_own_jump.add(operand)
    return rounded

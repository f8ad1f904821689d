"""The pass that picks the computed values which go to memory, where the others stay in registers."""

import enum
from collections import Counter, defaultdict

from rawkern._graph.graph import ArrayGraph


class Fusing(enum.IntEnum):
    """How much is fused. The later levels are for graphs that an earlier one makes slower."""

    ALL = 0  # every kernel computes what it needs from the inputs
    CHAINS = 1  # a value that is viewed or used twice is stored, and so nothing is computed twice
    NOTHING = 2  # as in the plain program


def follows_kernel(graph: ArrayGraph, live: list[int]) -> set[int]:
    """The nodes that depend on more than elementwise work on the inputs."""
    found: set[int] = set()
    for index in live:
        node = graph.nodes[index]
        if node.call and (not (node.is_view or node.call.op.formula) or found.intersection(node.operands)):
            found.add(index)
    return found


def stored_values(graph: ArrayGraph, live: list[int], roots: list[int], level: Fusing) -> set[int]:
    """The computed nodes to store. `roots` are those that the program stores as its results."""
    nodes, stored = graph.nodes, set[int]()
    uses, handed_on = Counter(roots), set(roots)  # the second has what one plain call passes to another
    read_from_memory: dict[int, set[int]] = defaultdict(set)  # for each base, the views of it
    for index in live:
        node = nodes[index]
        if node.call is None or node.position:
            continue
        for operand in set(node.operands):
            base, _ = graph.base(operand)
            maker = nodes[base].call
            uses[operand] += 1 + node.is_view
            if nodes[base].is_apart_from(node):
                handed_on.add(base)
            if maker and not node.is_view and maker.options.backend != node.call.options.backend:
                stored.add(base)
            if base != operand and not (node.is_view or node.is_computed):
                read_from_memory[base].add(operand)

    # A kernel reads a view of the stored value, as it would outside. That lets a product finish the value in
    # its epilogue. But one small part of plain elementwise work is cheaper to compute by itself.
    costly = follows_kernel(graph, live)
    for base, (view, *others) in read_from_memory.items():
        if nodes[base].is_computed and (
            others or base in costly or nodes[view].spec.size >= nodes[base].spec.size
        ):
            stored.add(base)
    if level > Fusing.ALL:
        stored.update(index for index in handed_on if level is Fusing.NOTHING or uses[index] > 1)
    return {index for index in stored if nodes[index].is_computed}

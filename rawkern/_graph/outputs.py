"""The pass that decides which arrays a program makes, and how the function's results show them."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from rawkern._core.spec import ArraySpec
from rawkern._graph.graph import ArrayGraph
from rawkern._graph.storage import Fusing, follows_kernel


class Output(NamedTuple):
    """An array that a program writes."""

    node: int
    out: ArraySpec | None  # the caller's, if the program does not allocate it


class Placement(NamedTuple):
    """Where a result lies: in an output or, counting on from those, in an input."""

    array: int
    view: ArraySpec | None = None  # None for the array as it is
    offset: int = 0  # in bytes


def place_outputs(graph: ArrayGraph, level: Fusing) -> tuple[list[Output], list[Placement]]:
    """The outputs, and a placement for each result and then each escaped value.

    A result shares no element with an input or another result. Within that rule, a view of a new array
    stays a view, which saves a copy. An escaped value shares memory exactly as in the plain call.
    """
    nodes, outputs = graph.nodes, list[Output]()
    shared: dict[int, int] = {}  # by a base node, its output
    shown: dict[int, list[tuple[ArraySpec, int]]] = defaultdict(list)  # by a base node, the results in it
    costly = follows_kernel(graph, graph.needed_by(graph.results))
    uses = Counter(graph.base(index)[0] for index in (*graph.results, *graph.escaped))

    def in_base(index: int) -> Placement:
        base, offset = graph.base(index)
        if base not in shared:
            shared[base] = len(outputs)
            outputs.append(Output(base, None))
        return Placement(shared[base], None if base == index else nodes[index].spec, offset)

    def can_share(index: int) -> bool:
        base, offset = graph.base(index)
        if nodes[base].call is None:
            return False
        own, whole = nodes[index].spec, nodes[base].spec
        is_small_part = own.size * own.dtype.itemsize < whole.high and uses[base] == 1 and base not in costly
        if not own.writeable or (is_small_part and level is Fusing.ALL):
            return False
        if any(overlap((own, offset), other) for other in shown[base]):
            return False
        shown[base].append((own, offset))
        return True

    placements = []
    for index, out in zip(graph.results, graph.outs, strict=True):
        if out is None and can_share(index):
            placements.append(in_base(index))
        else:
            placements.append(Placement(len(outputs)))
            outputs.append(Output(index, out))
    made = {index: in_base(index) for index in graph.escaped if nodes[graph.base(index)[0]].call}
    for index in graph.escaped:
        base, offset = graph.base(index)
        placements.append(
            made.get(index) or Placement(len(outputs) + nodes[base].position, nodes[index].spec, offset)
        )
    return outputs, placements


def overlap(*views: tuple[ArraySpec, int]) -> bool:
    """Whether two views of one allocation, each at its offset, may have an element in common."""

    class Addresses:
        """An array that NumPy can reason about. It has no memory, and nothing reads it."""

        def __init__(self, spec: ArraySpec, offset: int) -> None:
            size = spec.dtype.itemsize
            strides = tuple(size * stride for stride in spec.strides)
            layout = {"shape": spec.shape, "strides": strides, "typestr": f"|V{size}"}
            self.__array_interface__ = layout | {"version": 3, "data": (4096 + offset, True)}

    first, second = (np.asarray(Addresses(*view)) for view in views)
    return bool(np.may_share_memory(first, second, max_work=10_000))  # type: ignore[arg-type]

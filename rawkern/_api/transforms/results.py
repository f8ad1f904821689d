"""What a traced function returned: which of its leaves the program makes, and putting the tree together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._api.operands import as_operand, as_out, is_device_array
from rawkern._array import Array
from rawkern._core import tree
from rawkern._core.spec import ArraySpec
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import GraphTrace, Tracer

_ARRAY = object()


class Outs:
    """The `out` of a call. Equal keys mean the same places for arrays of the same layouts."""

    def __init__(self, out: Any) -> None:
        if type(out) is Array:
            self._structure: tree.Structure = None
            self.arrays: list[Any] = [as_out(out)]
            self.key: tuple[Any, ...] = (None, out._spec)
            return
        leaves: list[Any] = []
        self._structure = tree.flatten(out, leaves, Array)
        self.arrays = [as_out(leaf) for leaf in leaves]
        self.key = (
            self._structure,
            *[None if it is None else it._spec for it in self.arrays],
        )

    def places(self, structure: tree.Structure) -> list[int | None]:
        """For each leaf of a result, the index of its array, or None."""
        indices = (None if array is None else at for at, array in enumerate(self.arrays))
        numbered = tree.unflatten(self._structure, indices)
        if not is_flat(structure) or not is_flat(self._structure):
            found = list(tree.flatten_like(structure, numbered, "out", spread_none=True))
            if not all(it is None or type(it) is int for it in found):
                raise ValueError("out has a container where the result has an array")
            return found
        found = list(numbered) if self._structure else [numbered]
        count = len(structure[2]) if structure else 1
        if len(found) != count:
            raise ValueError(f"out has {len(found)} arrays, but there are {count} results")
        return found


def is_flat(structure: tree.Structure) -> bool:
    """Whether it is one leaf, or a sequence of leaves."""
    return structure is None or (issubclass(structure[0], tuple | list) and not any(structure[2]))


class Results:
    """The tree that a traced function returned, with nodes in place of its arrays.

    It holds no tracer, so those that are still alive afterwards have escaped the function.
    """

    # The values for one array with no `out`, which is the usual case.
    structure: tree.Structure = None
    leaves: Sequence[Any] = (_ARRAY,)  # with a mark in place of each array
    others: Sequence[Any] = ()  # the leaves that are no arrays
    out_order: Sequence[int] = ()  # for each result that has an `out`, which of the arrays it is
    out_specs: tuple[ArraySpec | None, ...] = (None,)
    is_plain = True  # whether it is one array or a tuple of several, as a program returns them

    def __init__(self, trace: GraphTrace, returned: Any, outs: Outs | None) -> None:
        """In a call that has run in pieces, an array that has memory and no `out` is among `others`."""
        if type(returned) is Tracer and outs is None:
            self.nodes: tuple[int, ...] = (trace.node_of(returned),)
            return
        leaves: list[Any] = []
        self.structure = tree.flatten(returned, leaves, Tracer)
        nodes = []
        for at, leaf in enumerate(leaves):
            if type(leaf) is not Tracer:
                if type(leaf) is Array and trace.flushes and outs is None:
                    continue
                if is_device_array(leaf):
                    leaf = as_operand(leaf)
                # A number becomes an array where it is the result, or an item of a flat sequence of results.
                elif not isinstance(leaf, np.ndarray) and not (
                    isinstance(leaf, NUMBERS) and is_flat(self.structure)
                ):
                    continue
            nodes.append(trace.node_of(leaf))
            leaves[at] = _ARRAY
        self.nodes, self.leaves = tuple(nodes), leaves
        self.others = [leaf for leaf in leaves if leaf is not _ARRAY]
        self.out_specs = (None,) * len(nodes)
        is_tuple = self.structure == (tuple, (), (None,) * len(nodes)) and len(nodes) > 1
        self.is_plain = not self.others and (self.structure is None or is_tuple)
        if outs:
            places = outs.places(self.structure)
            if any(at is not None and leaf is not _ARRAY for at, leaf in zip(places, leaves, strict=True)):
                raise ValueError("out has an array where the result has none")
            places = [at for at, leaf in zip(places, leaves, strict=True) if leaf is _ARRAY]
            self.out_order = [at for at in places if at is not None]
            self.out_specs = tuple(None if at is None else outs.key[1 + at] for at in places)

    def tree(self, arrays: Sequence[Array], others: Sequence[Any]) -> Any:
        if self.structure is None:  # such as the None of a function that only stores
            return (others or arrays)[0]
        made, rest = iter(arrays), iter(others)
        return tree.unflatten(
            self.structure, (next(made if leaf is _ARRAY else rest) for leaf in self.leaves)
        )

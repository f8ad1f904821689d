"""The typed scalar graph that the printers turn into a device function."""

from collections.abc import Sequence
from dataclasses import dataclass
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from rawkern._core.dtypes import FLOAT32, FLOAT64, INT64, DType, compute_dtype

_pack_float32, _pack_float64 = Struct("f").pack, Struct("d").pack
_as_int32, _as_int64 = Struct("i").unpack, Struct("q").unpack


class Node(NamedTuple):
    """A primitive applied to earlier nodes, or a leaf: "input", "scalar" or "constant"."""

    op: str
    dtype: DType  # never a half type: those live in float32
    args: tuple[int, ...] = ()
    value: int = 0  # a leaf's position among its kind, or a constant's bits


@dataclass(frozen=True)
class Graph:
    """`function(values, scalars) -> results`. Values and results are tuples; scalars are 64-bit words."""

    inputs: tuple[DType, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]


def to_word(value: Any, dtype: DType) -> int:
    """The bits of `value` as a signed 64-bit word, after NumPy's conversion to `dtype`."""
    kind = type(value)
    if (kind is float or kind is int) and -1e15 < value < 1e15:  # the usual numbers, without NumPy's cost
        if dtype is FLOAT64:
            return _as_int64(_pack_float64(value))[0]
        if dtype is FLOAT32:
            return _as_int32(_pack_float32(value))[0]
        if dtype is INT64 and kind is int:
            return value
    is_half = compute_dtype(dtype) is not dtype
    held = FLOAT32.type(dtype.type(float(value))) if is_half else dtype.type(value)
    return int.from_bytes(held.data, "little", signed=True)


def from_word(word: int, dtype: DType) -> Any:
    return np.array([word], np.int64).view(dtype)[0].item()


def prune(nodes: Sequence[Node], outputs: Sequence[int]) -> tuple[Graph, list[int], list[int]]:
    """The graph that computes `outputs` alone, and the old positions of the inputs and scalars it keeps."""
    live = set(outputs)
    for index in reversed(range(len(nodes))):
        if index in live:
            live.update(nodes[index].args)
    renumbered = {old: new for new, old in enumerate(sorted(live))}
    leaves: dict[str, list[int]] = {"input": [], "scalar": []}
    kept = []
    for index in renumbered:
        node = nodes[index]
        if node.op in leaves:
            leaves[node.op].append(node.value)
            node = node._replace(value=len(leaves[node.op]) - 1)
        kept.append(node._replace(args=tuple(renumbered[arg] for arg in node.args)))
    inputs = tuple(node.dtype for node in kept if node.op == "input")
    graph = Graph(inputs, tuple(kept), tuple(renumbered[output] for output in outputs))
    return graph, leaves["input"], leaves["scalar"]

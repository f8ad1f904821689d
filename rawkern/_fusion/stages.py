"""The stages that a fused function is lowered to: maps, reductions, and calls of an op's own planner.

Until it is planned, every array has a slot of its own, and a layout. A stage reads views of earlier slots.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from rawkern._core.options import Options
from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec, Shape
from rawkern._ops.op import Op
from rawkern._plan.elementwise.maps import Positions, strides_over
from rawkern._plan.layout import axes_of, merge
from rawkern._plan.reduce.reducers import Reducer
from rawkern._scalar.graph import Graph

Leaf: TypeAlias = View | Positions


class Formula(NamedTuple):
    """A scalar graph, with the arrays and the run-time scalars that it reads."""

    graph: Graph
    leaves: tuple[Leaf, ...]
    words: tuple[int, ...]


@dataclass(eq=False)
class Map:
    """Elementwise work whose result is stored."""

    line: str  # where the user's code asked for it
    options: Options
    formula: Formula
    result: View
    reason: str  # why it is stored
    partner: "Map | None" = None  # the later map in its launch, for the other part of complex numbers
    within: tuple[View, int] | None = None  # an array of complex numbers, and which part of it the result is

    @property
    def shape(self) -> Shape:
        return self.result.shape


@dataclass(eq=False)
class Reduce:
    """A reduction of elementwise work."""

    line: str
    options: Options
    formula: Formula  # what the reducer lifts
    result: View  # which keeps the axes
    shape: Shape
    axes: Shape
    reducer: Reducer

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)


@dataclass(eq=False)
class Call:
    """An op with kernels of its own, which read their operands from memory."""

    line: str
    options: Options
    op: Op
    operands: tuple[View, ...]
    settings: tuple[Hashable, ...]
    first_word: int  # its run-time scalars are the function's, from this one on
    results: tuple[View, ...]


class Result(NamedTuple):
    spec: ArraySpec
    maps: list[Map]  # one, or one for each part of complex numbers


Stage: TypeAlias = Map | Reduce | Call


def arrays_read(stage: Stage) -> list[View]:
    leaves = stage.operands if isinstance(stage, Call) else stage.formula.leaves
    return [leaf for leaf in leaves if isinstance(leaf, View)]


def arrays_made(stage: Stage) -> tuple[View, ...]:
    return stage.results if isinstance(stage, Call) else (stage.result,)


def squeezed(values: Shape, shape: Shape) -> Shape:
    """Drop from `values`, which has one for each axis of `shape`, those of the axes of one element."""
    return tuple(value for value, extent in zip(values, shape, strict=True) if extent != 1)


def extents(shape: Shape) -> Shape:
    """A shape without its axes of one element."""
    return squeezed(shape, shape)


def steps(leaf: Leaf, shape: Shape) -> Shape:
    """The strides of a leaf along the axes of `shape` that count."""
    return squeezed(strides_over(leaf, shape), shape)


def relaid(leaf: Leaf, shape: Shape, strides: Shape, skip: int = 0) -> Leaf:
    return leaf.restride(shape, strides, skip=skip) if isinstance(leaf, View) else Positions(shape, strides)


def distinct(view: View) -> View:
    """A view without its repeats, so that views which broadcast alike compare equal."""
    axes = [
        (1, 0) if extent == 1 or (extent and not step) else (extent, step) for extent, step in _axes(view)
    ]
    while axes and axes[0] == (1, 0):
        del axes[0]
    return view.restride(tuple(extent for extent, _ in axes), tuple(step for _, step in axes))


def _axes(view: View) -> list[tuple[int, int]]:
    return list(zip(view.shape, view.strides, strict=True))


def seen_through(view: View, whole: View, strides: Sequence[int]) -> tuple[Shape, int] | None:
    """Apply a view of the dense array `whole` to another array of that shape, which has `strides`.

    That is its strides and the elements that it skips, or None if there are no such strides.
    """
    if not view.spec.size:
        return (0,) * len(view.shape), 0
    order = sorted(range(len(whole.shape)), key=whole.strides.__getitem__)
    axes = merge(axes_of(whole.shape, [whole.strides, tuple(strides)], order), 2)

    def digits(step: int) -> list[int]:
        sign = -1 if step < 0 else 1
        return [sign * (abs(step) // max(dense, 1) % extent) for extent, (dense, _) in axes]

    def distance(moves: list[int]) -> int:
        return sum(move * axis.strides[1] for move, axis in zip(moves, axes, strict=True))

    start = digits(view.offset // whole.dtype.itemsize)
    moves = [digits(step if extent > 1 else 0) for extent, step in _axes(view)]
    for at, axis in enumerate(axes):
        reaches = [move[at] * (extent - 1) for move, extent in zip(moves, view.shape, strict=True)]
        low, high = (start[at] + sum(limit(reach, 0) for reach in reaches) for limit in (min, max))
        if low < 0 or high >= axis.extent:
            return None
    return tuple(map(distance, moves)), distance(start)


def is_copy(stage: Map) -> bool:
    """Whether a map only loads one array."""
    return [node.op for node in stage.formula.graph.nodes] == ["input"]

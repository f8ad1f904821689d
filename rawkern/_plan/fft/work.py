"""Elementwise work in a transform's loads and stores, and the views that it reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar, cast

from rawkern._core.dtypes import DType, part_of
from rawkern._core.plan import View
from rawkern._core.spec import Shape
from rawkern._plan.elementwise.maps import Positions
from rawkern._scalar.term import Builder, Pair, Term

Leaf: TypeAlias = View | Positions
AnyLeaf = TypeVar("AnyLeaf", bound=Leaf)


@dataclass(frozen=True)
class Work:
    """Elementwise work beside a transform: `function(builder, values, own)`.

    `values` has a term for each leaf, and `own` the parts of the transform's element, if there is one yet.
    """

    function: Callable[[Builder, list[Term], list[Term]], Sequence[Term]]
    leaves: tuple[Leaf, ...] = ()

    def then(self, later: "Work") -> "Work":
        """This work, and then `later` on its results."""
        count = len(self.leaves)
        return Work(
            lambda builder, values, own: later.function(
                builder, values[count:], list(self.function(builder, values[:count], own))
            ),
            self.leaves + later.leaves,
        )

    def viewed(self, change: Callable[[Any], Leaf]) -> "Work":
        return replace(self, leaves=tuple(map(change, self.leaves)))


KEEP = Work(lambda builder, values, own: own)


def loading(*leaves: Leaf) -> Work:
    return Work(lambda builder, values, own: values, leaves)


def on_element(function: Callable[[list[Term]], Sequence[Term]]) -> Work:
    return Work(lambda builder, values, own: function(own))


def converting(dtype: DType) -> Work:
    """Make a complex number of one or two parts of any type."""
    real = part_of(dtype)
    return on_element(lambda z: [z[0].to(real), z[1].to(real) if z[1:] else z[0].to(real).like(0)])


def conjugate(z: Pair) -> Pair:
    return Pair(z.real, -z.imag)


def replaced(values: Shape, axis: int, *others: int) -> Shape:
    return (*values[:axis], *others, *values[axis + 1 :])


def positions_along(shape: Shape, axis: int) -> Positions:
    return Positions(shape, replaced((0,) * len(shape), axis, 1))


def along(leaf: AnyLeaf, axis: int, count: int, start: int = 0, step: int = 1) -> AnyLeaf:
    """`count` elements of an axis."""
    stride = leaf.strides[axis]
    shape, strides = replaced(leaf.shape, axis, count), replaced(leaf.strides, axis, stride * step)
    moved = leaf.restride(shape, strides, skip=start * stride) if isinstance(leaf, View) else None
    return cast(AnyLeaf, moved or Positions(shape, strides))


def times(parts: Sequence[View], shape: Shape, axis: int, product: Callable[[Pair, Pair], Pair]) -> Work:
    """`product` of each element with its own in a complex vector, which every line shares."""
    leaves = (it.restride(shape, replaced((0,) * len(shape), axis, it.strides[0])) for it in parts)
    return Work(lambda builder, values, own: product(Pair(*own), Pair(*values)).parts, tuple(leaves))

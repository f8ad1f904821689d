"""Finding the views that lie interleaved, as a complex array's parts do, so that one access moves both."""

from collections.abc import Sequence
from typing import Any

from rawkern._core.plan import View
from rawkern._plan.layout import vector_width


def _are_interleaved(first: Any, second: Any) -> bool:
    """Whether one aligned vector has an element of each."""
    if not (isinstance(first, View) and isinstance(second, View) and first.slot == second.slot):
        return False
    return (
        second.offset == first.offset + first.dtype.itemsize
        and (first.dtype, first.shape, first.strides) == (second.dtype, second.shape, second.strides)
        and vector_width(first, (step for n, step in zip(first.shape, first.strides, strict=True) if n > 1))
        > 1
    )


def _identity(leaf: Any) -> tuple[Any, ...]:
    place = (leaf.slot, leaf.dtype, leaf.offset) if isinstance(leaf, View) else None
    return place, leaf.shape, leaf.strides


def paired(leaves: Sequence[Any]) -> tuple[list[tuple[Any, ...]], list[tuple[int, int]]]:
    """Group views and positions into operands of one or two. Also returns each one's operand and part."""
    operands: list[tuple[Any, ...]] = []

    def find(leaf: Any) -> tuple[int, int] | None:
        parts = ((k, part, it) for k, own in enumerate(operands) for part, it in enumerate(own))
        return next(((k, part) for k, part, it in parts if _identity(it) == _identity(leaf)), None)

    for first in leaves:
        second = next((it for it in leaves if _are_interleaved(first, it) and not find(it)), None)
        if second and not find(first):
            operands.append((first, second))
    for leaf in leaves:
        operands += [] if find(leaf) else [(leaf,)]
    return operands, list(filter(None, map(find, leaves)))

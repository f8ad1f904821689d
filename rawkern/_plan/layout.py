"""Shape analysis that the planners share: merging axes, index and vector widths, and offset calculators."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rawkern._core.dtypes import INT32, INT64, DType
from rawkern._core.plan import Scalar, View
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES, Shape

# Leaves 32-bit indices room to run a few tiles past the end.
_NARROW_LIMIT = 2**31 - 2**24


class Axis(NamedTuple):
    extent: int
    strides: Shape  # one for each array


def axes_of(shape: Shape, strides: Sequence[Shape], order: Iterable[int]) -> list[Axis]:
    """The axes named by `order`, across several arrays of one shape."""
    return [Axis(shape[axis], tuple(each[axis] for each in strides)) for axis in order]


def merge(axes: Iterable[Axis], arrays: int) -> list[Axis]:
    """Join neighbours that every array steps through as one. Axes run fastest first; at least one is left."""
    merged: list[Axis] = []
    for axis in axes:
        if axis.extent == 1:
            continue
        if merged and axis.strides == tuple(merged[-1].extent * stride for stride in merged[-1].strides):
            merged[-1] = Axis(merged[-1].extent * axis.extent, merged[-1].strides)
        else:
            merged.append(axis)
    return merged or [Axis(1, (0,) * arrays)]


def memory_order(shape: Shape, strides: Sequence[Shape]) -> list[int]:
    """The axes from slowest to fastest as all the arrays lay them out, and in C order where they disagree."""
    order = list(range(len(shape)))
    for position in range(1, len(order)):
        moving, target = order[position], position
        for earlier in reversed(range(position)):
            other = order[earlier]
            pairs = [(abs(each[moving]), abs(each[other])) for each in strides]
            votes = [own > theirs for own, theirs in pairs if own and theirs]
            if shape[moving] == 1 or shape[other] == 1 or not votes:
                continue
            if not all(votes):
                break
            target = earlier
        order.insert(target, order.pop(position))
    return order


def index_dtype(views: Iterable[View], *counts: int) -> DType:
    """Choose int32 for indices if it holds every count and every offset in bytes, and otherwise int64."""
    spans = (view.spec.high - view.spec.low for view in views)
    return INT32 if all(it < _NARROW_LIMIT for it in (*spans, *counts)) else INT64


def vector_width(view: View, others: Iterable[int]) -> int:
    """The most neighbouring elements that stay aligned when `view` is stepped by any of `others`."""
    return gcd(min(view.spec.align, VECTOR_BYTES) // view.dtype.itemsize, *others)


def offset_calculator(axes: Sequence[Axis], index: DType) -> list[Scalar]:
    """Encode axes as the parameter of the kernels' `locate`, which divides by multiplying and shifting."""
    bits = 8 * index.itemsize
    values: list[int] = []
    for extent, strides in axes:
        shift = (extent - 1).bit_length()
        multiplier = ((1 << bits) * ((1 << shift) - extent)) // extent + 1
        values += [extent, multiplier - (multiplier >> (bits - 1) << bits), shift, *strides]
    return [Scalar(value, index) for value in values]

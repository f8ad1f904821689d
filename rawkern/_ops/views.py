"""Views: operations that show an array's memory in another layout, and launch nothing."""

import functools
import math
from typing import Any

from rawkern._core.dtypes import part_of
from rawkern._core.spec import ArraySpec, Shape, as_axes, broadcast_strides, dense_strides
from rawkern._ops.op import Layout, Op
from rawkern._plan.layout import axes_of, merge
from rawkern._scalar.tracer import Tracer


def _sliced(x: ArraySpec, *entries: Any) -> Layout:
    """Basic indexing.

    Each entry is an int, None, an ellipsis, or a slice as the tuple (start, stop, step).
    """
    extents, steps = x.shape, x.strides
    ellipses = entries.count(...)
    indexed = len(entries) - entries.count(None) - ellipses
    if indexed > len(extents):
        raise IndexError(f"too many indices for an array of shape {extents}: {indexed} were given")
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    shape: list[int] = []
    strides: list[int] = []
    axis = skip = 0
    for entry in entries:
        if entry is None:
            shape.append(1)
            strides.append(0)
        elif entry is ...:
            stop = axis + len(extents) - indexed
            shape += extents[axis:stop]
            strides += steps[axis:stop]
            axis = stop
        elif type(entry) is tuple:
            taken = range(*slice(*entry).indices(extents[axis]))
            shape.append(len(taken))
            strides.append(steps[axis] * (taken.step if len(taken) > 1 else 1))
            skip, axis = skip + taken.start * steps[axis], axis + 1
        elif -extents[axis] <= entry < extents[axis]:
            skip, axis = skip + entry % extents[axis] * steps[axis], axis + 1
        else:
            raise IndexError(f"index {entry} is out of bounds for axis {axis} with size {extents[axis]}")
    shape += extents[axis:]
    return Layout(tuple(shape), (*strides, *steps[axis:]), 0 if 0 in shape else skip * x.dtype.itemsize)


@functools.lru_cache(maxsize=4096)
def reshaping(x: ArraySpec, asked: Shape) -> tuple[Shape, Shape | None]:
    """The shape `asked` with its -1 worked out, and the strides that show `x` so in C order, if any do."""
    known = math.prod(extent for extent in asked if extent != -1)
    shape = tuple(x.size // known if extent == -1 and known else extent for extent in asked)
    if asked.count(-1) > 1 or min(shape, default=0) < 0 or math.prod(shape) != x.size:
        raise ValueError(f"cannot reshape an array of shape {x.shape} into shape {asked}")
    if x.size <= 1:
        return shape, dense_strides(shape)
    runs = iter(merge(axes_of(x.shape, [x.strides], reversed(range(x.ndim))), 1))
    strides: list[int] = []
    left, step = 1, 1
    for extent in reversed(shape):
        if left == 1 and extent > 1:
            left, (step,) = next(runs)
        if left % extent:
            return shape, None
        strides.append(step)
        left, step = left // extent, step * extent
    return shape, tuple(reversed(strides))


def _reshaped(x: ArraySpec, asked: Shape) -> Layout:
    shape, strides = reshaping(x, asked)
    assert strides is not None, "the caller copies an array that has no such view"
    return Layout(shape, strides)


def _transposed(x: ArraySpec, axes: Shape | None) -> Layout:
    """Put the axes in the given order, or reverse them."""
    if axes is None:
        return Layout(x.shape[::-1], x.strides[::-1])
    order = as_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"axes {axes} don't match an array of shape {x.shape}")
    return Layout(tuple([x.shape[axis] for axis in order]), tuple([x.strides[axis] for axis in order]))


def _diagonal(x: ArraySpec, groups: tuple[Shape, ...], writeable: bool) -> Layout:
    """Join each group of axes into one, which steps along them all. An axis in no group is held at 0."""
    shape = tuple(min(x.shape[axis] for axis in group) for group in groups)
    strides = tuple(sum(x.strides[axis] for axis in group) for group in groups)
    return Layout(shape, strides, writeable=writeable)


def _part(z: ArraySpec, at: int) -> Layout:
    """Part 0 of complex numbers is the real one, and part 1 the imaginary one."""
    dtype = part_of(z.dtype)
    return Layout(z.shape, tuple(2 * it for it in z.strides), at * dtype.itemsize if z.size else 0, dtype)


SLICE = Op("slice", layout=_sliced)
RESHAPE = Op("reshape", layout=_reshaped)
TRANSPOSE = Op("transpose", layout=_transposed)
DIAGONAL = Op("diagonal", layout=_diagonal)
BROADCAST = Op(
    "broadcast", layout=lambda x, shape: Layout(shape, broadcast_strides(x, shape), writeable=False)
)
PART = Op("part", layout=_part, formula=lambda z, at: Tracer(z.trace, z.terms[at], z.shape))

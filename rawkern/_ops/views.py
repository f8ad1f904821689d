"""Views: operations that show an array's memory in another layout, and launch nothing."""

import functools
import math
from typing import Any

from rawkern._core.dtypes import DType, part_of
from rawkern._core.spec import ArraySpec, Shape, as_axes, broadcast_strides, dense_strides
from rawkern._ops.op import Layout, Op
from rawkern._plan.layout import axes_of, merge
from rawkern._scalar.tracer import Tracer


def slicing(x: ArraySpec, entries: tuple[Any, ...]) -> tuple[Shape, Shape, int]:
    """Basic indexing by ints, slices, None and an ellipsis: the shape, the strides, and the bytes skipped."""
    extents, steps = x.shape, x.strides
    if len(entries) > len(extents) and _indexed(entries) > len(extents):
        raise IndexError(f"too many indices for an array of shape {extents}: {_indexed(entries)} were given")
    shape: Shape = ()
    strides: Shape = ()
    axis = skip = 0
    for entry in entries:
        if type(entry) is int:
            if not -extents[axis] <= entry < extents[axis]:
                raise IndexError(f"index {entry} is out of bounds for axis {axis} with size {extents[axis]}")
            skip += entry % extents[axis] * steps[axis]
            axis += 1
        elif type(entry) is slice:
            start, stop, step = entry.indices(extents[axis])
            count = stop - start if step == 1 and stop > start else len(range(start, stop, step))
            shape += (count,)
            strides += (steps[axis] * step if count > 1 else steps[axis],)
            skip += start * steps[axis]
            axis += 1
        elif entry is None:
            shape += (1,)
            strides += (0,)
        elif entries.count(...) > 1:
            raise IndexError("an index can only have a single ellipsis ('...')")
        else:
            stop = axis + len(extents) - _indexed(entries)
            shape += extents[axis:stop]
            strides += steps[axis:stop]
            axis = stop
    shape += extents[axis:]
    return shape, strides + steps[axis:], 0 if 0 in shape else skip * x.dtype.itemsize


def _indexed(entries: tuple[Any, ...]) -> int:
    return len(entries) - entries.count(None) - entries.count(...)


def _sliced(x: ArraySpec, *entries: Any) -> Layout:
    """A slice is given as the tuple (start, stop, step), which can be hashed."""
    return Layout(*slicing(x, tuple([slice(*it) if type(it) is tuple else it for it in entries])))


@functools.lru_cache(maxsize=4096)
def reshaping(x: ArraySpec, asked: Shape) -> tuple[Shape, Shape | None]:
    """The shape `asked` with its -1 worked out, and the strides that show `x` so in C order, if any do."""
    shape = asked
    if asked.count(-1) == 1 and (known := -math.prod(asked)):
        at = asked.index(-1)
        shape = (*asked[:at], x.size // known, *asked[at + 1 :])
    if (shape and min(shape) < 0) or math.prod(shape) != x.size:
        raise ValueError(f"cannot reshape an array of shape {x.shape} into shape {asked}")
    if x.size <= 1 or x.contiguous:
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
    shape = tuple([min(map(x.shape.__getitem__, group)) for group in groups])
    strides = tuple([sum(map(x.strides.__getitem__, group)) for group in groups])
    return Layout(shape, strides, writeable=writeable)


def _windows(x: ArraySpec, window: Shape, axes: Shape, writeable: bool) -> Layout:
    """Each of `axes` gains a twin at the end, which steps through a window."""
    shape = list(x.shape)
    for axis, extent in zip(axes, window, strict=True):
        if shape[axis] < extent:
            raise ValueError(f"a window of shape {window} is larger than axes {axes} of shape {x.shape}")
        shape[axis] -= extent - 1
    return Layout((*shape, *window), (*x.strides, *(x.strides[it] for it in axes)), writeable=writeable)


def _part(z: ArraySpec, at: int) -> Layout:
    """Part 0 of complex numbers is the real one, and part 1 the imaginary one."""
    dtype = part_of(z.dtype)
    return Layout(z.shape, tuple(2 * it for it in z.strides), at * dtype.itemsize if z.size else 0, dtype)


def _reinterpreted(x: ArraySpec, dtype: DType) -> Layout:
    """The same bytes as another dtype. A change of item size changes the last axis, which must be dense."""
    own, size = x.dtype.itemsize, dtype.itemsize
    if size == own:
        return Layout(x.shape, x.strides, dtype=dtype)
    steps = [own * stride if extent > 1 else 0 for stride, extent in zip(x.strides, x.shape, strict=True)]
    if not steps or steps[-1] not in (0 if x.shape[-1] <= 1 else own, own):
        raise ValueError(f"to view {x.dtype} as {dtype}, the last axis must be contiguous")
    if any(step % size for step in (x.align, x.shape[-1] * own, *steps[:-1])):
        raise ValueError(
            f"to view {x.dtype} as {dtype}, each row must start and end on a multiple of {size} bytes"
        )
    strides = (*(step // size for step in steps[:-1]), 1)
    return Layout((*x.shape[:-1], x.shape[-1] * own // size), strides, dtype=dtype)


REINTERPRET = Op("reinterpret", layout=_reinterpreted)
SLICE = Op("slice", layout=_sliced)
RESHAPE = Op("reshape", layout=_reshaped)
TRANSPOSE = Op("transpose", layout=_transposed)
DIAGONAL = Op("diagonal", layout=_diagonal)
WINDOWS = Op("windows", layout=_windows)
BROADCAST = Op(
    "broadcast", layout=lambda x, shape: Layout(shape, broadcast_strides(x, shape), writeable=False)
)
PART = Op("part", layout=_part, formula=lambda z, at: Tracer(z.trace, z.terms[at], z.shape))

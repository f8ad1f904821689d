"""Basic indexing, and storing values in an array."""

import operator
from typing import Any

import numpy as np

from rawkern._api.interop.transfer import upload
from rawkern._api.numpy.complex_parts import is_complex
from rawkern._api.operands import NUMBERS, as_operand, check_writeable
from rawkern._api.transforms.fused import Operation
from rawkern._array import Array, may_overlap, restride
from rawkern._core.dtypes import as_dtype, unsigned
from rawkern._core.spec import broadcast_strides, same_strides
from rawkern._dispatch import call
from rawkern._plan.elementwise.maps import plan_copy

_fill = Operation("fill", lambda bits: bits, "")


def getitem(x: Array, index: Any) -> Array:
    """A view by integers, slices, None and an ellipsis. One element is a 0-d array."""
    entries = index if isinstance(index, tuple) else (index,)
    indexed = sum(entry is not None and entry is not ... for entry in entries)
    if indexed > x.ndim:
        raise IndexError(f"too many indices for an array of shape {x.shape}: {indexed} were given")
    if sum(entry is ... for entry in entries) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    extents, steps = x._spec.shape, x._spec.strides
    shape: list[int] = []
    strides: list[int] = []
    axis = skip = 0
    for entry in entries:
        if entry is None:
            shape.append(1)
            strides.append(0)
        elif entry is ...:
            stop = axis + x.ndim - indexed
            shape += extents[axis:stop]
            strides += steps[axis:stop]
            axis = stop
        elif isinstance(entry, slice):
            taken = range(*entry.indices(extents[axis]))
            shape.append(len(taken))
            strides.append(steps[axis] * (taken.step if len(taken) > 1 else 1))
            skip, axis = skip + taken.start * steps[axis], axis + 1
        else:
            skip, axis = skip + _position(entry, axis, extents[axis]) * steps[axis], axis + 1
    return restride(x, (*shape, *extents[axis:]), (*strides, *steps[axis:]), skip=skip)


def _position(entry: Any, axis: int, extent: int) -> int:
    if isinstance(entry, bool | np.bool_) or not hasattr(entry, "__index__") or getattr(entry, "ndim", 0) > 0:
        raise IndexError(
            f"an index is an integer, a slice, None, '...' or an array, not {type(entry).__name__}"
        )
    position = operator.index(entry)
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {extent}")
    return position % extent


def _fill_with(target: Array, number: Any) -> None:
    if is_complex(target):
        _fill(target.dtype.type(number), out=target)
        return
    as_dtype(number.dtype if isinstance(number, np.generic) else float)
    element = np.empty((), target.dtype)
    element[()] = number
    bits = unsigned(target.itemsize)
    _fill(element.view(bits)[()], out=restride(target, target.shape, target._spec.strides, dtype=bits))


def without_leading_ones(value: Array, ndim: int) -> Array:
    """A value to be stored may have more axes than its target, if their extents are 1."""
    while value.ndim > ndim and value.shape[0] == 1:
        value = getitem(value, 0)
    return value


def assign(target: Array, value: Any) -> None:
    """`target[...] = value`: it broadcasts and converts, and the two may overlap."""
    check_writeable(target._spec)
    if isinstance(value, NUMBERS):
        _fill_with(target, value)
        return
    source = upload(np.array(value, target.dtype)) if isinstance(value, list | tuple) else as_operand(value)
    source = without_leading_ones(source, target.ndim)
    strides = broadcast_strides(source._spec, target.shape)
    if may_overlap(source, target):
        alike = (source._address, source.dtype) == (target._address, target.dtype)
        if alike and same_strides(target.shape, strides, target._spec.strides):
            return  # as after `x[1:] += 1`
        source = source.copy()
    call(plan_copy, (target, source))

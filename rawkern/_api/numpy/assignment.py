"""Basic indexing, and storing values in an array."""

import operator
from typing import Any

import numpy as np

from rawkern._api.interop.transfer import read_host, refuse_masked, upload
from rawkern._api.numpy.complex_parts import is_complex
from rawkern._api.operands import as_operand, check_writeable
from rawkern._api.transforms.fused import Operation
from rawkern._array import Array, may_overlap, restride
from rawkern._core.dtypes import as_dtype, unsigned
from rawkern._core.spec import broadcast_strides, same_strides
from rawkern._dispatch import call, view
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import tracing
from rawkern._ops.elementwise import AS_ARRAY, COPY_INTO
from rawkern._ops.views import SLICE
from rawkern._runtime.devices import get_device

_fill = Operation(AS_ARRAY)
_PLAIN_BOUNDS = frozenset({int, type(None)})


def getitem(x: Array, index: Any) -> Array:
    """A view by integers, slices, None and an ellipsis. One element is a 0-d array."""
    entries = index if isinstance(index, tuple) else (index,)
    return view(
        SLICE, x, *[it if type(it) is int or it is None or it is ... else _entry(it) for it in entries]
    )


def _entry(entry: Any) -> int | tuple[int | None, ...]:
    """Convert one entry of an index to an int, or a slice to the tuple of its bounds."""
    if type(entry) is slice:
        bounds = entry.start, entry.stop, entry.step
        if _PLAIN_BOUNDS.issuperset(map(type, bounds)):
            return bounds
        if not all(it is None or hasattr(it, "__index__") for it in bounds):
            raise TypeError("slice indices must be integers or None or have an __index__ method")
        return tuple(None if it is None else operator.index(it) for it in bounds)
    if (
        isinstance(entry, bool | np.bool_ | float)
        or not hasattr(entry, "__index__")
        or getattr(entry, "ndim", 0) > 0
    ):
        raise IndexError(
            f"an index is an integer, a slice, None, '...' or an array, not {entry.__class__.__name__}"
        )
    return operator.index(entry)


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
    """Drop leading axes of extent 1 until `value` has `ndim`, as NumPy does before a store."""
    while value.ndim > ndim and value.shape[0] == 1:
        value = getitem(value, 0)
    return value


def assign(target: Array, value: Any) -> None:
    """`target[...] = value`: it broadcasts and converts, and the two may overlap."""
    check_writeable(target._spec)
    trace = tracing()
    if isinstance(value, NUMBERS):
        (trace.store if trace else _fill_with)(target, value)
        return
    refuse_masked(value)
    if isinstance(value, list | tuple):
        with get_device(target._spec.device).activate():
            value = upload(read_host(value, target.dtype))
    source = without_leading_ones(as_operand(value), target.ndim)
    strides = broadcast_strides(source._spec, target.shape)
    if trace:
        trace.store(target, source)
        return
    if may_overlap(source, target):
        alike = (source._address, source.dtype) == (target._address, target.dtype)
        if alike and same_strides(target.shape, strides, target._spec.strides):
            return  # as after `x[1:] += 1`
        source = source.copy()
    call(COPY_INTO, (target, source))

"""Basic indexing, and storing values in an array."""

import math
import operator
from typing import Any

import numpy as np

from rawkern._api.interop.transfer import read_host, refuse_masked, upload
from rawkern._api.operands import as_operand, check_writeable
from rawkern._api.transforms.operation import Operation
from rawkern._array import Array, may_overlap
from rawkern._core.dtypes import FLOAT32, FLOAT64, DType, as_dtype
from rawkern._core.spec import VECTOR_BYTES, broadcast_strides, interned_spec, same_strides
from rawkern._dispatch import call, view
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import GraphTrace
from rawkern._ops.elementwise import AS_ARRAY, COPY_INTO, SET_BITS
from rawkern._ops.views import SLICE, slicing
from rawkern._runtime.devices import get_device
from rawkern._scalar.graph import to_word
from rawkern._scalar.program import active_trace

_fill = Operation(AS_ARRAY)
BASIC_INDICES = frozenset({int, slice, type(None), type(...)})
_ALIGNMENTS = [math.gcd(address, VECTOR_BYTES) for address in range(VECTOR_BYTES)]
_trace, _new = active_trace.get, object.__new__


def getitem(x: Array, index: Any) -> Array:
    """A view by integers, slices, None and an ellipsis. One element is a 0-d array.

    Nothing is cached, as an index in a loop is seldom seen twice.
    """
    if type(index) in BASIC_INDICES:
        entries: tuple[Any, ...] = (index,)
    elif not BASIC_INDICES.issuperset(map(type, entries := index if isinstance(index, tuple) else (index,))):
        entries = tuple([it if type(it) in BASIC_INDICES else _as_integer(it) for it in entries])
    if type(trace := _trace()) is GraphTrace and not (trace.flushes and type(x) is Array and not trace.tape):
        return view(SLICE, x, *[_bounds(it) if type(it) is slice else it for it in entries])
    spec, part = x._spec, _new(Array)
    if type(index) is int and spec.shape and 0 <= index < spec.shape[0] and spec.size:  # the commonest
        shape = spec.shape[1:]
        strides = spec.strides[1:]
        offset = index * spec.strides[0] * spec.dtype.itemsize
    else:
        shape, strides, offset = slicing(spec, entries)
    part._buffer = x._buffer
    part._address = address = x._address + offset
    align = _ALIGNMENTS[address % VECTOR_BYTES]
    part._spec = interned_spec(spec.dtype, align, spec.device, spec.writeable, shape, strides)
    return part


def _bounds(entry: slice) -> tuple[int | None, ...]:
    bounds = entry.start, entry.stop, entry.step
    if not all(it is None or hasattr(it, "__index__") for it in bounds):
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return tuple([None if it is None else operator.index(it) for it in bounds])


def _as_integer(entry: Any) -> int:
    if (
        isinstance(entry, bool | np.bool_ | float)
        or not hasattr(entry, "__index__")
        or getattr(entry, "ndim", 0) > 0
    ):
        raise IndexError(
            f"an index is an integer, a slice, None, '...' or an array, not {entry.__class__.__name__}"
        )
    return operator.index(entry)


def bits_of(number: Any, dtype: DType) -> int:
    """The word with the bits that a store of `number` gives an element of a real dtype."""
    if type(number) is int and number == 0:
        return 0
    if type(number) in (int, float) and (dtype is FLOAT64 or dtype is FLOAT32):
        return to_word(number, dtype)
    if isinstance(number, np.generic):
        as_dtype(number.dtype)
    element = np.empty((), dtype)
    element[()] = number
    return int.from_bytes(element.tobytes(), "little", signed=True)


def _fill_with(target: Array, number: Any) -> None:
    dtype = target._spec.dtype
    if dtype.kind == "c" and not (type(number) is int and number == 0):  # whose parts may differ
        _fill(dtype.type(number), out=target)
    else:
        call(SET_BITS, (target,), words=(bits_of(number, dtype),))


def without_leading_ones(value: Array, ndim: int) -> Array:
    """Drop leading axes of extent 1 until `value` has `ndim`, as NumPy does before a store."""
    while value.ndim > ndim and value.shape[0] == 1:
        value = getitem(value, 0)
    return value


def assign(target: Array, value: Any) -> None:
    """`target[...] = value`: it broadcasts and converts, and the two may overlap."""
    spec, trace = target._spec, _trace()
    check_writeable(spec)
    is_traced = type(trace) is GraphTrace
    if type(value) is not Array:
        if isinstance(value, NUMBERS):
            (trace.store if is_traced else _fill_with)(target, value)
            return
        refuse_masked(value)
        if isinstance(value, list | tuple):
            with get_device(spec.device).activate():
                value = upload(read_host(value, spec.dtype))
        value = as_operand(value)
    if len(value._spec.shape) > len(spec.shape):
        value = without_leading_ones(value, len(spec.shape))
    if is_traced:
        broadcast_strides(value._spec, spec.shape)
        trace.store(target, value)
        return
    if may_overlap(value, target):
        strides = broadcast_strides(value._spec, spec.shape)
        alike = value._address == target._address and value._spec.dtype == spec.dtype
        if alike and same_strides(spec.shape, strides, spec.strides):
            return  # as after `x[1:] += 1`
        value = value.copy()
    call(COPY_INTO, (target, value))

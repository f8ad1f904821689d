"""Making arrays."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._api.interop import exchange
from rawkern._api.interop.transfer import allocate, upload
from rawkern._api.numpy import elementwise
from rawkern._api.numpy.assignment import assign
from rawkern._api.numpy.complex_parts import joined
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.numpy.inspection import takes_device
from rawkern._api.numpy.views import at_least, order_step
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64, INT64, DType, as_dtype
from rawkern._core.spec import Shape, as_shape, dense_strides
from rawkern._dispatch import call
from rawkern._graph.numbers import NUMBERS, HostNumber
from rawkern._ops.creation import EYE, GENERATE
from rawkern._plan.elementwise.maps import Positions
from rawkern._plan.layout import memory_order
from rawkern._runtime.devices import get_device
from rawkern._scalar import functions
from rawkern._scalar.graph import to_word
from rawkern._scalar.tracer import Traced

astype = takes_device(elementwise.astype)


@takes_device
def asarray(obj: Any, dtype: Any = None, *, copy: bool | None = None) -> Array:
    """Upload host data, or wrap a device array (CuPy's, Numba's, or any with DLPack) without a copy.

    A list of arrays is stacked. `copy=True` always copies, and `copy=False` refuses to.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if type(obj) is HostNumber:  # an upload would hold for this one value
        return full((), obj, dtype)
    if isinstance(obj, Array | Traced) or exchange.is_on_device(obj):
        x = as_operand(obj) if isinstance(obj, Array | Traced) else exchange.adopt(obj)
        if not copy and (dtype is None or dtype == x.dtype):
            return x
        if copy is False:
            raise ValueError(f"converting {x.dtype} to {dtype} takes a copy, and copy is False")
        return astype(x, dtype or x.dtype)
    if copy is False:
        raise ValueError("uploading host data takes a copy, and copy is False")
    if np.ma.is_masked(obj):
        raise TypeError("a masked array would lose its mask: upload obj.filled(value)")
    if _starts_with_array(obj):
        return _stacked([asarray(item, dtype) for item in obj])
    return upload(np.asarray(obj, None if isinstance(obj, np.ndarray) else dtype), dtype)


def _starts_with_array(obj: Any) -> bool:
    return isinstance(obj, list | tuple) and any(
        isinstance(it, Array) or _starts_with_array(it) for it in obj[:1]
    )


def _stacked(items: list[Array]) -> Array:
    """`stack` would do, but it is built on this module."""
    if len({item.shape for item in items}) > 1:
        raise ValueError(f"the items have different shapes: {' '.join(str(item.shape) for item in items)}")
    whole = allocate((len(items), *items[0].shape), result_type(*items))
    for at, item in enumerate(items):
        assign(whole[at], item)
    return whole


def upload_if_list(value: Any, dtype: Any = None) -> Any:
    """Where NumPy code often writes a list, as in `x[:2] = [a, b]`, it needs no `asarray`."""
    return asarray(value, dtype) if isinstance(value, list | tuple) else value


@takes_device
def array(obj: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Array:
    """`asarray`, but a copy by default, and with leading axes added until there are `ndmin`."""
    x = asarray(obj, dtype, copy=copy)
    return at_least(x, ndmin) if ndmin > x.ndim else x


@takes_device
def from_dlpack(x: Any, /, *, copy: bool | None = None) -> Array:
    """Wrap any array that has `__dlpack__`. One on the host is uploaded."""
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"{type(x).__name__} does not support DLPack")
    return asarray(x if isinstance(x, Array) or exchange.is_on_device(x) else np.from_dlpack(x), copy=copy)


def ascontiguousarray(x: Any, dtype: Any = None) -> Array:
    """`x` in C order: itself if it is so already."""
    x = asarray(x)
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    return x if x._spec.contiguous and dtype == x.dtype else astype(x, dtype, order="C")


@takes_device
def empty(shape: Any, dtype: Any = None, order: str = "C") -> Array:
    """An uninitialised array, float64 by default, in "C" or "F" order."""
    extents = as_shape(shape)
    axes = range(len(extents))[:: order_step(order)]
    return allocate(extents, as_dtype(dtype), dense_strides(extents, axes))


def _filled(x: Array, value: Any) -> Array:
    assign(x, value)
    return x


def _full(shape: Any, value: Any, dtype: Any, order: str) -> Array:
    return _filled(empty(shape, dtype, order), value)


@takes_device
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    """An array of one value, whose type is the default dtype."""
    if dtype is None:
        dtype = getattr(fill_value, "dtype", FLOAT64 if isinstance(fill_value, float) else None)
        dtype = np.asarray(fill_value).dtype if dtype is None else dtype
    return _full(shape, fill_value, dtype, order)


def as_array_or_number(x: Any) -> Array:
    """An operand. A number becomes a 0-d array with no upload, so a graph can hold it."""
    return full((), x) if isinstance(x, NUMBERS) else as_operand(x)


@takes_device
def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Array:
    """An array of zeros, float64 by default."""
    return _full(shape, 0, dtype, order)


@takes_device
def ones(shape: Any, dtype: Any = None, order: str = "C") -> Array:
    """An array of ones, float64 by default."""
    return _full(shape, 1, dtype, order)


@takes_device
def empty_like(x: Any, /, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Array:
    """An uninitialised array with the shape, dtype and device of `x`, in its memory order or "C" or "F"."""
    spec = as_operand(x)._spec
    extents = spec.shape if shape is None else as_shape(shape)
    dtype = spec.dtype if dtype is None else as_dtype(dtype)
    if order not in ("C", "F", "K"):
        raise ValueError(f"order must be 'C', 'F' or 'K', not {order!r}")
    with get_device(spec.device).activate():
        if order != "K":
            return empty(extents, dtype, order)
        axes = memory_order(spec.shape, [spec.strides]) if len(extents) == spec.ndim else None
        return allocate(extents, dtype, dense_strides(extents, axes))


@takes_device
def full_like(x: Any, /, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Array:
    """`empty_like`, filled with one value."""
    return _filled(empty_like(x, dtype, order, shape=shape), fill_value)


@takes_device
def zeros_like(x: Any, /, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Array:
    """`empty_like`, filled with zeros."""
    return full_like(x, 0, dtype, order, shape=shape)


@takes_device
def ones_like(x: Any, /, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Array:
    """`empty_like`, filled with ones."""
    return full_like(x, 1, dtype, order, shape=shape)


def _generate(formula: Callable[..., Any], positions: Positions, dtype: DType, *numbers: np.generic) -> Array:
    """`formula(position, *numbers)` at every position, converted to `dtype`."""
    if dtype.kind == "c":
        return astype(_generate(formula, positions, dtypes.part_of(dtype), *numbers), dtype)
    kinds = tuple(as_dtype(number.dtype) for number in numbers)
    words = [to_word(number, kind) for number, kind in zip(numbers, kinds, strict=True)]
    return call(GENERATE, (), formula, positions, dtype, kinds, get_device().info.index, words=words)


def _ramp(position: Any, start: Any, step: Any) -> Any:
    return start + position.astype(step.dtype) * step


@takes_device
def arange(start: Any = None, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    """Values from `start` up to but not including `stop`, `step` apart. One argument is the stop."""
    given = (0, start, step) if stop is None else (0 if start is None else start, stop, step)
    integral = all(isinstance(number, int | np.integer) for number in given)
    dtype = (INT64 if integral else FLOAT64) if dtype is None else as_dtype(dtype)
    start, stop, step = map(int if integral else float, given)
    if step == 0:
        raise ZeroDivisionError("arange cannot take a step of 0")
    steps = -((start - stop) // step) if integral else (stop - start) / step
    if not math.isfinite(steps):
        raise ValueError(f"arange cannot count from {start} to {stop} in steps of {step}")
    positions = Positions((max(math.ceil(steps), 0),), (1,))
    if dtypes.is_float(dtypes.part_of(dtype)):
        return _generate(_ramp, positions, dtype, np.float64(start), np.float64(step))
    first = int(dtype.type(int(start)))
    step = int(start + step) - int(start)
    return _generate(_ramp, positions, dtype, np.uint64(first % 2**64), np.uint64(step % 2**64))


def _ramp_to(position: Any, start: Any, step: Any, stop: Any, last: Any) -> Any:
    return functions.where(position == last, stop, _ramp(position, start, step))


def _floored_ramp_to(*values: Any) -> Any:
    return np.floor(_ramp_to(*values))


@takes_device
def linspace(start: float, stop: float, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Array:
    """`num` evenly spaced values from `start` to `stop`, which is left out without `endpoint`."""
    if any(isinstance(end, complex | np.complexfloating) for end in (start, stop)):
        real, imag = (linspace(part(start), part(stop), num, endpoint) for part in (np.real, np.imag))
        return astype(joined(real, imag), dtypes.COMPLEX128 if dtype is None else dtype, copy=False)
    (count,), dtype = as_shape(operator.index(num)), as_dtype(dtype)
    start, stop, gaps = float(start), float(stop), count - 1 if endpoint else count
    numbers = map(np.float64, (start, (stop - start) / max(gaps, 1), stop))
    formula = _ramp_to if dtypes.is_float(dtypes.part_of(dtype)) else _floored_ramp_to
    return _generate(formula, Positions((count,), (1,)), dtype, *numbers, np.int64(gaps or -1))


@takes_device
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, order: str = "C") -> Array:
    """Ones on the `k`th diagonal above the main one, and zeros elsewhere."""
    shape: Shape = as_shape((N, N if M is None else M))
    dtype = as_dtype(dtype)
    if order != "C" or dtype.kind == "c":
        return astype(eye(N, M, k, dtypes.part_of(dtype)), dtype, order=order)
    return call(EYE, (), shape, dtype, get_device().info.index, words=[to_word(operator.index(k), INT64)])

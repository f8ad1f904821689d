"""Making arrays."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import numpy as np

from rawkern._api.interop import exchange
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.interop.transfer import allocate_as, new_spec, read_host, refuse_masked, upload
from rawkern._api.numpy import elementwise
from rawkern._api.numpy.assignment import assign, bits_of
from rawkern._api.numpy.complex_parts import joined
from rawkern._api.numpy.elementwise import result_type
from rawkern._api.numpy.inspection import Device, made_on
from rawkern._api.numpy.views import at_least, moveaxis, order_step
from rawkern._api.operands import as_operand, holds_device_array, shape_of
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64, INT64, DType, as_dtype
from rawkern._core.spec import (
    VECTOR_BYTES,
    ArraySpec,
    Shape,
    as_axis,
    as_shape,
    broadcast_shapes,
    dense_strides,
    interned_spec,
)
from rawkern._dispatch import call
from rawkern._graph.numbers import NUMBERS, HostNumber
from rawkern._ops.creation import EYE, FULL, GENERATE
from rawkern._plan.layout import memory_order
from rawkern._scalar import functions
from rawkern._scalar.graph import to_word
from rawkern._scalar.program import active_trace
from rawkern._scalar.tracer import Traced
from rawkern.typing import ArrayLike, DeviceArray, DTypeLike, Integers, Order, OrderOrKeep, Real

_COMPLEX = (complex, np.complexfloating)


def astype(
    x: DeviceArray,
    dtype: DTypeLike,
    /,
    *,
    copy: bool = True,
    order: OrderOrKeep = "K",
    device: Device | None = None,
) -> Array:
    """Convert an array to another dtype.

    Floats go to integers by truncation, and complex numbers lose their imaginary part with no warning.

    Args:
        x: the array.
        dtype: the result's.
        copy: False returns `x` itself where it has that dtype and order.
        order: "C", "F", or "K" to keep the memory order of `x`.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, lambda: astype(x, dtype, copy=copy, order=order))
    return elementwise.astype(x, dtype, copy=copy, order=order)


def asarray(
    obj: ArrayLike,
    dtype: DTypeLike | None = None,
    order: OrderOrKeep | None = None,
    *,
    copy: bool | None = None,
    device: Device | None = None,
) -> Array:
    """Upload host data, or wrap a device array (CuPy's, Numba's, or any with DLPack) without a copy.

    A list that holds arrays is stacked. Unlike NumPy, it takes only numeric and boolean data.

    Args:
        obj: a number, nested lists, a NumPy array or a device array.
        dtype: the result's, by default that of the data.
        order: "C" or "F" asks for that memory order. None and "K" keep that of the data.
        copy: True always copies, and False raises ValueError where a copy is needed.
        device: the GPU to put it on.

    Example:
        >>> rk.asarray([[1, 2], [3, 4]], rk.float32)
        Array([[1., 2.],
               [3., 4.]], dtype=float32)
    """
    if device is not None:
        return made_on(device, asarray, obj, dtype, order, copy=copy)
    order = "K" if order is None or order == "A" else order
    if order not in ("C", "F", "K"):
        raise ValueError(f"order must be 'C', 'F' or 'K', not {order!r}")
    dtype = None if dtype is None else as_dtype(dtype)
    if type(obj) is HostNumber:  # an upload would hold for this one value
        return full((), obj, dtype)
    if isinstance(obj, Array | Traced) or exchange.is_on_device(obj):
        x = as_operand(obj) if isinstance(obj, Array | Traced) else exchange.adopt(obj, copy)
        is_typed = dtype is None or dtype == x.dtype
        if not copy and is_typed and elementwise.lies_in(x, order):
            return x
        if copy is False:
            change = f"changing to order {order!r}" if is_typed else f"converting {x.dtype} to {dtype}"
            raise ValueError(f"{change} takes a copy, and copy is False")
        return astype(x, dtype or x.dtype, order=order)
    if copy is False:
        raise ValueError("uploading host data takes a copy, and copy is False")
    refuse_masked(obj)
    if holds_device_array(obj):
        return asarray(_stacked(obj, dtype), order=order)
    return upload(read_host(obj, None if isinstance(obj, np.ndarray) else dtype, order), dtype)


@on_operands_gpu
def _stacked(given: Any, dtype: DType | None) -> Array:
    """Stack along a new first axis."""
    from rawkern._api.numpy.concatenation import stack  # which is built on this module

    items = [full((), it, dtype) if isinstance(it, NUMBERS) else asarray(it, dtype) for it in given]
    if len({item.shape for item in items}) > 1:
        raise ValueError(f"the items have different shapes: {' '.join(str(item.shape) for item in items)}")
    return stack(items)


def upload_if_list(value: Any, dtype: Any = None) -> Any:
    """Upload a list or tuple, as in `x[:2] = [a, b]`, and leave anything else as it is."""
    return asarray(value, dtype) if isinstance(value, list | tuple) else value


def array(
    obj: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: OrderOrKeep | None = "K",
    ndmin: int = 0,
    device: Device | None = None,
) -> Array:
    """Copy host or device data into a new array.

    Args:
        obj: anything that `asarray` takes.
        dtype: the result's, by default that of the data.
        copy: None copies only where needed, and False never.
        order: as for `asarray`.
        ndmin: leading axes are added until there are this many.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, array, obj, dtype, copy=copy, order=order, ndmin=ndmin)
    x = asarray(obj, dtype, order, copy=copy)
    return at_least(x, ndmin) if ndmin > x.ndim else x


def from_dlpack(x: object, /, *, copy: bool | None = None, device: Device | None = None) -> Array:
    """Wrap another library's array without a copy. One on the host is uploaded.

    Args:
        x: any array that has `__dlpack__`.
        copy: True always copies, and False raises ValueError where a copy is needed.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, from_dlpack, x, copy=copy)
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"{type(x).__name__} does not support DLPack")
    refuse_masked(x)
    source: Any = x if isinstance(x, Array) or exchange.is_on_device(x) else np.from_dlpack(x)
    return asarray(source, copy=copy)


def ascontiguousarray(x: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return `x` in C order, copying only if it is not. Unlike in NumPy, a 0-d array stays 0-d.

    Args:
        x: anything that `asarray` takes.
        dtype: the result's, by default that of `x`.
    """
    x = asarray(x)
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    return x if x._spec.contiguous and dtype == x.dtype else astype(x, dtype, order="C")


def empty(
    shape: Integers, dtype: DTypeLike | None = None, order: Order = "C", *, device: Device | None = None
) -> Array:
    """Allocate an array, and leave its elements unset.

    Args:
        shape: the extents, or one integer for a vector.
        dtype: by default float64.
        order: "C" stores rows together, and "F" columns.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, empty, shape, dtype, order)
    return allocate_as(_new_spec(shape, dtype, order))


def _new_spec(shape: Any, dtype: Any, order: Order) -> ArraySpec:
    dtype = FLOAT64 if dtype is None else as_dtype(dtype)
    if type(shape) is int and shape >= 0 and order == "C":
        return new_spec((shape,), dtype, (1,))
    extents = as_shape(shape)
    axes = None if order == "C" else range(len(extents))[:: order_step(order)]
    return new_spec(extents, dtype, dense_strides(extents, axes))


def _filled(x: Array, value: Any) -> Array:
    assign(x, asarray(value, x.dtype) if holds_device_array(value) else value)
    return x


def _full_of(like: ArraySpec, value: Any) -> Array:
    if isinstance(value, NUMBERS) and like.dtype.kind != "c" and not active_trace.get():
        return call(FULL, (), like, words=(bits_of(value, like.dtype),))
    return _filled(allocate_as(like), value)


def _full(shape: Any, value: Any, dtype: Any, order: Order) -> Array:
    return _full_of(_new_spec(shape, dtype, order), value)


_full_beside = on_operands_gpu(_full)


def full(
    shape: Integers,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: Order = "C",
    *,
    device: Device | None = None,
) -> Array:
    """Make an array in which every element is `fill_value`.

    Args:
        shape: the extents, or one integer for a vector.
        fill_value: a number, or a list or device array that broadcasts to `shape`.
        dtype: the result's, by default that of `fill_value`.
        order: "C" stores rows together, and "F" columns.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, full, shape, fill_value, dtype, order)
    if holds_device_array(fill_value):
        fill_value = asarray(fill_value, dtype)
    if dtype is None:
        dtype = getattr(fill_value, "dtype", FLOAT64 if isinstance(fill_value, float) else None)
        dtype = np.asarray(fill_value).dtype if dtype is None else dtype
    return (_full if isinstance(fill_value, NUMBERS) else _full_beside)(
        as_shape(shape), fill_value, dtype, order
    )


@on_operands_gpu
def as_arrays(operands: Sequence[Any]) -> list[Array]:
    """Take several operands as Arrays, with the numbers on the GPU of the others."""
    return list(map(as_operand, operands))


def zeros(
    shape: Integers, dtype: DTypeLike | None = None, order: Order = "C", *, device: Device | None = None
) -> Array:
    """Make an array of zeros.

    Args:
        shape: the extents, or one integer for a vector.
        dtype: by default float64.
        order: "C" stores rows together, and "F" columns.
        device: the GPU to put it on.

    Example:
        >>> rk.zeros((2, 3)).shape
        (2, 3)
    """
    if device is not None:
        return made_on(device, zeros, shape, dtype, order)
    return _full_of(_new_spec(shape, dtype, order), 0)


def ones(
    shape: Integers, dtype: DTypeLike | None = None, order: Order = "C", *, device: Device | None = None
) -> Array:
    """Make an array of ones.

    Args:
        shape: the extents, or one integer for a vector.
        dtype: by default float64.
        order: "C" stores rows together, and "F" columns.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, ones, shape, dtype, order)
    return _full(shape, 1, dtype, order)


def empty_like(
    x: DeviceArray,
    /,
    dtype: DTypeLike | None = None,
    order: OrderOrKeep = "K",
    *,
    shape: Integers | None = None,
    device: Device | None = None,
) -> Array:
    """Allocate an array like `x`, and leave its elements unset.

    Args:
        x: the device array whose shape, dtype and device are the defaults.
        dtype, shape: those of the result, where they differ.
        order: "C", "F", or "K" to keep the memory order of `x`.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, empty_like, x, dtype, order, shape=shape)
    return allocate_as(_spec_like(x, dtype, order, shape))


def _spec_like(x: Any, dtype: Any, order: OrderOrKeep, shape: Any) -> ArraySpec:
    if type(x) is Array and dtype is shape is None and order == "K":
        return _laid_out_like(spec := x._spec, spec.shape, spec.dtype, order)
    x = as_operand(x)
    spec, order = x._spec, elementwise.c_or_f(x) if order == "A" else order
    extents = spec.shape if shape is None else as_shape(shape)
    dtype = spec.dtype if dtype is None else as_dtype(dtype)
    if order not in ("C", "F", "K"):
        raise ValueError(f"order must be 'C', 'F' or 'K', not {order!r}")
    return _laid_out_like(spec, extents, dtype, order)


@functools.lru_cache(maxsize=256)
def _laid_out_like(spec: ArraySpec, shape: Shape, dtype: DType, order: OrderOrKeep) -> ArraySpec:
    axes: Sequence[int] = range(len(shape))[:: -1 if order == "F" else 1]
    if order == "K" and len(shape) == spec.ndim and not spec.contiguous:
        axes = memory_order(spec.shape, [spec.strides])
    return interned_spec(dtype, VECTOR_BYTES, spec.device, True, shape, dense_strides(shape, axes))


def full_like(
    x: DeviceArray,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: OrderOrKeep = "K",
    *,
    shape: Integers | None = None,
    device: Device | None = None,
) -> Array:
    """Make an array like `x` in which every element is `fill_value`.

    Args:
        x: the device array whose shape, dtype and device are the defaults.
        fill_value: a number, or a list or device array that broadcasts to the shape.
        dtype, shape: those of the result, where they differ.
        order: "C", "F", or "K" to keep the memory order of `x`.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, full_like, x, fill_value, dtype, order, shape=shape)
    return _full_of(_spec_like(x, dtype, order, shape), fill_value)


def zeros_like(
    x: DeviceArray,
    /,
    dtype: DTypeLike | None = None,
    order: OrderOrKeep = "K",
    *,
    shape: Integers | None = None,
    device: Device | None = None,
) -> Array:
    """Make an array of zeros like `x`.

    Args:
        x: the device array whose shape, dtype and device are the defaults.
        dtype, shape: those of the result, where they differ.
        order: "C", "F", or "K" to keep the memory order of `x`.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, zeros_like, x, dtype, order, shape=shape)
    return _full_of(_spec_like(x, dtype, order, shape), 0)


def ones_like(
    x: DeviceArray,
    /,
    dtype: DTypeLike | None = None,
    order: OrderOrKeep = "K",
    *,
    shape: Integers | None = None,
    device: Device | None = None,
) -> Array:
    """Make an array of ones like `x`.

    Args:
        x: the device array whose shape, dtype and device are the defaults.
        dtype, shape: those of the result, where they differ.
        order: "C", "F", or "K" to keep the memory order of `x`.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, ones_like, x, dtype, order, shape=shape)
    return _full_of(_spec_like(x, dtype, order, shape), 1)


def _generate(
    formula: Callable[..., Any], count: int, dtype: DType, kinds: tuple[DType, ...], *numbers: float
) -> Array:
    """Make an array of `formula(position, *numbers)` in `dtype`. `kinds` are the types of the numbers."""
    if dtype.kind == "c":
        return astype(_generate(formula, count, dtypes.part_of(dtype), kinds, *numbers), dtype)
    words = list(map(to_word, numbers, kinds))
    return call(GENERATE, (), new_spec((count,), dtype, (1,)), formula, (1,), kinds, words=words)


def _ramp(position: Any, start: Any, step: Any) -> Any:
    return start + position.astype(step.dtype) * step


def arange(
    start: Real | DeviceArray | None = None,
    stop: Real | DeviceArray | None = None,
    step: Real | DeviceArray = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Device | None = None,
) -> Array:
    """Count from `start` up to, but not including, `stop`.

    Args:
        start, stop: the ends. One alone is the stop, and the start is then 0. A 0-d array is waited for.
        step: the distance between values, which may be negative.
        dtype: by default int64 if all three are integers, and else float64.
        device: the GPU to put it on.

    Example:
        >>> rk.arange(1, 10, 3)
        Array([1, 4, 7])
    """
    if device is not None:
        return made_on(device, arange, start, stop, step, dtype)
    given: tuple[Any, ...] = (0, start, step) if stop is None else (0 if start is None else start, stop, step)
    if given[1] is None:
        raise TypeError("arange needs a stop")
    if type(given[0]) is type(given[1]) is type(step) is int:
        return _count(given, True, INT64 if dtype is None else as_dtype(dtype))
    if any(isinstance(it, _COMPLEX) or getattr(it, "dtype", INT64).kind == "c" for it in given):
        raise TypeError("arange counts in real numbers, not in complex ones")
    integral = all(isinstance(it, int) or getattr(it, "dtype", FLOAT64).kind in "biu" for it in given)
    natural = INT64 if integral else FLOAT64
    return _count_beside(given, integral, natural if dtype is None else as_dtype(dtype))


def _count(given: tuple[Any, ...], integral: bool, dtype: DType) -> Array:
    start, stop, step = map(int if integral else float, given)
    if step == 0:
        raise ZeroDivisionError("arange cannot take a step of 0")
    steps = -((start - stop) // step) if integral else (stop - start) / step
    if not math.isfinite(steps):
        raise ValueError(f"arange cannot count from {start} to {stop} in steps of {step}")
    count = max(math.ceil(steps), 0)
    if dtype.kind not in "biu":
        return _generate(_ramp, count, dtype, (FLOAT64, FLOAT64), start, step)
    if dtype == INT64 and steps > 0 and not -(2**63) <= start + (math.ceil(steps) - 1) * step < 2**63:
        raise OverflowError(f"arange cannot count from {start} to {stop} in int64")
    first = int(dtype.type(int(start)))
    step = int(start + step) - int(start)
    return _generate(_ramp, count, dtype, (INT64, INT64), _wrapped(first), _wrapped(step))


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


_count_beside = on_operands_gpu(_count)


def _ramp_to(position: Any, start: Any, step: Any, stop: Any, last: Any) -> Any:
    return functions.where(position == last, stop, _ramp(position, start, step))


def _floored_ramp_to(*values: Any) -> Any:
    return np.floor(_ramp_to(*values))


@Fused
def _between(start: Any, stop: Any, positions: Any, gaps: int, dtype: DType) -> Any:
    """`linspace` of arrays. It works in 64 bits, so that the distance between narrow ends cannot wrap."""
    wide = result_type(start, stop, FLOAT64)
    start, stop = start.astype(wide), stop.astype(wide)
    line = np.where(positions == (gaps or -1), stop, start + positions * ((stop - start) / max(gaps, 1)))
    return (np.floor(line) if dtype.kind in "iu" else line).astype(dtype)


@on_operands_gpu
def _linspace_of_arrays(ends: tuple[Any, Any], count: int, gaps: int, dtype: DTypeLike | None) -> Array:
    ndim = len(broadcast_shapes(*map(shape_of, ends)))
    given = [it if isinstance(it, NUMBERS) else asarray(it) for it in ends]
    dtype = result_type(*given, 1.0) if dtype is None else as_dtype(dtype)
    return _between(*as_arrays(given), at_least(arange(count), ndim + 1, ndim), gaps, dtype)


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: Literal[False] = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Device | None = None,
) -> Array: ...
@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    *,
    retstep: Literal[True],
    dtype: DTypeLike | None = None,
    axis: int = 0,
    device: Device | None = None,
) -> tuple[Array, Any]: ...
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Device | None = None,
) -> Array | tuple[Array, Any]:
    """Make evenly spaced values from `start` to `stop`.

    Args:
        start, stop: the ends, real or complex: numbers, or arrays that broadcast.
        num: how many values.
        endpoint: whether the last value is `stop`, or one step short of it.
        retstep: give the step too.
        dtype: by default that of floating-point arrays, or float64 or complex128. An integer rounds down.
        axis: the result's axis along which the values run.
        device: the GPU to put it on.
    """
    if retstep:
        ends: list[Any] = [it if isinstance(it, NUMBERS) else asarray(it) for it in (start, stop)]
        step = (ends[1] * 1.0 - ends[0]) / (num - endpoint) if num > endpoint else math.nan
        return linspace(start, stop, num, endpoint, dtype=dtype, axis=axis, device=device), step
    if device is not None:
        return made_on(device, lambda: linspace(start, stop, num, endpoint, dtype=dtype, axis=axis))
    (count,) = as_shape(operator.index(num))
    gaps = count - 1 if endpoint else count
    if isinstance(start, NUMBERS) and isinstance(stop, NUMBERS):
        as_axis(axis, 1)
        return _linspace_of_numbers(start, stop, count, gaps, dtype)
    axis = as_axis(axis, max(len(shape_of(start)), len(shape_of(stop))) + 1)
    return moveaxis(_linspace_of_arrays((start, stop), count, gaps, dtype), 0, axis)


def _linspace_of_numbers(start: Any, stop: Any, count: int, gaps: int, dtype: DTypeLike | None) -> Array:
    if isinstance(start, _COMPLEX) or isinstance(stop, _COMPLEX):
        a, b = complex(start), complex(stop)
        real, imag = (
            _linspace_of_numbers(*it, count, gaps, None) for it in ((a.real, b.real), (a.imag, b.imag))
        )
        return astype(joined(real, imag), dtypes.COMPLEX128 if dtype is None else dtype, copy=False)
    start, stop, dtype = float(start), float(stop), FLOAT64 if dtype is None else as_dtype(dtype)
    formula, step = _floored_ramp_to if dtype.kind in "biu" else _ramp_to, (stop - start) / max(gaps, 1)
    return _generate(formula, count, dtype, (FLOAT64, FLOAT64, FLOAT64, INT64), start, step, stop, gaps or -1)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    order: Order = "C",
    *,
    device: Device | None = None,
) -> Array:
    """Make a matrix with ones on one diagonal, and zeros elsewhere.

    Args:
        N, M: the rows and the columns, by default as many.
        k: the diagonal. 0 is the main one, and those above it are positive.
        dtype: by default float64.
        order: "C" stores rows together, and "F" columns.
        device: the GPU to put it on.
    """
    if device is not None:
        return made_on(device, eye, N, M, k, dtype, order)
    shape: Shape = as_shape((N, N if M is None else M))
    dtype = as_dtype(dtype)
    if order != "C" or dtype.kind == "c":
        return astype(eye(N, M, k, dtypes.part_of(dtype)), dtype, order=order)
    return call(EYE, (), new_spec(shape, dtype), words=[to_word(operator.index(k), INT64)])

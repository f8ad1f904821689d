"""Pinned host memory, and copies that need not wait for the device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rawkern._api.interop.transfer import allocate, asnumpy, upload
from rawkern._api.numpy.assignment import assign
from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import array_spec, as_shape, broadcast_strides
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._scalar.tracer import kind_of
from rawkern.typing import DeviceArray, DTypeLike, Integers, Operand


def pinned_empty(shape: Integers, dtype: DTypeLike | None = None) -> np.ndarray:
    """Allocate a NumPy array in page-locked memory, which `rk.copyto` can use without waiting.

    Args:
        shape: the extents, or one integer for a vector.
        dtype: by default float64.
    """
    extents, dtype = as_shape(shape), dtypes.as_dtype(dtype)
    return get_device().allocate_pinned(math.prod(extents) * dtype.itemsize).view(dtype).reshape(extents)


def is_direct(host: np.ndarray) -> bool:
    """Whether the copy engine can use `host` as it lies."""
    return host.flags.c_contiguous and host.dtype.isnative and get_device().is_pinned(host)


def copyto(dst: DeviceArray | np.ndarray, src: Operand | np.ndarray) -> None:
    """Copy `src` into `dst`, on the device or between it and the host.

    With a contiguous pinned array the copy is only queued: synchronize before the host touches it. With any
    other NumPy array it is over, as far as the host can tell, when this returns. NumPy's `casting` and
    `where` are missing.

    Args:
        dst: a device array or a NumPy array.
        src: an array or a number. It broadcasts to `dst`, and converts by the rule "same_kind".
    """
    if not isinstance(dst, np.ndarray):
        _to_device(as_out(dst), src)
    elif isinstance(src, np.ndarray):
        raise TypeError("both arrays are on the host: use numpy.copyto")
    else:
        _to_host(dst, as_operand(src))


def _to_device(target: Any, source: Any) -> None:
    if isinstance(source, int | float | complex) and not isinstance(source, np.generic):
        dtypes.check_same_kind(dtypes.result_type(target.dtype, kind_of(source)), target.dtype)
    else:
        source = source if isinstance(source, np.ndarray | np.generic) else as_operand(source)
        dtypes.check_same_kind(dtypes.as_dtype(source.dtype), target.dtype)
    if not isinstance(source, np.ndarray):
        assign(target, source)
        return
    _check_broadcast(source.shape, target.shape)
    with get_device(target._spec.device).activate():
        if not is_direct(source):
            assign(target, upload(source))
        elif _is_alike(target, source):
            _queue(target, source, uploads=True)
        else:
            assign(
                target, _queue(allocate(source.shape, dtypes.as_dtype(source.dtype)), source, uploads=True)
            )


def _to_host(target: np.ndarray, source: Array) -> None:
    if not target.flags.writeable:
        raise ValueError(f"the destination array of shape {target.shape} is read-only")
    dtype = dtypes.as_dtype(target.dtype)
    dtypes.check_same_kind(source.dtype, dtype)
    _check_broadcast(source.shape, target.shape)
    with get_device(source._spec.device).activate():
        if not is_direct(target):
            values = asnumpy(source)
            ordering.settle(target)
            target[...] = values
            return
        if not _is_alike(source, target):
            staged = allocate(target.shape, dtype)
            assign(staged, source)
            source = staged
        _queue(source, target, uploads=False)


def _check_broadcast(source: tuple[int, ...], target: tuple[int, ...]) -> None:
    broadcast_strides(array_spec(source, dtypes.BOOL), target)


def _is_alike(x: Array, host: np.ndarray) -> bool:
    return (x.shape, x.dtype) == (host.shape, host.dtype) and x._spec.contiguous


def _queue(x: Array, host: np.ndarray, uploads: bool) -> Array:
    """Queue a copy to or from pinned memory, which is tracked so that it outlives the copy."""
    device = get_device(x._spec.device)
    state = ordering.current_state(device)
    bounds = host.ctypes.data, host.ctypes.data + host.nbytes
    pinned = ordering.wrap(state, host, *bounds)
    state.follow_other_devices(*bounds, writes=not uploads)
    with state.lock:
        state.read(pinned if uploads else x._buffer)
        state.write(x._buffer if uploads else pinned)
        if uploads:
            device.upload(x._address, host, state.stream)
        else:
            device.download(host, x._address, state.stream)
    return x

"""Pinned host memory, and copies that need not wait for the device."""

from __future__ import annotations

import math
from typing import Any, get_args

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.interop.transfer import allocate, asnumpy, read_host, refuse_masked, upload
from rawkern._api.numpy import elementwise
from rawkern._api.numpy.assignment import assign
from rawkern._api.numpy.inspection import can_cast
from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import DType
from rawkern._core.spec import Shape, array_spec, as_shape, broadcast_strides
from rawkern._graph.trace import refuse_gradient, tracing, unchecked
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._scalar.tracer import kind_of
from rawkern.typing import Casting, DeviceArray, DTypeLike, Integers, Mask, Operand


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


@on_operands_gpu
def copyto(
    dst: DeviceArray | np.ndarray,
    src: Operand | np.ndarray,
    casting: Casting = "same_kind",
    where: Mask | np.ndarray = True,
) -> None:
    """Copy `src` into `dst`, on the device or between it and the host.

    With a contiguous pinned array the copy is only queued: synchronize before the host touches it. With any
    other NumPy array it is over, as far as the host can tell, when this returns.

    Args:
        dst: a device array or a NumPy array.
        src: an array or a number, which broadcasts to `dst`.
        casting: the conversions to allow. See `rk.can_cast`.
        where: booleans that broadcast to `dst`. Where they are False, it keeps its elements.
    """
    refuse_masked([dst, src, where])
    if isinstance(dst, np.ndarray) and isinstance(src, np.ndarray):
        raise TypeError("both arrays are on the host: use numpy.copyto")
    if isinstance(dst, np.ndarray):
        if not dst.flags.writeable:
            raise ValueError(f"the destination array of shape {dst.shape} is read-only")
        target: Any = dst
        source: Any = as_operand(src)
    else:
        target, source = as_out(dst), _as_source(src)
    dtype = dtypes.as_dtype(target.dtype)
    is_weak = isinstance(source, int | float | complex) and not isinstance(source, np.generic)
    _check_cast(dtypes.result_type(dtype, kind_of(source)) if is_weak else source.dtype, dtype, casting)
    while getattr(source, "ndim", 0) > target.ndim and source.shape[0] == 1:
        source = source[0, ...]
    _check_broadcast(getattr(source, "shape", ()), target.shape)
    mask = None if where is True else _as_mask(where, target.shape)
    (_to_host if isinstance(target, np.ndarray) else _to_device)(target, source, mask)


def _as_source(value: Any) -> Any:
    if isinstance(value, int | float | complex | np.ndarray | np.generic):
        return value
    return as_operand(value)


def check_casting_rule(casting: str) -> None:
    if casting not in get_args(Casting):
        raise ValueError(f"casting must be one of {', '.join(map(repr, get_args(Casting)))}, not {casting!r}")


def _check_cast(source: np.dtype, target: DType, casting: Casting) -> None:
    check_casting_rule(casting)
    if casting == "same_kind":
        dtypes.check_same_kind(dtypes.as_dtype(source), target)
    elif not can_cast(dtypes.as_dtype(source), target, casting):
        raise TypeError(f"cannot cast {source} to {target} with casting rule {casting!r}")


def _as_mask(where: Any, shape: Shape) -> Any:
    mask = read_host(where, bool) if isinstance(where, int | list | tuple) else _as_source(where)
    if getattr(mask, "dtype", None) != dtypes.BOOL:
        raise TypeError(f"where must hold booleans, not {getattr(mask, 'dtype', type(mask).__name__)}")
    _check_broadcast(mask.shape, shape)
    return mask


def _on_device(value: Any, dtype: DType) -> Array:
    if isinstance(value, Array) and value.dtype == dtype:
        return value
    staged = allocate(getattr(value, "shape", ()), dtype)
    _to_device(staged, value)
    return staged


def _to_device(target: Array, source: Any, mask: Any = None) -> None:
    if mask is not None:
        if not mask.ndim and not isinstance(mask, Array):
            mask = bool(read_host(mask))
        mask = _on_device(mask, dtypes.BOOL)
        assign(target, elementwise.where(mask, _on_device(source, target.dtype), target))
    elif not isinstance(source, np.ndarray):
        assign(target, source)
    elif not is_direct(source):
        assign(target, upload(source))
    elif _is_alike(target, source):
        _queue(target, source, uploads=True)
    else:
        assign(target, _queue(allocate(source.shape, dtypes.as_dtype(source.dtype)), source, uploads=True))


def _to_host(target: np.ndarray, source: Array, mask: Any) -> None:
    if mask is not None or not is_direct(target):
        values = asnumpy(source, "K")
        chosen = True if mask is None else mask if isinstance(mask, np.ndarray) else asnumpy(mask)
        for host in (target, chosen):
            if isinstance(host, np.ndarray):
                ordering.settle(host)
        np.copyto(target, values, "unsafe", chosen)
        return
    if not _is_alike(source, target):
        staged = allocate(target.shape, dtypes.as_dtype(target.dtype))
        assign(staged, source)
        source = staged
    _queue(source, target, uploads=False)


def _check_broadcast(source: tuple[int, ...], target: tuple[int, ...]) -> None:
    broadcast_strides(array_spec(source, dtypes.BOOL), target)


def _is_alike(x: Array, host: np.ndarray) -> bool:
    return (x.shape, x.dtype) == (host.shape, host.dtype) and x._spec.contiguous


def _queue(x: Array, host: np.ndarray, uploads: bool) -> Array:
    """Queue a copy to or from pinned memory, which is tracked so that it outlives the copy."""
    if tracing():
        refuse_gradient("a copy to or from the host", x, may_write=uploads)
        return unchecked(_queue, x, host, uploads)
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

"""Copies between the host and the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from rawkern._api.numpy.elementwise import copy
from rawkern._api.operands import as_operand
from rawkern._array import Array, make_array
from rawkern._core.dtypes import DType, as_dtype
from rawkern._core.spec import Shape, array_spec
from rawkern._graph.trace import refuse_in_trace, tracing
from rawkern._ops.creation import EMPTY
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern.typing import ArrayLike

# A view that spans no more than this comes to the host with its gaps, which saves a launch.
_SMALL_SPAN = 2**16


def allocate(shape: Shape, dtype: DType, strides: Shape | None = None) -> Array:
    """An uninitialised array on the current device. The strides are dense."""
    if trace := tracing():
        return trace.apply(EMPTY, (), (shape, dtype, strides, get_device().info.index))
    return _allocate(shape, dtype, strides)


def _allocate(shape: Shape, dtype: DType, strides: Shape | None = None) -> Array:
    device = get_device()
    spec = array_spec(shape, dtype, strides, device=device.info.index)
    buffer = ordering.current_state(device).allocate(spec.high)
    return make_array(spec, buffer, buffer.memory.ptr)


def upload(host: np.ndarray, dtype: DType | None = None) -> Array:
    """A copy on the current device. The caller may change `host` as soon as this returns."""
    device = get_device()
    state = ordering.current_state(device)
    state.refuse_in_capture("uploading host data with rk.asarray")
    ordering.settle(host)
    dtype = dtype or as_dtype(host.dtype)
    fortran = host.flags.f_contiguous and not host.flags.c_contiguous
    dense = np.asarray(host.T if fortran else host, dtype, order="C")
    x = _allocate(dense.shape, dtype)
    if x.size:
        # No other thread knows of x yet, so the slow copy needs no lock.
        device.upload(x._address, dense, state.stream)
        with state.lock:
            state.write(x._buffer)
        if device.is_pinned(dense):
            state.synchronize()
    return x.T if fortran else x


def asnumpy(x: ArrayLike) -> np.ndarray:
    """Copy `x` to the host, once the work that it depends on has run. Host data goes through `numpy.asarray`.

    Example:
        >>> rk.asnumpy(rk.arange(3))
        array([0, 1, 2])
    """
    if isinstance(x, np.ndarray | np.generic | bool | int | float | list | tuple):
        return np.asarray(x)
    refuse_in_trace("a fused function cannot read an array on the host: to choose by it, write rk.where")
    x = as_operand(x)
    device = get_device(x._spec.device)
    state = ordering.current_state(device)
    state.refuse_in_capture("reading an array on the host")
    if x._spec.high - x._spec.low > max(x.nbytes, _SMALL_SPAN):
        x = copy(x)
    spec = x._spec
    if not spec.size:
        return np.empty(spec.shape, spec.dtype)
    span = np.empty(spec.high - spec.low, np.uint8)
    with state.lock:
        state.read(x._buffer)
    with device.activate():
        device.download(span, x._address + spec.low, state.stream)
    state.synchronize()
    seen = np.ndarray(spec.shape, spec.dtype, span, -spec.low, x.strides)
    return seen if seen.flags.c_contiguous or seen.flags.f_contiguous else seen.copy()


def item(x: Array) -> Any:
    """The only element, as a Python number."""
    if x.size != 1:
        raise ValueError(
            f"only an array of one element converts to a Python number, not one of shape {x.shape}"
        )
    return asnumpy(x).item()

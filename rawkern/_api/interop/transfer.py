"""Copies between the host and the device."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import numpy as np

from rawkern._api.numpy.elementwise import copy
from rawkern._api.operands import as_operand
from rawkern._array import Array, make_array
from rawkern._core.dtypes import DType, as_dtype
from rawkern._core.spec import VECTOR_BYTES, ArraySpec, Shape, dense_strides, interned_spec
from rawkern._graph.trace import flush_trace, refuse_gradient, tracing, unchecked
from rawkern._ops.creation import EMPTY
from rawkern._runtime import ordering, staging
from rawkern._runtime.devices import current_index, get_device
from rawkern.typing import ArrayLike, OrderOrKeep

# A view that spans no more than this comes to the host with its gaps, which saves a launch.
_SMALL_SPAN = 2**16
_LARGE_SPAN = 2**20  # past this, a GPU changes the order: the host is slow at that
_NUMBERS = frozenset({bool, int, float, complex})

NO_HOST_READ = "a strict function cannot read an array on the host: to choose by it, write rk.where"


def new_spec(shape: Shape, dtype: DType, strides: Shape | None = None) -> ArraySpec:
    """The spec of a new array on the current device. The strides are dense, and by default in C order."""
    return interned_spec(dtype, VECTOR_BYTES, current_index(), True, shape, strides or dense_strides(shape))


def allocate(shape: Shape, dtype: DType) -> Array:
    """An uninitialised array on the current device."""
    return allocate_as(new_spec(shape, dtype))


def allocate_as(spec: ArraySpec) -> Array:
    """An uninitialised array with a dense, aligned spec."""
    return trace.apply(EMPTY, (), (spec,)) if (trace := tracing()) else _allocate(spec)


def _allocate(spec: ArraySpec) -> Array:
    device = get_device(spec.device)
    if spec.device != current_index():  # memory comes from the current device, whichever stream asks
        with device.activate():
            return _allocate(spec)
    buffer = ordering.current_state(device).allocate(spec.high)
    return make_array(spec, buffer, buffer.memory.ptr)


def refuse_masked(host: Any) -> None:
    """Raise for a masked array that hides something, or nested lists that hold one."""
    if "numpy.ma" not in sys.modules:
        return
    if isinstance(host, list | tuple):
        if any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in set(map(type, host))):
            for item in host:
                refuse_masked(item)
    elif isinstance(host, np.ma.MaskedArray) and np.ma.is_masked(host):
        raise TypeError("a masked array would lose its mask: pass its .filled(value)")


def read_host(host: Any, dtype: Any = None, order: Any = None) -> np.ndarray:
    """`numpy.asarray`, once the queued copies that use `host`, or an array in its nested lists, are done."""
    _settle_nested(host)
    return np.asarray(host, dtype, order)


def _settle_nested(host: Any) -> None:
    if isinstance(host, np.ndarray):
        ordering.settle(host)
    elif isinstance(host, list | tuple) and not _NUMBERS.issuperset(map(type, host)):
        for item in host:
            _settle_nested(item)


def upload(host: np.ndarray, dtype: DType | None = None) -> Array:
    """A copy on the current device. The caller may change `host` as soon as this returns."""
    refuse_masked(host)
    device = get_device()
    state = ordering.current_state(device)
    state.refuse_in_capture("uploading host data with rk.asarray")
    ordering.settle(host)
    dtype = dtype or as_dtype(host.dtype)
    fortran = host.flags.f_contiguous and not host.flags.c_contiguous
    dense = np.asarray(host.T if fortran else host, dtype, order="C")
    x = _allocate(new_spec(dense.shape, dtype))
    if x.size:
        # No other thread knows of x yet, so the slow copy needs no lock.
        staging.upload(state, x._address, dense)
        with state.lock:
            state.write(x._buffer)
        if device.is_pinned(dense):
            state.synchronize()
    return x.T if fortran else x


def asnumpy(x: ArrayLike, order: OrderOrKeep = "C") -> np.ndarray:
    """Copy `x` to the host, once the work that it depends on has run. Host data goes through `numpy.asarray`.

    Args:
        x: a device array, or host data.
        order: "C", "F", or "K" to keep the memory order of `x`, which is quickest.

    Example:
        >>> rk.asnumpy(rk.arange(3))
        array([0, 1, 2])
    """
    order = "K" if order == "A" else order
    if order not in ("C", "F", "K"):
        raise ValueError(f"order must be 'C', 'F' or 'K', not {order!r}")
    if isinstance(x, np.ndarray | np.generic | int | float | complex | list | tuple):
        refuse_masked(x)
        return read_host(x, order=order)
    if tracing():
        refuse_gradient("a value that is read on the host", x)
        flush_trace(NO_HOST_READ, waits=True)
        return unchecked(asnumpy, x, order)
    x = as_operand(x)
    device = get_device(x._spec.device)
    state = ordering.current_state(device)
    state.refuse_in_capture("reading an array on the host")
    if x._spec.high - x._spec.low > max(x.nbytes, _SMALL_SPAN):
        x = copy(x, order)
    elif order != "K" and x._spec.high - x._spec.low > _LARGE_SPAN and not device.simulated:
        with contextlib.suppress(MemoryError):  # then the host does it
            x = x if (x if order == "C" else x.T)._spec.contiguous else copy(x, order)
    spec = x._spec
    if not spec.size:
        return np.empty(spec.shape, spec.dtype)
    span = np.empty(spec.high - spec.low, np.uint8)
    with state.lock:
        state.read(x._buffer)
    staging.download(state, span, x._address + spec.low)
    seen = np.ndarray(spec.shape, spec.dtype, span, -spec.low, x.strides)
    is_dense = seen.flags.c_contiguous or seen.flags.f_contiguous
    return np.asarray(seen, order=order) if is_dense else seen.copy(order)


def item(x: Array) -> Any:
    """The only element, as a Python number."""
    if x.size != 1:
        raise ValueError(
            f"only an array of one element converts to a Python number, not one of shape {x.shape}"
        )
    if type(x) is not Array or tracing():
        return asnumpy(x).item()
    state = ordering.current_state(get_device(x._spec.device))
    state.refuse_in_capture("reading an array on the host")
    element = np.empty((), x._spec.dtype)
    with state.lock:
        state.read(x._buffer)
    staging.download(state, element, x._address)
    return element.item()

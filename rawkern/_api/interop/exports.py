"""An Array's side of DLPack and of the CUDA array interface."""

from __future__ import annotations

import operator
from typing import Any

from rawkern._api.interop import capsules, exchange
from rawkern._api.interop.capsules import Description
from rawkern._api.interop.exchange import LEGACY_STREAM, hand_over
from rawkern._api.interop.transfer import asnumpy
from rawkern._array import Array
from rawkern._core.dtypes import BFLOAT16
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device

_HOST = (capsules.CPU, 0)
_UNORDERED = -1  # in place of a stream


def cuda_array_interface(x: Array) -> dict[str, Any]:
    exchange.require_gpu("__cuda_array_interface__", AttributeError)
    if x.dtype == BFLOAT16:
        raise AttributeError("__cuda_array_interface__ cannot name bfloat16: use DLPack")
    device = get_device(x._spec.device)
    state = ordering.current_state(device)
    hand_over(x, state)
    stream: int | None = state.handle or LEGACY_STREAM
    if state.capturing:  # a consumer would wait for the stream, and spoil the capture
        stream = None
    elif state.handle > ordering.PER_THREAD_STREAM:  # it must last as long as the array
        with state.lock:
            x._buffer.exported_on = getattr(x._buffer, "exported_on", frozenset()) | {state}
    elif device is not get_device():  # a consumer would take it for the current GPU's default stream
        state.synchronize()
        stream = None
    return {
        "version": 3,
        "shape": x.shape,
        "typestr": x.dtype.str,
        "strides": None if x._spec.contiguous else x.strides,
        "data": (x._address if x.size else 0, not x._spec.writeable),
        "stream": stream,
    }


def dlpack_device(x: Array) -> tuple[int, int]:
    return capsules.CUDA, x._spec.device


def to_dlpack(
    x: Array, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
) -> Any:
    """Export `x`, and make the consumer's stream wait for pending work on it."""
    versioned = max_version is not None and max_version[0] >= capsules.VERSION[0]
    here = dlpack_device(x)
    wanted = here if dl_device is None else tuple(dl_device)
    consumer = LEGACY_STREAM if stream is None else operator.index(stream) or LEGACY_STREAM
    if consumer < _UNORDERED:
        raise ValueError(f"stream must be None, -1 or the handle of a CUDA stream, not {stream}")
    if wanted not in (here, _HOST):
        raise BufferError(f"an array on DLPack's device {here} goes to that or the CPU, not to {dl_device}")
    if wanted == _HOST:
        if copy is False:
            raise BufferError("an array on the GPU cannot go to the CPU without a copy")
        host = asnumpy(x, "K")
        found = Description(host.ctypes.data, host.shape, host.strides, host.dtype, _HOST, copied=True)
        return capsules.pack(found, host, versioned)
    exchange.require_gpu("DLPack to any device but the CPU", BufferError)
    loses_flag = not versioned and not x._spec.writeable
    if loses_flag and copy is False:
        raise BufferError("DLPack before version 1 cannot mark an array as read-only, so that takes a copy")
    device = get_device(x._spec.device)
    state = ordering.current_state(device)
    waits = consumer not in (_UNORDERED, state.handle or LEGACY_STREAM)
    if waits:
        state.refuse_in_capture("DLPack to a consumer on another stream")
    copied = bool(copy) or loses_flag
    x = x.copy() if copied else x
    hand_over(x, state)
    if waits:
        with device.activate():
            event = device.event_type(disable_timing=True)
            event.record(state.stream)
            device.stream_at(consumer).wait_event(event)
    found = Description(x._address, x.shape, x.strides, x.dtype, here, not x._spec.writeable, copied)
    return capsules.pack(found, x._buffer, versioned)

"""Streaming a host array through the device."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._api.interop.copying import copyto, is_direct, pinned_empty
from rawkern._api.interop.transfer import allocate, refuse_masked
from rawkern._api.operands import as_operand
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device
from rawkern._runtime.streams import Stream
from rawkern.typing import DeviceArray

CHUNK_BYTES = 32 * 2**20
IN_FLIGHT = 3  # one chunk going up, one being computed and one coming down


class _Slot:
    """One chunk in flight. Memory that is not pinned passes through staging buffers."""

    def __init__(self) -> None:
        self.stream = Stream()
        self._staging: dict[str, np.ndarray] = {}
        self._unfinished: tuple[np.ndarray, np.ndarray] | None = None

    def _staged(self, name: str, like: np.ndarray) -> np.ndarray:
        if name not in self._staging:
            self._staging[name] = pinned_empty(like.shape, like.dtype)
        return self._staging[name][: len(like)]

    def upload(self, chunk: np.ndarray) -> Array:
        if not is_direct(chunk):
            self._staged("input", chunk)[...] = chunk
            chunk = self._staged("input", chunk)
        x = allocate(chunk.shape, dtypes.as_dtype(chunk.dtype))
        copyto(x, chunk)
        return x

    def download(self, target: np.ndarray, result: Array) -> None:
        if not is_direct(target):
            self._unfinished = (target, self._staged("output", target))
            target = self._unfinished[1]
        copyto(target, result)
        if result._spec.device != get_device().info.index:  # so the copy is not on this stream
            ordering.settle(target)

    def finish(self) -> None:
        self.stream.synchronize()
        if self._unfinished:
            (target, staged), self._unfinished = self._unfinished, None
            target[...] = staged


def map_chunks(
    fn: Callable[[Array], DeviceArray],
    host_array: np.ndarray,
    *,
    rows: int | None = None,
    out: np.ndarray | None = None,
    progress: bool = False,
) -> np.ndarray:
    """Apply a function to a host array of any size, a chunk of rows at a time, and return a host array.

    Upload, compute and download overlap, with three chunks on the device at most.

    Args:
        fn: it must give one row for each row that it gets.
        host_array: a NumPy array or memory map. Pinned memory is fastest, and gives a pinned result.
        rows: the rows in a chunk, by default 32 MiB of them.
        out: it takes the result, and may be a memory map or the input itself.
        progress: show a progress bar.

    Example:
        >>> rk.map_chunks(lambda x: x + x, np.arange(4.0), rows=2)
        array([0., 2., 4., 6.])
    """
    from rich.progress import track

    device = get_device()
    ordering.current_state(device).refuse_in_capture("rk.map_chunks")
    rows = _check(host_array, rows, out)
    for host in (host_array, out):
        if host is not None:
            ordering.settle(host)
    slots = [_Slot() for _ in range(IN_FLIGHT)]
    starts = range(0, max(len(host_array), 1), rows)
    given = out is not None
    try:
        for number, start in enumerate(track(starts, "chunks") if progress else starts):
            slot, chunk = slots[number % IN_FLIGHT], host_array[start : start + rows]
            slot.finish()
            with slot.stream:
                result = fn(slot.upload(chunk))
                if getattr(result, "shape", ())[:1] != chunk.shape[:1]:
                    found = f"shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
                    raise ValueError(
                        f"fn must return a row for each row of its chunk {chunk.shape}, not {found}"
                    )
                result = as_operand(result)
                if out is None:
                    make = pinned_empty if is_direct(host_array) else np.empty
                    out = make((len(host_array), *result.shape[1:]), result.dtype)
                if result.shape != (len(chunk), *out.shape[1:]) or not (given or result.dtype == out.dtype):
                    raise ValueError(
                        f"fn turned a chunk of shape {chunk.shape} into {result.dtype} of shape "
                        f"{result.shape}, but the result has {out.dtype} rows of shape {out.shape[1:]}"
                    )
                slot.download(out[start : start + rows], result)
                del result
    finally:
        for slot in slots:
            slot.finish()
    assert out is not None
    return out


def _check(host: Any, rows: int | None, out: Any) -> int:
    """Check the arguments of `map_chunks`, and return the number of rows in a chunk."""
    if not isinstance(host, np.ndarray) or not host.ndim:
        raise TypeError(f"map_chunks takes a NumPy array with at least one axis, not {type(host).__name__}")
    dtypes.as_dtype(host.dtype)
    refuse_masked([host, out])
    if out is not None:
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
        if not out.flags.writeable or out.shape[:1] != host.shape[:1]:
            raise ValueError(f"out must be writeable and have {len(host)} rows, and its shape is {out.shape}")
        same_rows = (out.ctypes.data, out.strides) == (host.ctypes.data, host.strides)
        if np.may_share_memory(out, host) and not same_rows:
            raise ValueError("out overlaps the input, and is not the same array")
    if rows is None:
        return max(CHUNK_BYTES // max(math.prod(host.shape[1:]) * host.itemsize, 1), 1)
    if operator.index(rows) < 1:
        raise ValueError(f"rows must be at least 1, not {rows}")
    return operator.index(rows)

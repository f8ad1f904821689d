"""Copies between the device and ordinary host memory.

The driver passes such memory through pinned buffers of its own, on one thread, whose copying and page faults
are slower than the bus. So several threads pass a large array through ours, a chunk at a time.
"""

import os
import queue
import threading
from collections.abc import Callable
from concurrent import futures

import numpy as np

from rawkern._runtime.ordering import StreamState

THREADS, CHUNK_BYTES = 8, 4 * 2**20  # their product is all the pinned memory that a device keeps for this
MIN_BYTES = 32 * 2**20  # less does not repay starting the threads


def upload(state: StreamState, address: int, source: np.ndarray) -> None:
    """Copy an array in C order to the device. Unless it is pinned, it is read before this returns."""

    def move(start: int, part: np.ndarray, pinned: np.ndarray) -> None:
        pinned[...] = part
        state.device.upload(address + start, pinned, state.for_any_thread)
        _wait(state)

    if not _in_chunks(state, source, move):
        state.device.upload(address, source, state.stream)


def download(state: StreamState, target: np.ndarray, address: int) -> None:
    """Fill an array in C order from the device, and wait for that."""

    def move(start: int, part: np.ndarray, pinned: np.ndarray) -> None:
        state.device.download(pinned, address + start, state.for_any_thread)
        _wait(state)
        part[...] = pinned

    if not _in_chunks(state, target, move):
        with state.device.activate():
            state.device.download(target, address, state.stream)
    state.synchronize()


def _wait(state: StreamState) -> None:
    """Wait for this thread's copy, but not for those that the others queue after it."""
    state.new_event().synchronize()


def _in_chunks(
    state: StreamState, host: np.ndarray, move: Callable[[int, np.ndarray, np.ndarray], None]
) -> bool:
    """Move each chunk of `host` through a pinned buffer, if that pays and the buffers are free."""
    device, shared = state.device, state.shared
    if host.nbytes < MIN_BYTES or device.is_pinned(host):
        return False
    # No thread can start while Python shuts down. And another copy may be waiting for any length of time.
    if not threading.main_thread().is_alive() or not shared.staging_lock.acquire(blocking=False):
        return False
    try:
        data, free = host.reshape(-1).view(np.uint8), queue.SimpleQueue[np.ndarray]()
        with device.activate():
            shared.staging = shared.staging or np.split(
                device.allocate_pinned(THREADS * CHUNK_BYTES), THREADS
            )
        for buffer in shared.staging:
            free.put(buffer)

        def move_one(start: int) -> None:
            part, buffer = data[start : start + CHUNK_BYTES], free.get()
            try:
                with device.activate():
                    move(start, part, buffer[: part.size])
            finally:
                free.put(buffer)

        with futures.ThreadPoolExecutor(min(THREADS, len(os.sched_getaffinity(0)))) as pool:
            list(pool.map(move_one, range(0, data.size, CHUNK_BYTES)))
    finally:
        shared.staging_lock.release()
    return True

"""Choosing between the GPU and the simulator."""

import functools
import importlib.util
import os
import threading
import warnings
from collections.abc import Callable
from typing import NamedTuple

from rawkern._core.device import Device
from rawkern._runtime import forking

_devices: dict[int, Device] = {}
_lock = threading.Lock()


class _Platform(NamedTuple):
    current_index: Callable[[], int]
    open: Callable[[int], Device]
    device_count: Callable[[], int]


@functools.cache
def _choose() -> _Platform:
    choice = os.environ.get("RAWKERN_DEVICE") or "auto"
    if choice not in ("auto", "gpu", "sim"):
        raise ValueError(f"RAWKERN_DEVICE must be auto, gpu or sim, not {choice!r}")
    if not all(map(importlib.util.find_spec, ("cupy", "cuda"))):
        raise ImportError(
            'rawkern needs one of its CUDA extras: pip install "rawkern[cu13]" for NVIDIA driver 580 or '
            'later, or with no GPU; pip install "rawkern[cu12]" for an older driver'
        )
    if choice != "sim":
        from rawkern._runtime import gpu

        if gpu.count():
            return _Platform(gpu.current_index, gpu.Gpu, gpu.count)
        cause = "no GPU was found, or its driver is too old for the installed extra"
        if choice == "gpu":
            raise RuntimeError(f"RAWKERN_DEVICE is gpu, but {cause}")
        message = f"{cause}: rawkern runs on its simulator, slowly. RAWKERN_DEVICE=sim hides this warning"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    from rawkern.sim import _device, _settings, _streams

    forking.keep_simulator_whole(_streams.lock)
    return _Platform(_streams.current_index, _device.simulator, _settings.settings.count)


def _platform() -> _Platform:
    if _devices:
        return _choose()
    with _lock:
        return _choose()


def device_count() -> int:
    return _platform().device_count()


def has_several() -> bool:
    return (_choose() if _devices else _platform()).device_count() > 1


def current_index() -> int:
    """The index of CuPy's current device."""
    return (_choose() if _devices else _platform()).current_index()


def get_device(index: int | None = None) -> Device:
    """A device by its index, or CuPy's current one."""
    # Always asked, as this is what raises after a fork.
    current = (_choose() if _devices else _platform()).current_index()
    index = current if index is None else index
    return _devices.get(index) or _devices.setdefault(index, _platform().open(index))

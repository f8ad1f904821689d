"""Choosing between the GPU and the simulator."""

import functools
import importlib.util
import os
import threading
import warnings
from collections.abc import Callable

from rawkern._core.device import Device

_devices: dict[int, Device] = {}
_lock = threading.Lock()


@functools.cache
def _platform() -> tuple[Callable[[], int], Callable[[int], Device]]:
    """How to find the current device's index, and how to open a device."""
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
            return gpu.current_index, gpu.Gpu
        cause = "no GPU was found, or its driver is too old for the installed extra"
        if choice == "gpu":
            raise RuntimeError(f"RAWKERN_DEVICE is gpu, but {cause}")
        message = f"{cause}: rawkern runs on its simulator, slowly. RAWKERN_DEVICE=sim hides this warning"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    from rawkern.sim._device import simulator

    return lambda: 0, lambda index: simulator()


def get_device(index: int | None = None) -> Device:
    """A device by its index, or CuPy's current one."""
    if not _devices:
        with _lock:
            _platform()
    current_index, open_device = _platform()
    index = current_index() if index is None else index
    return _devices.get(index) or _devices.setdefault(index, open_device(index))

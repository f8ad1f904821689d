"""Devices, and what the Array API standard lets a program ask about a namespace and its dtypes."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np

from rawkern._api.interop.transfer import asnumpy, upload
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT64, INT64, DType, as_dtype
from rawkern._core.spec import MAX_DIMENSIONS
from rawkern._runtime.devices import get_device

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_FLOAT_COUNTS = ("bits", "nmant", "nexp", "minexp", "maxexp", "precision")
_FLOAT_LIMITS = ("eps", "epsneg", "max", "min", "resolution", "smallest_normal", "smallest_subnormal", "tiny")


@dataclass(frozen=True)
class Device:
    """The GPU with this index, or the simulator: what `x.device` is, and what `device=` takes."""

    __module__ = "rawkern"
    index: int = 0


def _index_of(device: Any) -> int:
    if not isinstance(device, Device):
        raise ValueError(f"device must be an array's .device or an rk.Device, not {device!r}")
    return device.index


def to_device(x: Array, device: Any, /, *, stream: Any = None) -> Array:
    """`x` itself if it is there, and else a copy by way of the host."""
    if stream is not None:
        raise ValueError("to_device uses the current stream: call it inside `with stream:`")
    if _index_of(device) == x._spec.device:
        return x
    host = asnumpy(x)
    with get_device(device.index).activate():
        return upload(host)


def takes_device(function: Callable[..., Array]) -> Callable[..., Array]:
    """Adds the keyword `device` to a function that makes an array."""

    @functools.wraps(function)
    def on_device(*args: Any, device: Any = None, **keywords: Any) -> Array:
        if device is None:
            return function(*args, **keywords)
        with get_device(_index_of(device)).activate():
            x = function(*args, **keywords)
        return to_device(x, device) if isinstance(x, Array) else x

    signature = inspect.signature(function)
    added = inspect.Parameter("device", inspect.Parameter.KEYWORD_ONLY, default=None)
    vars(on_device)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), added])
    return on_device


def array_namespace(x: Array, /, *, api_version: str | None = None) -> Any:
    if api_version is not None and api_version not in API_VERSIONS:
        raise ValueError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}")
    return sys.modules["rawkern"]


def _dtype_of(given: Any) -> DType:
    return as_dtype(given if isinstance(given, type | str | np.dtype) else given.dtype)


def _for_numpy(given: Any) -> DType:
    return FLOAT16 if _dtype_of(given) == BFLOAT16 else _dtype_of(given)


def finfo(dtype: Any, /) -> Any:
    """The limits of a floating-point dtype, or of an array's, as Python numbers."""
    limits = ml_dtypes.finfo(dtype.dtype if isinstance(dtype, Array) else dtype)
    counts = {name: int(getattr(limits, name)) for name in _FLOAT_COUNTS}
    return SimpleNamespace(
        dtype=limits.dtype, **counts, **{name: float(getattr(limits, name)) for name in _FLOAT_LIMITS}
    )


def iinfo(dtype: Any, /) -> Any:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(dtype.dtype if isinstance(dtype, Array) else dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is a given one, or of a kind such as "integral", or of any in a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    return np.isdtype(_for_numpy(dtype), kind) if isinstance(kind, str) else np.dtype(dtype) == kind


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    """Whether NumPy's rule `casting` allows the conversion. bfloat16 ranks beside float16."""
    if {_dtype_of(from_), _dtype_of(to)} == set(dtypes.HALVES):
        return casting in ("same_kind", "unsafe")
    return np.can_cast(_for_numpy(from_), _for_numpy(to), casting)


class NamespaceInfo:
    """The standard's inspection API."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_DIMENSIONS}

    def default_device(self) -> Device:
        return Device(get_device().info.index)

    def devices(self) -> list[Device]:
        if get_device().simulated:
            return [self.default_device()]
        import cupy

        return [Device(index) for index in range(cupy.cuda.runtime.getDeviceCount())]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        return {
            "real floating": FLOAT64,
            "complex floating": dtypes.COMPLEX128,
            "integral": INT64,
            "indexing": INT64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """Those that the standard has, and so no half type."""
        standard = (dtype for dtype in (*dtypes.ALL, *dtypes.COMPLEX) if dtype not in dtypes.HALVES)
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
